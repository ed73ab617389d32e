"""What is wrong with the gradients, in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from exprgrad.core.errors import listed
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, CallInfo, Summary

STEEP = 1000  # a change by this factor is vanishing or exploding
_STEEP_LEVEL = math.log(STEEP) - 1e-6  # less the rounding of float32
_LEVEL = 1.1  # a change by less than this factor is none at all
_MOST_NAMED = 3
_DEAD_SHARE = 0.25
_ENOUGH_SAMPLES = 16  # in fewer, a healthy ReLU is often off throughout


class Stretch(NamedTuple):
    """Calls along which the gradient keeps shrinking or growing, as it travels from `last` back to `first`."""

    first: CallInfo
    last: CallInfo
    first_norm: float
    last_norm: float

    @property
    def kind(self) -> str:
        return "vanishing" if self.first_norm < self.last_norm else "exploding"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Sentences on what is wrong, and notes on what could not be seen. It prints as both."""

    findings: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        healthy = "No vanishing or exploding stretch, no layer of dead units and no NaN was found."
        return "\n".join([*(self.findings or [healthy]), *(f"Note: {note}" for note in self.notes)])


def diagnose(log: Log, quantity: str) -> Diagnosis:
    latest = ByCall(log.summaries[-1])
    steep = stretches(latest, quantity)
    findings = [
        *_faults(log),
        *_cut_off(log.cut_off),
        *(_describe(latest, stretch) for stretch in steep[:_MOST_NAMED]),
        *([f"Of {len(steep)} such stretches, plot() shows the rest."] if len(steep) > _MOST_NAMED else ()),
        *_zeros(latest, quantity),
        *(_dead_units(ByCall(log.last_units)) if log.last_units else ()),
    ]
    notes = list(log.notes)
    norms = [norm for call in latest.flow if (norm := latest.norm(call, quantity)) is not None]
    if not norms:
        findings.append("No layer has a recorded gradient, so there is nothing to judge.")
    elif latest.summary.scaled and not all(map(math.isfinite, norms)):
        notes.append("The scaled gradients overflowed in this pass. GradScaler skips such a step and scales down.")
    return Diagnosis(tuple(findings), tuple(notes))


def stretches(by_call: ByCall, quantity: str) -> list[Stretch]:
    points = [(call, norm) for call in by_call.flow if (norm := by_call.norm(call, quantity)) and norm < math.inf]
    raw = [math.log(norm) for _, norm in points]
    # A median of three removes a lone side branch, and leaves a steady rise or fall as it is.
    levels = [median(raw[at - 1 : at + 2]) if 0 < at < len(raw) - 1 else raw[at] for at in range(len(raw))]
    found = []
    for start, end in _swings(levels):
        start = _end_of_level_ground(levels, start, end)
        end = _end_of_level_ground(levels, end, start)
        # Name the calls whose norms the medians are, so that the numbers quoted are true.
        (first, first_norm), (last, last_norm) = (
            points[next(near for near in (at, at - 1, at + 1) if raw[near] == levels[at])] for at in (start, end)
        )
        # Where a faint branch rejoins its trunk, the gradient rises only to a size that it has had before.
        recovers = first_norm > last_norm and levels[start] < max(levels[end:]) + math.log(10)
        if not recovers and by_call.flow.index(first) < by_call.flow.index(last):
            found.append(Stretch(first, last, first_norm, last_norm))
    return found


def _end_of_level_ground(levels: Sequence[float], start: int, towards: int) -> int:
    at, step = start, 1 if towards > start else -1
    while abs(levels[at + step] - levels[start]) < math.log(_LEVEL):
        if abs(levels[at + step] - levels[towards]) < _STEEP_LEVEL:
            break
        at += step
    return at


def _swings(levels: Sequence[float]) -> Iterator[tuple[int, int]]:
    """The runs from a trough to a peak, or back, that span a factor of STEEP."""
    low = high = 0
    rising: bool | None = None
    for at, level in enumerate(levels):
        low = at if level < levels[low] else low
        high = at if level > levels[high] else high
        if rising is not True and level - levels[low] >= _STEEP_LEVEL:
            if rising is False:
                yield high, low
            rising, high = True, at
        elif rising is not False and levels[high] - level >= _STEEP_LEVEL:
            if rising is True:
                yield low, high
            rising, low = False, at
    if rising is not None:
        yield (low, high) if rising else (high, low)


def _describe(by_call: ByCall, stretch: Stretch) -> str:
    small, large = sorted((stretch.first_norm, stretch.last_norm))
    verb = "shrinks" if stretch.kind == "vanishing" else "grows"
    return (
        f"{stretch.kind.capitalize()} gradient: from {by_call.spoken(stretch.last)} back to "
        f"{by_call.spoken(stretch.first)} it {verb} by a factor of {large / small:.1e}, "
        f"from {stretch.last_norm:.2e} to {stretch.first_norm:.2e}."
    )


def _zeros(by_call: ByCall, quantity: str) -> Iterator[str]:
    zero = [call for call in by_call.flow[::-1] if by_call.norm(call, quantity) == 0]
    if zero:
        yield (
            f"Vanished gradient: it is exactly zero at {listed(map(by_call.spoken, zero), most=4)}. "
            "What follows has only dead units or zero weights, or the gradient has underflowed."
        )


def _dead_units(by_call: ByCall) -> Iterator[str]:
    flow, dead = by_call.flow, []
    for call, after in pairwise(flow):  # a loss may leave the last layer's units unused
        units = by_call.units(call)
        if units is None or units.samples < _ENOUGH_SAMPLES or units.dead < _DEAD_SHARE * units.total:
            continue
        if by_call.norm(after, "output_grad") != 0:  # else they are cut off by something later
            dead.append(f"{units.dead} of {units.total} in {by_call.spoken(call)} before {by_call.spoken(after)}")
    if dead:
        step = by_call.summary.step
        yield f"Dead units: {listed(dead, most=4)} got no gradient from any sample at step {step}."


def _cut_off(names: list[str]) -> Iterator[str]:
    if names:
        yield (
            f"Cut off: no gradient reached {listed(names, most=4)}, whose parameters are not frozen. "
            "A detach() or torch.no_grad() cuts the graph, or the loss does not use the result."
        )


def _faults(log: Log) -> Iterator[str]:
    if log.first_fault is None:
        return
    first = _placed(log.first_fault)
    if log.first_fault.has_outputs or "output" in log.settings.quantities:
        yield first
    elif log.second_fault is not None:
        yield f"{first} It came again, and by then outputs were being recorded. {_placed(log.second_fault)}"
    elif log.weights_spoilt:
        yield (
            f"{first} It may stem from the forward pass, but it has since spread to the weights. "
            'Start again, and add "output" to record= to see where.'
        )
    else:
        yield (
            f"{first} It may stem from the forward pass. To see where, run that batch again before "
            'the optimizer steps, with this watch open; or add "output" to record=.'
        )


def _placed(summary: Summary) -> str:
    by_call = ByCall(summary)
    return " ".join([*_first_fault(by_call), *_overflow(by_call)])


def _overflow(by_call: ByCall) -> Iterator[str]:
    """Where the latest run of infinite outputs before any NaN began. An earlier run may be a mask's."""
    began, in_run = None, False
    for call in by_call.finishing_order:
        norm = by_call.norm(call, "output")
        if norm is None:
            continue
        if math.isnan(norm):
            break
        began = call if math.isinf(norm) and not in_run else began
        in_run = math.isinf(norm)
    if began is not None:
        yield (
            f"Before that, the output of {by_call.spoken(began)} was infinite: "
            "look there for an overflow or a division by zero."
        )


def _first_fault(by_call: ByCall) -> Iterator[str]:
    when = f"At step {by_call.summary.step}"
    for is_bad, what in ((math.isnan, "NaN"), (math.isinf, "infinity")):
        order = by_call.finishing_order
        outputs = [call for call in order if is_bad(by_call.norm(call, "output") or 0)]
        if outputs and what == "NaN":
            yield f"{when}, {_forward_origin(by_call, outputs[0])}"
            return
        for call in order[::-1]:  # the backward pass leaves the innermost calls first
            clean = not is_bad(by_call.norm(call, "output_grad") or 0)
            if call.innermost and clean and is_bad(by_call.norm(call, "input_grad") or 0):
                made = f"{when}, the backward pass of {by_call.spoken(call)} made the first {what}"
                yield f"{made}." if by_call.norm(call, "output") is not None else f"{made} gradient."
                return
            if call.innermost and not clean:
                yield f"{when}, {_backward_origin(by_call, call, what)}"
                return
        for reading in by_call.summary.readings():
            if reading.site.quantity != "output" and is_bad(reading.norm):
                site = reading.site
                calls = (by_call.spoken(call) for call in order if call.key == site[:2])
                where = next(calls, f"parameter {site.parameter_name}")
                yield f"{when}, the first {what} is in the gradient of {where}."
                return


def _forward_origin(by_call: ByCall, call: CallInfo) -> str:
    name = by_call.spoken(call)
    arrived = by_call.summary.nan_in_input.get(call.key)
    if arrived is None:
        return f"the first NaN of the forward pass is in the output of {name}."
    if arrived:
        return f"the first NaN is in the input of {name}: it came with the data, or from code before {name}."
    return f"{name} made the first NaN, in the forward pass."


def _backward_origin(by_call: ByCall, call: CallInfo, what: str) -> str:
    later = by_call.flow[by_call.flow.index(call) + 1 :]
    seen = f"the first {what} is in the gradient at the output of {by_call.spoken(call)}"
    if by_call.norm(call, "output") is None:
        return f"{seen}."
    if later:
        after = by_call.spoken(later[0])
        return f"{seen}: the backward pass of {after}, or of code after that output, made it."
    return f"{seen}, so the loss made it."
