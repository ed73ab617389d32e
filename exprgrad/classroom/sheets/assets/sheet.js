// The sheet on screen: it keeps the answers in the browser, points out unreadable ones, and saves and loads the CSV.
// It reads answers with views/assets/answers.js, and never knows a right one.

const TEXTBOOK = ["sec", "csc", "cosec", "cot", "sech", "csch", "coth", "step", "heaviside", "h", "int", "float", "i"];

function isFormula(typed, names, functions) {
  const plain = (text) => text.replace(/([\p{L}])_?[({[](-?\d+)[)}\]]/gu, "$1$2").replace(/_(?=-?\d)/g, "");
  const spellings = names.map((name) => plain(name.normalize("NFKC")).replace(/[^\p{L}\d]/gu, (x) => (x === "_" ? x : `[${x.replace(/[\\\]^]/, "\\$&")}]`)));
  const name = new RegExp(`(?<![a-z])(${spellings.sort((a, b) => b.length - a.length).join("|")})(?![a-z\\d])`, "giu");
  const text = plain(bare(typed)).replace(name, " ξ ").replace(/1_(?=[({[])/g, "");
  const known = Object.fromEntries([...functions, ...TEXTBOOK, "√"].map((word) => [word.toLowerCase(), () => 1]));
  // In "1 if v > 0 else 0", each part must be an expression.
  const cases = text.replace(/^if ?\((.*)[,;](.*)[,;](.*)\)$/i, "$1 then $2 else $3");
  const parts = cases.split(/[,;]? *\b(?:if|for|when|then|else|otherwise|and)\b|[?:]/i).filter((part) => part.trim());
  const pieces = parts.length > 1 ? parts.flatMap((part) => part.split(/[,;] /)) : [text];
  return pieces.every((piece) => calculate(withDecimalPoints(piece), ["ξ"], known) !== null);
}

/** The rows of a CSV file, as this page or a spreadsheet saved it. */
function rowsOf(text) {
  const delimiter = text.match(/cell"?([,;\t])/i)?.[1] ?? ",";
  const entry = new RegExp(`(?:"((?:[^"]|"")*)"|([^${delimiter}\\n]*))(${delimiter}|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, unquoted, end] of text.replace(/\r\n?/g, "\n").matchAll(entry)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? unquoted).trim());
    if (end !== delimiter) rows.push([]);
  }
  return rows;
}

function startSheet(sheet, { sheet: code, student, functions }) {
  const boxes = [...sheet.querySelectorAll("[data-wanted]")];
  const nameField = sheet.querySelector(".eg-student");
  const fields = nameField ? [nameField, ...boxes] : boxes;
  const [status, kept, picker] = [".eg-status", ".eg-kept", "[type=file]"].map((x) => sheet.querySelector(x));
  // Another sheet at the same address has another code, and so starts empty.
  const keyOf = (field) => JSON.stringify(["exprgrad", code, student, field.name]);
  let atRisk = false; // there is work that neither the browser nor a file holds
  let warned = false;

  function store(field) {
    try {
      if (field.value) localStorage.setItem(keyOf(field), field.value);
      else localStorage.removeItem(keyOf(field));
    } catch {
      atRisk = true; // a sandboxed page has no storage
      status.textContent = "This browser does not keep your answers. Save them before you close the page.";
    }
  }

  function complaint(box) {
    const { shape, names } = JSON.parse(box.dataset.wanted);
    const count = shape.reduce((a, b) => a * b, 1);
    if (/^[\s_?']*$/.test(box.value)) return "";
    if (names.length) return isFormula(box.value, names, functions) ? "" : `Write a formula in this step's own names: ${names.join(", ")}.`;
    const hasRows = shape.length < 2 || bare(box.value).split(/;|[\])}] ?,? ?[[({]/).length === shape[0];
    if (hasRows && readNumbers(box.value, Array(count).fill(0))) return "";
    if (!shape.length) return "Write one number, such as -0.28 or 1/2.";
    return `Write ${shape.join("×")} numbers, as in ${shape.length > 1 ? "[[1, 2], [3, 4]]" : "[1.5, -2]"}.`;
  }

  /** Whether it can be read. If not, the reason stands below it. */
  function check(box) {
    const reason = complaint(box);
    box.setAttribute("aria-invalid", Boolean(reason));
    box.nextElementSibling.textContent = reason && `Cannot be read. ${reason}`;
    return !reason;
  }

  function showWhole(box) {
    if (box.tagName === "TEXTAREA") {
      box.style.height = "";
      box.style.height = `${box.scrollHeight + 2}px`;
    } else {
      box.style.width = box.value.length > 12 ? `${box.value.length + 2}ch` : "";
    }
  }

  function fill(valueOf) {
    for (const field of fields) field.value = valueOf(field) ?? "";
    boxes.forEach(check);
    boxes.forEach(showWhole);
    warned = false;
  }

  function restore() {
    try {
      fill((field) => localStorage.getItem(keyOf(field)));
    } catch {}
    kept.hidden = !fields.some((field) => field.value);
    kept.firstChild.textContent = `This browser kept the answers typed earlier${nameField?.value ? ` by ${nameField.value}` : ""}.`;
  }

  function save() {
    const unreadable = boxes.filter((box) => !check(box)), empty = boxes.filter((box) => !box.value.trim());
    const name = (student || nameField.value).replace(/\s+/g, " ").trim();
    if (!name) {
      status.textContent = "Type your name or id at the top, so that the file says whose it is.";
      return nameField.focus();
    }
    if (unreadable.length && !warned) {
      warned = true;
      status.textContent = `${unreadable.map((box) => box.name).join(", ")} cannot be read. Correct that, or press Save again.`;
      return;
    }
    const quoted = (text) => `"${text.replace(/\s+/g, " ").replaceAll('"', '""')}"`;
    // A spreadsheet would run an entry that starts like a formula.
    const inert = (text) => (/^\s*[=+\-@]/.test(text) && !DECIMAL.test(text.trim()) ? `'${text}` : text);
    const rows = [["cell", "answer", `sheet: ${code}`, `student: ${name}`], ...boxes.map((box) => [box.name, box.value].map(inert))];
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", ...rows.map((row) => `${row.map(quoted)}\n`)], { type: "text/csv" }));
    const page = student && decodeURIComponent(location.pathname).match(/([^/]+)\.html?$/i)?.[1];
    link.download = `${page || name.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").slice(0, 60)}.csv`;
    link.click();
    atRisk = false;
    status.textContent = `Saved as ${link.download}. Hand that file in.${empty.length ? ` Empty boxes: ${empty.length}.` : ""}`;
  }

  async function load(file) {
    const bytes = new Uint8Array(await file.slice(0, 1e6).arrayBuffer());
    const text = new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes), rows = rowsOf(text);
    const stamp = (word) => rows.flat().find((entry) => entry.toLowerCase().startsWith(word))?.slice(word.length).trim();
    const [itsCode, itsStudent] = [stamp("sheet:"), stamp("student:")];
    const answers = new Map(rows.map(([cell, answer]) => [cell, answer?.replace(/^'/, "")]));
    if (itsCode && itsCode !== code) return `${file.name} answers another sheet, so nothing was loaded.`;
    if (student && itsStudent && itsStudent !== student) return `${file.name} is from ${itsStudent}, so nothing was loaded.`;
    const count = boxes.filter((box) => answers.get(box.name)).length;
    if (!count) return `${file.name} holds no answers to this sheet. It must be a CSV file.`;
    const loses = boxes.some((box) => box.value && box.value !== answers.get(box.name));
    if (loses && !confirm(`Replace the answers on the page with those in ${file.name}?`)) return "Nothing was loaded.";
    fill((field) => (field === nameField ? itsStudent || field.value : answers.get(field.name)));
    fields.forEach(store);
    return `Loaded ${count} of ${boxes.length} answers from ${file.name}.`;
  }

  function clear() {
    if (!confirm("Remove all answers to this sheet from this browser? A file that you saved stays.")) return;
    fill(() => "");
    fields.forEach(store);
    [atRisk, kept.hidden] = [false, true];
    status.textContent = "Cleared. On a shared computer, also delete any file that you saved.";
  }

  for (const box of boxes) {
    box.insertAdjacentHTML("afterend", '<small class="eg-complaint" aria-live="polite"></small>');
    box.addEventListener("change", () => check(box));
    box.addEventListener("input", () => {
      showWhole(box);
      warned = false;
      if (box.getAttribute("aria-invalid") === "true") check(box); // no complaint while it is half typed
    });
  }
  for (const field of fields) field.addEventListener("input", () => store(field));
  // Leaving a box may add a complaint, which would move the button from under the pointer.
  sheet.querySelector(".eg-controls").addEventListener("mousedown", (event) => event.preventDefault());
  sheet.querySelector(".eg-save").addEventListener("click", save);
  sheet.querySelector(".eg-load").addEventListener("click", () => picker.click());
  for (const button of sheet.querySelectorAll(".eg-clear")) button.addEventListener("click", clear);
  picker.addEventListener("change", async () => {
    if (picker.files.length) status.textContent = await load(picker.files[0]);
    picker.value = "";
  });
  addEventListener("storage", restore); // the same sheet, changed or cleared in another tab
  addEventListener("beforeunload", (event) => atRisk && event.preventDefault());
  restore();
}
