"""Several summaries as one, as if their batches had been laid end to end: those of ranks, or of micro-batches."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np

from exprgrad.watching.passes.summary import Reading, Summary, TensorKey, Units, pooled_norm


def pooled(summaries: list[Summary], *, parameters_of: Summary | None = None) -> Summary:
    """`parameters_of` is one of them whose parameter gradients stand for all, being their sum or mean already."""
    first = summaries[0]
    whole = replace(
        parameters_of or first,
        scaled=any(summary.scaled for summary in summaries),
        nan_in_input={key: flag for summary in summaries for key, flag in summary.nan_in_input.items()},
        evidence=next((summary.evidence for summary in summaries if summary.evidence is not None), None),
    )
    if first.moments is None and all(summary.sites == first.sites and not summary.units for summary in summaries):
        whole.sizes = np.sum([summary.sizes for summary in summaries], axis=0)  # the usual case, and quick
        norms = np.array([summary.norms for summary in summaries])
        whole.norms = np.where(np.isnan(norms).any(axis=0), np.nan, np.hypot.reduce(norms, axis=0))
        if parameters_of is not None:
            own = [at for at, site in enumerate(first.sites) if site[1] is None]
            whole.sizes[own], whole.norms[own] = parameters_of.sizes[own], parameters_of.norms[own]
        return whole
    groups = defaultdict(list)
    for summary in summaries:
        for reading in summary.readings():
            if reading.site.call is not None or parameters_of is None or summary is parameters_of:
                groups[reading.site].append(reading)
    whole.calls = list({call[:2]: call for summary in summaries for call in summary.calls}.values())
    return with_readings(whole, groups)


def with_readings(summary: Summary, groups: dict[TensorKey, list[Reading]]) -> Summary:
    """The same step with other tensors, each pooled from a group of readings."""
    parts = list(groups.values())
    return replace(
        summary,
        sites=list(groups),
        sizes=np.array([sum(reading.size for reading in part) for part in parts], dtype=np.int64),
        norms=np.array([pooled_norm(reading.norm for reading in part) for part in parts]),
        moments=None if summary.moments is None else np.array(list(map(_moments, parts))).reshape(-1, 4),
        units={at: units for at, part in enumerate(parts) if (units := _units(part)) is not None},
    )


def _moments(readings: list[Reading]) -> list[float]:
    if len(readings) == 1:
        return list(readings[0].moments or ())
    filled = [reading for reading in readings if reading.size]
    if not filled:
        return [math.nan] * 4
    weights = np.array([reading.size for reading in filled]) / sum(reading.size for reading in filled)
    means, deviations, least, greatest = np.array([reading.moments for reading in filled]).T
    with np.errstate(invalid="ignore"):
        mean = weights @ means
        return [mean, math.sqrt(weights @ (deviations**2 + (means - mean) ** 2)), least.min(), greatest.max()]


def _units(readings: list[Reading]) -> Units | None:
    """A unit is dead only if it is dead in every part."""
    parts = [reading.units for reading in readings if reading.units is not None]
    if len({part.total for part in parts}) != 1:
        return None
    live = reduce(np.bitwise_or, (part.live_bits for part in parts))
    far, very_far = min(part.far for part in parts), min(part.very_far for part in parts)
    return Units(live, parts[0].total, sum(part.samples for part in parts), far, very_far)
