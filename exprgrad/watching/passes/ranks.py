"""The statistics of all ranks, as if their batches had been laid end to end."""

from collections import defaultdict, deque
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch.distributed as dist

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.pools import pooled
from exprgrad.watching.passes.summary import Summary, pooled_norm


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
    merged = replace(first, summaries=deque(), notes=[], last_units=None, opening=None, ranks=len(logs))
    for step in sorted(by_step):
        merged.add(_merged_step(by_step[step], first.settings.has_optimizer))
    merged.passes = max(log.passes for log in logs)
    faults = [log.first_fault for log in logs if log.first_fault is not None]
    # One rank's NaN reaches the others' gradients in the same step, so the one that had it in a forward pass leads.
    merged.first_fault = min(faults, key=lambda s: (s.step, not (s.evidence and s.evidence.outputs)), default=None)
    merged.asides = frozenset().union(*(log.asides for log in logs))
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


def _merged_step(summaries: list[Summary], has_optimizer: bool) -> Summary:
    """`.grad` and the weights are the same on every rank, unless each holds a shard."""
    first = summaries[0]
    whole = pooled(summaries, parameters_of=first if has_optimizer and not first.sharded else None)
    if first.sharded and first.grad_norm is not None:
        whole.grad_norm = pooled_norm(summary.grad_norm or 0 for summary in summaries)
        changes = [summary.change for summary in summaries if summary.change is not None]
        if changes and all(change.positions == changes[0].positions for change in changes):
            whole.change = changes[0]._replace(
                sizes=np.sum([change.sizes for change in changes], axis=0),
                weights=np.hypot.reduce([change.weights for change in changes]),
                changes=np.hypot.reduce([change.changes for change in changes]),
                clipped_norm=pooled_norm(change.clipped_norm for change in changes),
            )
    return whole
