"use strict";
// Reading and judging an answer, for the quiz and the sheet on screen. Nothing that is typed is ever run.
// This follows the marker's typed_numbers.py and tolerance.py, and the tests hold the two together.

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const ALL_DECIMALS = 12;
const CONSTANTS = { e: Math.E, pi: Math.PI, π: Math.PI, inf: Infinity, infinity: Infinity, "∞": Infinity, nan: NaN, undefined: NaN };
const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const FUNCTIONS = {
  ...Object.fromEntries(["exp", "log2", "log10", "sqrt", "abs", "sign", "max", "min", "pow"].map((x) => [x, Math[x]])),
  ...Object.fromEntries(["sin", "cos", "tan", "sinh", "cosh", "tanh"].flatMap((x) => [
    [x, Math[x]], [`a${x}`, Math[`a${x}`]], [`arc${x}`, Math[`a${x}`]],
  ])),
  ln: Math.log, log: Math.log, "√": Math.sqrt, power: Math.pow, sigmoid, σ: sigmoid,
  relu: (x) => Math.max(x, 0),
  softplus: (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x))),
  clamp: (x, low, high) => Math.min(Math.max(x, low), high),
};

/** Plain signs and digits, without the working that leads up to the answer. */
function bare(typed) {
  const text = typed.replace(/[⁻⁺]?[⁰¹²³⁴-⁹]+/g, (power) => `^(${power})`).replace(/ᵀ/g, "^T").replace(/(\d)(?=[¼-¾])/g, "$1 ")
    .normalize("NFKC").replace(/[−–—‐‑]/g, "-").replace(/⁄/g, "/").replace(/[\u200b-\u200f\ufeff]/g, "").replace(/\s+/g, " ");
  return text.split(/(?<![<>=!])=(?!=)|≈/).at(-1).trim().replace(/^['~]+|\.\.\.$/g, "").trim();
}

/** The value of an expression such as 2 - cos(5), or null. Each of `names` counts as a number. */
function calculate(text, names = [], functions = FUNCTIONS) {
  const plain = text.replace(/\\(left|right|[,;! ])|\$/g, "").replace(/\\(cdot|times)|[×·]/g, "*").replace(/\*\*/g, "^")
    .replace(/÷/g, "/").replace(/\\[dt]?frac/g, " frac").replace(/\\|\b(np|math|torch)\./g, " ");
  const tokens = plain.match(/(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[\p{L}][\p{L}\d_]*|[<>=!]=|\S/giu) ?? [];
  const CLOSERS = { "(": ")", "[": "]", "{": "}" };
  let at = 0;
  const accept = (...kinds) => kinds.includes(tokens[at]) && tokens[at++];
  const expect = (kind) => { if (!accept(kind)) throw new SyntaxError(); };

  function comparison() {
    const left = sum();
    return names.length && accept("<", ">", "<=", ">=", "≤", "≥", "==", "!=", "≠") ? +(left > sum()) : left;
  }
  function sum() {
    let value = product();
    for (let sign; (sign = accept("+", "-")); ) value += sign === "+" ? product() : -product();
    return value;
  }
  function product() {
    let value = signed(), divided = false;
    for (;;) {
      const sign = accept("*", "/");
      if (sign) value = sign === "*" ? value * signed() : value / signed();
      else if (!/^[\p{L}([{√]/u.test(tokens[at] ?? "")) return value;
      else if (divided) throw new SyntaxError(); // 1/2x has two readings
      else value *= power();
      divided = sign === "/";
    }
  }
  const signed = () => (accept("-") ? -signed() : accept("+") ? signed() : power());
  function power() {
    const base = atom();
    return accept("^") ? base ** signed() : base;
  }
  function enclosed() {
    const closer = CLOSERS[tokens[at++]], values = [comparison()];
    while (accept(",")) values.push(comparison());
    expect(closer);
    return values;
  }
  function atom() {
    if (Object.hasOwn(CLOSERS, tokens[at])) {
      const values = enclosed();
      if (values.length > 1) throw new SyntaxError();
      return values[0];
    }
    const token = tokens[at++] ?? "", word = token.toLowerCase();
    if (DECIMAL.test(token)) return Number(token);
    if (names.includes(token)) return 1;
    if (Object.hasOwn(CONSTANTS, word)) return CONSTANTS[word];
    if (word === "frac") return atom() / atom();
    if (token === "|") {
      const value = sum();
      expect("|");
      return Math.abs(value);
    }
    if (!Object.hasOwn(functions, word)) throw new SyntaxError();
    const exponent = accept("^") ? atom() : 1; // sin^2 x
    const values = Object.hasOwn(CLOSERS, tokens[at]) ? enclosed() : [accept("-") ? -atom() : atom()];
    if (values.length < functions[word].length) throw new SyntaxError();
    return functions[word](...values) ** exponent;
  }
  try {
    const value = text.length <= 400 ? comparison() : null;
    return at === tokens.length ? value : null;
  } catch {
    return null;
  }
}

/** The place of the last digit: 2 for 0.690, and -1 for 10. */
function decimalsOf(value) {
  if (!value || !Number.isFinite(value)) return 0;
  let places = -Math.floor(Math.log10(Math.abs(value)));
  const error = () => Math.abs(Math.round(value * 10 ** places) / 10 ** places - value);
  while (places < ALL_DECIMALS && error() > 1e-7 * Math.abs(value)) places += 1;
  return Math.min(places, ALL_DECIMALS);
}

const withDecimalPoints = (text) => (/max|min|pow|clamp|clip|where|\[/i.test(text) ? text : text.replace(/(?<![^-+\d]),(?=\d)/g, "."));

/** One number with how finely it is written, or null. The size of `wanted` settles whether 1,716 has a decimal comma. */
function readNumber(typed, wanted = 0) {
  let text = typed.replace(/^([\d.,]+)-$/, "-$1").replace(/^([+-]) /, "$1");
  const [, mark, rest = ""] = text.match(/^[+-]?[1-9]\d{0,2}([ ,.'’])\d{3}(?:\1\d{3})*([.,]\d+)?$/) ?? [];
  const ambiguous = ",.".includes(mark) && !rest && text.split(mark).length === 2;
  if (mark && rest[0] !== mark && (!ambiguous || (mark === "," && Math.abs(wanted) >= 1000))) text = text.replaceAll(mark, "");
  text = withDecimalPoints(text).replace(/^([+-]?[\d.]+) ?[*×·x] ?10(?:\^|\*\*) ?[({]?([+-]?\d+)[)}]?$/, "$1e$2");
  if (DECIMAL.test(text)) {
    const value = Number(text), decimals = decimalsOf(value);
    const digits = value ? Math.floor(Math.log10(Math.abs(value))) + 1 + decimals : 0;
    return { value, decimals, isLong: decimals < 2 && digits >= (decimals === 1 || /e/i.test(text) ? 3 : 4) };
  }
  const value = /^\([\d.]+\)$/.test(text) ? null : calculate(text); // a spreadsheet may mean -5 by (5)
  const written = (text.match(/\d*\.\d+(e[+-]?\d+)?/gi) ?? []).map((number) => decimalsOf(Number(number)));
  return value === null ? null : { value, decimals: written.length ? Math.max(...written) : ALL_DECIMALS, isLong: false };
}

/** The entries of a vector or a matrix as text, cut at `marks`. The brackets of a call stay with their entry. */
function entriesOf(text, marks) {
  const entries = [""];
  let depth = 0; // within an entry
  for (let at = 0; at < text.length; at += 1) {
    const char = text[at], mark = !depth && marks.find((x) => text.startsWith(x, at));
    const opens = "([{<⟨".includes(char), closes = ")]}>⟩".includes(char);
    if (mark || (!depth && (closes || (opens && !entries.at(-1).trim())))) {
      entries.push("");
    } else {
      depth += opens - closes;
      entries[entries.length - 1] += char;
    }
  }
  return entries.map((entry) => entry.trim()).filter((entry) => entry && entry !== ",");
}

/** As many numbers as `wanted` has, or null. A comma is a decimal mark unless it has to separate entries. */
function readNumbers(typed, wanted) {
  let text = bare(typed);
  if (wanted.length === 1) {
    const number = readNumber(text, wanted[0]);
    return number && [number];
  }
  text = text.replace(/^(?:np\.|torch\.)?(?:array|tensor)(?=\()|(?:\^?T|\.T|')$/g, "");
  const [, factor, scaled] = text.match(/^([^[]+?) ?[*×·]? ?(\[.*\])$/) ?? [];
  const scale = factor ? calculate(factor === "-" ? "-1" : factor) : null; // 2*[1, 2]
  for (const marks of [[";"], [";", ", "], [";", ","], [";", " "]]) {
    const numbers = entriesOf(scale === null ? text : scaled, marks).map((entry, at) => readNumber(entry, wanted[at]));
    if (numbers.length === wanted.length && !numbers.includes(null)) {
      return numbers.map((number) => ({ ...number, value: number.value * (scale ?? 1) }));
    }
  }
  return null;
}

/** Whether the number may be `wanted`, rounded or cut short: to two decimals, or two significant digits below 0.1. */
function fits({ value, decimals, isLong }, wanted, slack) {
  if (!Number.isFinite(wanted)) return Object.is(value, wanted);
  const size = Math.abs(wanted), asked = Math.min(0.01, size ? 10 ** (Math.floor(Math.log10(size)) - 1) : 1);
  const unit = isLong ? 10 ** -decimals : Math.min(10 ** -decimals, asked);
  const cutShort = Math.abs(value) < size && value * wanted > 0 && unit < 0.099;
  const noise = Math.min(1e-3 * size, 0.003) + 1e-6 * size;
  return Math.abs(value - wanted) <= Math.max(unit * (cutShort ? 0.999 : 0.5), noise) + 1.1 * slack + 1e-12;
}

/** "right", "wrong" or "unreadable". `slacks` has, for each accepted answer, how far rounding may move each entry. */
function judge(typed, accepted, slacks = []) {
  const numbers = readNumbers(typed, accepted[0].map(Number));
  if (numbers === null) return "unreadable";
  const matches = (entries, way) => entries.every((x, at) => fits(numbers[at], Number(x), Number(slacks[way]?.[at] ?? 0)));
  return accepted.some(matches) ? "right" : "wrong";
}
