"""One backward pass as plain data. Tables, plots and the diagnosis read this, and never a tensor."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from exprgrad.watching.model.layers import spoken

CallKey = tuple[str, int]  # a layer's name, and which of its calls


class CallInfo(NamedTuple):
    layer: str
    call: int
    kind: str
    depth: int
    innermost: bool

    @property
    def key(self) -> CallKey:
        return self.layer, self.call


class TensorKey(NamedTuple):
    """Which tensor a reading is of."""

    layer: str
    call: int | None  # None for a parameter
    quantity: str
    part: str

    @property
    def parameter_name(self) -> str:
        return f"{self.layer}.{self.part}" if self.layer else self.part


class Units(NamedTuple):
    """Which of a layer's units received any gradient, over `samples` values of each."""

    live_bits: np.ndarray
    total: int
    samples: int

    @property
    def dead(self) -> int:
        return self.total - int(np.unpackbits(self.live_bits).sum())


class Reading(NamedTuple):
    site: TensorKey
    size: int
    norm: float
    moments: Sequence[float] | None  # mean, standard deviation, least and greatest
    units: Units | None


class DataFlow(NamedTuple):
    """The data flow. An end of a link is a call, or the position of a junction."""

    junctions: Sequence[str]
    pairs: Sequence[tuple[CallKey | int, CallKey | int]]


@dataclass(slots=True)
class Summary:
    """Kept for every pass in the history, so it is compact: passes that are alike share `calls` and `sites`."""

    step: int
    calls: Sequence[tuple[str, int, str, int, bool]]  # in the order in which they began
    sites: Sequence[tuple[str, int | None, str, str]]
    sizes: np.ndarray
    norms: np.ndarray
    moments: np.ndarray | None = None
    units: Mapping[int, Units] = field(default_factory=dict)
    scaled: bool = False  # by a GradScaler
    nan_in_input: Mapping[CallKey, bool] = field(default_factory=dict)

    @property
    def has_outputs(self) -> bool:
        return any(site[2] == "output" for site in self.sites)

    def readings(self) -> Iterator[Reading]:
        moments = [None] * len(self.sites) if self.moments is None else self.moments.tolist()
        columns = zip(self.sites, self.sizes.tolist(), self.norms.tolist(), moments, strict=True)
        for at, (site, size, norm, four) in enumerate(columns):
            yield Reading(TensorKey(*site), size, norm, four, self.units.get(at))


def pooled_norm(norms: Iterable[float]) -> float:
    """The norm of several tensors taken as one."""
    values = list(norms)
    return math.nan if any(map(math.isnan, values)) else math.hypot(*values)


class ByCall:
    """A summary arranged for looking up."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.calls = [CallInfo(*call) for call in summary.calls]
        self._repeated = {call.layer for call in self.calls if call.call}
        self._readings: dict[tuple[str, int | None, str], list[Reading]] = defaultdict(list)
        self._parameters: dict[str, float] = {}
        for reading in summary.readings():
            self._readings[reading.site[:3]].append(reading)
            if reading.site.call is None:
                self._parameters[reading.site.parameter_name] = reading.norm

    def label(self, call: CallInfo) -> str:
        name = call.layer or "(model)"
        return f"{name}[{call.call}]" if call.layer in self._repeated else name

    def spoken(self, call: CallInfo) -> str:
        return spoken(call.layer, call.kind, call.call if call.layer in self._repeated else None)

    def readings(self, call: CallInfo, quantity: str) -> list[Reading]:
        """All of an output's tensors, but only the first input that has a gradient."""
        found = self._readings.get((call.layer, call.call, quantity), [])
        return found[:1] if quantity == "input_grad" else found

    def norm(self, call: CallInfo, quantity: str) -> float | None:
        found = self.readings(call, quantity)
        return pooled_norm(reading.norm for reading in found) if found else None

    def parameter_norm(self, names: Iterable[str]) -> float | None:
        found = [self._parameters[name] for name in names if name in self._parameters]
        return pooled_norm(found) if found else None

    def units(self, call: CallInfo) -> Units | None:
        found = self.readings(call, "output_grad")
        return found[0].units if len(found) == 1 else None

    @cached_property
    def finishing_order(self) -> list[CallInfo]:
        finished: list[CallInfo] = []
        running: list[CallInfo] = []
        for call in self.calls:
            while running and running[-1].depth >= call.depth:
                finished.append(running.pop())
            running.append(call)
        return finished + running[::-1]

    @cached_property
    def flow(self) -> list[CallInfo]:
        """The calls that have no watched call inside them, in execution order."""
        return [call for call in self.finishing_order if call.innermost]
