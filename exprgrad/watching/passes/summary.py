"""One step as plain data. Tables, plots and the diagnosis read this, and never a tensor."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from exprgrad.watching.model.layers import qualified, spoken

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
        return qualified(self.layer, self.part)


class Units(NamedTuple):
    """Which of a layer's units received any gradient, over `samples` values of each."""

    live_bits: np.ndarray
    total: int
    samples: int
    # Dead units whose outputs never came near those of the live ones: so far off that no other input would help.
    far: int = 0
    very_far: int = 0

    @property
    def dead(self) -> int:
        return self.total - int(np.unpackbits(self.live_bits).sum())


class Reading(NamedTuple):
    site: TensorKey
    size: int
    norm: float
    moments: Sequence[float] | None  # mean, standard deviation, least and greatest
    units: Units | None


Vertex = CallKey | int  # of the data flow: an innermost call, or the position of a junction


class DataFlow(NamedTuple):
    junctions: Sequence[str]
    pairs: Sequence[tuple[Vertex, Vertex]]
    ends: Sequence[tuple[CallKey, str, Vertex]] = ()  # a container, one of its outputs, and where that comes from
    owners: Sequence[CallKey | None] = ()  # for each junction, the call whose code it is


class TimeProfile(NamedTuple):
    """Of one call of a recurrent layer."""

    norms: np.ndarray  # of the input's gradient at each time step
    arrived: float  # the norm of the gradient at the outputs
    both_ways: bool


class WeightChange(NamedTuple):
    """What the optimizer did in one step. The arrays have an entry for each parameter."""

    positions: Mapping[str, int]  # in the arrays, by name
    sizes: np.ndarray
    weights: np.ndarray  # norms before the step
    changes: np.ndarray
    clipped_norm: float  # of all gradients, as the optimizer got them
    grad_size: int  # their number of elements

    def ratio(self, names: Iterable[str] | None = None) -> float | None:
        """Update ÷ weight, for these parameters taken as one. None if they did not step, or were zero."""
        at = (
            list(self.positions.values())
            if names is None
            else [self.positions[n] for n in names if n in self.positions]
        )
        weight = pooled_norm(self.weights[at])
        return pooled_norm(self.changes[at]) / weight if weight else None


class NanEvidence(NamedTuple):
    """What else was not finite in a step that had a NaN or an infinity."""

    data: Mapping[str, float]  # the model's inputs, as each stands in a sentence, and their norms
    outputs: Mapping[CallKey, float]
    weights: Sequence[str] = ()  # before the optimizer's step
    gradients: Sequence[str] = ()  # parameters, by their `.grad`
    last_sound: int | None = None  # the recorded step before
    skipped_since: bool = False
    stage: str = "pass"  # or "forward", with no backward pass; "clipping", before the optimizer's step; "step"
    float16: bool = False
    operation: str = ""  # of the loss, whose backward pass was the first to send one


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
    grad_norm: float | None = None  # of every parameter's `.grad`, before any clipping
    sharded: bool = False  # so that `.grad` and the weights are this rank's part
    passes: int = 1
    builds_graph: bool = False
    change: WeightChange | None = None
    evidence: NanEvidence | None = None

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.__init__(**state[1])  # type: ignore[misc]  # what an older pickle lacks gets its default

    @property
    def is_faulty(self) -> bool:
        """Masks put infinities in outputs on purpose, and a GradScaler overflows gradients on purpose."""
        if (evidence := self.evidence) is not None:
            spoilt = evidence.stage in ("clipping", "step") or (evidence.gradients and not self.scaled)
            if spoilt or any(map(math.isnan, evidence.outputs.values())):
                return True
        return not math.isfinite(self.norms.max(initial=0)) and any(
            math.isnan(norm) if site[2] == "output" else not (math.isfinite(norm) or self.scaled)
            for site, norm in zip(self.sites, self.norms.tolist(), strict=True)
        )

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
        self.repeated = {call.layer for call in self.calls if call.call}
        self._readings: dict[tuple[str, int | None, str], list[Reading]] = defaultdict(list)
        self._parameters: dict[str, float] = {}
        for reading in summary.readings():
            self._readings[reading.site[:3]].append(reading)
            if reading.site.call is None:
                self._parameters[reading.site.parameter_name] = reading.norm

    def label(self, call: CallInfo) -> str:
        name = call.layer or "(model)"
        return f"{name}[{call.call}]" if call.layer in self.repeated else name

    def spoken(self, call: CallInfo) -> str:
        return spoken(call.layer, call.kind, call.call if call.layer in self.repeated else None)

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

    def size(self, call: CallInfo, quantity: str) -> int:
        return sum(reading.size for reading in self.readings(call, quantity))

    def units(self, call: CallInfo) -> Units | None:
        found = self.readings(call, "output_grad")
        return found[0].units if len(found) == 1 else None

    @cached_property
    def by_key(self) -> dict[CallKey, CallInfo]:
        return {call.key: call for call in self.calls}

    @cached_property
    def position(self) -> dict[CallKey, int]:
        """In the order in which the calls ended."""
        return {call.key: at for at, call in enumerate(self.finishing_order)}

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
