"""Numbers that a reader can check: enough digits in a row's working, and no round-off where terms cancel."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from exprgrad.core.rules import NotComputable, evaluate
from exprgrad.core.terms import Number, Term, Value
from exprgrad.core.trace import Step, TraceData, Use
from exprgrad.core.values import frozen
from exprgrad.notation.numbers import decimal, is_short

ALL_DIGITS = 12  # whoever asks for this many wants to see the round-off
_MOST_EXTRA_DIGITS = 6


def as_shown(value: float, digits: int) -> float:
    """The number that a reader sees in place of this one."""
    if not math.isfinite(value):
        return value
    mantissa, exponent = decimal(abs(value), digits)
    return float(f"{'-' * (value < 0)}{mantissa}e{exponent or 0}")


def with_digits(value: Value, digits: int) -> Term:
    """A number that is shown with these digits, whatever its table has."""
    if isinstance(value, float):
        return Number(as_shown(value, digits), exact=True)
    return (
        Number(np.vectorize(as_shown, otypes=[float])(value, digits), exact=True) if value.size <= 64 else Number(value)
    )


def checkable(pattern: Term, numbers: Sequence[Term], result: Value, digits: int) -> Sequence[Term]:
    """The numbers for a pattern's slots, with more digits if the row needs them: 100 × 0.01234 = 1.234."""
    values = [x.value if isinstance(x, Number) and isinstance(x.value, float) else math.nan for x in numbers]
    if not isinstance(result, float) or not math.isfinite(result):
        return numbers
    allowed = max(0.001 * abs(result), min(1.5 * 10.0**-digits, 0.1 * abs(result)) or 10.0**-digits)
    usual = [as_shown(value, digits) for value in values]
    for extra in range(_MOST_EXTRA_DIGITS + 1):
        shown = [as_shown(value, digits + extra) for value in values] if extra else usual
        try:
            if shown == values or abs(evaluate(pattern, shown) - result) <= allowed:
                pairs = zip(numbers, shown, usual, strict=True)
                return (
                    [Number(new, True) if new != old and is_short(abs(new)) else x for x, new, old in pairs]
                    if extra
                    else numbers
                )
        except (NotComputable, ArithmeticError, TypeError, ValueError):
            break
    return numbers


def without_round_off(trace: TraceData) -> TraceData:
    """The trace as it is shown: an adjoint whose terms cancel is 0, and so is all that it passes on."""
    fine = trace.by_operation or trace
    floors = {}
    for step in trace.steps:
        uses = fine.steps[trace.lines[step.position][-1]].uses if trace.lines else step.uses
        if len(uses) > 1 and _has_round_off(step.adjoint, floor := _floor(uses)):
            floors[step.position] = floor
    if not floors:
        return trace
    steps, sweep = list(trace.steps), []
    made: dict[int, list[Use]] = {}
    vanished: set[int] = set()
    for use in trace.sweep:
        step, earlier = trace.steps[use.position], made.setdefault(use.position, [])
        if (
            use.consumer_position in vanished
            or use.position in floors
            or (earlier and earlier[-1].total is not use.before)
        ):
            is_noise = use.consumer_position in vanished and np.all(np.isfinite(use.contribution))
            sent = frozen(np.zeros_like(use.contribution)) if is_noise else use.contribution
            before = earlier[-1].total if earlier else use.before
            total = _above(sent if before is None else before + sent, floors.get(use.position, 0.0))
            use = use._replace(contribution=total if before is None else sent, before=before, total=total)
            steps[use.position] = step._replace(adjoint=total)
        earlier.append(use)
        sweep.append(use)
        if len(earlier) == len(step.uses) and np.any(step.adjoint) and not np.any(steps[use.position].adjoint):
            vanished.add(use.position)
    with_uses: list[Step] = [step._replace(uses=tuple(made.get(step.position, ()))) for step in steps]
    return replace(trace, steps=tuple(with_uses), sweep=tuple(sweep))


def _floor(uses: Sequence[Use]) -> Value:
    last = uses[-1].total
    epsilon = float(np.finfo(last.dtype).eps) if isinstance(last, np.ndarray) else sys.float_info.epsilon
    with np.errstate(all="ignore"):
        return np.nan_to_num(2 * epsilon * np.sum([np.abs(use.contribution) for use in uses], 0), posinf=0)


def _has_round_off(total: Value, floor: Value) -> bool:
    return bool(np.any((np.abs(total) <= floor) & (total != 0)))


def _above(total: Value, floor: Value) -> Value:
    return frozen(np.where(np.abs(total) <= floor, 0.0, total))
