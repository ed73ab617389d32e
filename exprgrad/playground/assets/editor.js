// The formula's field, and the mark under a mistake.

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
  if (!span) {
    if ($("mirror").textContent !== text || $("mirror").firstElementChild) $("mirror").textContent = text;
    return;
  }
  const [start, end] = [span[0], Math.max(span[1], span[0] + 1)], part = (...range) => letters.slice(...range).join("");
  const mark = made("mark", { textContent: part(start, end).replace(/^\n/, " \n") });
  $("mirror").replaceChildren(part(0, start), mark, part(end));
  const [{ top, bottom }, view] = [mark.getBoundingClientRect(), $("editor").getBoundingClientRect()];
  if (document.activeElement !== $("formula") && (top < view.top || bottom > view.bottom)) $("editor").scrollTop += top - view.top - 20;
}

$("formula").addEventListener("input", () => {
  mirror(null);
  change({ formula: $("formula").value });
});
