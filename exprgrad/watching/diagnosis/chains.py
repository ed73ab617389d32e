"""The data flow, taken apart into chains along which gradients can be compared.

The trunk is what all of the gradient passes through: it takes the skip of each residual block, and steps over
branches that part and meet again, such as attention's queries, keys and values. Each branch is a chain of its own.
"""

import math
import re
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, CallInfo, DataFlow, Vertex
from exprgrad.watching.passes.topology import Topology

Sentence = tuple[str, bool]  # and whether it is a finding, rather than a note

_LEAST_REPEATS = 3
FITTED = 10  # the `progress` from which a model counts as fitting its data


class Chain(NamedTuple):
    points: list[tuple[CallInfo, float]]  # each call with its norm, from the input's end to the loss's
    role: str  # "trunk" or "branch"; or like calls picked out along the flow, of "blocks" or of one layer in "time"
    joins: str = ""  # the operation in which a branch ends

    @property
    def is_unbroken(self) -> bool:
        return self.role in ("trunk", "branch")


def chains(log: Log, by_call: ByCall, quantity: str) -> list[Chain]:
    topology = Topology(*log.flow())
    points = _points(topology.flow, by_call, quantity)

    # An output that the loss does not use is no end of a trunk, and must not hide the one before it.
    is_used: dict[Vertex, bool] = {}
    ends = []
    for vertex in reversed(topology.order):
        has_use = any(is_used[user] for user in topology.users[vertex])
        is_used[vertex] = has_use or vertex in points
        if is_used[vertex] and not has_use:
            ends.append(vertex)
    ends.sort(key=topology.depth.__getitem__, reverse=True)

    found = []
    for run in topology.runs(ends, {vertex for vertex, flag in is_used.items() if flag}):
        measured = [points[vertex] for vertex in run if vertex in points]
        joins = next((topology.flow.junctions[u] for u in topology.users[run[-1]] if isinstance(u, int)), "")
        if measured:
            found.append(Chain(measured, "trunk" if run[-1] in ends else "branch", joins))
        if 2 * len(measured) < len(run):
            found += _like_branches(topology, run, points)
    return found + _repeated_calls(log, topology, by_call, points)


def _points(flow: DataFlow, by_call: ByCall, quantity: str) -> dict[Vertex, tuple[CallInfo, float]]:
    """A junction has no hook of its own, but the output of the block that ends there has."""
    points: dict[Vertex, tuple[CallInfo, float]] = {}
    for key, path, vertex in flow.ends if quantity != "input_grad" else ():  # the innermost block comes last
        if isinstance(vertex, int) and (call := by_call.by_key.get(key)) is not None:
            for reading in by_call.readings(call, quantity):
                if reading.site.part == path and reading.size > 1:
                    points[vertex] = call, reading.norm
    for call in by_call.flow:
        if (norm := by_call.norm(call, quantity)) is not None and by_call.size(call, quantity):
            points[call.key] = call, norm
    return points


def _like_branches(topology: Topology, run: list[Vertex], points: dict[Vertex, tuple[CallInfo, float]]) -> list[Chain]:
    """Where the blocks are not watched, the same branch of each stands in: a sum hands its gradient to both sides."""
    alike = defaultdict(list)
    for vertex in run:
        if isinstance(vertex, int) and topology.flow.junctions[vertex] == "+":
            for source in topology.sources[vertex]:
                if source != topology.before[vertex] and source in points:
                    alike[re.sub(r"\d+", "", points[source][0].layer)].append(points[source])
    return [Chain(series, "blocks") for series in alike.values() if len(series) >= _LEAST_REPEATS]


def _repeated_calls(
    log: Log, topology: Topology, by_call: ByCall, points: dict[Vertex, tuple[CallInfo, float]]
) -> list[Chain]:
    """The calls of one set of weights that feed each other, as the time steps of a cell do."""
    by_layer = defaultdict(list)
    for call in by_call.flow:
        if call.key in points and call.key in topology.sources and log.parameters_within.get(call.layer):
            by_layer[call.layer].append(call.key)
    found = []
    for keys in by_layer.values():
        series = [keys[:1]]
        for earlier, later in pairwise(keys) if len(keys) >= _LEAST_REPEATS else ():
            if not topology.leads_to(earlier, later):
                series.append([])
            series[-1].append(later)
        found += [Chain([points[key] for key in run], "time") for run in series if len(run) >= _LEAST_REPEATS]
    return found


def progress(log: Log, chains: list[Chain], quantity: str) -> float:
    """How many times smaller the gradient at the model's output has become since the first step, and at least 1.

    A model that fits its data grows confident, and its units saturate. That is no fault.
    """
    ends = [chain.points[-1] for chain in chains if chain.role == "trunk"]
    if log.opening is None or not ends:
        return 1.0
    call, now = ends[0]
    first = ByCall(log.opening).norm(call, quantity) or 0
    return max(first / now if now else math.inf, 1.0) if 0 < first < math.inf and now < math.inf else 1.0


def judged_chains(log: Log, by_call: ByCall, quantity: str) -> list[Chain]:
    """Without a frozen backbone: what happens to the gradient there changes nothing."""
    own = [log.own_parameters(call.layer) for call in by_call.calls] if log.frozen else []
    start = next((at for at, names in enumerate(own) if not log.frozen.issuperset(names)), 0)
    ahead = by_call.calls[:start] if any(own[:start]) else []
    idle = {call.key for call in ahead if log.frozen.issuperset(log.parameters_within.get(call.layer, ()))}
    return [
        chain._replace(points=points)
        for chain in chains(log, by_call, quantity)
        if (points := [point for point in chain.points if point[0].key not in idle])
    ]
