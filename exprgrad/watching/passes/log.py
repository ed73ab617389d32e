"""What a watch remembers: a summary of each recorded pass, and the whole of the latest."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Size

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.model.parameters import ParameterPlace
from exprgrad.watching.passes.summary import CallKey, DataFlow, Summary, TensorKey, Units
from exprgrad.watching.recording.backward import Pass
from exprgrad.watching.recording.flow import Junction
from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe, Settings
from exprgrad.watching.tensors.histogram import Histogram, count_bins
from exprgrad.watching.tensors.measures import fetch

NO_HISTOGRAMS = 'Histograms need more than keep="stats" records by itself. Pass detail=True to watch().'


@dataclass
class Log:
    settings: Settings
    summaries: deque[Summary]
    parameters_within: Mapping[str, Sequence[str]]
    passes: int = 0  # recorded, whether or not the history still holds them
    notes: list[str] = field(default_factory=list)
    first_fault: Summary | None = None  # the first pass with a NaN or an infinity
    second_fault: Summary | None = None  # one whose outputs were recorded for the purpose
    weights_spoilt: bool = False  # by the first fault, before there was a second
    cut_off: list[str] = field(default_factory=list)  # trainable layers that the latest pass did not reach
    last_units: Summary | None = None  # the latest pass in which dead units were counted
    linked: tuple[Summary, DataFlow] | None = None  # the latest pass whose data flow was followed
    histograms: dict[TensorKey, Histogram] | None = None  # of the latest pass
    ranks: int = 1

    def add(self, summary: Summary) -> None:
        self.summaries.append(summary)
        self.passes += 1
        self.histograms = None
        if summary.units:
            self.last_units = summary
        if self.first_fault is None and is_faulty(summary):
            self.first_fault = summary


def is_faulty(summary: Summary) -> bool:
    if math.isfinite(summary.norms.max(initial=0)):
        return False
    # Masks put infinities in outputs on purpose, and a GradScaler overflows gradients on purpose.
    return any(
        math.isnan(norm) if site[2] == "output" else not (math.isfinite(norm) or summary.scaled)
        for site, norm in zip(summary.sites, summary.norms.tolist(), strict=True)
    )


class Latest:
    """A finished pass, laid against the calls of the forward passes that it reached."""

    def __init__(self, finished: Pass, slots: list[ParameterPlace], settings: Settings, before: Summary | None) -> None:
        self.tensors = finished.tensors
        self.forwards = sorted((f for f in finished.forwards if f.recorded), key=lambda f: f.number)
        self.slots = slots
        self.arrived = finished.norms
        self.missed: dict[str, list[tuple[WatchedLayer, int]]] = defaultdict(list)  # calls with no gradient, by reason
        self._bins = finished.bins
        self._measured: list[Any] = []  # the probe or activation of each site
        self.summary = self._summarise(finished, settings, before)

    def calls(self) -> list[tuple[Forward, CallRecord, int]]:
        records = [(forward, record) for forward in self.forwards for record in forward.calls]
        return [(*pair, call[1]) for pair, call in zip(records, self.summary.calls, strict=True)]

    def _summarise(self, finished: Pass, settings: Settings, before: Summary | None) -> Summary:
        calls, shapes = [], []
        sites: list[tuple[str, int | None, str, str]] = []
        measured, norms, moments = self._measured, finished.norms, finished.moments
        counted: dict[str, int] = {}
        nan_in_input = {}
        wants_output_grads = "output_grad" in settings.quantities
        for forward in self.forwards:
            for record in forward.calls:
                name = record.layer.name
                index = counted[name] = counted.get(name, -1) + 1
                calls.append((name, index, record.layer.kind, record.depth, record.innermost))
                reached = False
                for part, probe in record.outputs:
                    if (activation := probe.activation) is not None:
                        norms[activation] = activation.norm
                        if settings.detail:
                            moments[activation], finished.bins[activation] = activation.moments, activation.bins
                        sites.append((name, index, "output", part))
                        measured.append(activation)
                        shapes.append(probe.shape)
                    if probe in norms:
                        reached = True
                        if wants_output_grads:
                            sites.append((name, index, "output_grad", part))
                            measured.append(probe)
                            shapes.append(probe.shape)
                for part, probe in record.inputs:
                    if probe in norms:
                        sites.append((name, index, "input_grad", part))
                        measured.append(probe)
                        shapes.append(probe.shape)
                if not reached:
                    self.missed[record.why_not].append((record.layer, index))
                if record.nan_in_input is not None:
                    nan_in_input[name, index] = record.nan_in_input
        for slot in self.slots:
            if slot.probe in norms:
                sites.append((slot.layer, None, "param_grad", slot.part))
                measured.append(slot.probe)
                shapes.append(slot.probe.shape)

        factor = {"scale": 1.0 if finished.scale is None else finished.scale}
        fetch([norms, moments, finished.bins, finished.live, factor])
        summary = Summary(
            finished.step,
            before.calls if before is not None and before.calls == calls else calls,
            before.sites if before is not None and before.sites == sites else sites,
            np.array(list(map(Size.numel, shapes)), dtype=np.int64),
            np.array([norms[key] for key in measured], dtype=float),
            np.array([moments[key] for key in measured]).reshape(-1, 4) if settings.detail else None,
            scaled=finished.scale is not None,
            nan_in_input=nan_in_input,
        )
        if finished.live:
            # A container shares its last layer's probe, but has no units of its own.
            layers = {record.layer for forward in self.forwards for record in forward.calls}
            with_units = {layer.name for layer in layers if layer.unit_dim is not None}
            summary.units = {
                at: Units(np.packbits(live != 0), len(live), int(summary.sizes[at]) // len(live))
                for at, key in enumerate(measured)
                if (live := finished.live.get(key)) is not None and sites[at][0] in with_units
            }
        if summary.scaled:
            divisors = np.array([1.0 if site[2] == "output" else factor["scale"] for site in sites])
            summary.norms /= divisors
            if summary.moments is not None:
                summary.moments /= divisors[:, None]
        return summary

    def histograms(self) -> dict[TensorKey, Histogram]:
        found: dict[Any, Histogram] = {}
        for key in self._measured:
            if key not in found:
                tensor = self.tensors.get(key) if isinstance(key, GradientProbe) else key.copy
                counts = self._bins.get(key) if tensor is None else count_bins(tensor).cpu().numpy()
                if counts is None:
                    raise ExprgradError(NO_HISTOGRAMS)
                found[key] = Histogram(counts.astype(np.int64))
        return {TensorKey(*site): found[key] for site, key in zip(self.summary.sites, self._measured, strict=True)}

    def links(self) -> DataFlow | None:
        """The data flow, if it was followed in every forward pass."""
        if not all(forward.follows_flow for forward in self.forwards):
            return None
        ends: dict[CallRecord | Junction, CallKey | int] = {
            record: (record.layer.name, index) for _, record, index in self.calls() if record.innermost
        }
        junctions: list[str] = []
        pairs = []
        waiting = list(ends)
        while waiting:
            target = waiting.pop()
            for source in target.sources or ():
                if isinstance(source, Junction) and source not in ends:
                    ends[source] = len(junctions)
                    junctions.append(source.operation)
                    waiting.append(source)
                if source in ends:
                    pairs.append((ends[source], ends[target]))
        return DataFlow(junctions, pairs)
