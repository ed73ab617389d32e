"""A big model at a coarser grain: the calls inside a block are shown as one."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.pools import with_readings
from exprgrad.watching.passes.summary import CallInfo, CallKey, DataFlow, Summary, TensorKey, Vertex
from exprgrad.watching.passes.topology import Topology
from exprgrad.watching.tensors.histogram import Histogram

Depth = int | str | None
GroupOf = Callable[[str], str | None]  # a layer's name, to that of the group that it is or lies in

POOLED = "calls"  # stands for the type of a group that has no call of its own
_FEW_ROWS, _ENOUGH_ROWS = 6, 12


def _at_depth(depth: int, name: str) -> str | None:
    parts = name.split(".") if name else []
    return ".".join(parts[:depth]) if len(parts) >= depth else None


def _numbered(level: int, containers: set[str], name: str) -> str | None:
    """Blocks are numbered, as in layers.3 or stage2. Level 2 is the blocks inside those."""
    parts = name.split(".")
    prefixes = (".".join(parts[: at + 1]) for at, part in enumerate(parts) if part[-1:].isdigit())
    blocks = [prefix for prefix in prefixes if prefix in containers]
    return blocks[level - 1] if len(blocks) >= level else None


class Grouping:
    """Of the calls of one pass."""

    def __init__(self, summary: Summary, group_of: GroupOf) -> None:
        self.calls: list[CallInfo] = []
        self.row_of: dict[CallKey, CallKey] = {}  # for each call that is a row, or lies in one
        self.measured_in: dict[CallKey, CallKey] = {}  # for each call whose numbers are shown, and where
        called = {call[0] for call in summary.calls}
        pools: dict[str, int] = defaultdict(int)
        row: CallInfo | None = None  # the latest
        inside = None  # the depth of the call that is being stepped over
        for call in map(CallInfo._make, summary.calls):
            if row is not None and inside is not None and call.depth > inside:
                self.row_of[call.key] = row.key
                continue
            group = group_of(call.layer)
            if group is None or group in called:
                row = call._replace(innermost=call.innermost or group is not None)
                self.calls.append(row)
            elif row is None or row.layer != group:
                row = CallInfo(group, pools[group], POOLED, call.depth, True)
                pools[group] += 1
                self.calls.append(row)
            inside = call.depth if row.innermost else None
            self.measured_in[call.key] = row.key
            if row.innermost:
                self.row_of[call.key] = row.key

    @property
    def rows(self) -> int:
        return sum(call.innermost for call in self.calls)

    def key(self, site: TensorKey, first: dict[CallKey, CallKey]) -> TensorKey | None:
        """Where a tensor is shown. A pool's input is that of its first call, which `first` remembers."""
        if site.call is None:
            return site
        row = self.measured_in.get(call := (site.layer, site.call))
        if row is None or (site.quantity == "input_grad" and first.setdefault(row, call) != call):
            return None
        return TensorKey(*row, site.quantity, site.part)

    def summary(self, summary: Summary) -> Summary:
        groups, first = defaultdict(list), {}  # type: ignore[var-annotated]
        for reading in summary.readings():
            if (key := self.key(reading.site, first)) is not None:
                groups[key].append(reading if key == reading.site else reading._replace(units=None))
        return replace(with_readings(summary, groups), calls=self.calls)

    def histograms(self, found: dict[TensorKey, Histogram]) -> dict[TensorKey, Histogram]:
        groups, first = defaultdict(list), {}  # type: ignore[var-annotated]
        for site, histogram in found.items():
            if (key := self.key(site, first)) is not None:
                groups[key].append(histogram)
        return {key: reduce(add, parts) for key, parts in groups.items()}

    def flow(self, summary: Summary, flow: DataFlow) -> DataFlow:
        """A junction goes into the row whose code it is, or which it lies in the middle of."""
        topology = Topology(summary, flow)
        home: dict[Vertex, Vertex] = dict(self.row_of.items())
        home.update((at, self.row_of[owner]) for at, owner in enumerate(flow.owners) if owner in self.row_of)
        rank = {call.key: at for at, call in enumerate(self.calls)}
        latest: dict[Vertex, int] = {}  # of the rows that feed a vertex, and the earliest of those that it feeds
        earliest: dict[Vertex, int] = {}
        for vertex in topology.order:
            others = [latest[source] for source in topology.sources[vertex]]
            latest[vertex] = rank[home[vertex]] if vertex in home else max(others, default=-1)  # type: ignore[index]
        for vertex in reversed(topology.order):
            others = [earliest[user] for user in topology.users[vertex]]
            earliest[vertex] = latest[vertex] if vertex in home else min(others, default=len(rank))
        kept: list[int] = []
        for at in range(len(flow.junctions)):
            if at not in home and latest[at] == earliest[at]:
                home[at] = self.calls[latest[at]].key
            elif at not in home:
                home[at] = len(kept)
                kept.append(at)
        pairs = dict.fromkeys((home[source], home[target]) for source, target in flow.pairs)
        ends = [(key, path, home[end]) for key, path, end in flow.ends if key not in self.row_of]
        return DataFlow([flow.junctions[at] for at in kept], [(a, b) for a, b in pairs if a != b], ends)


def _blocks(summary: Summary, most: int) -> GroupOf | None:
    """Block by block, for a model with more innermost calls than `most`."""
    calls = sum(call[4] for call in summary.calls)
    if calls <= most:
        return None
    names = {call[0] for call in summary.calls}
    containers = {name[:at] for name in names for at, letter in enumerate(name) if letter == "."}
    best: GroupOf | None = None
    best_rows = 0
    for level in range(1, max(name.count(".") for name in names) + 1):
        rows = Grouping(summary, group_of := partial(_numbered, level, containers)).rows
        if rows == calls or best_rows >= _ENOUGH_ROWS or (rows > most and best_rows >= _FEW_ROWS):
            break
        best, best_rows = group_of, rows
    if best_rows >= _FEW_ROWS and (best_rows <= most or 2 * best_rows <= calls):
        return best
    for depth in range(max(name.count(".") for name in names), 0, -1):
        if _FEW_ROWS <= Grouping(summary, by_depth := partial(_at_depth, depth)).rows <= most:
            return by_depth
    return best if best_rows >= 3 else None


class Grain:
    """The log at the depth that was asked for. With `depth=None`, a model of at most `most` calls stays whole."""

    def __init__(self, log: Log, depth: Depth, most: int, *, whole_history: bool = False) -> None:
        is_count = isinstance(depth, int) and not isinstance(depth, bool) and depth >= 0
        if not (is_count or depth is None or depth == "all"):
            raise ExprgradError(f'depth must be the number of parts in a name, such as 2, or "all", not {depth!r}.')
        latest = log.summaries[-1]
        self.whole, self.log = log, log
        self.grouping: Grouping | None = None
        group_of = _blocks(latest, most) if depth is None else partial(_at_depth, depth) if is_count else None  # type: ignore[arg-type]
        if group_of is None:
            return
        groupings: dict[int, Grouping] = {}

        def grouping(summary: Summary) -> Grouping:
            if id(summary.calls) not in groupings:
                groupings[id(summary.calls)] = Grouping(summary, group_of)
            return groupings[id(summary.calls)]

        self.grouping = grouping(latest)
        summaries = deque(grouping(each).summary(each) for each in (log.summaries if whole_history else [latest]))
        pools = {call.layer for each in groupings.values() for call in each.calls if call.kind == POOLED}
        within = {
            pool: [n for n in dict.fromkeys(_all_parameters(log)) if f"{n}.".startswith(f"{pool}.") or not pool]
            for pool in pools
        }
        notes = list(log.notes)
        if depth is None:
            notes.append(f'Shown block by block. depth="all" shows each of the {len(latest.calls):,} calls.')
        if pools:
            notes.append(f'A row of type "{POOLED}" has no watched call of its own, and pools those inside it.')
        self.log = replace(log, summaries=summaries, notes=notes, parameters_within={**log.parameters_within, **within})
        if log.linked is not None:
            linked, flow = log.linked
            self.log.linked = grouping(linked).summary(linked), grouping(linked).flow(linked, flow)


def _all_parameters(log: Log) -> list[str]:
    return [name for names in log.parameters_within.values() for name in names]
