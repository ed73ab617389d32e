"""The usual mistakes in backpropagation by hand, each as the formula that the student followed instead.

Formulas are terms over a step's slots [*operands, SEED, OUT], like the rules that they get wrong.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from exprgrad.classroom.sheets.cells import Questions
from exprgrad.core.terms import OUT, SEED, Apply, Filled, Slot, Term, apply, as_term, rewrite
from exprgrad.core.trace import Step, Use

# Every kind of mistake, with what the student did
KINDS = {
    "overwrite": "Kept only some of a shared step's contributions",
    "too-early": "Passed an adjoint on before all its uses were in",
    "one-use": "Counted one use for x*x or x+x",
    "sign": "Lost or added a minus",
    "swapped": "Put a product's partial on the wrong operand",
    "no-upstream": "Left out the adjoint from above",
    "input-for-output": "Used a step's operand where its rule takes the result",
    "degrees": "Worked in degrees",
    "log-base": "Took a logarithm to another base",
    "losing-side": "Let gradient through the losing side of a max or relu",
    "too-rough": "Kept too few digits",
    "trivial": "Repeated a wrong number, or 0, with no work to show",
    "unknown": "Something that no known mistake explains",
    "missing": "Left the cell empty",
    "repeated": "Gave two different answers",
    "unreadable": "Wrote something that cannot be read",
}

a, b = Slot(0), Slot(1)

_DEGREE = math.pi / 180
_TAKE_ANGLES, _GIVE_ANGLES = ("sin", "cos", "tan"), ("asin", "acos", "atan")
_BASES = {"ln": ("e", math.e), "log10": ("10", 10), "log2": ("2", 2)}
_RADIANS = "The calculator was set to degrees. Derivatives need radians."


class Misrule(NamedTuple):
    kind: str
    term: Term
    sentence: str


def in_values(step: Step) -> Iterator[Misrule]:
    """Wrong ways to work out a step's value."""
    right = Apply(step.op, tuple(map(Slot, range(len(step.operands)))), step.settings)
    yield Misrule("sign", -right, "The size is right, but the sign is not.")
    if step.op in ("plus", "minus"):
        for term in (a - b, b - a) if step.op == "plus" else (a + b, -a - b):
            yield Misrule("sign", term, "A minus sign was lost. Put negative numbers in brackets.")
    if step.op in _TAKE_ANGLES:
        yield Misrule("degrees", apply(step.op, a * _DEGREE), _RADIANS)
    if step.op in _GIVE_ANGLES:
        yield Misrule("degrees", right / _DEGREE, _RADIANS)
    for other, _, sentence in _other_bases(step):
        yield Misrule("log-base", apply(other, a), sentence)


def _other_bases(step: Step) -> Iterator[tuple[str, float, str]]:
    for other, (name, base) in _BASES.items():
        if step.op in _BASES and other != step.op:
            yield other, base, f"This uses the logarithm to base {name}, but {step.op} has base {_BASES[step.op][0]}."


def in_partials(questions: Questions, use: Use) -> Iterator[Misrule]:
    """Wrong local derivatives for one use."""
    right, notation = questions.partial(use), questions.notation
    if right is None:
        return
    step, say = questions.trace.steps[use.consumer_position], notation.sentence
    result, used = notation.symbols[step.position], notation.symbols[use.position]
    formula = Filled(right, notation.pullback_slots(step))
    rule = say(["∂", result, "/∂", used, " = ", formula])

    yield Misrule("sign", -right, say(["A minus sign was lost or added on the way back from ", result, f": {rule}."]))
    if step.op == "multiply":
        yield Misrule("swapped", Slot(use.slot), f"A product's derivative is the other factor: {rule}.")
    if step.op in ("exp", "sqrt", "tan", "tanh", "sigmoid"):
        sentence = f"The rule for {step.op} takes its result, not its operand: {rule}."
        yield Misrule("input-for-output", rewrite(right, lambda part: a if part is OUT else part), sentence)
    if step.op in _TAKE_ANGLES:
        in_degrees = 1 + apply("tan", a) ** 2 if step.op == "tan" else right
        yield Misrule("degrees", rewrite(in_degrees, lambda part: a * _DEGREE if _is_operand(part) else part), _RADIANS)
    for _, base, sentence in _other_bases(step):
        yield Misrule("log-base", 1 / a / math.log(base), f"{sentence} {rule}.")
    if step.op in ("relu", "max", "min", "clamp"):
        sentence = f"No gradient passes through the losing side of {step.op}: {rule}, which is 0 here."
        yield Misrule("losing-side", as_term(1), sentence)


def _is_operand(part: Term) -> bool:
    return isinstance(part, Slot) and part.index == 0


def in_contributions(questions: Questions, use: Use) -> Iterator[Misrule]:
    """Wrong contributions for one use."""
    notation, local = questions.notation, questions.partial(use)
    result, seed = notation.symbols[use.consumer_position], notation.adjoints[use.consumer_position]
    if local is None:
        sentence = notation.sentence(["A minus sign was lost or added on the way back from ", result, "."])
        yield Misrule("sign", -questions.pullback(use), sentence)
        return
    for misrule in in_partials(questions, use):
        yield misrule._replace(term=SEED * misrule.term)
    parts = ["The local derivative of ", result, " must be multiplied by the adjoint from above, ", seed, "."]
    yield Misrule("no-upstream", local, notation.sentence(parts))  # type: ignore[arg-type]


def other_right_partials(step: Step, use: Use) -> Iterator[Term]:
    """Right as well, though they round differently and carry other slips forward."""
    if step.op == "divide" and use.slot == 1:
        yield -OUT / b
    if step.op == "power" and use.slot == 0:
        yield b * OUT / a
    if step.op == "tan":
        yield 1 / apply("cos", a) ** 2
    if step.op == "tanh":
        yield 1 / apply("cosh", a) ** 2
    if step.op == "sigmoid":
        yield apply("exp", -a) / (1 + apply("exp", -a)) ** 2
