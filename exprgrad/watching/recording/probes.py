"""Put probes on what goes into one call and on what comes out."""

import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.recording import records
from exprgrad.watching.recording.hooks import ProbedInput, Wiring, differentiable_base, edge_of
from exprgrad.watching.recording.records import Activation, CallRecord, Forward, GradientProbe, Settings
from exprgrad.watching.recording.repeats import ROLES, Projections, is_attention
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import replaced, tensors_in
from exprgrad.watching.tensors.histogram import count_bins
from exprgrad.watching.tensors.internals import Edge
from exprgrad.watching.tensors.measures import Meter, is_measurable, moments, unit_ranges


class ReturnedCall(NamedTuple):
    """A call that has just returned."""

    record: CallRecord
    wiring: Wiring
    first_node: int
    inputs: list[Tensor]
    arguments: list[ProbedInput]  # those of the inputs that have probes


def probe_inputs(record: CallRecord, inputs: list[tuple[str, Tensor]]) -> tuple[list[ProbedInput], dict[Edge, Any]]:
    """Those that stand for one argument, and for each that attention has in several roles, its projections."""
    arguments, roles, counts = [], defaultdict(dict), Counter(id(tensor) for _, tensor in inputs)  # type: ignore[var-annotated]
    record.inputs = []
    for path, tensor in inputs:
        if not tensor.requires_grad:
            found: Any = records.NEEDS_NONE if _is_floating(tensor) else records.INTEGERS
        elif not is_measurable(tensor) or tensor.layout != torch.strided:
            found = records.UNMEASURABLE
        elif counts[id(tensor)] == 1:
            arguments.append(ProbedInput.of(tensor))
            found = arguments[-1].probe
        elif is_attention(record.layer) and path in ROLES:
            found = roles[edge_of(tensor)][ROLES[path]] = GradientProbe(tensor.shape, 0)
        else:
            found = records.REPEATED
        record.inputs.append((path, found))
    return arguments, {edge: Projections(record.layer.module, probes) for edge, probes in roles.items()}


class OutputProbes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.wants_values = "output" in settings.quantities
        self._norm, self._check = Meter().norm, Meter().check
        # Who made each block of memory; None for one that came from outside. detach() keeps the memory.
        self._makers: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()

    def detached_from(self, inputs: Iterable[Tensor]) -> list[str]:
        """The layers whose outputs these are, though they need no gradient."""
        plain = (x for x in inputs if not x.requires_grad and x.layout == torch.strided and is_measurable(x))
        storages = [tensor.untyped_storage() for tensor in plain if tensor.is_floating_point()]
        makers = [maker for storage in storages if (maker := self._makers.get(storage)) is not None]
        self._makers.update(dict.fromkeys(storages))
        return makers

    def probe(self, call: ReturnedCall, output: Any) -> None:
        """Probe every tensor in `output`."""
        record = call.record
        if isinstance(output, Tensor):
            probe = self._probe_tensor(call, output)
            record.outputs, record.skeleton = (("", probe),) if probe else (), probe
            return
        record.why_not, named = records.NOT_FLOATING, tensors_in(output)
        probes = {key: self._probe_tensor(call, tensor) for key, tensor in {id(x): x for _, x in named}.items()}
        record.outputs = [(path, probe) for path, tensor in named if (probe := probes[id(tensor)])]
        if any(probe.parts for _, probe in record.outputs):
            record.why_not = records.UNREACHED
        if self._settings.keep_tensors:
            record.skeleton = replaced(output, lambda leaf: probes.get(id(leaf)))

    def _probe_tensor(self, call: ReturnedCall, tensor: Tensor) -> GradientProbe | None:
        record, layer = call.record, call.record.layer
        if not is_measurable(tensor):
            record.why_not = records.UNMEASURABLE
            return None
        if tensor.grad_fn is not None:
            probe = call.wiring.watch_output(tensor, call.first_node, layer.spoken, call.arguments)
            if layer.unit_dim is not None:
                probe.unit_dim = layer.unit_dim
            if "input_grad" in self._settings.quantities and record.innermost and _owns_memory(tensor):
                storage = tensor.untyped_storage()
                if self._makers.get(storage, "") is not None:
                    self._makers[storage] = layer.spoken
        elif _is_floating(tensor):
            had_gradient = any(given.requires_grad for given in call.inputs)
            record.why_not = records.CUT_INSIDE if had_gradient else records.CONSTANT
            if tensor.requires_grad:
                record.why_not = records.LEAF_PASSED_ON
            elif _makes_constants(layer, call.inputs, tensor):
                record.why_not = records.OWN_CONSTANTS
            probe = GradientProbe(tensor.shape, 0)
        else:
            record.why_not = record.why_not if record.why_not != records.UNREACHED else records.NOT_FLOATING
            return None
        if probe not in call.wiring.measured:
            call.wiring.measured.add(probe)
            self.measure(call.wiring.forward, record, probe, call.inputs, tensor)
        return probe

    def measure(
        self, forward: Forward, record: CallRecord, probe: GradientProbe, inputs: Iterable[Tensor], output: Tensor
    ) -> None:
        """Take what is wanted of an output's values."""
        unit_dim = record.layer.unit_dim
        if forward.counts_units and unit_dim is not None and output.ndim > 1 and output.numel():
            plain = output.layout is torch.strided and output.is_floating_point()
            probe.ranges = unit_ranges(output.detach(), unit_dim) if plain else None
        if self.wants_values:
            probe.activation = self._activation(output.detach())
            self._note(forward, record, probe.activation.norm, inputs, output)
        elif not record.layer.is_harmless:
            self._note(forward, record, self._check(output.detach()), inputs, output)

    def check_outputs(self, forward: Forward, record: CallRecord, inputs: list[Tensor], output: Any) -> None:
        """Of a call that has no probes."""
        for _, tensor in () if record.layer.is_harmless else tensors_in(output):
            if _is_floating(tensor) and is_measurable(tensor):
                self._note(forward, record, self._check(tensor.detach()), inputs, tensor)

    def check_data(self, forward: Forward, inputs: list[tuple[str, Tensor]]) -> None:
        for path, tensor in inputs:
            if _is_floating(tensor) and is_measurable(tensor):
                norm = self._check(tensor.detach())
                if type(norm) is not float or not math.isfinite(norm):
                    forward.data_checks[path] = norm

    @staticmethod
    def _note(forward: Forward, record: CallRecord, norm: Any, inputs: Iterable[Tensor], output: Tensor) -> None:
        """A NaN can be placed only now: by the end of the pass it has spread everywhere, and the outputs are gone."""
        if type(norm) is float and norm < math.inf:
            return
        forward.output_checks[record, len(forward.output_checks)] = norm
        if type(norm) is float and math.isnan(norm):
            plain = [t for t in inputs if is_measurable(t) and t.layout == torch.strided]
            if all(tensor is not output for tensor in plain):  # else the input has been overwritten
                record.nan_in_input = any(bool(tensor.detach().isnan().any()) for tensor in plain)

    def _activation(self, values: Tensor) -> Activation:
        activation = Activation(self._norm(values))
        if self._settings.detail:
            activation.moments = moments(values, activation.norm)
        if self._settings.keep_tensors:
            activation.copy = values.clone()
        elif self._settings.detail:
            activation.bins = count_bins(values)
        return activation


def _makes_constants(layer: WatchedLayer, inputs: list[Tensor], output: Tensor) -> bool:
    """Whether an output that needs no gradient is a table of the layer's own, rather than an input cut off."""
    if layer.is_tap or next(layer.module.parameters(), None) is not None:
        return False
    if not any(map(_is_floating, inputs)):
        return True
    graded = [tensor.shape for tensor in inputs if tensor.requires_grad]
    return bool(graded) and (output.shape not in graded or next(layer.module.buffers(), None) is not None)


def _is_floating(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _owns_memory(tensor: Tensor) -> bool:
    """False for a view of a parameter or of another leaf."""
    is_view = internals.base_of(tensor) is not None
    return tensor.layout == torch.strided and (not is_view or differentiable_base(tensor) is not None)
