"""The latest backward pass, laid against the calls of the forward passes that it reached."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from torch import Size, Tensor

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.model.parameters import ParameterPlace
from exprgrad.watching.passes.log import NO_HISTOGRAMS
from exprgrad.watching.passes.summary import (
    CallKey,
    DataFlow,
    NanEvidence,
    Summary,
    TensorKey,
    TimeProfile,
    Units,
    Vertex,
    pooled_norm,
)
from exprgrad.watching.recording.backward import Pass
from exprgrad.watching.recording.flow import Junction
from exprgrad.watching.recording.loss import counts_unevenly
from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe, Settings
from exprgrad.watching.tensors.histogram import Histogram, count_bins
from exprgrad.watching.tensors.measures import Meter, fetch, moments

_FAR, _VERY_FAR = 2, 5  # times the usual and the largest output of a live unit


class Latest:
    def __init__(
        self,
        finished: Pass,
        slots: list[ParameterPlace],
        grads: dict[str, Tensor],
        settings: Settings,
        before: Summary | None,
    ) -> None:
        """`grads` is every parameter's `.grad`, and `slots` the parameters that get rows of their own."""
        self.tensors: dict[Any, Tensor] = finished.tensors
        self.forwards = sorted((f for f in finished.forwards if f.recorded), key=lambda f: f.number)
        self.slots = slots
        self.missed: dict[str, list[tuple[WatchedLayer, int]]] = defaultdict(list)  # calls with no gradient, by reason
        self.keys: dict[CallRecord, CallKey] = {}
        self.grad_norms = Meter().norms(grads)
        self._bins = finished.bins
        self._measured: list[Any] = []  # for each tensor of the summary: its probe or activation, or a name in `grads`
        self.summary = self._summarise(finished, grads, settings, before)
        self._at_output, self._has_labels = finished.at_output, "NllLoss" in finished.loss.nodes.values()
        self.terms = finished.loss.terms() if settings.keep_tensors else None
        self.through_time = [
            (self.keys[record], _time_profile(record, norms, finished))
            for record, norms in finished.through_time.items()
            if record in self.keys
        ]

    @cached_property
    def is_uneven(self) -> bool:
        return self._at_output is not None and counts_unevenly(self._at_output, self._has_labels)

    def calls(self) -> list[tuple[Forward, CallRecord, int]]:
        return [(forward, record, self.keys[record][1]) for forward in self.forwards for record in forward.calls]

    def _summarise(
        self, finished: Pass, grads: dict[str, Tensor], settings: Settings, before: Summary | None
    ) -> Summary:
        calls, shapes = [], []
        sites: list[tuple[str, int | None, str, str]] = []
        measured = self._measured
        norms: dict[Any, Any] = finished.norms
        details: dict[Any, Any] = finished.moments
        bins: dict[Any, Any] = finished.bins
        counted: dict[str, int] = {}
        nan_in_input, ranges = {}, {}
        wants_output_grads = "output_grad" in settings.quantities
        for forward in self.forwards:
            for record in forward.calls:
                name = record.layer.name
                index = counted[name] = counted.get(name, -1) + 1
                self.keys[record] = name, index
                calls.append((name, index, record.layer.kind, record.depth, record.innermost))
                reached = False
                for part, probe in record.outputs:
                    if (activation := probe.activation) is not None:
                        norms[activation] = activation.norm
                        if settings.detail:
                            details[activation], bins[activation] = activation.moments, activation.bins
                        sites.append((name, index, "output", part))
                        measured.append(activation)
                        shapes.append(probe.shape)
                    if probe in norms:
                        reached = True
                        if probe.ranges is not None:
                            ranges[probe] = probe.ranges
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
            if not settings.has_optimizer and slot.probe in norms:
                measured.append(slot.probe)
                shapes.append(slot.probe.shape)
            elif settings.has_optimizer and (grad := grads.get(name := slot.name)) is not None:
                norms[name] = self.grad_norms[name]  # what the passes of this step have added up to
                if settings.detail:
                    details[name] = moments(grad, norms[name])
                    bins[name] = count_bins(grad, 1.0 if finished.scale is None else finished.scale)
                measured.append(name)
                shapes.append(grad.shape)
            else:
                continue
            sites.append((slot.layer, None, "param_grad", slot.part))

        factor: dict[str, Any] = {"scale": 1.0 if finished.scale is None else finished.scale}
        tables = [norms, details, bins, finished.live, ranges, factor, self.grad_norms, finished.through_time]
        tables += [finished.losses, finished.loss.sent, finished.loss.seeds]
        fetch([*tables, *(table for f in self.forwards for table in (f.data_checks, f.output_checks))])
        summary = Summary(
            finished.step,
            before.calls if before is not None and before.calls == calls else calls,
            before.sites if before is not None and before.sites == sites else sites,
            np.array(list(map(Size.numel, shapes)), dtype=np.int64),
            np.array([norms[key] for key in measured], dtype=float),
            np.array([details[key] for key in measured]).reshape(-1, 4) if settings.detail else None,
            scaled=finished.scale is not None,
            nan_in_input=nan_in_input,
            builds_graph=finished.builds_graph,
        )
        if finished.live:
            # A container shares its last layer's probe, but has no units of its own.
            with_units = {record.layer.name for record in self.keys if record.layer.unit_dim is not None}
            summary.units = {
                at: _units(live != 0, int(summary.sizes[at]), ranges.get(key))
                for at, key in enumerate(measured)
                if (live := finished.live.get(key)) is not None and sites[at][0] in with_units
            }
        if summary.scaled:
            divisors = np.array([1.0 if site[2] == "output" else factor["scale"] for site in sites])
            with np.errstate(all="ignore"):  # a scale that keeps overflowing ends at zero
                summary.norms /= divisors
                if summary.moments is not None:
                    summary.moments /= divisors[:, None]
                scale = np.float64(factor["scale"])
                self.grad_norms = {name: float(norm / scale) for name, norm in self.grad_norms.items()}
        summary.grad_norm = pooled_norm(self.grad_norms.values()) if grads else None
        return summary

    def histograms(self) -> dict[TensorKey, Histogram]:
        found: dict[Any, Histogram] = {}
        for key in self._measured:
            if key not in found:
                tensor = self.tensors.get(key) if isinstance(key, GradientProbe | str) else key.copy
                counts = self._bins.get(key) if tensor is None else count_bins(tensor).cpu().numpy()
                if counts is None:
                    raise ExprgradError(NO_HISTOGRAMS)
                found[key] = Histogram(counts.astype(np.int64))
        return {TensorKey(*site): found[key] for site, key in zip(self.summary.sites, self._measured, strict=True)}

    def data_flow(self) -> DataFlow | None:
        """If it was followed in every forward pass."""
        if not all(forward.follows_flow for forward in self.forwards):
            return None
        vertices: dict[CallRecord | Junction, Vertex] = {r: key for r, key in self.keys.items() if r.innermost}
        junctions: list[Junction] = []
        waiting = list(vertices)

        def vertex(feeder: CallRecord | Junction) -> Vertex | None:
            if isinstance(feeder, Junction) and feeder not in vertices:
                vertices[feeder] = len(junctions)
                junctions.append(feeder)
                waiting.append(feeder)
            return vertices.get(feeder)

        found = [(key, path, vertex(feeder)) for record, key in self.keys.items() for path, feeder in record.ends]
        pairs = []
        while waiting:
            target = waiting.pop()
            pairs += [(at, vertices[target]) for feeder in target.sources or () if (at := vertex(feeder)) is not None]
        ends = [(key, path, end) for key, path, end in found if end is not None]
        owners = [self.keys.get(junction.within) if junction.within else None for junction in junctions]
        return DataFlow([junction.operation for junction in junctions], pairs, ends, owners)


def checked_in(forwards: Iterable[Forward], keys: dict[CallRecord, CallKey]) -> NanEvidence:
    """The data and the outputs that were not finite. Their norms must have been fetched."""
    data: dict[str, float] = {}
    outputs: dict[CallKey, float] = {}
    for forward in forwards:
        # What a later forward pass is given may be the result of an earlier one.
        for path, norm in () if any(map(math.isnan, outputs.values())) else forward.data_checks.items():
            if math.isnan(norm) or (math.isinf(norm) and path == "0"):  # any other infinity may be a mask's
                which = "the input" if path == "0" else f"argument {path}"
                data.setdefault(f"{which} of {forward.layer.spoken}", norm)
        for (record, _), norm in forward.output_checks.items():
            if not math.isfinite(norm) and record in keys:
                outputs[keys[record]] = norm + outputs.get(keys[record], 0)
    return NanEvidence(data, outputs)


def _units(is_live: np.ndarray, size: int, ranges: Any) -> Units:
    total, far, very_far = len(is_live), 0, 0
    if ranges is not None and len(ranges) == 2 * total and 0 < is_live.sum() < total:
        least, greatest = np.reshape(ranges, (2, total))
        reach, distance = np.maximum(-least, greatest)[is_live], np.maximum(least, -greatest)[~is_live]
        with np.errstate(all="ignore"):
            far = int((distance > _FAR * np.sqrt(np.mean(reach**2))).sum())
            very_far = int((distance > _VERY_FAR * reach.max()).sum())
    return Units(np.packbits(is_live), total, size // total, far, very_far)


def _time_profile(record: CallRecord, norms: np.ndarray, finished: Pass) -> TimeProfile:
    arrived = pooled_norm(finished.norms[probe] for _, probe in record.outputs if probe in finished.norms)
    scale = 1.0 if finished.scale is None else float(finished.scale) or math.nan
    return TimeProfile(norms / scale, arrived / scale, record.layer.module.bidirectional)
