"""The forward pass: note each call, and leave hooks on the graph where its gradients will pass."""

import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from exprgrad.watching import _internals as internals
from exprgrad.watching import _records as records
from exprgrad.watching._backward import Collector, Pass
from exprgrad.watching._flow import Flow
from exprgrad.watching._histogram import count_bins
from exprgrad.watching._intercept import Interceptor
from exprgrad.watching._internals import NO_BACKWARD, backward_id, next_node_number
from exprgrad.watching._layers import Layer
from exprgrad.watching._lifting import can_lift, lift_arguments, lifted, rests_on_lifts_alone
from exprgrad.watching._measure import Meter, is_measurable, moments
from exprgrad.watching._nested import replaced, tensors_held_by, tensors_in
from exprgrad.watching._parameters import Parameters
from exprgrad.watching._records import Activation, CallRecord, Forward, Probe, Settings
from exprgrad.watching._wiring import Argument, ViewOutput, Wiring, differentiable_base

Run = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _Thread(threading.local):
    """What one thread is in the middle of."""

    wiring: Wiring | None = None
    caller: CallRecord | None = None


class Recorder:
    def __init__(self, layers: list[Layer], settings: Settings, ended: Callable[[Pass], None]) -> None:
        self.layers = layers
        self.settings = settings
        self.collector = Collector(settings, self._backward_began, ended)
        self.parameters = Parameters(
            layers, self.collector.receive_parameter, wanted="param_grad" in settings.quantities
        )
        self.follows_flow = True
        self.notes: dict[str, None] = {}  # on calls that belong to no forward pass
        self.called_alone: set[Layer] = set()  # since the last pass, and not through the model itself
        self.saw_forward = False
        self._root = layers[0]
        self._wants_inputs = "input_grad" in settings.quantities
        self._wants_outputs = "output" in settings.quantities
        self._batch_norms = [layer for layer in layers if isinstance(layer.module, internals.BatchNorm)]
        self._thread = _Thread()
        self._flow = Flow()
        self._norm = Meter().norm
        self._late_views: deque[list[ViewOutput]] = deque(maxlen=2)  # the user may yet overwrite these
        self._makers: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        self._key = object()
        self._parameters_seen_at = -1
        self.interceptors = {
            layer: Interceptor(layer.module, partial(self._call, layer))
            for layer in layers
            if layer.chosen or layer is self._root or internals.compiled_inside(layer.module) is not None
        }

    def close(self) -> None:
        for interceptor in self.interceptors.values():
            interceptor.remove()
        self.parameters.close()
        self.collector.close()
        self._late_views.clear()

    @property
    def in_forward(self) -> bool:
        return self._thread.wiring is not None

    def tap(self, layer: Layer, tensor: Tensor) -> Tensor:
        return self._call(layer, lambda tensor: tensor, (tensor,), {})

    def _call(self, layer: Layer, run: Run, args: Args, kwargs: Kwargs) -> Any:
        if self.collector.closed:  # module.compile() may have kept a reference
            return run(*args, **kwargs)
        if backward_id() != NO_BACKWARD:
            return self._recompute(layer, run, args, kwargs)
        wiring = self._thread.wiring
        if wiring is None:
            return self._outermost(layer, run, args, kwargs)
        if internals.in_func_transform():
            return self._transformed(run, args, kwargs)
        record = None
        if wiring.forward.recorded and layer.chosen:
            record = CallRecord(layer)
            wiring.forward.calls.append(record)
            if (caller := self._thread.caller) is not None:
                record.depth = caller.depth + 1
                if layer.module is not None:
                    caller.innermost = False
        return self._observe(layer, record, wiring, run, args, kwargs)

    def _transformed(self, run: Run, args: Args, kwargs: Kwargs) -> Any:
        self.notes["Calls inside a torch.func transform, such as vmap or grad, are not recorded."] = None
        return run(*args, **kwargs)

    def _outermost(self, layer: Layer, run: Run, args: Args, kwargs: Kwargs) -> Any:
        if not torch.is_grad_enabled() and not internals.enclosing_functions():
            return run(*args, **kwargs)  # validation: no backward pass can follow
        if internals.in_func_transform():
            return self._transformed(run, args, kwargs)
        forward = Forward(recorded=self.collector.due, follows_flow=self.follows_flow)
        self.saw_forward = True
        if forward.recorded and self.settings.keep_tensors:
            forward.batch_norms = [norm.name for norm in self._batch_norms if _mixes_samples(norm.module)]
            if layer is self._root:
                forward.input_shape = next((t.shape for _, t in _tensor_arguments(args, kwargs)), ())
        wiring = self._thread.wiring = Wiring(forward, self.collector.receive, next_node_number())
        try:
            output = self._call(layer, run, args, kwargs)
        finally:
            self._thread.wiring = None
        if not (forward.recorded and layer.chosen):
            for _, tensor in tensors_in(output):
                if tensor.grad_fn is not None:
                    internals.on_gradient(tensor, partial(self.collector.notice, forward))
        if forward.recorded:
            self._settle(wiring, output)
            if layer is not self._root:
                self.called_alone.update(record.layer for record in forward.calls)
            if layer is self._root or self._parameters_seen_at != self.collector.steps:
                self.parameters.refresh()
                self._parameters_seen_at = self.collector.steps
        return output

    def _settle(self, wiring: Wiring, output: Any) -> None:
        if wiring.arguments or wiring.inserted:
            wiring.ends += [tensor.grad_fn for tensor in tensors_held_by(output)]
        if wiring.arguments:  # a layer may leave a result on itself, as a mixture of experts does its loss
            modules = [layer.module for layer in self.layers] if len(wiring.forward.calls) > 1 else []
            modules = modules or [record.layer.module for record in wiring.forward.calls]
            wiring.ends += [tensor.grad_fn for tensor in tensors_held_by(modules)]
        self._settle_late_views()
        self._late_views.append(wiring.settle(output))

    def _settle_late_views(self) -> None:
        for views in self._late_views:
            views[:] = [view for view in views if not view.settle(self.collector.receive)]

    def _backward_began(self) -> None:
        if self._thread.wiring is not None:  # the model differentiates something itself
            self._thread.wiring.settle()
        self._settle_late_views()
        self._late_views.clear()

    def _observe(
        self, layer: Layer, record: CallRecord | None, wiring: Wiring, run: Run, args: Args, kwargs: Kwargs
    ) -> Any:
        """Run one call. Without a record it is only given the gradient that the loop relies on."""
        thread = self._thread
        caller = thread.caller
        if not torch.is_grad_enabled():
            return self._without_graph(record, wiring.forward, run, args, kwargs)
        usual = not kwargs and len(args) == 1 and type(args[0]) is Tensor and args[0].requires_grad
        tensors = [("0", args[0])] if usual else _tensor_arguments(args, kwargs)
        was_lifted = False
        if not usual and any(can_lift(tensor) for _, tensor in tensors):
            args, kwargs = self._lift(layer, wiring.forward, tensors, args, kwargs)
            given, tensors = tensors, _tensor_arguments(args, kwargs)
            was_lifted = any(old[1] is not new[1] for old, new in zip(given, tensors, strict=True))
        arguments: Any = ()
        feeding = None
        if record is not None:
            thread.caller = record
            if self._wants_inputs and layer.module is not None:
                arguments = _probe_arguments(record, tensors)
            if wiring.forward.follows_flow:
                feeding = [tensor.grad_fn for _, tensor in tensors]
        first_node = next_node_number()
        try:
            output = run(*args, **kwargs)
        except RuntimeError as error:
            if was_lifted and hasattr(error, "add_note"):
                error.add_note(_LIFT_NOTE.format(layer.name or "the model"))
            raise
        finally:
            thread.caller = caller
        if not usual and self.settings.force_grad and _is_frozen_lookup(layer, tensors, output):
            output = lifted(output)
        if record is None:
            return output

        if type(output) is Tensor:
            output, probe = self._probe_output(record, wiring, output, first_node, tensors, arguments)
            record.outputs, record.skeleton = (("", probe),) if probe else (), probe
        else:
            given_containers = {id(value) for value in (*args, *kwargs.values()) if not isinstance(value, tuple)}
            output = self._probe_outputs(record, wiring, output, first_node, tensors, arguments, given_containers)
        if arguments:
            wiring.watch_arguments(arguments, range(first_node, next_node_number()))
        elif self._wants_inputs and layer.module is None:
            record.inputs = [("0", probe) for _, probe in record.outputs]
        if feeding is not None and record.innermost:
            self._follow_flow(record, feeding, output, first_node)
        return output

    def _without_graph(self, record: CallRecord | None, forward: Forward, run: Run, args: Args, kwargs: Kwargs) -> Any:
        """A call under no_grad. In a reentrant checkpoint it will be made again, and measured then."""
        if record is None:
            return run(*args, **kwargs)
        functions = internals.enclosing_functions()
        record.why_not = records.NOT_RECOMPUTED if functions else records.NO_GRAD
        for function in functions:
            if self._key not in function.metadata:
                function.metadata[self._key] = _Replay()
                self._prepare_for(function)
            function.metadata[self._key].calls.append((forward, record))
        caller, self._thread.caller = self._thread.caller, record
        try:
            return run(*args, **kwargs)
        finally:
            self._thread.caller = caller

    def _prepare_for(self, function: internals.Node) -> None:
        self.parameters.sum_at_end()
        trains = any(parameter.requires_grad for parameter in self._root.module.parameters())
        if trains and _CHECKPOINT_WARNING not in self.notes and rests_on_lifts_alone(function):
            self.notes[_CHECKPOINT_WARNING] = None
            warnings.warn(_CHECKPOINT_WARNING, stacklevel=2)

    def _recompute(self, layer: Layer, run: Run, args: Args, kwargs: Kwargs) -> Any:
        """A call during the backward pass is no call. Only a reentrant checkpoint builds its graph here."""
        self.collector.running_pass()  # begin now, in the outer pass, and not in the checkpoint's own
        node = internals.running_node()
        replay = node.metadata.get(self._key) if node is not None and layer.chosen else None
        if replay is None or (match := replay.next_call(layer)) is None:
            return run(*args, **kwargs)
        forward, record = match
        record.why_not = records.UNREACHED
        outer = self._thread.wiring
        if outer is not None and outer.forward is forward and outer.replay is replay:
            return self._observe(layer, record, outer, run, args, kwargs)
        wiring = self._thread.wiring = Wiring(forward, self.collector.receive, next_node_number(), replay)
        try:
            output = self._observe(layer, record, wiring, run, args, kwargs)
        finally:
            self._thread.wiring = outer
        self._settle(wiring, output)
        return output

    def _lift(
        self, layer: Layer, forward: Forward, tensors: list[tuple[str, Tensor]], args: Args, kwargs: Kwargs
    ) -> tuple[Args, Kwargs]:
        if self._wants_inputs:
            for tensor in (tensor for _, tensor in tensors if can_lift(tensor)):
                if (maker := self._makers.get(tensor.untyped_storage())) is not None:
                    forward.notes.append(f"A detach() cuts the graph between {maker} and {_spoken(layer)}.")
                self._makers[tensor.untyped_storage()] = None
        if not self.settings.force_grad or layer.module is None:
            return args, kwargs
        if not self._wants_inputs:
            trainable = [parameter.requires_grad for parameter in layer.module.parameters()]
            if (trainable and all(trainable)) or any(tensor.requires_grad for _, tensor in tensors):
                return args, kwargs  # the output will need a gradient as it is
        return lift_arguments(layer.module, args, kwargs, tensors[0][1], others=self._wants_inputs)

    def _probe_outputs(
        self,
        record: CallRecord,
        wiring: Wiring,
        output: Any,
        first_node: int,
        tensors: list[tuple[str, Tensor]],
        arguments: list[Argument],
        given_containers: set[int],
    ) -> Any:
        """Probe each tensor in a tuple, list, dict or dataclass."""
        results: dict[int, tuple[Tensor, Probe | None]] = {}

        def probed(leaf: Any) -> Any:
            if isinstance(leaf, Tensor) and id(leaf) not in results:
                results[id(leaf)] = self._probe_output(record, wiring, leaf, first_node, tensors, arguments)
            return results[id(leaf)][0] if isinstance(leaf, Tensor) else leaf

        original = output  # keeps the ids above taken
        output = replaced(original, probed, may_copy=lambda container: id(container) not in given_containers)
        probes = {id(tensor): probe for tensor, probe in results.values()}
        record.outputs = []
        for path, tensor in tensors_in(output):
            if id(tensor) not in probes and tensor.requires_grad:  # in a container that is not ours to copy
                if _is_older(tensor, first_node):
                    record.why_not = records.PASSED_ON
                else:
                    probes[id(tensor)] = self._probe_output(record, wiring, tensor, first_node, tensors, arguments)[1]
            if (probe := probes.get(id(tensor))) is not None:
                record.outputs.append((path, probe))
        if not probes and record.why_not != records.PASSED_ON:
            record.why_not = records.NOT_FLOATING
        elif any(probe.parts for _, probe in record.outputs):
            record.why_not = records.UNREACHED
        if self.settings.keep_tensors:
            record.skeleton = replaced(output, lambda leaf: probes.get(id(leaf)))
        return output

    def _probe_output(
        self,
        record: CallRecord,
        wiring: Wiring,
        tensor: Tensor,
        first_node: int,
        tensors: list[tuple[str, Tensor]],
        arguments: list[Argument],
    ) -> tuple[Tensor, Probe | None]:
        """The tensor to return in this one's place, which is nearly always itself, and its probe."""
        layer = record.layer
        if not is_measurable(tensor):
            record.why_not = records.UNMEASURABLE
            return tensor, None
        if layer.module is None and self.settings.force_grad:
            tensor = lifted(tensor)
        if tensor.requires_grad:
            # A tap asks for the whole gradient of a tensor, and a call for its own share.
            if tensor.is_leaf if layer.module is None else _is_older(tensor, first_node):
                if tensor.layout != torch.strided:
                    record.why_not = records.UNMEASURABLE
                    return tensor, None
                tensor = wiring.distinct(tensor)
            probe = wiring.watch_output(tensor, first_node, layer.name, arguments)
            if layer.unit_dim is not None:
                probe.unit_dim = layer.unit_dim
            if self._wants_inputs and record.innermost and _owns_memory(tensor):
                storage = tensor.untyped_storage()
                if self._makers.get(storage, "") is not None:  # None marks memory that came from outside
                    self._makers[storage] = _spoken(layer)
        elif tensor.is_floating_point() or tensor.is_complex():
            had_gradient = any(argument.requires_grad for _, argument in tensors)
            record.why_not = records.CUT_INSIDE if had_gradient else records.CONSTANT
            probe = Probe(tensor.shape, 0)
        else:
            record.why_not = records.NOT_FLOATING
            return tensor, None
        if self._wants_outputs and probe.activation is None:
            activation = probe.activation = self._activation(tensor.detach())
            if type(activation.norm) is float and activation.norm != activation.norm:
                floating = [t for _, t in tensors if t.is_floating_point() and t.layout == torch.strided]
                if all(t is not tensor for t in floating):  # else it has been overwritten
                    record.nan_in_input = any(bool(t.detach().isnan().any()) for t in floating)
        return tensor, probe

    def _activation(self, values: Tensor) -> Activation:
        activation = Activation(self._norm(values))
        if self.settings.detail:
            activation.moments = moments(values)
        if self.settings.keep_tensors:
            activation.copy = values.clone()
        elif self.settings.detail:
            activation.bins = count_bins(values)
        return activation

    def _follow_flow(self, record: CallRecord, feeding: list[Any], output: Any, first_node: int) -> None:
        record.sources = self._flow.sources_of(feeding)
        for _, tensor in tensors_in(output):
            if tensor.grad_fn is not None:
                self._flow.mark(tensor.grad_fn, record)
            if (base := differentiable_base(tensor)) is not None and not _is_older(base, first_node):
                self._flow.mark(base.grad_fn, record)


class _Replay:
    """The calls that a reentrant checkpoint made, to be matched in order with those it makes again."""

    def __init__(self) -> None:
        self.calls: list[tuple[Forward, CallRecord]] = []
        self._backward = NO_BACKWARD
        self._position = 0

    def next_call(self, layer: Layer) -> tuple[Forward, CallRecord] | None:
        if self._backward != backward_id():
            self._backward, self._position = backward_id(), 0
        if self._position < len(self.calls) and self.calls[self._position][1].layer is layer:
            self._position += 1
            return self.calls[self._position - 1]
        return None


_LIFT_NOTE = (
    "exprgrad: the watch gave {} an input that needs a gradient, in order to record it. "
    "If the model cannot take one, pass force_grad=False to watch()."
)
_CHECKPOINT_WARNING = (
    "No input of a reentrant checkpoint needs a gradient, so unwatched its layers get none and do not train. "
    "Watched, they do. Pass use_reentrant=False to checkpoint(), or force_grad=False to watch()."
)


def _spoken(layer: Layer) -> str:
    return layer.name or "the model"


def _tensor_arguments(args: Args, kwargs: Kwargs) -> list[tuple[str, Tensor]]:
    return tensors_in(args) + tensors_in(kwargs) if kwargs else tensors_in(args)


def _probe_arguments(record: CallRecord, tensors: list[tuple[str, Tensor]]) -> list[Argument]:
    arguments: dict[int, Argument] = {}
    record.inputs = []
    for path, tensor in tensors:
        if not tensor.requires_grad:
            floating = tensor.is_floating_point() or tensor.is_complex()
            record.inputs.append((path, records.NEEDS_NONE if floating else records.INTEGERS))
        elif not is_measurable(tensor) or tensor.layout != torch.strided:
            record.inputs.append((path, records.UNMEASURABLE))
        else:
            if id(tensor) not in arguments:
                arguments[id(tensor)] = Argument.of(tensor)
            record.inputs.append((path, arguments[id(tensor)].probe))
    return list(arguments.values())


def _is_older(tensor: Tensor, first_node: int) -> bool:
    node = tensor.grad_fn
    return node is None or internals.node_number(node) < first_node


def _owns_memory(tensor: Tensor) -> bool:
    """False for a view of a parameter or of another leaf."""
    is_view = internals.base_of(tensor) is not None
    return tensor.layout == torch.strided and (not is_view or differentiable_base(tensor) is not None)


def _is_frozen_lookup(layer: Layer, tensors: list[tuple[str, Tensor]], output: Any) -> bool:
    """A frozen embedding is where the gradient has to start, since its input can have none."""
    return (
        can_lift(output)
        and layer.module is not None
        and bool(tensors)
        and not any(tensor.is_floating_point() for _, tensor in tensors)
        and bool(internals.own_parameters(layer.module))
    )


def _mixes_samples(norm: nn.Module) -> bool:
    return norm.training or norm.running_mean is None
