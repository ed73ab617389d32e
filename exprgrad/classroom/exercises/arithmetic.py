"""The generator's own arithmetic, and its test of whether an exercise is a good one.

A seed must give the same exercise for good, so nothing here may change, and nothing here reads the rules table
or the marker, which may. These numbers only choose an exercise: those on the sheet and the key come from its trace.
Sums go left to right and powers are products, since `sum` and `**` may round differently from one Python to the next.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple


def _portable(function: Callable[[float], float]) -> Callable[[float], float]:
    """Maths libraries differ in the last bit, which must not tip a comparison."""
    return lambda a: round(function(a), 6)


exp, ln, sqrt, sin, cos, tanh = map(_portable, (math.exp, math.log, math.sqrt, math.sin, math.cos, math.tanh))
_DEGREE, _LN_2, _LN_10 = 0.0174533, 0.693147, 2.302585
_FROM_KINK = 0.3


class FrozenRule(NamedTuple):
    """Each function takes the operands a and b, and all but the first two take the result as well."""

    text: str
    allows: Callable[[float, float], bool]
    value: Callable[[float, float], float]
    partials: Callable[[float, float, float], Sequence[float]]
    wrong_partials: Callable[[float, float, float], Sequence[Sequence[float]]] = lambda a, b, out: ()
    wrong_values: Callable[[float, float, float], Sequence[float]] = lambda a, b, out: ()


def _always(a: float, b: float) -> bool:
    return True


def _apart(a: float, b: float) -> bool:
    return abs(a - b) >= _FROM_KINK


def _logarithm(name: str, base: float, others: tuple[float, ...]) -> FrozenRule:
    """Bases are given by their natural logarithms."""
    return FrozenRule(
        name + "({})",
        lambda a, b: a >= 0.5,
        lambda a, b: ln(a) / base,
        lambda a, b, out: [1 / (a * base)],
        lambda a, b, out: [[1 / (a * other)] for other in others],
        lambda a, b, out: [ln(a) / other for other in others],
    )


# fmt: off
OPERATIONS = {
    "plus":     FrozenRule("{} + {}", _always, lambda a, b: a + b, lambda a, b, out: [1, 1]),
    "minus":    FrozenRule("{} - {}", _always, lambda a, b: a - b, lambda a, b, out: [1, -1]),
    "multiply": FrozenRule("{}*{}", lambda a, b: abs(a) != 1 and abs(b) != 1, lambda a, b: a * b,
                           lambda a, b, out: [b, a], lambda a, b, out: [[a, b]]),
    "divide":   FrozenRule("{}/{}", lambda a, b: abs(b) >= 0.5 and abs(b) != 1, lambda a, b: a / b,
                           lambda a, b, out: [1 / b, -out / b]),
    "max":      FrozenRule("max({}, {})", _apart, max, lambda a, b, out: [a > b, b > a], lambda a, b, out: [[1, 1]]),
    "min":      FrozenRule("min({}, {})", _apart, min, lambda a, b, out: [a < b, b < a], lambda a, b, out: [[1, 1]]),
    "power":    FrozenRule("{}^{}", lambda a, b: abs(a) != 1, lambda a, b: a * a * (a if b == 3 else 1),
                           lambda a, b, out: [b * out / a if a else 0]),
    "negate":   FrozenRule("-{}", _always, lambda a, b: -a, lambda a, b, out: [-1]),
    "exp":      FrozenRule("exp({})", lambda a, b: a <= 2.5, lambda a, b: exp(a), lambda a, b, out: [out],
                           lambda a, b, out: [[a]]),
    "ln":       _logarithm("ln", 1, (_LN_2, _LN_10)),
    "log2":     _logarithm("log2", _LN_2, (1, _LN_10)),
    "log10":    _logarithm("log10", _LN_10, (1, _LN_2)),
    "sqrt":     FrozenRule("sqrt({})", lambda a, b: a >= 0.5, lambda a, b: sqrt(a), lambda a, b, out: [0.5 / out],
                           lambda a, b, out: [[0.5 / a]]),
    "sin":      FrozenRule("sin({})", lambda a, b: abs(a) <= 6, lambda a, b: sin(a), lambda a, b, out: [cos(a)],
                           lambda a, b, out: [[cos(a * _DEGREE)]], lambda a, b, out: [sin(a * _DEGREE)]),
    "cos":      FrozenRule("cos({})", lambda a, b: abs(a) <= 6, lambda a, b: cos(a), lambda a, b, out: [-sin(a)],
                           lambda a, b, out: [[-sin(a * _DEGREE)]], lambda a, b, out: [cos(a * _DEGREE)]),
    "tanh":     FrozenRule("tanh({})", lambda a, b: abs(a) <= 1.5, lambda a, b: tanh(a),
                           lambda a, b, out: [1 - out * out], lambda a, b, out: [[1 - a * a]]),
    "sigmoid":  FrozenRule("sigmoid({})", lambda a, b: abs(a) <= 2.5, lambda a, b: 1 / (1 + exp(-a)),
                           lambda a, b, out: [out * (1 - out)], lambda a, b, out: [[a * (1 - a)]]),
    "relu":     FrozenRule("relu({})", lambda a, b: abs(a) >= _FROM_KINK, lambda a, b: max(a, 0),
                           lambda a, b, out: [a > 0], lambda a, b, out: [[1]]),
    "abs":      FrozenRule("abs({})", lambda a, b: a <= -_FROM_KINK, lambda a, b: -a, lambda a, b, out: [-1]),
}
# fmt: on
WITH_TWO_OPERANDS = ("plus", "minus", "multiply", "divide", "max", "min")
WITH_A_LOSING_SIDE = ("max", "min", "relu")


class DraftStep(NamedTuple):
    """An input, a constant or a step of a draft."""

    op: str  # or "input", or "constant"
    operands: tuple[int, ...]
    value: float


def operand_values(lines: Sequence[DraftStep], operands: Sequence[int]) -> tuple[float, float]:
    return lines[operands[0]].value, lines[operands[-1]].value


def _clearly_differ(one: float, other: float) -> bool:
    """By more than rounding to two decimals can explain."""
    return abs(one - other) >= 0.08 + 0.03 * abs(one)


def is_friendly_value(op: str, a: float, b: float, out: float) -> bool:
    in_range = 0.2 <= abs(out) <= 30 or (op == "relu" and out == 0)
    return in_range and all(_clearly_differ(out, wrong) for wrong in OPERATIONS[op].wrong_values(a, b, out))


class _DraftUse(NamedTuple):
    consumer: int
    contribution: float
    mistaken: list[float]  # what it is after each mistake that can change it


def is_telling(lines: Sequence[DraftStep], demanding: bool) -> bool:
    """Whether the adjoints are friendly too, and each usual mistake changes the cell in which it is made.

    `demanding` also asks for what sums alone, for one, cannot give: that no two mistakes change a cell alike.
    """
    uses: list[list[_DraftUse]] = [[] for _ in lines]
    adjoints = [0.0] * len(lines)
    for at in range(len(lines) - 1, -1, -1):
        op, operands, out = lines[at]
        if op == "constant":
            continue
        seed = 1.0 if at == len(lines) - 1 else 0.0
        for use in uses[at]:
            seed += use.contribution
        adjoints[at] = seed
        loses = op != "input" and all(lines[use.consumer].op in WITH_A_LOSING_SIDE for use in uses[at])
        if not (0.2 <= abs(seed) <= 50 or (loses and seed == 0)):
            return False
        if not all(_clearly_differ(seed, seed + change) for change in _changes(uses[at])):
            return False
        if op == "input":
            continue
        a, b = operand_values(lines, operands)
        rule = OPERATIONS[op]
        for slot, local in enumerate(rule.partials(a, b, out)):
            right, mistaken = seed * local, []
            if right:
                mistaken += [-right, *([local] if seed != 1 else [])]  # a lost minus; no upstream factor
                parts = [use.contribution for use in uses[at]] if len(uses[at]) > 1 else []
                early = dict.fromkeys([*parts, *(seed + part for part in parts)])  # a part, or it and then the whole
                mistaken += [passed * local for passed in early if passed != seed]
            if seed and len(set(operands)) == len(operands):
                wrong = [other[slot] for other in rule.wrong_partials(a, b, out)]
                mistaken += [seed * other for other in wrong if other != local or op not in WITH_A_LOSING_SIDE]
            uses[operands[slot]].append(_DraftUse(at, right, mistaken))
    return _has_its_lessons(lines, uses, adjoints, demanding)


def _changes(uses: Sequence[_DraftUse]) -> Iterator[float]:
    """How far each mistake moves an adjoint."""
    flowing = [use.contribution for use in uses if use.contribution]
    for at, use in enumerate(uses):
        if at and use == uses[at - 1]:  # the two uses in x*x go wrong alike
            continue
        times = uses.count(use)
        if len(flowing) > 1 and use.contribution:
            yield -use.contribution  # overwritten, or one use of two
        if len(flowing) > 2 and use.contribution:
            yield use.contribution - reduce(add, flowing)  # overwrites all the others
        yield from (times * (wrong - use.contribution) for wrong in use.mistaken)


def _has_its_lessons(
    lines: Sequence[DraftStep], uses: Sequence[Sequence[_DraftUse]], adjoints: Sequence[float], demanding: bool
) -> bool:
    steps = [at for at, line in enumerate(lines) if line.operands]
    has_fork = any(len({use.consumer for use in uses[at] if use.contribution}) > 1 for at in steps)
    has_upstream_factor = any(adjoints[at] and _clearly_differ(1, abs(adjoints[at])) for at in steps)
    if not (
        has_fork and has_upstream_factor and all(adjoints[at] for at in steps if lines[at].op in WITH_A_LOSING_SIDE)
    ):
        return False
    return not demanding or all(map(_tells_mistakes_apart, uses))


def _tells_mistakes_apart(uses: Sequence[_DraftUse]) -> bool:
    """No two mistakes in one cell may give nearly the same number, or the feedback could name the wrong one."""
    changes = sorted(_changes(uses))
    return all(upper - lower >= 0.04 for lower, upper in pairwise(changes))
