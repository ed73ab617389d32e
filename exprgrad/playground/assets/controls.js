// The tabs, menus and buttons: each shows a field of the link, and changes it.

const controls = [...document.querySelectorAll("[data-field]")];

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
  document.querySelector("nav").dataset.hint = task === "explore" ? "Click a value to light its paths to the output." : "";
}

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
function rememberView() {
  put("show", main.dataset.view);
  remember();
}

for (const id of ["only-graph", "only-table"]) $(id).addEventListener("click", rememberView);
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
    if (/^[gt]$/i.test(event.key) && event.defaultPrevented) rememberView();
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
