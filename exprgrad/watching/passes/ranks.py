"""The statistics of all ranks, as if their batches had been laid end to end."""

import math
from collections import defaultdict, deque
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch.distributed as dist

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import Reading, Summary, Units, pooled_norm


def merged_over_ranks(log: Log, group: Any) -> Log:
    if not (dist.is_available() and dist.is_initialized()):
        return merge([log])
    logs: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(logs, log, group=group)
    return merge(logs)


def merge(logs: list[Log]) -> Log:
    first = logs[0]
    if any(log.settings != first.settings for log in logs):
        raise ExprgradError("The ranks watched with different settings. Give watch() the same on each.")
    by_step = defaultdict(list)
    for log in logs:
        for summary in log.summaries:
            by_step[summary.step].append(summary)
    merged = Log(first.settings, deque(), first.parameters_within, linked=first.linked, ranks=len(logs))
    for step in sorted(by_step):
        merged.add(_merge_pass(by_step[step]))
    merged.passes = max(log.passes for log in logs)
    faults = [log.first_fault for log in logs if log.first_fault is not None]
    merged.first_fault = min(faults, key=lambda summary: summary.step, default=None)
    for log in logs:
        if log.first_fault is merged.first_fault:
            merged.second_fault, merged.weights_spoilt = log.second_fault, log.weights_spoilt
    merged.cut_off = [name for name in first.cut_off if all(name in log.cut_off for log in logs)]
    for note in dict.fromkeys(note for log in logs for note in log.notes):
        ranks = [str(rank) for rank, log in enumerate(logs) if note in log.notes]
        merged.notes.append(note if len(ranks) == len(logs) else f"On rank {', '.join(ranks)}: {note}")
    if partial := [step for step, summaries in by_step.items() if len(summaries) < len(logs)]:
        merged.notes.append(f"Not every rank recorded step {min(partial)}, so it covers only those that did.")
    histograms = defaultdict(list)
    for log in logs:
        if log.summaries and log.summaries[-1].step == max(by_step):
            for site, histogram in (log.histograms or {}).items():
                histograms[site].append(histogram)
    merged.histograms = {site: reduce(add, parts) for site, parts in histograms.items()} or None
    return merged


def _merge_pass(summaries: list[Summary]) -> Summary:
    by_site = defaultdict(list)
    for summary in summaries:
        for reading in summary.readings():
            by_site[reading.site].append(reading)
    groups = list(by_site.values())
    calls = {call[:2]: call for summary in summaries for call in summary.calls}
    has_moments = summaries[0].moments is not None
    return Summary(
        summaries[0].step,
        list(calls.values()),
        list(by_site),
        np.array([sum(reading.size for reading in group) for group in groups], dtype=np.int64),
        np.array([pooled_norm(reading.norm for reading in group) for group in groups]),
        np.array([_merge_moments(group) for group in groups]).reshape(-1, 4) if has_moments else None,
        {at: units for at, group in enumerate(groups) if (units := _merge_units(group)) is not None},
        any(summary.scaled for summary in summaries),
    )


def _merge_moments(readings: list[Reading]) -> list[float]:
    filled = [reading for reading in readings if reading.size]
    if not filled:
        return [math.nan] * 4
    weights = np.array([reading.size for reading in filled]) / sum(reading.size for reading in filled)
    means, deviations, least, greatest = np.array([reading.moments for reading in filled]).T
    with np.errstate(invalid="ignore"):
        mean = weights @ means
        return [mean, math.sqrt(weights @ (deviations**2 + (means - mean) ** 2)), least.min(), greatest.max()]


def _merge_units(readings: list[Reading]) -> Units | None:
    """A unit is dead only if it is dead on every rank."""
    parts = [reading.units for reading in readings if reading.units is not None]
    if len({part.total for part in parts}) != 1:
        return None
    live = reduce(np.bitwise_or, (part.live_bits for part in parts))
    return Units(live, parts[0].total, sum(part.samples for part in parts))
