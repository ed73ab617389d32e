"""The forward pass: note each call, and leave hooks on the graph where its gradients will pass."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_compiling
from torch.nn.utils.rnn import PackedSequence

from exprgrad.capture.recorder import is_recording
from exprgrad.nodes import evaluation
from exprgrad.watching.model.changes import Changes
from exprgrad.watching.model.interceptor import Interceptor
from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.model.parameters import Parameters
from exprgrad.watching.recording import records, recurrence
from exprgrad.watching.recording.backward import Collector, Pass
from exprgrad.watching.recording.checkpoints import Checkpoints
from exprgrad.watching.recording.flow import FlowMarks
from exprgrad.watching.recording.hooks import ViewOutput, Wiring
from exprgrad.watching.recording.probes import OutputProbes, ReturnedCall, probe_inputs
from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe, Settings
from exprgrad.watching.recording.stand_ins import can_lift, is_frozen_lookup, lift_arguments, lifted
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import tensors_held_by, tensors_in
from exprgrad.watching.tensors.internals import NO_BACKWARD, backward_id, in_func_transform, next_node_number

Run = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class _Thread(threading.local):
    wiring: Wiring | None = None  # of the forward pass that this thread is in


class ForwardRecorder:
    def __init__(
        self, layers: list[WatchedLayer], settings: Settings, began: Callable[[], None], ended: Callable[[Pass], None]
    ) -> None:
        self.layers = layers
        self.collector = Collector(settings, began, self._backward_reached, ended)
        wanted = settings.quantities
        self.parameters = Parameters(layers, self.collector.receive_parameter, wanted=settings.hooks_parameters)
        self.changes = Changes(layers, self.parameters)
        self.follows_flow = True
        self.notes = self.collector.notes
        self.called_alone: set[WatchedLayer] = set()  # since the last pass, and not through the model itself
        self.saw_forward = False
        self.suspect: Forward | None = None  # the latest, if it may hold a NaN and no backward pass has ended since
        self.settings = settings
        self._root = layers[0]
        self._wants_inputs = "input_grad" in wanted
        self._lean = not (settings.keep_tensors or self._wants_inputs)
        self._batch_norms = [layer for layer in layers if isinstance(layer.module, internals.BatchNorm)]
        sequence_first = (layer for layer in layers if getattr(layer.module, "batch_first", None) is False)
        self._sequence_first = next((layer.spoken for layer in sequence_first), "")
        self._thread = _Thread()
        self._running: dict[Forward, Wiring] = {}  # on any thread
        self._flow = FlowMarks()
        self.outputs = OutputProbes(settings)
        self._checkpoints = Checkpoints(self._root.module)
        self._late_views: deque[list[ViewOutput]] = deque(maxlen=2)  # the user may yet overwrite these
        self._parameters_seen_at = -1
        self.interceptors: dict[WatchedLayer, Interceptor] = {}

    def attach(self) -> None:
        """Only this changes the model, and `close` undoes however much of it was done."""
        self.parameters.attach()
        for layer in self.layers:
            if layer.chosen or layer is self._root or internals.compiled_inside(layer.module) is not None:
                self.interceptors[layer] = Interceptor(layer.module, partial(self._call, layer))

    def close(self) -> None:
        for interceptor in self.interceptors.values():
            interceptor.remove()
        self.parameters.close()
        self.collector.close()
        self._late_views.clear()

    @property
    def in_forward(self) -> bool:
        return self._thread.wiring is not None

    def tap(self, layer: WatchedLayer, tensor: Tensor) -> Tensor:
        return self._call(layer, lambda tensor: tensor, (tensor,), {})

    def _call(self, layer: WatchedLayer, run: Run, args: Args, kwargs: Kwargs) -> Any:
        """Every call of a watched layer comes here."""
        if is_recording.get():  # a trace is running the model, which is no pass of the user's
            return run(*args, **kwargs)
        if backward_id() != NO_BACKWARD:
            return self._recompute(layer, run, args, kwargs)
        wiring = self._thread.wiring
        if wiring is None:
            return self._outermost(layer, run, args, kwargs)
        forward = wiring.forward
        usual = len(args) == 1 and not kwargs and type(args[0]) is Tensor and args[0].requires_grad
        if usual and not forward.recorded:
            return run(args[0])
        if in_func_transform():
            return self._transformed(run, args, kwargs)
        if not (forward.recorded and layer.chosen):
            return self._observe(layer, None, wiring, run, args, kwargs)
        record, caller = CallRecord(layer), wiring.caller
        forward.calls.append(record)
        if caller is not None:
            record.depth = caller.depth + 1
            if not layer.is_tap:
                caller.innermost = False
        special = layer.is_tap or layer.is_node or layer.is_recurrent
        if not (usual and self._lean and is_grad_enabled()) or forward.follows_flow or special:
            return self._observe(layer, record, wiring, run, args, kwargs)

        # For speed, the usual call (one tensor in, a new one out) is _observe less all that cannot apply.
        first_node, wiring.caller = next_node_number(), record
        try:
            output = run(args[0])
        finally:
            wiring.caller = caller
        hooked = internals.plain_result(output, first_node)
        if hooked is None or (edge := (hooked.grad_fn, hooked.output_nr)) in wiring.probes:
            return self.outputs.probe(ReturnedCall(record, wiring, first_node, list(args), []), output)
        probe = wiring.probes[edge] = GradientProbe(output.shape, 1, layer.unit_dim)
        internals.on_gradient(hooked, partial(wiring.receive, forward, probe))
        record.outputs = (("", probe),)
        wiring.measured.add(probe)
        if self.outputs.wants_values or not layer.is_harmless:
            self.outputs.measure(forward, record, probe, args, output)
        return output

    def _observe(
        self, layer: WatchedLayer, record: CallRecord | None, wiring: Wiring, run: Run, args: Args, kwargs: Kwargs
    ) -> Any:
        """Run one call. Without a record it is only given the gradient that the loop relies on."""
        given = named = _tensor_arguments(args, kwargs)
        if record is not None and "input" in self.settings.quantities:
            record.given = tuple(tensor.detach().clone() for _, tensor in given)
        if not is_grad_enabled():
            return self._without_graph(record, wiring, run, args, kwargs)
        if layer.is_node and layer.module.operands:
            # An evaluation knows its batch by identity, so only the leaves get a stand-in for it.
            evaluating = evaluation.current.get()
            if evaluating is not None and layer.module in evaluating.ready:
                given = named = tensors_in(evaluating.ready[layer.module])
        elif any(can_lift(tensor) for _, tensor in given):
            args, kwargs = self._lift(layer, wiring.forward, [tensor for _, tensor in given], args, kwargs)
            named = _tensor_arguments(args, kwargs)
        if record is not None and layer.is_recurrent:
            if args:
                args = (self._follow_time(record, args[0]), *args[1:])
            elif "input" in kwargs:
                kwargs = {**kwargs, "input": self._follow_time(record, kwargs["input"])}
            named = _tensor_arguments(args, kwargs)
        inputs = [tensor for _, tensor in named]
        arguments = probe_inputs(record, named) if record and self._wants_inputs and not layer.is_tap else []
        if record is not None and wiring.forward.follows_flow:
            self._flow.enter(record, inputs, wiring.caller)

        first_node, caller = next_node_number(), wiring.caller
        wiring.caller = record or caller
        try:
            output = run(*args, **kwargs)
        except RuntimeError as error:
            has_stand_in = any(a[1] is not b for a, b in zip(given, inputs, strict=True)) and not layer.is_recurrent
            if has_stand_in and hasattr(error, "add_note"):
                error.add_note(
                    f"exprgrad: the watch gave {layer.spoken} an input that needs a gradient, to record it. "
                    "If the model cannot take one, pass force_grad=False to watch()."
                )
            raise
        finally:
            wiring.caller = caller
        if self.settings.force_grad and not layer.is_tap and is_frozen_lookup(layer.module, inputs, output):
            output, wiring.forward.has_stand_ins = lifted(output, passes_flags=self.settings.passes_flags), True
        if record is None:
            return output

        running = ReturnedCall(record, wiring, first_node, inputs, arguments)
        output = self.outputs.probe(running, output, (*args, *kwargs.values()))
        wiring.watch_arguments(arguments, range(first_node, next_node_number()))
        if self._wants_inputs and layer.is_tap:
            record.inputs = [("0", probe) for _, probe in record.outputs]
        if wiring.forward.follows_flow:
            self._flow.leave(record, output, first_node)
        return output

    def _follow_time(self, record: CallRecord, sequence: Any) -> Any:
        layer = record.layer
        sequence, data = recurrence.hookable(layer, sequence, trains=self.parameters.any_trains(layer))
        if data is not None:
            layout = recurrence.layout_of(layer, sequence)
            internals.on_gradient(data, partial(self.collector.receive_sequence, record, layout))
        return sequence

    def _lift(
        self, layer: WatchedLayer, forward: Forward, inputs: list[Tensor], args: Args, kwargs: Kwargs
    ) -> tuple[Args, Kwargs]:
        if self._wants_inputs:
            for maker in self.outputs.detached_from(inputs):
                forward.notes.append(f"A detach() cuts the graph between {maker} and {layer.spoken}.")
        if not self.settings.force_grad or layer.is_tap:
            return args, kwargs
        if not self._wants_inputs and (
            self.parameters.all_train(layer) or any(tensor.requires_grad for tensor in inputs)
        ):
            return args, kwargs  # the output will need a gradient as it is
        forward.has_stand_ins = True
        return lift_arguments(
            layer.module, args, kwargs, inputs[0], others=self._wants_inputs, passes_flags=self.settings.passes_flags
        )

    def _outermost(self, layer: WatchedLayer, run: Run, args: Args, kwargs: Kwargs) -> Any:
        """A call that no other watched call surrounds is a forward pass."""
        if self.collector.closed or is_compiling():  # module.compile() keeps a reference; export traces
            return run(*args, **kwargs)
        if not is_grad_enabled() and not internals.enclosing_functions():
            return run(*args, **kwargs)  # validation: no backward pass can follow
        if in_func_transform():
            return self._transformed(run, args, kwargs)
        due = self.collector.schedule.due
        forward = Forward(layer, due=due, recorded=due or self.settings.stop_on_nan, follows_flow=self.follows_flow)
        self.saw_forward = True
        if forward.recorded:
            forward.counts_units = due and self.collector.counts_units
            self.outputs.check_data(forward, _tensor_arguments(args, kwargs))
        if forward.recorded and self.settings.keep_tensors:
            forward.batch_norms = [norm.spoken for norm in self._batch_norms if _mixes_samples(norm.module)]
            forward.sequence_first = self._sequence_first
            if layer is self._root:
                forward.input_shape = _input_shape(args, kwargs)
        if forward.recorded and self.parameters.wanted and self._parameters_seen_at != self.collector.passes:
            self.parameters.refresh()  # the model may have been sharded since
        wiring = self._thread.wiring = Wiring(forward, self.collector.receive, next_node_number())
        self._running[forward] = wiring
        try:
            output = self._call(layer, run, args, kwargs)
        finally:
            self._thread.wiring = None
            del self._running[forward]
        if forward.data_checks or forward.output_checks:
            self.suspect = forward if self.suspect is None or layer is self.suspect.layer else self.suspect
        if self.settings.keep_tensors or not (forward.recorded and layer.chosen):
            for _, tensor in tensors_in(output):
                if tensor.grad_fn is not None:
                    internals.on_gradient(tensor, partial(self.collector.notice, forward))
        if forward.recorded:
            self._settle(layer, wiring, output)
            if layer is not self._root:
                self.called_alone.update(record.layer for record in forward.calls)
            if layer is self._root or self._parameters_seen_at != self.collector.passes:
                self.parameters.refresh()
                self.parameters.put_hooks_last()
                self._parameters_seen_at = self.collector.passes
        return output

    def _transformed(self, run: Run, args: Args, kwargs: Kwargs) -> Any:
        self.notes["Calls inside a torch.func transform, such as vmap or grad, are not recorded."] = None
        return run(*args, **kwargs)

    def _without_graph(self, record: CallRecord | None, wiring: Wiring, run: Run, args: Args, kwargs: Kwargs) -> Any:
        """A call under no_grad. In a reentrant checkpoint it will be made again, and measured then."""
        if record is not None and self._checkpoints.defer(wiring.forward, record):
            record.why_not = records.NOT_RECOMPUTED
            self.parameters.sum_at_end()
        elif record is not None:
            record.why_not = records.NO_GRAD
        caller = wiring.caller
        wiring.caller = record or caller
        try:
            output = run(*args, **kwargs)
        finally:
            wiring.caller = caller
        if record is not None and record.why_not is records.NO_GRAD:
            inputs = [tensor for _, tensor in _tensor_arguments(args, kwargs)]
            self.outputs.check_outputs(wiring.forward, record, inputs, output)
        return output

    def _recompute(self, layer: WatchedLayer, run: Run, args: Args, kwargs: Kwargs) -> Any:
        """A call during the backward pass is no call. Only a reentrant checkpoint builds its graph here."""
        if self.collector.closed:
            return run(*args, **kwargs)
        replay = self._checkpoints.running_replay()
        if replay is not None or not layer.is_tap:  # a tap may be another model's
            self.collector.running_pass()  # begin now, in the outer pass, and not in the checkpoint's own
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
        self._settle(layer, wiring, output)
        return output

    def _settle(self, layer: WatchedLayer, wiring: Wiring, output: Any) -> None:
        if wiring.arguments or wiring.inserted:
            wiring.ends += [tensor.grad_fn for tensor in tensors_held_by(output)]
        if wiring.arguments and not layer.is_tap:
            # A layer may leave a result on itself, as a mixture of experts does its loss.
            wiring.ends += [tensor.grad_fn for tensor in tensors_held_by(list(layer.module.modules()))]
        self._settle_late_views()
        self._late_views.append(wiring.settle(output))

    def _settle_late_views(self) -> None:
        for views in self._late_views:
            views[:] = [view for view in views if not view.settle(self.collector.receive)]

    def _backward_reached(self, forward: Forward | None) -> None:
        """A backward pass has begun, or has come to this forward pass."""
        # If one is still running, the model differentiates something itself. On a device, this is not its thread.
        if (wiring := self._thread.wiring if forward is None else self._running.get(forward)) is not None:
            wiring.settle()
        self._settle_late_views()
        self._late_views.clear()


def _tensor_arguments(args: Args, kwargs: Kwargs) -> list[tuple[str, Tensor]]:
    if len(args) == 1 and not kwargs and isinstance(args[0], Tensor):
        return [("0", args[0])]
    return tensors_in(args) + tensors_in(kwargs)


def _input_shape(args: Args, kwargs: Kwargs) -> tuple[int, ...]:
    first = next(iter((*args, *kwargs.values())), None)
    if isinstance(first, PackedSequence):
        return (int(first.batch_sizes[0]),)
    return next((tensor.shape for _, tensor in _tensor_arguments(args, kwargs) if not tensor.is_nested), ())


def _mixes_samples(norm: nn.Module) -> bool:
    return norm.training or norm.running_mean is None
