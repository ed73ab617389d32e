"""What shows only over time: spikes and divergence."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from exprgrad.core.errors import listed
from exprgrad.watching.diagnosis.chains import Sentence
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, Summary

LEAST_STEPS = 3  # before one can stand out
_RECENT = 20
_HUGE = 1e6  # a gradient whose step is likely to overflow float32 soon after
_LARGE_UPDATE = 0.1


class Sample(NamedTuple):
    summary: Summary
    norm: float


def sentences(log: Log) -> Iterator[Sentence]:
    for samples in _series(log):
        bursts = _bursts(samples, _is_spike)
        if rise := _divergence(samples, bursts):
            yield _diverging(*rise), True
            # A spike may have set it off, if it came out of a calm.
            before = {id(later): earlier.norm for earlier, later in pairwise(samples)}
            earlier = (burst for burst in bursts if burst[1][0].summary.step < rise[1].summary.step)
            bursts = [(usual, steps[:1]) for usual, steps in earlier if before[id(steps[0])] < 3 * usual.norm]
        if bursts:
            yield _spikes(bursts), True
        elif not rise and (jumps := _bursts(samples, lambda norm, usual, highest: norm >= 1000 * usual)):
            yield f"{_spikes(jumps)} Earlier steps were nearly as large, so this may only be a hard batch.", False


def _diverging(start: Sample, top: Sample) -> str:
    return (
        f"Diverging: from step {start.summary.step} to step {top.summary.step} the gradient grew by a factor of "
        f"{top.norm / start.norm:.1e}, from {start.norm:.2e} to {top.norm:.2e}. "
        "Lower the learning rate, or clip the gradient."
    )


def blow_up(log: Log) -> str:
    """A sentence to follow the first NaN, if a huge gradient came just before it: too quickly to count as diverging."""
    fault = log.first_fault
    if fault is None or (fault.evidence is not None and fault.evidence.data):
        return ""
    for samples in _series(log):
        earlier = [sample for sample in samples if sample.summary.step < fault.step]
        if earlier and earlier[-1].norm >= _HUGE and _divergence(samples, _bursts(samples, _is_spike)) is None:
            return (
                f" At step {earlier[-1].summary.step} the gradient was already {earlier[-1].norm:.2e}, so the run has "
                "probably diverged. Scale the inputs and targets to about 1, or lower the learning rate."
            )
    return ""


def brought_about(log: Log) -> str:
    """For a fault in the layers that the first step did not have."""
    said = f"This was not so at step {(log.opening or log.summaries[0]).step}, so it came with training."
    ratios = [(ratio, s.step) for s in log.summaries if s.change is not None and (ratio := s.change.ratio())]
    ratio, step = max(ratios, default=(0, 0))
    if ratio < _LARGE_UPDATE:
        return said
    return (
        f"{said} The update of step {step} was {ratio:.2g} times the norm of the weights: "
        "lower the learning rate, and check that the inputs are scaled."
    )


def _series(log: Log) -> list[list[Sample]]:
    """The size of the whole gradient over time, for each kind of step: a GAN has two, and a penalty's pass is one."""
    layouts: dict[tuple[int, int], tuple[frozenset[str], np.ndarray, np.ndarray]] = {}
    series = defaultdict(list)
    for summary in log.summaries:
        if (layout := layouts.get(key := (id(summary.calls), id(summary.sites)))) is None:
            quantities = np.array([site[2] for site in summary.sites], dtype=object)
            outermost = frozenset(call[0] for call in summary.calls if call[3] == 0)
            layout = layouts[key] = outermost, quantities == "param_grad", quantities != "output"
        outermost, is_parameter, is_gradient = layout
        if is_parameter.any() and not log.settings.has_optimizer:
            norm = math.hypot(*summary.norms[is_parameter])  # this pass's alone, whatever `.grad` held before
        else:
            norm = summary.grad_norm or summary.norms[is_gradient].max(initial=0)
        if 0 < norm < math.inf:
            series[outermost, summary.builds_graph].append(Sample(summary, float(norm)))
    return list(series.values())


Burst = tuple[Sample, list[Sample]]  # a usual step of those before it, and steps in a row that stand far above


def _is_spike(norm: float, usual: float, highest: float) -> bool:
    """Late in training a hard batch is often hundreds of times the usual, so a spike must also top all before it."""
    return norm >= max(100 * usual, 25 * highest) or norm >= max(1000 * usual, 5 * highest)


def _bursts(samples: list[Sample], is_spike: Callable[[float, float, float], bool]) -> list[Burst]:
    bursts: list[Burst] = []
    recent: deque[Sample] = deque(maxlen=_RECENT)
    highest, was_high = 0.0, False
    for sample in samples:
        is_high = False
        if len(recent) >= LEAST_STEPS and sample.norm > recent[-1].norm:
            usual = sorted(recent, key=lambda sample: sample.norm)[len(recent) // 2]
            is_high = is_spike(sample.norm, usual.norm, highest)
            if is_high and not was_high:
                bursts.append((usual, []))
        if is_high:
            bursts[-1][1].append(sample)
        else:
            recent.append(sample)
            highest = max(highest, sample.norm)
        was_high = is_high
    return bursts


def _divergence(samples: list[Sample], bursts: list[Burst]) -> tuple[Sample, Sample] | None:
    """Where a growth that lasts began, and its top."""
    top = max(range(len(samples)), key=lambda at: samples[at].norm)
    if top < 2:
        return None
    passed = {id(sample) for _, burst in bursts for sample in burst[:1]}
    early = [sample.norm for sample in samples[: (top + 1) // 2] if id(sample) not in passed]
    usual, peak = median(early), samples[top].norm
    least = 100 if len(early) >= 10 else 1000  # a deep network's first gradients may be small, and then catch up
    has_risen = peak >= max(least * usual, 30 * max(early)) and samples[top - 1].norm >= 10 * usual
    # Having diverged, a network often dies, and then its gradient is small again. So a long rise counts for good.
    is_long = top >= 3 and samples[top - 2].norm >= 3 * usual and peak >= 1000 * usual
    is_lasting = samples[-1].norm >= 100 * usual or is_long
    if not (has_risen and is_lasting):
        return None
    start = max(at for at in range(top) if samples[at].norm <= usual)
    while start and samples[start - 1].norm < samples[start].norm:
        start -= 1
    return samples[start], samples[top]


def _spikes(bursts: list[Burst]) -> str:
    usual, (peak, *_) = max(bursts, key=lambda burst: burst[1][0].norm / burst[0].norm)  # the rest may be its wake
    others = [sample.summary.step for _, burst in bursts for sample in burst if sample is not peak]
    return (
        f"Spike at step {peak.summary.step}: the gradient was {peak.norm / usual.norm:.1e} times its usual size, "
        f"{peak.norm:.2e} against {usual.norm:.2e}. {_origin(usual, peak)}"
        + (f" It also stood out at step {listed(others, most=5)}." if others else "")
    )


def _origin(usual: Sample, peak: Sample) -> str:
    """The first call, on the way back from the loss, that has a good part of the rise."""
    before, then = ByCall(usual.summary), ByCall(peak.summary)
    rises = [
        (call, norm / old)
        for call in then.flow[::-1]
        if (norm := then.norm(call, "output_grad")) and (old := before.norm(call, "output_grad"))
    ]
    at = next((at for at, (_, rise) in enumerate(rises) if rise**2 >= peak.norm / usual.norm), None)
    if not rises:
        return "Look at that step's batch."
    if at is None:
        return "It is in the weights' gradients and not in the layers' outputs', so those layers had large inputs."
    if at == 0:
        return f"It was there already at the output of {then.spoken(rises[0][0])}, so look at that batch and its loss."
    return f"On the way back it first shows at the output of {then.spoken(rises[at][0])}."
