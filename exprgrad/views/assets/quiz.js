// Judging an answer in the quiz. This follows the marker's typed_numbers.py and tolerance.py, and the tests hold the two together.

const ALL_DECIMALS = 12;
const OPERATIONS = {
  ...Object.fromEntries("exp expm1 log2 log10 log1p sqrt abs sign max min floor ceil atan2".split(" ").map((x) => [x, Math[x]])),
  ...Object.fromEntries("sin cos tan sinh cosh tanh".split(" ").flatMap((x) => [[x, Math[x]], [`a${x}`, Math[`a${x}`]]])),
  plus: (a, b) => a + b, minus: (a, b) => a - b, multiply: (a, b) => a * b, divide: (a, b) => a / b, negate: (a) => -a,
  greater: (a, b) => +(a > b), less: (a, b) => +(a < b), greater_equal: (a, b) => +(a >= b), less_equal: (a, b) => +(a <= b),
  ln: Math.log, power: Math.pow,
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  relu: (x) => Math.max(x, 0),
  softplus: (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x))),
  clamp: (x, low, high) => Math.min(Math.max(x, low), high),
};

function valueOf([head, ...parts]) {
  if (head === "number") return Number(parts[0]);
  if (!Object.hasOwn(OPERATIONS, head)) throw UNREADABLE;
  return OPERATIONS[head](...parts.map(valueOf));
}

const magnitude = (value) => (value && Number.isFinite(value) ? Math.floor(Math.log10(Math.abs(value))) : -1);

/** The place of the last digit: 2 for 0.690, and -1 for 10. */
function decimalsOf(value) {
  if (!value || !Number.isFinite(value)) return 0;
  let places = -magnitude(value);
  const error = () => Math.abs(Math.round(value * 10 ** places) / 10 ** places - value);
  while (places < ALL_DECIMALS && error() > 1e-7 * Math.abs(value)) places += 1;
  return Math.min(places, ALL_DECIMALS);
}

/** An entry's value, and how finely it is written. */
function writtenOf(tree) {
  const value = valueOf(tree), [head, text] = tree[0] === "negate" ? tree[1] : tree;
  if (head !== "number") {
    const written = tree.flat(Infinity).filter((part) => part.includes(".")).map((part) => decimalsOf(Number(part)));
    return { value, decimals: written.length ? Math.max(...written) : ALL_DECIMALS, isLong: false };
  }
  const decimals = decimalsOf(value), digits = magnitude(value) + 1 + decimals;
  return { value, decimals, isLong: decimals < 2 && digits >= (decimals === 1 || /e/i.test(text) ? 3 : 4) };
}

/** Whether the number may be one from `low` to `high`, rounded or cut short. An update has `fixed` decimals. */
function fits({ value, decimals, isLong }, [low, high], fixed) {
  const wanted = Number.isNaN(value) ? low : Math.min(Math.max(value, low), high), size = Math.abs(wanted);
  if (!Number.isFinite(wanted)) return Object.is(value, wanted);
  const written = 10 ** -decimals, asked = Math.min(10 ** -(fixed ?? 2), size ? 10 ** (magnitude(size) - 1) : 1);
  const unit = Math.min(written, fixed ? asked : isLong ? written : size >= 1000 ? 1 : size >= 10 ? 0.1 : asked);
  const cutShort = Math.abs(value) < size && value * wanted > 0 && unit < 0.099;
  const noise = Math.min(1e-3 * size, 0.003) * 10 ** (2 - (fixed ?? 2)) + (fixed ? 0 : 1e-6) * size + 1e-12;
  return Math.abs(value - wanted) <= Math.max(unit * (cutShort ? 0.999999 : 0.55), noise);
}

/** "right", "wrong" or "unreadable". Each way to work has, for each entry, the ranges that the result may be in. */
function judge(typed, { wanted, ways, fixed }) {
  const entries = wanted.map((form) => readAnswer(typed, form)).find(Array.isArray);
  let numbers;
  try {
    numbers = entries.map(writtenOf);
  } catch {
    return "unreadable";
  }
  const digits = Math.max(...numbers.map(({ value, decimals }) => decimals + Math.min(0, magnitude(value) + 1)));
  const explains = ({ most, ranges }) => digits <= most
    && numbers.every((number, at) => ranges[at].some((range) => fits(number, range.map(Number), fixed)));
  return ways.some(explains) ? "right" : "wrong";
}
