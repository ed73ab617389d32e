// Every change goes into the link, the link goes to the back end, and its answer goes on the page.
// page.py joins the scripts into one. From the player come $, main, moments, time, quiz, fit, setView and onKey.

const SETTINGS = JSON.parse($("data").textContent);
const earlier = new Map(); // the values of names that have left the formula
const earlierData = new Set(); // and those of them that were data
// The fields that a change of another takes back to their usual values
const RESETS = { formula: ["select", "step", "taken"], grain: ["select", "step"], names: ["select"], wrt: ["step", "along"] };
const controls = [...document.querySelectorAll("[data-field]")];
let latest = {}; // the newest answer without an error
let opened = 0; // counts the links opened, so that an answer to an earlier one is dropped
let leftOut = ""; // why a field of the link was dropped
let answeredLink = "";
let isQueued = false, isStaging = false, pending = 0, telling;

function tell(text, seconds = 4) {
  $("status").textContent = text;
  clearTimeout(telling);
  if (seconds < Infinity) telling = setTimeout(() => ($("status").textContent = ""), 1000 * seconds);
}

const { ask, allAnswered } = connect();

// Asking

function change(changes) {
  leftOut = "";
  fields.set("v", "1");
  for (const key of Object.keys(changes)) for (const other of RESETS[key] ?? []) fields.delete(other);
  if ("exercise" in changes || ("formula" in changes && !field("exercise"))) { // then the sheet is another
    forget("answer");
    fields.delete("marked");
  }
  for (const [key, text] of Object.entries(changes)) put(key, text);
  remember();
  showControls();
  refresh();
}

function setValue(key, text) {
  if (latest.inFormula?.without) {
    // From here on the fields have the values, so the formula must not give them too.
    for (const input of latest.inputs) put(`at.${input.name}`, input.text);
    put("formula", latest.inFormula.without);
    delete latest.inFormula;
  }
  change({ [key]: text });
}

/** However fast the changes come, one request is on its way and at most one waits. */
async function refresh() {
  if (isQueued) return;
  isQueued = true;
  if (currentLink() !== answeredLink) document.body.classList.add("behind");
  let sent, sentIn, slow;
  pending += 1;
  const reply = await ask(() => {
    [isQueued, sent, sentIn] = [false, new Map(fields), opened];
    slow = setTimeout(() => $("status").textContent || tell("Working …", Infinity), 600);
    return { link: currentLink(), showing: field("task") === "practise" ? sheetId : onStage?.id ?? "", earlier: Object.fromEntries([...earlier].slice(-50)) };
  });
  pending -= 1;
  clearTimeout(slow);
  if ($("status").textContent === "Working …") tell("");
  if (sentIn === opened) take(reply, sent);
}

// Showing

/** A damaged link shows what is left of it, and a new formula is not held to the old one's seed. */
function mend({ field: key, drop, message }) {
  const isOldSeed = key === "seed" && document.activeElement === $("formula");
  if (!(drop || isOldSeed) || !fields.delete(key)) return false;
  if (drop) leftOut = `A part of the link was left out. ${message}`;
  refresh();
  return true;
}

function take(reply, sent) {
  if (reply.error && mend(reply.error)) return;
  const isCurrent = sent.get("formula") === fields.get("formula");
  if (reply.inputs && isCurrent) keepInputs(reply);
  if (!reply.error) latest = reply;
  if (reply.inputs && isCurrent) showInputs(reply.inputs, Number(sent.get("taken")) ? reply.descent?.shown : {});
  if (reply.descent) $("curve").innerHTML = reply.descent.curve;
  if (reply.practice) showPractice(reply.practice, sent);
  document.body.classList.toggle("empty", !reply.stage && document.body.classList.contains("empty"));
  document.body.classList.toggle("stale", Boolean(reply.error));
  answeredLink = linkOf(sent);
  // Numbers that wait for an answer fade after a moment. Each answer in a drag starts that moment again.
  document.body.classList.remove("behind");
  if (isQueued) requestAnimationFrame(() => requestAnimationFrame(() => pending && document.body.classList.add("behind")));
  isStaging = true; // the link leads the player now, not the player the link
  if (reply.stage) showStage(reply.stage);
  isStaging = false;
  if (reply.error && field("task") === "practise") $("marks").textContent = reply.error.message;
  $("waiting").hidden = !document.body.classList.contains("empty");
  $("waiting").textContent = reply.error?.message ?? "";
  if (isCurrent) showMistake(reply.error, leftOut || reply.stage?.notice);
  showControls();
  document.body.dispatchEvent(new CustomEvent("answered", { detail: reply }));
}

/** The link has the inputs that the formula has. */
function keepInputs({ inputs, inFormula }) {
  const names = new Set(inFormula ? [] : inputs.map((input) => input.name)), before = currentLink();
  for (const [name, text] of named("at").filter(([name]) => !names.has(name))) {
    earlier.delete(name);
    earlier.set(name, text);
    earlierData[field(`role.${name}`) === "data" ? "add" : "delete"](name);
    for (const group of ["at", "role"]) fields.delete(`${group}.${name}`);
  }
  for (const { name, text } of inputs.filter(({ name }) => names.has(name) && !fields.has(`at.${name}`))) {
    fields.set(`at.${name}`, text);
    if (earlierData.has(name)) change({ [`role.${name}`]: "data" });
  }
  if (currentLink() !== before) remember();
  $("inputs").inert = inFormula?.without === null;
}

function showMistake(error, notice = "") {
  const message = error?.message ?? notice;
  if ($("message").textContent !== message) $("message").textContent = message;
  $("message").classList.toggle("wrong", Boolean(error || leftOut));
  for (const element of document.querySelectorAll("#formula, [data-field], .input .text")) {
    const isAtFault = error?.field === (element.dataset.field ?? element.dataset.key ?? "formula");
    if (isAtFault !== (element.getAttribute("aria-invalid") === "true")) element.setAttribute("aria-invalid", isAtFault);
  }
  mirror(error?.field === "formula" ? error.span : null);
}

function mirror(span) {
  const text = `${$("formula").value} `, letters = [...text]; // Python counts by code points
  if (!span) return $("mirror").textContent === text && !$("mirror").firstElementChild || ($("mirror").textContent = text);
  const [start, end] = [span[0], Math.max(span[1], span[0] + 1)], part = (...range) => letters.slice(...range).join("");
  const mark = made("mark", { textContent: part(start, end).replace(/^\n/, " \n") });
  $("mirror").replaceChildren(part(0, start), mark, part(end));
  const [{ top, bottom }, view] = [mark.getBoundingClientRect(), $("editor").getBoundingClientRect()];
  if (document.activeElement !== $("formula") && (top < view.top || bottom > view.bottom)) $("editor").scrollTop += top - view.top - 20;
}

function setOptions(select, options) {
  if (select.dataset.options === JSON.stringify(options)) return;
  select.dataset.options = JSON.stringify(options);
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
}

function showControls() {
  const task = field("task"), parameters = (latest.inputs ?? []).filter(({ name }) => field(`role.${name}`) !== "data");
  if (document.body.dataset.task !== task) document.body.dataset.task = task;
  document.body.classList.toggle("exercise", task === "practise" && Boolean(field("exercise")));
  for (const button of $("tasks").children) button.setAttribute("aria-pressed", button.dataset.task === task);
  if ($("formula").value !== field("formula")) {
    $("formula").value = field("formula");
    mirror(null);
  }
  setOptions($("wrt"), [["", "Reverse"], ...parameters.map(({ name, label }) => [name, `Forward, by ${label}`])]);
  setOptions($("select"), [["", "None"], ...(onStage?.steps ?? [])]);
  for (const control of controls) {
    const text = field(control.dataset.field), isOffered = !control.options || [...control.options].some(({ value }) => value === text);
    if (control.options || control !== document.activeElement) control.value = isOffered ? text : "";
  }
  $("seed-row").hidden = !latest.hasSeed && !field("seed");
  $("along-row").hidden = !parameters.some(({ name, axes }) => axes && name === field("wrt"));
  $("own").setAttribute("aria-pressed", !field("exercise"));
  main.nextElementSibling.lastElementChild.dataset.hint = task === "explore" ? "Click a value to light its paths to the output." : "";
}

/** A link that was opened, or an example. */
function openLink() {
  opened += 1;
  fields = fieldsOf(location.hash.length > 1 ? location.hash : SETTINGS.first.link);
  if (!fields.has("formula")) fields = new Map([...fieldsOf(SETTINGS.first.link), ...fields]);
  [latest, leftOut, sheetId] = [{}, "", ""];
  $("sheet").replaceChildren();
  earlierData.clear();
  if (onStage) onStage.id = "";
  document.body.classList.add("empty");
  showInputs([]);
  showControls();
  showMistake(null);
  setView(["both", "graph", "table"].includes(field("show")) ? field("show") : innerWidth <= 860 ? "graph" : "both");
  const isFirst = String([...fields].sort()) === String([...fieldsOf(SETTINGS.first.link)].sort());
  Object.assign($("waiting"), { hidden: false, textContent: "Working it out …" });
  if (isFirst && SETTINGS.first.answer) take(SETTINGS.first.answer, new Map(fields));
  refresh();
}

function visit(link) {
  clearTimeout(remembering);
  history.replaceState(null, "", fullLink()); // so that Back returns to it
  history.pushState(null, "", `#${link}`);
  openLink();
}

// Controls

$("formula").addEventListener("input", () => {
  mirror(null);
  change({ formula: $("formula").value });
});
for (const control of controls) {
  const key = control.dataset.field;
  control.addEventListener("input", () => {
    change({ [key]: control.value, ...(key === "size" && { exercise: freshSeed() }) });
  });
}
for (const button of $("tasks").children) {
  const { task } = button.dataset;
  button.onclick = () => {
    const isNew = task === "practise" && !field("exercise") && !named("answer").length;
    if (field("task") === "descend" && field("taken") !== "0" && task !== "descend") tell("These are the starting values. Descend has the steps, and can keep them.", 6);
    change({ task, ...(isNew && { exercise: freshSeed() }) });
  };
}
for (const button of document.querySelectorAll("[data-take]")) {
  button.onclick = () => {
    const taken = (Number(field("taken")) || 0) + Number(button.dataset.take);
    if (taken > SETTINGS.mostTaken) tell(`That is ${SETTINGS.mostTaken} steps. Keep these values to go on.`);
    change({ taken: Math.min(taken, SETTINGS.mostTaken) });
  };
}
// A value that was typed may have been far larger on the way, so the layout starts afresh when it is done.
for (const event of ["focusout", "keydown"]) {
  $("inputs").addEventListener(event, ({ target, key = "Enter" }) => {
    if (target.type !== "text" || key !== "Enter" || !onStage?.isStretched) return;
    onStage.id = "";
    refresh();
  });
}
$("reset").onclick = () => change({ taken: 0 });
$("keep").onclick = async () => {
  await allAnswered(); // steps that are still on their way come first
  for (const [name, text] of Object.entries(latest.descent?.values ?? {})) setValue(`at.${name}`, text);
  change({ taken: 0 });
};
for (const id of ["only-graph", "only-table"]) $(id).addEventListener("click", () => { put("show", main.dataset.view); remember(); });
main.addEventListener("shown", () => {
  if (!onStage?.isPlayed || document.body.matches(".empty, .stale") || field("task") !== "step" || isStaging) return;
  put("step", time + 1);
  put("quiz", Number(Boolean(quiz)));
  remember();
});
main.addEventListener("click", ({ target }) => {
  if (field("task") !== "explore" || !onStage || !getSelection().isCollapsed) return;
  const name = stepAt(target) ?? "";
  change({ select: name === field("select") ? "" : name });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && field("select") && !event.target.closest(".menu")) change({ select: "" });
  if (field("task") === "step" && moments.length && !event.target.closest("#writing, #controls, .menu")) {
    onKey(event);
    if (/^[gt]$/i.test(event.key) && event.defaultPrevented) put("show", main.dataset.view), remember();
  }
});
for (const link of $("examples").querySelectorAll("a")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const task = field("task");
    visit(link.hash.slice(1) + (task === "explore" ? "" : `&task=${task}`));
  });
}
addEventListener("hashchange", () => { clearTimeout(remembering); openLink(); });
new ResizeObserver(fit).observe($("stage"));
openLink();
