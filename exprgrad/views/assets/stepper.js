// Plays the script in #data. The page holds every number from the start; this only hides and lights them.

const $ = (id) => document.getElementById(id);
const { moments, panels, quiz: startsAsQuiz } = JSON.parse($("data").textContent);
const rows = [...document.querySelectorAll("#table tbody tr")];
const layers = [...document.querySelectorAll("#graph [data-since]")];
const LAST = moments.length - 1;
const SMALLEST_TYPE = 11; // pixels. A pane scrolls sooner than go below this.

let time = 0;
let timer = null; // set while playing
let quiz = null; // while it is on: how many questions of each moment are done, and those that were right and missed

const openQuestion = () => quiz && moments[time].questions[quiz.done[time]];
const cellsOf = (panel, row) => panels[panel].columns.map((column) => rows[row].cells[column]);

// Showing a moment

function show(verdict = "") {
  const moment = moments[time];
  const question = openQuestion();
  const known = question ? time - 1 : time; // the numbers of a moment wait for its answers
  document.body.dataset.tone = moment.tone;
  for (const layer of layers) {
    const { since, until = Infinity } = layer.dataset;
    layer.classList.toggle("unseen", known < Number(since) || known >= Number(until));
  }
  panels.forEach(({ times }, panel) => times.forEach((since, row) => {
    cellsOf(panel, row).forEach((cell, at, cells) => {
      const isNumber = at >= cells.length - 2;
      const isProgram = panel === 0 && !isNumber;
      cell.firstChild.classList.toggle("unseen", !isProgram && since > (isNumber ? known : time));
    });
  }));
  light(moment, Boolean(question));
  say(verdict, question ? question.asks : moment.sentence, Boolean(question));

  $("slider").value = time + 1;
  $("slider").setAttribute("aria-valuetext", `Step ${time + 1} of ${LAST + 1}`);
  $("count").textContent = `${time + 1} / ${LAST + 1}`;
  $("score").textContent = score();
  // Not `disabled`, which would take the focus away from somebody who uses the keyboard.
  for (const id of ["first", "back"]) $(id).setAttribute("aria-disabled", time === 0);
  for (const id of ["next", "last"]) $(id).setAttribute("aria-disabled", time === LAST);
}

function light(moment, asking) {
  for (const element of document.querySelectorAll(".lit")) element.classList.remove("lit", "asked");
  const cells = moment.rows.flatMap((row) => cellsOf(moment.panel, row));
  const [cards, links] = [moment.cards.map($), moment.links.map($)];
  for (const element of [...cells, ...cards, ...links]) element.classList.add("lit");
  // A contribution that is to be added is asked for first, in the cell before the total.
  if (asking) cells.at(quiz.done[time] - moment.questions.length).classList.add("asked");
  const neighbours = links.flatMap((link) => [$(link.dataset.from), $(link.dataset.to)]);
  bringIntoView($("graph"), [...neighbours, ...cards], 0);
  if (cards.length && !isInView($("graph"), cards[0])) bringIntoView($("graph"), cards, 0);
  const heading = $("table").querySelector("thead").offsetHeight;
  for (const group of [cells, cells.slice(-1)]) bringIntoView($("table"), group, heading);
}

function isInView(pane, element) {
  const [view, box] = [pane.getBoundingClientRect(), element.getBoundingClientRect()];
  return box.left >= view.left && box.right <= view.right && box.top >= view.top && box.bottom <= view.bottom;
}

/** Scrolls the pane alone. scrollIntoView would move a notebook too. */
function bringIntoView(pane, elements, covered) {
  if (!elements.length) return;
  const boxes = elements.map((element) => element.getBoundingClientRect());
  const view = pane.getBoundingClientRect();
  const shift = (start, end, from, length) => {
    const [low, high] = [Math.min(...boxes.map((box) => box[start])), Math.max(...boxes.map((box) => box[end]))];
    const margin = start === "top" ? Math.max(0, (length - (high - low)) / 4) : 6; // the rows around it matter too
    const [before, after] = [low - from - margin, high - from - length + margin];
    return before < 0 ? before : Math.max(0, Math.min(before, after));
  };
  pane.scrollBy(
    shift("left", "right", view.left, pane.clientWidth),
    shift("top", "bottom", view.top + covered, pane.clientHeight - covered),
  );
}

function say(verdict, sentence, asking) {
  const wasTyping = $("asking").contains(document.activeElement);
  $("verdict").textContent = verdict;
  $("sentence").textContent = sentence;
  $("asking").hidden = !asking;
  if (wasTyping && !asking) $("next").focus({ preventScroll: true });
  const said = $("said");
  said.style.fontSize = "";
  let size = parseFloat(getComputedStyle(said).fontSize);
  while (said.scrollHeight > said.clientHeight + 1 && size > SMALLEST_TYPE) said.style.fontSize = `${--size}px`;
}

/** Shares the window between the graph and the table, so that the type of both is as large as it can be. */
function fit() {
  const [graph, table, main] = [$("graph"), $("table"), document.querySelector("main")];
  const [svg, grid] = [graph.firstElementChild, table.querySelector("table")];
  const { width, height } = svg.viewBox.baseVal;
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const sideBySide = getComputedStyle(main).flexDirection === "row";
  const clamp = (least, value, most) => Math.max(least, Math.min(value, most));
  const GRAPH_TYPE = 13, SLACK = 20; // the size of a card's type in the SVG, and room for a scroll bar

  for (const narrow of [false, true]) {
    table.classList.toggle("narrow", narrow);
    table.style.fontSize = "16px";
    const across = grid.offsetWidth / 16, down = grid.offsetHeight / 16; // in type sizes
    const graphAcross = width / GRAPH_TYPE;
    const share = clamp(0.3, graphAcross / (graphAcross + across * 1.05), 0.55);
    main.style.setProperty("--graph-share", sideBySide ? `${100 * share}%` : "");
    const fitsAcross = (table.offsetWidth - SLACK) / across;
    const size = Math.min(fitsAcross, Math.max((table.offsetHeight - 4) / down, 0.8 * rem));
    table.style.fontSize = `${clamp(SMALLEST_TYPE, size, 1.4 * rem)}px`;
    if (fitsAcross >= 0.88 * rem) break; // or else try again without the optional columns
  }
  const fits = [(graph.offsetWidth - 2) / width, (graph.offsetHeight - 2) / height].map((zoom) => zoom * GRAPH_TYPE);
  const least = Math.max(SMALLEST_TYPE - 1, 0.6 * rem);
  // A graph that has to scroll one way may as well be easy to read.
  const type = Math.min(...fits) >= least ? Math.min(...fits) : Math.min(0.95 * Math.max(...fits), 0.85 * rem);
  svg.style.width = `${(width / GRAPH_TYPE) * clamp(least, type, 1.4 * rem)}px`;
  for (const pane of [graph, table]) {
    pane.tabIndex = pane.scrollWidth > pane.clientWidth || pane.scrollHeight > pane.clientHeight ? 0 : -1;
  }
  show($("verdict").textContent);
}

// Moving

function go(to, { typing = true } = {}) {
  time = Math.max(0, Math.min(to, LAST));
  if (quiz) missSkipped();
  clearAnswer();
  show();
  if (time === LAST || openQuestion()) pause();
  if (typing && openQuestion()) $("answer").focus({ preventScroll: true });
}

function pause() {
  clearTimeout(timer);
  timer = null;
  $("play").textContent = "Play";
}

function play() {
  $("play").textContent = "Pause";
  timer = setTimeout(() => {
    go(time + 1);
    if (timer !== null) play();
  }, 900 + 25 * Math.min(moments[time].sentence.length, 200)); // time to read it
}

function togglePlay() {
  if (timer !== null) return pause();
  if (openQuestion()) return $("answer").focus();
  if (time === LAST) go(0);
  play();
}

// The quiz

function clearAnswer() {
  $("answer").value = "";
  $("answer").removeAttribute("aria-invalid");
}

function score() {
  const asked = quiz ? quiz.right.size + quiz.missed.size : 0;
  return asked ? `${quiz.right.size} of ${asked} right` : "";
}

/** A jump ahead shows the answers on the way, so it misses their questions. */
function missSkipped() {
  moments.slice(0, time).forEach(({ questions }, at) => {
    for (const question of questions.slice(quiz.done[at])) quiz.missed.add(question);
    quiz.done[at] = questions.length;
  });
}

const judged = () => judge($("answer").value, openQuestion().accepted, openQuestion().slacks);

function toggleQuiz() {
  // What is on the page has been seen, so it is not asked. From the last step, the quiz starts over.
  const from = !quiz && time === LAST ? 0 : time;
  const done = moments.map((moment, at) => (at <= from ? moment.questions.length : 0));
  quiz = quiz ? null : { done, right: new Set(), missed: new Set() };
  $("quiz").setAttribute("aria-pressed", quiz !== null);
  go(from);
}

function settle(isRight) {
  const question = openQuestion();
  (isRight && !quiz.missed.has(question) ? quiz.right : quiz.missed).add(question);
  quiz.done[time] += 1;
  clearAnswer();
  show(isRight ? `✓ Right: ${question.answer}.` : `It is ${question.answer}.`);
  if (openQuestion()) $("answer").focus({ preventScroll: true });
}

function check() {
  const question = openQuestion();
  const result = judged();
  if (result === "right") return settle(true);
  const count = question.accepted[0].length;
  if (result === "wrong") quiz.missed.add(question);
  const help = count > 1 ? `Type ${count} numbers with spaces between.` : "Type a number, such as −0.25, 1/4 or cos(5).";
  show(result === "wrong" ? "✗ Not that. Try again." : help);
  $("answer").setAttribute("aria-invalid", true);
  $("answer").focus({ preventScroll: true });
  $("answer").select();
}

/** Going on gives the question up, unless the field holds its answer or something still to be corrected. */
function next() {
  if (!openQuestion()) return go(time + 1);
  const isNew = $("answer").value.trim() && !$("answer").hasAttribute("aria-invalid");
  return isNew && judged() === "unreadable" ? check() : reveal();
}

const reveal = () => settle(judged() === "right");

function jump(to, options) {
  if (openQuestion() && judged() === "right") settle(true);
  go(to, options);
}

// Controls

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  $("theme").setAttribute("aria-pressed", dark);
}

const byHand = (move) => () => { pause(); move(); };
const actions = {
  first: byHand(() => go(0)),
  back: byHand(() => go(time - 1)),
  next: byHand(next),
  last: byHand(() => jump(LAST)),
  play: togglePlay,
  quiz: byHand(toggleQuiz),
  check,
  reveal,
  theme: () => setDark(!document.documentElement.classList.contains("dark")),
  full: () => (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen?.())?.catch(() => {}),
};
const KEYS = {
  ArrowRight: "next", PageDown: "next", " ": "next", Enter: "next", ArrowLeft: "back", PageUp: "back",
  Home: "first", End: "last", p: "play", q: "quiz", d: "theme", f: "full",
};

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  const { key, target } = event;
  let action = KEYS[key.length === 1 ? key.toLowerCase() : key];
  if (target === $("answer")) {
    // The field keeps the keys that edit text. A presenter's remote sends Page Up and Page Down.
    if (key === "Escape") $("next").focus();
    const moves = key.startsWith("Page") || (key.startsWith("Arrow") && !target.value);
    action = key === "Enter" ? "check" : moves ? action : null;
  } else if (target.tagName === "BUTTON" && (key === " " || key === "Enter")) {
    action = null;
  } else if (target.matches("#slider, .tabbed") && key.startsWith("Arrow")) {
    action = null; // the slider moves, and a pane scrolls, by itself
  }
  if (action) {
    event.preventDefault();
    actions[action]();
  }
}

for (const row of rows) {
  for (const cell of row.cells) {
    const content = document.createElement("span"); // hiding the cell itself would hide its shading
    content.append(...cell.childNodes);
    cell.append(content);
  }
  for (const cell of panels.flatMap((panel) => panel.optional).map((column) => row.cells[column])) {
    cell.classList.add("optional");
    // What an optional cell alone says of its row has a copy in the next, for when the column is left out.
    const next = cell.nextElementSibling.firstChild;
    if (cell.classList.contains("eg-joined") && !next.hasChildNodes()) {
      next.append(cell.firstChild.cloneNode(true));
      next.firstChild.className = "spare";
    }
  }
}
for (const [id, action] of Object.entries(actions)) $(id).addEventListener("click", action);
document.addEventListener("keydown", onKey);
// A pane reached with Tab scrolls with the arrows. After a click on it, they still step.
for (const pane of document.querySelectorAll("section")) {
  pane.addEventListener("focus", () => pane.classList.toggle("tabbed", pane.matches(":focus-visible")));
}
$("slider").max = LAST + 1;
$("slider").addEventListener("input", byHand(() => jump($("slider").value - 1, { typing: false })));
$("full").hidden = !document.fullscreenEnabled;

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
darkSystem.addEventListener("change", () => setDark(darkSystem.matches));
setDark(darkSystem.matches);
if (startsAsQuiz) toggleQuiz();
fit();
new ResizeObserver(fit).observe(document.body);
