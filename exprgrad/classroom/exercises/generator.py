"""The exercise generator: draft a formula at random, and keep the first draft that makes a good exercise.

Every choice here, and the order in which choices are drawn, is fixed for good: students' sheets depend on it.
A better generator is a new one beside this.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exprgrad.classroom.exercises.arithmetic import (
    OPERATIONS,
    WITH_TWO_OPERANDS,
    DraftStep,
    is_friendly_value,
    is_telling,
    operand_values,
)
from exprgrad.classroom.exercises.draws import Draws
from exprgrad.core.errors import ExprgradError, check_count, listed, suggestion

DEFAULT_OPERATIONS = ("plus", "minus", "multiply", "divide", "power", "exp", "ln", "sin", "cos", "tanh")
LARGEST = 12

_SPELLINGS = {
    **{"+": "plus", "add": "plus", "-": "minus", "−": "minus", "sub": "minus", "subtract": "minus"},
    **{"*": "multiply", "×": "multiply", "mul": "multiply", "times": "multiply", "/": "divide", "div": "divide"},
    **{"^": "power", "**": "power", "pow": "power", "neg": "negate", "log": "ln", "σ": "sigmoid"},
}
_INPUT_VALUES = (-3, -2.5, -2, -1.5, -1, -0.8, -0.5, 0.4, 0.5, 0.8, 1, 1.2, 1.5, 2, 2.5, 3, 4, 5)
_CONSTANTS = (2, 3, 4, 5)
_FAMILIES = (("exp", "ln", "log2", "log10"), ("power", "sqrt"), ("negate", "abs", "relu"))  # one would undo another
_INVERSES = (("plus", "minus"), ("multiply", "divide", "power"), ("max", "min"))
_DEMANDING_DRAFTS = 300  # for each step of the size
_MOST_DRAFTS = 30_000
_MOST_USES = 3


class Exercise(NamedTuple):
    formula: str
    at: dict[str, float]


@dataclass(frozen=True)
class Recipe:
    size: int
    inputs: int
    operations: tuple[str, ...]  # in the order of OPERATIONS, however they were listed


def recipe(size: int, inputs: int, operations: str | Iterable[str] | None) -> Recipe:
    check_count("inputs", inputs, 1, 3)
    check_count("size", size, inputs + 2, LARGEST)
    if isinstance(operations, str):
        operations = operations.replace(",", " ").split()
    if not isinstance(operations, Iterable | None):
        raise ExprgradError(f'operations must be a list of names, such as ["plus", "multiply"], not {operations!r}.')
    typed = DEFAULT_OPERATIONS if operations is None else [str(name).strip().lower() for name in operations]
    names = [_SPELLINGS.get(name, name) for name in typed]
    for name in names:
        if name not in OPERATIONS:
            known = suggestion(name, OPERATIONS) or f" Choose from {listed(OPERATIONS, most=30)}."
            raise ExprgradError(f"Exercises cannot be made with {name!r}.{known}")
    if not any(name in WITH_TWO_OPERANDS[:4] for name in names):
        raise ExprgradError("A shared step needs paths that meet again. Add plus, minus, multiply or divide.")
    return Recipe(size, inputs, tuple(name for name in OPERATIONS if name in names))


def key_of(what: str, value: object) -> str:
    """The seed 7 is the seed "7", and a name is the same however its accents and spaces were saved."""
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise ExprgradError(f"The {what} must be text or a whole number, not {value!r}.")
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


def generate(seed: int | str, name: str, wanted: Recipe) -> Exercise:
    draws = Draws("exprgrad exercise 1", key_of("seed", seed), key_of("name", name))
    for number in range(_MOST_DRAFTS):
        if number % 200 == 0:  # staying with one plan for a while keeps the easy operations from taking over
            plan = _plan(draws, wanted if number < 2 * _DEMANDING_DRAFTS * wanted.size else _thinned(draws, wanted))
        lines = _draft(draws, wanted.inputs, plan)
        if lines and is_telling(lines, demanding=number < _DEMANDING_DRAFTS * wanted.size):
            return _written(lines)
    raise ExprgradError(
        f"No exercise of size {wanted.size} with {listed(wanted.operations, most=30)} has friendly numbers that "
        "show the usual mistakes. Add operations, such as plus and multiply, or choose another size."
    )


def _thinned(draws: Draws, wanted: Recipe) -> Recipe:
    """Some of the operations, for when they do not all go together in so few steps."""
    kept = tuple(name for name in wanted.operations if name in WITH_TWO_OPERANDS[:4] or draws.below(2))
    return Recipe(wanted.size, wanted.inputs, kept)


def _plan(draws: Draws, wanted: Recipe) -> list[str]:
    """The operations to use. They are dealt like cards, so none comes twice before all of its kind have come."""

    def dealt(names: Sequence[str], count: int) -> list[str]:
        return [name for _ in range(count) for name in draws.shuffled(names)][:count]

    joining = [name for name in wanted.operations if name in WITH_TWO_OPERANDS]
    others = [name for name in wanted.operations if name not in WITH_TWO_OPERANDS]
    # Joining the inputs takes one fewer than there are, and closing the fork takes one more.
    count = max(wanted.inputs, wanted.size // 2 + 1 + draws.below(2) * (wanted.size > 6)) if others else wanted.size
    if len(wanted.operations) <= wanted.size:  # there is room for every one
        count = max(min(count, wanted.size - len(others)), len(joining), wanted.inputs)
        count = max(count, wanted.size - max(len(others), wanted.size // 4)) if others else count
    return dealt(joining, count) + dealt(others, wanted.size - count)


def _draft(draws: Draws, inputs: int, plan: Sequence[str]) -> list[DraftStep] | None:
    lines = [DraftStep("input", (), value) for value in draws.shuffled(_INPUT_VALUES)[:inputs]]
    used: list[int] = []  # a line stands here once for each use
    plan = draws.shuffled(plan)
    for done, op in enumerate(plan):
        joins_left = sum(later in WITH_TWO_OPERANDS for later in plan[done + 1 :])
        free = [at for at, line in enumerate(lines) if line.op != "constant" and used.count(at) < _MOST_USES]
        loose = [at for at in free if at not in used]
        for _ in range(8):
            extra, operands = _operands(draws, op, len(lines), free, loose)
            # Every line must still be able to reach the output.
            if sum(at not in operands for at in loose) <= joins_left and (line := _line(lines + extra, op, operands)):
                lines += [*extra, line]
                used += operands
                break
        else:
            return None
    return lines


def _operands(
    draws: Draws, op: str, count: int, free: Sequence[int], loose: Sequence[int]
) -> tuple[list[DraftStep], tuple[int, ...]]:
    """A new constant, if one is needed, and the positions of the operands."""
    first = draws.one_of(loose if draws.below(4) else free)
    if op == "power":
        return [DraftStep("constant", (), draws.one_of((2, 2, 3)))], (first, count)
    if op not in WITH_TWO_OPERANDS:
        return [], (first,)
    if draws.below(6) == 0:
        in_front = op == "multiply" or (op in ("minus", "divide") and draws.below(2))
        return [DraftStep("constant", (), draws.one_of(_CONSTANTS))], (count, first) if in_front else (first, count)
    second = draws.one_of(free)
    return [], (first, second) if draws.below(2) else (second, first)


def _line(lines: Sequence[DraftStep], op: str, operands: tuple[int, ...]) -> DraftStep | None:
    """The step, unless it is pointless or its number is unfriendly."""
    if len(operands) == 2 and operands[0] == operands[1] and op != "multiply":
        return None
    if any(line.op == op and sorted(line.operands) == sorted(operands) for line in lines):
        return None
    if op in WITH_TWO_OPERANDS:
        if _folds(lines, op, *operands) or _folds(lines, op, *reversed(operands)):
            return None
    else:
        below = lines[operands[0]]
        if below.op == op or any(below.op in family and op in family for family in _FAMILIES):
            return None
        if len(below.operands) == 1 and len(lines[below.operands[0]].operands) == 1:
            return None  # three functions deep is dull
    a, b = operand_values(lines, operands)
    if 0 in (a, b) and op not in ("plus", "minus"):
        return None  # most mistakes look alike at 0
    if op == "relu" and a > 0 and not any(line.op == "relu" for line in lines):
        return None  # the first one blocks, or it would teach nothing
    rule = OPERATIONS[op]
    if rule.allows(a, b) and is_friendly_value(op, a, b, value := rule.value(a, b)):
        return DraftStep(op, operands, value)
    return None


def _folds(lines: Sequence[DraftStep], op: str, inner: int, other: int) -> bool:
    """Whether anyone would simplify it first, like (a + b) − a, (a*b)/a or (a + 2) + 3."""
    below = lines[inner]
    if not any(op in family and below.op in family for family in _INVERSES):
        return False
    if lines[other].op == "constant":
        return below.op != "power" and any(lines[x].op == "constant" for x in below.operands)
    return other in below.operands and not (op == below.op and op in ("plus", "multiply"))


def _written(lines: Sequence[DraftStep]) -> Exercise:
    """A shared step gets a name, since a formula that spelled it out twice would have two steps."""
    mentions = Counter(operand for line in lines for operand in line.operands)
    at = {f"x{number + 1}": float(line.value) for number, line in enumerate(lines) if line.op == "input"}
    at = {"x": at["x1"]} if len(at) == 1 else at
    names, texts, statements = iter("pqrstuwzabc"), list(at), []
    for position, (op, operands, value) in list(enumerate(lines))[len(at) :]:
        text = str(value) if op == "constant" else OPERATIONS[op].text.format(*(texts[x] for x in operands))
        if position == len(lines) - 1:
            statements.append(f"y({', '.join(at)}) = {text}")  # which puts the inputs in order
        elif mentions[position] > 1:
            texts.append(next(names))
            statements.append(f"{texts[-1]} = {text}")
        else:
            texts.append(text if op == "constant" else f"({text})")
    return Exercise("; ".join(statements), at)
