"""The data flow, taken apart into chains along which gradients can be compared.

The trunk is what all of the gradient passes through: it takes the skip of each residual block, and steps over
branches that part and meet again, such as attention's queries, keys and values. Each branch is a chain of its own.
"""

import math
import re
from collections import defaultdict
from collections.abc import Container
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, CallInfo, DataFlow, Vertex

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


class Topology:
    """For each vertex, the one before it on its chain."""

    def __init__(self, flow: DataFlow, calls: list[Vertex]) -> None:
        self.flow = flow
        self.sources: dict[Vertex, list[Vertex]] = {vertex: [] for vertex in (*calls, *range(len(flow.junctions)))}
        self.users: dict[Vertex, list[Vertex]] = defaultdict(list)
        for source, target in flow.pairs:
            self.sources[target].append(source)
            self.users[source].append(target)
        self.order = list(TopologicalSorter(self.sources).static_order())
        self._rank = {vertex: rank for rank, vertex in enumerate(self.order)}
        self.before: dict[Vertex, Vertex | None] = {}
        self._first: dict[Vertex, Vertex] = {}
        self.depth: dict[Vertex, int] = {}
        for vertex in self.order:
            before = self.before[vertex] = self._main_source(self.sources[vertex])
            self._first[vertex] = vertex if before is None else self._first[before]
            self.depth[vertex] = 0 if before is None else self.depth[before] + 1

    def leads_to(self, source: Vertex, target: Vertex) -> bool:
        waiting, seen, least = [target], {target}, self._rank[source]
        while waiting:
            for vertex in self.sources[waiting.pop()]:
                if vertex == source:
                    return True
                if vertex not in seen and self._rank[vertex] > least:
                    seen.add(vertex)
                    waiting.append(vertex)
        return False

    def _main_source(self, sources: list[Vertex]) -> Vertex | None:
        if len(sources) < 2:
            return next(iter(sources), None)
        earliest: list[Vertex] = []  # one that is computed from another is a branch beside that one's skip
        for source in sorted(sources, key=self._rank.__getitem__):
            if not any(self.leads_to(other, source) for other in earliest[:8]):
                earliest.append(source)
        forks: dict[Vertex, Vertex] = {}  # for sources that stem from one vertex, where they parted
        for source in earliest:
            first = self._first[source]
            forks[first] = self._fork(forks.get(first, source), source)
        deepest, *others = sorted(forks.values(), key=self.depth.__getitem__, reverse=True)
        # Of two separate towers that are about as deep, neither is the trunk.
        return deepest if not others or self.depth[deepest] >= self.depth[others[0]] + 2 else None

    def _fork(self, one: Vertex, other: Vertex) -> Vertex:
        while one != other:
            if self.depth[one] < self.depth[other]:
                one, other = other, one
            one = self.before[one]  # type: ignore[assignment]  # they share their first vertex
        return one

    def runs(self, ends: list[Vertex], used: Container[Vertex]) -> list[list[Vertex]]:
        """Every vertex in one run, from the input's end. The runs that stop at `ends` choose first."""
        runs, taken, ways = [], set(), self._only_ways(used)
        for end in [*ends, *reversed(self.order)]:
            run: list[Vertex] = []
            vertex: Vertex | None = end
            while vertex is not None and vertex not in taken:
                # A branch stops short of what also gets gradient from elsewhere, as an encoder does from each block.
                if run and end not in ends and not self._passes(vertex, run[-1], ways):
                    break
                taken.add(vertex)
                run.append(vertex)
                vertex = self.before[vertex]
            runs += [run[::-1]] * bool(run)
        return runs

    def _only_ways(self, used: Container[Vertex]) -> dict[Vertex, Vertex | None]:
        """For each vertex, the nearest later one that all its gradient comes through."""
        ways: dict[Vertex, Vertex | None] = {}
        for vertex in reversed(self.order):
            meeting: set[Vertex | None] = {user for user in self.users[vertex] if user in used}
            while len(meeting) > 1 and None not in meeting:
                earliest = min(meeting, key=self._rank.__getitem__)  # type: ignore[arg-type]
                meeting.remove(earliest)
                meeting.add(ways[earliest])  # type: ignore[index]
            ways[vertex] = meeting.pop() if len(meeting) == 1 else None
        return ways

    def _passes(self, vertex: Vertex | None, through: Vertex, ways: dict[Vertex, Vertex | None]) -> bool:
        while vertex is not None and self._rank[vertex] < self._rank[through]:
            vertex = ways[vertex]
        return vertex == through


def topology_of(log: Log) -> Topology:
    summary, flow = log.linked or (log.summaries[-1], DataFlow([], []))
    return Topology(flow, [call[:2] for call in summary.calls if call[4]])


def chains(log: Log, by_call: ByCall, quantity: str) -> list[Chain]:
    topology = topology_of(log)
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
