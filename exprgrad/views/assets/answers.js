"use strict";
// Reading and judging a quiz answer. Nothing that is typed is ever run.

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/;

/** The number in "−0,284", "1/2", "1e-3", "∞" or "NaN", or null. */
function readNumber(text) {
  if (text === "nan") return NaN;
  if (/^[+-]?(∞|inf|infinity)$/.test(text)) return text[0] === "-" ? -Infinity : Infinity;
  const parts = text.replaceAll(",", ".").split("/");
  if (parts.length > 2 || !parts.every((part) => DECIMAL.test(part))) return null;
  return parts.length === 2 ? parts[0] / parts[1] : Number(parts[0]);
}

/** Exactly `count` numbers, or null. A comma is a decimal mark unless it has to separate entries. */
function readNumbers(typed, count) {
  const text = typed.normalize("NFKC").toLowerCase()
    .replace(/[−–—]/g, "-").replace(/\s*[/⁄]\s*/g, "/").replace(/([+-])\s+/g, "$1").replace(/^\s*=|[[\]()]/g, " ");
  for (const separator of [/,?[\s;]+,?/, /[\s;,]+/]) {
    const numbers = text.split(separator).filter(Boolean).map(readNumber);
    if (numbers.length === count && !numbers.includes(null)) return numbers;
  }
  return null;
}

/** Right to two decimals, or to about two digits where the number is small. */
function isClose(typed, wanted) {
  if (!Number.isFinite(wanted)) return Object.is(typed, wanted);
  const size = Math.abs(wanted);
  return Math.abs(typed - wanted) <= Math.min(0.005, 0.05 * size) + 1e-7 * size;
}

/** "right", "wrong" or "unreadable". */
function judge(typed, accepted) {
  const numbers = readNumbers(typed, accepted[0].length);
  if (numbers === null) return "unreadable";
  const matches = (entries) => entries.every((entry, at) => isClose(numbers[at], Number(entry)));
  return accepted.some(matches) ? "right" : "wrong";
}
