"""The order and the heights of a circuit's wires. A lane is a level stretch of wire, with the gates that lie on it.

Lanes meet only between columns, so whatever is written along one stays clear of all the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

_SPACE = 7  # between what two lanes carry
_MOST_LANES_SIFTED = 160
_STIFF = 1e4


@dataclass(eq=False)
class Lane:
    reach: dict[int, tuple[float, float]] = field(default_factory=dict)  # above and below it, in each of its columns
    y: float = 0


class Joint(NamedTuple):
    """A wire from one lane to another, or straight on, just before a column."""

    source: Lane
    target: Lane
    column: int
    slot: int = 0
    is_ordered: bool = False  # the gate's first operand belongs on top


def arrange(lanes: Sequence[Lane], joints: Sequence[Joint]) -> None:
    """Set each lane's y. They come in a first order, from the top down."""
    order = _sifted(list(lanes), joints) if len(lanes) <= _MOST_LANES_SIFTED else list(lanes)
    index = {lane: at for at, lane in enumerate(order)}
    columns = defaultdict(list)
    for lane in order:
        for column in lane.reach:
            columns[column].append(lane)
    gaps: dict[tuple[int, int], float] = defaultdict(float)
    for column, stack in columns.items():
        for upper, lower in pairwise(stack):
            pair = index[upper], index[lower]
            gaps[pair] = max(gaps[pair], upper.reach[column][1] + lower.reach[column][0] + _SPACE)
    for lane, y in zip(order, _heights(_wishes(index, joints), gaps), strict=True):
        lane.y = float(y)


def _sifted(order: list[Lane], joints: Sequence[Joint]) -> list[Lane]:
    """Each lane in turn goes to the place where the fewest wires cross."""
    rivals: dict[tuple[Lane, Lane], list[tuple[Lane, Lane]]] = defaultdict(list)  # the far ends of their wires
    gutters = defaultdict(list)
    for joint in joints:
        gutters[joint.column].append(joint)
    leaning: dict[tuple[Lane, Lane], float] = defaultdict(float)  # the price of the first lying below the second
    for gutter in gutters.values():
        for a, b in combinations(gutter, 2):
            if a.target is b.target:
                first, second = (a, b) if a.slot < b.slot else (b, a)
                leaning[first.source, second.source] += 1.1 if a.is_ordered else 0.1
            elif a.source is not b.source:
                for first, second in ((a, b), (b, a)):
                    rivals[first.source, second.source].append((first.target, second.target))
                    rivals[first.target, second.target].append((first.source, second.source))
    for _ in range(3):
        before = list(order)
        for lane in before:
            start = order.index(lane)
            order.remove(lane)
            rank: dict[Lane, float] = {other: at for at, other in enumerate(order)} | {lane: -0.5}
            prices = [0.0]
            for at, other in enumerate(order):  # it sinks past the others one by one
                change = leaning.get((lane, other), 0) - leaning.get((other, lane), 0)
                for mine, theirs in rivals.get((lane, other), ()):
                    if {mine, theirs} != {lane, other}:
                        change += 1 if rank[mine] < rank[theirs] else -1
                rank[lane] = at + 0.5
                prices.append(prices[-1] + change)
            order.insert(min(range(len(prices)), key=lambda at: (round(prices[at], 6), abs(at - start))), lane)
        if order == before:
            break
    return order


def _wishes(index: dict[Lane, int], joints: Sequence[Joint]) -> np.ndarray:
    """A quadratic form that is least when wires are short, and gates and forks lie midway between their wires."""
    form = 1e-5 * np.eye(len(index))
    fans = defaultdict(list)

    def wish(lane: Lane, others: list[Lane], weight: float) -> None:
        places = [index[x] for x in (lane, *others)]
        factors = np.array([1, *[-1 / len(others)] * len(others)])
        np.add.at(form, np.ix_(places, places), weight * np.outer(factors, factors))

    for source, target, column, *_ in joints:
        wish(source, [target], 0.05)
        fans[target, column, "in"].append(source)
        fans[source, column, "out"].append(target)
    for (lane, _, way), others in fans.items():
        if len(others) > 1 and lane not in others:
            wish(lane, others, 20 if way == "in" else 4)
    return form


def _heights(form: np.ndarray, gaps: dict[tuple[int, int], float]) -> np.ndarray:
    """The form's minimum, with a stiff spring between each two lanes that would be too close."""
    y = np.zeros(len(form))
    if not gaps:
        return y
    (upper, lower), least = np.array(list(gaps)).T, np.array(list(gaps.values()))
    pressed = np.ones(len(least), bool)
    for _ in range(30):
        system, load = form.copy(), np.zeros(len(form))
        for a, b, sign in ((upper, lower, -1), (lower, upper, 1)):
            np.add.at(system, (a[pressed], a[pressed]), _STIFF)
            np.add.at(system, (a[pressed], b[pressed]), -_STIFF)
            np.add.at(load, a[pressed], sign * _STIFF * least[pressed])
        y = np.linalg.solve(system, load)
        was_pressed, pressed = pressed, y[lower] - y[upper] < least
        if (pressed == was_pressed).all():
            break
    for (a, b), gap in sorted(gaps.items()):  # springs give a little
        y[b] = max(y[b], y[a] + gap)
    return y
