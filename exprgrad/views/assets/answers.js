"use strict";
// Reads an answer by the grammar in notation/answer_grammar.py, as typed_answers.py does, function for function.
// Nothing that is typed is ever run.

const GRAMMAR = null; // put in when the page is written

/** A tree for each entry, row by row; or the reason why it cannot be read. */
function readAnswer(typed, wanted) {
  if ([...typed].length > GRAMMAR.LONGEST) return `It is longer than ${GRAMMAR.LONGEST} characters.`;
  const text = rewritten(rewritten(typed, [...GRAMMAR.ON_ONE_LINE, ...GRAMMAR.RAISED]).normalize("NFKC"), GRAMMAR.TIDY);
  for (const [pattern, reason] of GRAMMAR.REFUSALS[wanted.kind]) {
    if (new RegExp(pattern, "u").test(text.toLowerCase())) return reason;
  }
  for (const convention of GRAMMAR.CONVENTIONS[wanted.kind]) {
    try {
      const [shape, entries] = spread(parsed(wordsOf(rewritten(text, convention), wanted.names)));
      if (`${shape}` === `${wanted.shape}`) return entries;
    } catch (error) {
      if (error !== UNREADABLE) throw error;
    }
  }
  return wanted.advice;
}

const UNREADABLE = new SyntaxError();

const rewritten = (text, rewrites) => rewrites.reduce(
  (sofar, [pattern, replacement]) => sofar.replace(new RegExp(pattern, "gu"), replacement.replace("\\g<0>", "$$&").replaceAll("\\", "$")),
  text,
);

function wordsOf(text, names) {
  const found = [];
  while ((text = text.replace(/^ +/, ""))) {
    const number = text.match(new RegExp(`^${GRAMMAR.NUMBER}`))?.[0];
    const choices = number ? [[number, ["n", ["number", number]]]] : [
      ...Object.keys(names).filter((x) => text.startsWith(x) && !/^\d/.test(text.slice(x.length))).map((x) => [x, ["x", ["name", names[x]]]]),
      ...Object.entries(GRAMMAR.words).filter(([x]) => text.slice(0, x.length).toLowerCase() === x),
    ];
    if (!choices.length || found.length === GRAMMAR.MOST_WORDS) throw UNREADABLE;
    const [spelling, word] = choices.reduce((best, choice) => (choice[0].length > best[0].length ? choice : best));
    text = text.slice(spelling.length);
    found.push(word);
  }
  return found;
}

function parsed(words) {
  const levels = [[]];
  for (const word of [["(", null], ...words, [")", null]]) {
    if (word[0] === "(") levels.push([]);
    levels.at(-1).push(word);
    if (word[0] === ")") {
      const tree = reduced(levels.pop());
      levels.at(-1).push(["g", tree]);
    }
  }
  if (levels.length > 1 || levels[0].length > 1) throw UNREADABLE;
  return levels[0][0][1];
}

function reduced(words) {
  for (;;) {
    const kinds = words.map(([kind]) => kind).join("");
    const [rule, pattern] = GRAMMAR.RULES.find(([rule]) => new RegExp(rule).test(kinds)) ?? [];
    if (!rule) throw UNREADABLE;
    const { 0: match, index } = kinds.match(rule);
    const trees = words.slice(index, index + match.length).map(([, tree]) => tree).filter((tree) => tree !== null);
    words.splice(index, match.length, ["x", pattern === "list" ? ["list", ...trees] : filledIn(pattern, trees)]);
    if (match[0] === "(") return words[0][1];
  }
}

function filledIn(pattern, trees) {
  if (!Array.isArray(pattern)) return typeof pattern === "number" ? trees[pattern] : pattern;
  const tree = pattern.map((part) => filledIn(part, trees));
  if (tree[0] !== "call") return tree;
  const [, [arity, meaning], argument] = tree;
  const operands = arity > 1 && argument[0] === "list" ? argument.slice(1) : [argument];
  if (operands.length !== arity) throw UNREADABLE;
  return filledIn(meaning, operands);
}

function spread(tree) {
  const [head, ...parts] = tree;
  if (head === "number" || head === "name") return [[], [tree]];
  const spreads = parts.map(spread), entries = spreads.map(([, part]) => part);
  const [shape, longest] = spreads.reduce((best, other) => (other[0].length > best[0].length ? other : best));
  if (spreads.some(([other]) => `${other}` !== `${shape}` && (other.length || head === "list"))) throw UNREADABLE;
  if (head === "list") return [[parts.length, ...shape], entries.flat()];
  if (head === "transposed") {
    const [height, width] = shape.length === 2 ? shape : [longest.length, 1];
    return [[...shape].reverse(), longest.map((_, at) => longest[(at % height) * width + Math.floor(at / height)])];
  }
  return [shape, longest.map((_, at) => [head, ...entries.map((part) => part[at % part.length])])];
}
