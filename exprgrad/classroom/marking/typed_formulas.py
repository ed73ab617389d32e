"""A local derivative as a student types it: 1 − v3², sech^2(v0), v4 > 0, or 1 if v3 > 0 else 0."""

import re
from collections.abc import Mapping
from itertools import accumulate

from exprgrad.classroom.marking.typed_numbers import bare, with_decimal_points
from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import INPUT
from exprgrad.core.terms import Apply, Number, Term
from exprgrad.formula.parser import parse

# Textbooks write derivatives with these, though no trace has them as steps.
TEXTBOOK_FUNCTIONS = {
    **{"sec": "1/cos({})", "csc": "1/sin({})", "cosec": "1/sin({})", "cot": "1/tan({})"},
    **{"sech": "1/cosh({})", "csch": "1/sinh({})", "coth": "1/tanh({})"},
    **dict.fromkeys(("step", "heaviside", "H"), "({}) > 0"),
}
_TEXTBOOK_CALL = re.compile(
    rf"(?<![A-Za-z])\\?({'|'.join(TEXTBOOK_FUNCTIONS)})(?![A-Za-z]) *(\^ *[({{]?\d[)}}]?|[²³])? *(ξ\d+|\()", re.I
)
_CASES = (
    r"(?P<a>.+?),? (?:if|for|when) (?P<when>.+?)[,;]? (?:else|otherwise) (?P<b>.+)",
    r"(?P<a>.+?),? (?:if|for|when) (?P<when>.+?)(?:[,;]|,? and) (?P<b>.+?),? (?:else|otherwise)",
    r"if (?P<when>.+?),? then (?P<a>.+?)[,;]? else (?P<b>.+)",
    r"if ?\((?P<when>[^,;]+)[,;](?P<a>[^,;]+)[,;](?P<b>[^,;]+)\)",
    r"(?P<when>[^?]+)\?(?P<a>[^:]+):(?P<b>.+)",
)
_INDICATOR = re.compile(r"(?<![\w.])(?:1_(?=[({\[])|1(?=[{\[])|(?:𝟙|I|int|float)_?(?=[({\[]))")
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉₋", "0123456789-")
_MOST_OPERATIONS = 40


def read_formula(answer: object, names: Mapping[str, Term]) -> Term:
    """A formula in the given names, each of which stands for its term."""
    # The parser would read v-1 as a difference, so each name is swapped for a plain one first.
    stand_ins = {f"ξ{number}": term for number, term in enumerate(names.values())}
    text = _with_stand_ins(bare(str(answer)).replace("_xlfn.", ""), dict(zip(names, stand_ins, strict=True)))
    text = _with_textbook_functions(with_decimal_points(_with_where(_INDICATOR.sub("", text))))
    advice = f"Write it as one short expression in {', '.join(names)}, with brackets round arguments."
    try:
        program = parse(re.sub(r"(?<=\d) (?=[⁰¹²³⁴-⁹⁻])", "", f"({text})"), stand_ins)  # a comparison needs brackets
    except ExprgradError as error:
        only = f"It may use only this step's operands and its result: {', '.join(names)}."
        raise ExprgradError(only if error.missing else advice) from None
    inputs = {position: stand_ins[name] for name, position in program.inputs.items() if name in stand_ins}
    if len(inputs) < len(program.inputs) or len(program.operations) > _MOST_OPERATIONS or ";" in text:
        raise ExprgradError(advice)

    def term(operand: Operand) -> Term:
        if isinstance(operand, Literal):
            if operand.shape:
                raise ExprgradError("It must be a formula between numbers.")
            return Number(operand.value)
        step = program.operations[operand]
        if step.rule is not INPUT and not step.rule.elementwise:
            raise ExprgradError("It must be a formula between numbers.")
        return inputs[operand] if step.rule is INPUT else Apply(step.rule.key, tuple(map(term, step.operands)))

    return term(program.output)


def _with_stand_ins(text: str, swaps: dict[str, str]) -> str:
    def joined(match: re.Match[str]) -> str:
        name = match[1] + (match[2] or match[3])
        return name if name in swaps else match[0]

    swaps = {name.upper(): plain for name, plain in swaps.items() if name != "e"} | swaps
    text = re.sub(r"([^\W\d_]+)(?:_?[({\[](-?\d+)[)}\]]|_(-?\d+))", joined, text.translate(_SUBSCRIPTS))  # v_(-1)
    pattern = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(rf"(?<![A-Za-z])(?:{pattern})(?![A-Za-z0-9])", lambda name: f" {swaps[name[0]]} ", text).strip()


def _with_where(text: str) -> str:
    for pattern in _CASES:
        if case := re.fullmatch(pattern, text, re.IGNORECASE):
            return f"where({', '.join(with_decimal_points(case[part]) for part in ('when', 'a', 'b'))})"
    return text


def _with_textbook_functions(text: str) -> str:
    while call := _TEXTBOOK_CALL.search(text):
        start, end = call.span(3)
        if call[3] == "(":
            depths = list(accumulate((char == "(") - (char == ")") for char in text[start:]))
            end = start + depths.index(0) + 1 if 0 in depths else len(text)
        meaning = TEXTBOOK_FUNCTIONS.get(call[1].lower(), TEXTBOOK_FUNCTIONS["H"]).format(text[start:end])
        text = f"{text[: call.start()]}({meaning}){call[2] or ''}{text[end:]}"
    return text
