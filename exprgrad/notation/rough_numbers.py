"""Arithmetic by hand: each number comes with how far rounding may have moved it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.rules import RULES, Site, evaluate
from exprgrad.core.rules.scalar import free
from exprgrad.core.terms import Apply, Slot, Term

_WORKED_IN_STAGES = ("sigmoid", "softplus")  # no calculator has a key for these


class Rough(NamedTuple):
    value: Any
    slack: Any = 0.0


class Precision(NamedTuple):
    """How far somebody may round: to this many decimals, as long as that leaves this many significant digits."""

    decimals: int = 2
    significant: int = 2  # 0 lets a small number be rounded away

    def unit(self, value: Any) -> Any:
        """The last place that is kept, for each entry."""
        if not self.significant:
            return 10.0**-self.decimals
        size = np.where(np.isfinite(value) & (value != 0), np.abs(value), 1.0)
        return np.minimum(10.0**-self.decimals, 10.0 ** (np.floor(np.log10(size)) + 1 - self.significant))

    def for_result(self, value: Any) -> "Precision":
        """Significant digits matter only on the way to a result that is itself small."""
        return self if np.any(self.unit(value) < 0.5 * 10.0**-self.decimals) else self._replace(significant=0)


def rounded(number: Rough, precision: Precision) -> Rough:
    """The number after somebody may have rounded it. One that is short already loses nothing."""
    unit = precision.unit(number.value)
    moves = (number.slack > 0) | (abs(number.value - np.round(number.value / unit) * unit) > 1e-10 * unit)
    return Rough(number.value, number.slack + moves * 0.5 * unit)


def total(parts: Iterable[Rough]) -> Rough:
    values, slacks = zip(Rough(0.0), *parts, strict=True)
    return Rough(sum(values), sum(slacks))


def estimate(term: Term, slots: Sequence[Rough], precision: Precision) -> Rough:
    """The value of `term`, if each result on the way to it may have been rounded."""
    if isinstance(term, Slot):
        return slots[term.index]
    if not isinstance(term, Apply):
        return Rough(evaluate(term))
    args = [estimate(arg, slots, precision) for arg in term.args]
    args = [rounded(x, precision) if _is_worked(arg) else x for x, arg in zip(args, term.args, strict=True)]
    rule, values = RULES[term.op], [arg.value for arg in args]
    assert rule.compute
    value = rule.compute(*values, **term.settings)
    site = Site(list(map(np.shape, values)), np.shape(value), term.settings, values=values)
    if rule.expansion:
        return estimate(rule.expansion(site), args, precision)
    if rule.is_flat:  # a place, such as that of a winner, is not rounded
        return Rough(value)
    slack: Any = 0.0
    for at, arg in enumerate(args):
        for nudge in _nudges(arg):
            moved = (
                rule.compute(*values[:at], arg.value + step, *values[at + 1 :], **term.settings)
                for step in (nudge, -nudge)
            )
            shift = np.fmax(*(abs(result - value) for result in moved))
            slack = slack + np.where(np.isfinite(shift), shift, 0.0)
    if (not rule.elementwise and _is_worked(term)) or term.op in _WORKED_IN_STAGES:
        stages = max((length for arg in values for length in np.shape(arg)), default=1)
        if rule.shares and rule.cost:  # a window has more products than any one axis has entries
            stages = max(stages, math.ceil(rule.cost(site) / max(np.size(value), 1) / 2))
        if np.any(rounded(Rough(value, slack), precision).slack > slack):  # one entry may be short by chance
            slack = slack + stages * 0.5 * precision.unit(value)
    return Rough(value, slack)


def _is_worked(term: Term) -> bool:
    """Nobody rounds a number that they only move."""
    return isinstance(term, Apply) and (RULES[term.op].elementwise or RULES[term.op].cost is not free)


def _nudges(number: Rough) -> Iterator[Any]:
    """The slack of one entry at a time."""
    if not np.ndim(number.value):
        yield from [number.slack] if number.slack else []
        return
    slacks = np.broadcast_to(number.slack, np.shape(number.value))
    for index in zip(*np.nonzero(slacks), strict=True):
        nudge = np.zeros(slacks.shape)
        nudge[index] = slacks[index]
        yield nudge
