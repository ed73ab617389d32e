"""Where no gradient arrives: whole layers that get zero, and dead units."""

import math
from collections.abc import Iterator
from itertools import pairwise

from exprgrad.core.errors import listed
from exprgrad.watching.diagnosis.chains import FITTED, Chain, Sentence, progress
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, Units

_ENOUGH_SAMPLES = 16  # in fewer, a healthy ReLU is often off throughout
_STEPS_OF_ZERO = 3  # stochastic depth may switch a branch off for a whole batch


def _opening_if_fitted(log: Log, chains: list[Chain], quantity: str) -> ByCall | None:
    """Once a model fits its data, only what was wrong from the first step on is held against it."""
    return ByCall(log.opening) if log.opening is not None and progress(log, chains, quantity) >= 3 * FITTED else None


def zeros(log: Log, by_call: ByCall, chains: list[Chain], quantity: str) -> Iterator[Sentence]:
    earlier = None
    fed = {call.layer for chain in chains for call, norm in chain.points if norm}  # a cell's early steps may underflow
    vanished = []
    for chain in chains:
        # Attention to a single key has nothing to choose, so its queries and keys get zero.
        if chain.is_unbroken and (chain.joins not in ("attention", "@") or any(norm for _, norm in chain.points)):
            for call in (call for call, norm in chain.points if norm == 0 and call.layer not in fed):
                earlier = earlier or [ByCall(summary) for summary in log.recent(_STEPS_OF_ZERO)[1:]]
                if chain.role == "trunk" or not any(past.norm(call, quantity) for past in earlier):
                    vanished.append(call)
    if log.closed_gates:
        gates = listed(log.closed_gates, most=3)
        said = f"No gradient passes {gates} yet, for those weights are still zero. They get one, so this will end."
        yield said, False
    elif vanished:
        vanished.sort(key=lambda call: by_call.position[call.key], reverse=True)
        where = listed(map(by_call.spoken, vanished), most=4)
        opening = _opening_if_fitted(log, chains, quantity)
        if opening is not None and all(opening.norm(call, quantity) != 0 for call in vanished):
            yield f"The gradient is exactly zero at {where}, as it may be once the data is fitted.", False
        else:
            is_last = vanished[0].key == by_call.flow[-1].key
            line = log.loss_lines[0] if is_last else (log.lines or {}).get(vanished[0].key)
            yield (
                f"Vanished gradient: it is exactly zero at {where}." + (f" It ends after {line}." if line else ""),
                True,
            )


def _are_dead(units: Units | None, chain: Chain) -> bool:
    """A unit that is off for one batch may only be quiet: half are by chance, and a transformer's nearly all."""
    if units is None or units.dead == units.total:
        return units is not None
    if chain.role == "branch":
        return 4 * units.very_far >= units.total
    beyond_chance = units.total / 2 + 1.5 * math.sqrt(units.total)  # three standard deviations
    return 4 * units.far >= units.total or units.dead >= max(0.85 * units.total, beyond_chance)


def dead_units(log: Log, chains: list[Chain], quantity: str) -> Iterator[Sentence]:
    if log.last_units is None:
        return
    by_call, opening = ByCall(log.last_units), _opening_if_fitted(log, chains, quantity)
    said: dict[bool, list[str]] = {True: [], False: []}
    for chain in (chain for chain in chains if chain.is_unbroken):
        for (call, _), (after, _) in pairwise(chain.points):  # a loss may leave the last layer's units unused
            units = by_call.units(call)
            if units is None or units.samples < _ENOUGH_SAMPLES or 4 * units.dead < units.total:
                continue
            own, next_weights = log.own_parameters(call.layer), log.parameters_within.get(after.layer, ())
            is_held_back = not by_call.norm(after, "output_grad") or not log.gates.isdisjoint(next_weights)
            if is_held_back or (own and log.frozen.issuperset(own)) or (log.gates and units.dead == units.total):
                continue  # by something later; or they are not meant to learn
            are_dead = _are_dead(units, chain) and (opening is None or _are_dead(opening.units(call), chain))
            if are_dead or (chain.role == "trunk" and 2 * units.dead >= units.total):
                where = f"{by_call.spoken(call)} before {by_call.spoken(after)}"
                said[are_dead].append(f"{units.dead} of {units.total} in {where}")
    no_gradient = f"got no gradient from any sample at step {by_call.summary.step}"
    if said[True]:
        yield f"Dead units: {listed(said[True], most=4)} {no_gradient}.", True
    if said[False]:
        yield f"Quiet units: {listed(said[False], most=4)} {no_gradient}, but other inputs may wake them.", False
