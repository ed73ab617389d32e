"""The backward pass: gradients arrive at the hooks, are measured, and are handed on when the pass ends."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exprgrad.capture.recorder import is_recording
from exprgrad.watching.recording import loss_scale
from exprgrad.watching.recording.loss_form import LossForm, counts_unevenly, running_loss_form
from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe, Settings
from exprgrad.watching.recording.recurrence import norms_by_step
from exprgrad.watching.recording.schedule import Schedule
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.histogram import count_bins
from exprgrad.watching.tensors.internals import backward_id
from exprgrad.watching.tensors.measures import Meter, is_measurable, live_units, moments

UNITS_EVERY = 10  # without `detail`, dead units are counted in one recorded pass of this many
BATCHED = (
    "A backward pass with batched gradients (vectorize=True, is_grads_batched=True or vmap) was not recorded. "
    "Take one gradient at a time to see it."
)


class Pass:
    """What one backward pass delivered. The numbers stay on their devices until it ends."""

    def __init__(self, step: int, *, due: bool, counts_units: bool) -> None:
        self.batched = internals.in_batched_backward()
        self.id = None if self.batched else backward_id()  # None keeps it off the quick path of receive()
        self.announced = internals.NO_BACKWARD  # the latest pass, this or one nested in it, known to have begun
        self.step = step
        self.due = due
        self.counts_units = counts_units
        self.scale = loss_scale.running_scale()
        self.builds_graph = torch.is_grad_enabled()  # create_graph=True, as for a gradient penalty
        self.loss_form: LossForm | None = None  # read in the passes that count units
        self.uneven: dict[Any, Any] = {}  # for each output of the model, whether the loss skipped parts of it
        self.forwards: dict[Forward, None] = {}  # those that it reached
        self.met_parameter = False
        self.through_time: dict[CallRecord, Any] = {}
        self.unfinished: dict[GradientProbe, tuple[Tensor | None, int]] = {}  # a sum so far, and of how many parts
        self.norms: dict[GradientProbe, Any] = {}
        self.moments: dict[GradientProbe, Any] = {}
        self.bins: dict[GradientProbe, Any] = {}
        self.live: dict[GradientProbe, Any] = {}
        self.tensors: dict[GradientProbe, Tensor] = {}

    @property
    def is_due(self) -> bool:
        """`every` chose in the forward pass, if one was seen."""
        return any(forward.due for forward in self.forwards) if self.forwards else self.due


class Collector:
    """Tells `began` of each pass, `reached` of each forward pass that it comes to, and `ended` of its end."""

    def __init__(
        self,
        settings: Settings,
        began: Callable[[], None],
        reached: Callable[[Forward | None], None],
        ended: Callable[[Pass], None],
    ) -> None:
        self._settings = settings
        self._began, self._reached, self._ended = began, reached, ended
        self._lean = not (settings.detail or "input_grad" in settings.quantities)
        self._norm = Meter().norm
        self._pass: Pass | None = None
        self._ending: Callable[[], object] = lambda: None
        self._previous: tuple[weakref.ref[Tensor], int, GradientProbe] | None = None
        self._recorded = 0
        self.schedule = Schedule(settings.every)
        self.notes: dict[str, None] = {}  # on what belongs to no recorded pass
        self.passes = 0
        self.closed = False

    @property
    def counts_units(self) -> bool:
        return self._settings.detail or self._recorded % UNITS_EVERY == 0

    def running_pass(self) -> Pass:
        # Autograd drops the callback of a pass that failed. While it lives, another id is a nested pass.
        if self._pass is None or self._ending() is None:
            self._pass = Pass(self.schedule.step, due=self.schedule.due, counts_units=self.counts_units)
            self._previous = None
            if self._pass.due and self._pass.counts_units:
                self._pass.loss_form = running_loss_form()
            ending = self._queue_end  # a new object at each access
            self._ending = weakref.ref(ending)
            internals.after_backward(ending)
            self._began()
        if self._pass.announced != backward_id():
            self._pass.announced = backward_id()
            self._reached(None)
        return self._pass

    def _reach(self, current: Pass, forward: Forward) -> None:
        if forward not in current.forwards:
            current.forwards[forward] = None
            self._reached(forward)

    @internals.never_compiled(callees=True)
    def notice(self, forward: Forward, gradient: Tensor | None) -> None:
        """Count a pass that has come to an output of the model."""
        if self.closed:
            return
        current = self.running_pass()
        self._reach(current, forward)
        if self._settings.keep_tensors and forward.due and gradient is not None and not current.batched:
            positions = gradient.ndim > 2 or (gradient.ndim == 2 and (current.loss_form or LossForm()).cross_entropy)
            if positions and gradient.numel() and gradient.layout is torch.strided and is_measurable(gradient):
                current.uneven.setdefault("first", counts_unevenly(gradient))

    @internals.never_compiled(callees=True)
    def receive_sequence(self, record: CallRecord, layout: Tensor | int, gradient: Tensor | None) -> None:
        if not self.closed and gradient is not None and not (current := self.running_pass()).batched:
            current.through_time[record] = norms_by_step(gradient, layout)

    @internals.never_compiled(callees=True)
    def receive(self, forward: Forward, probe: GradientProbe, gradient: Tensor | None) -> None:
        current = self._pass
        if current is None or current.id != backward_id():
            if self.closed:
                return
            current = self.running_pass()
            if current.batched:
                return
        if forward not in current.forwards:
            self._reach(current, forward)
        if probe.parts != 1:
            gradient = self._sum(current, probe, gradient)
        if gradient is None:
            return
        if self._lean and not current.counts_units:
            current.norms[probe] = self._norm(gradient)
        else:
            self._measure(current, probe, gradient)

    @internals.never_compiled(callees=True)
    def receive_parameter(self, probe: GradientProbe, gradient: Tensor | None) -> None:
        if is_recording.get():
            return
        current = self.running_pass()
        if current.batched:
            return
        current.met_parameter = True
        if self._settings.every > 1:
            self.schedule.reached.add(probe)
        if self._settings.hooks_parameters and (current.due or any(forward.due for forward in current.forwards)):
            gradient = gradient if probe.parts == 1 else self._sum(current, probe, gradient)
            if gradient is not None:
                self._measure(current, probe, gradient)

    @staticmethod
    def _sum(current: Pass, probe: GradientProbe, part: Tensor | None) -> Tensor | None:
        """Add one part. The total is returned with the last."""
        total, arrived = current.unfinished.pop(probe, (None, 0))
        if part is not None:
            total = part.detach() if total is None else total + part.detach()
        if arrived + 1 == probe.parts:
            return total
        current.unfinished[probe] = total, arrived + 1
        return None

    def _measure(self, current: Pass, probe: GradientProbe, arrived: Tensor) -> None:
        gradient = arrived.detach() if arrived.requires_grad else arrived
        if gradient.shape != probe.shape:
            gradient = gradient.reshape(probe.shape)  # it was hooked on the base of a view
        if current.counts_units and probe.unit_dim is not None and gradient.ndim > 1 and gradient.numel():
            current.live[probe] = live_units(gradient, probe.unit_dim)
        if self._previous is not None:
            # One layer's input gradient is often the very tensor that the layer before it receives.
            tensor, version, twin = self._previous
            if tensor() is arrived and version == internals.version_of(arrived) and twin.shape == probe.shape:
                for table in (current.norms, current.moments, current.bins, current.tensors):
                    if twin in table:
                        table[probe] = table[twin]
                return
        if not self._lean:
            self._previous = weakref.ref(arrived), internals.version_of(arrived), probe
        current.norms[probe] = self._norm(gradient)
        if self._settings.detail:
            current.moments[probe] = moments(gradient)
        if self._settings.keep_tensors:
            current.tensors[probe] = _unscaled_copy(gradient, current.scale)
        elif self._settings.detail:
            current.bins[probe] = count_bins(gradient, 1.0 if current.scale is None else current.scale)

    @internals.never_compiled(callees=True)
    def _queue_end(self) -> None:
        internals.after_backward(self._end)  # behind the callback in which DDP writes the averaged gradients

    @internals.never_compiled(callees=True)
    def _end(self) -> None:
        current, self._pass = self._pass, None
        if current is None or self.closed:
            return
        if current.batched:
            self.notes[BATCHED] = None
            return
        if not (current.forwards or current.met_parameter):
            return  # a checkpoint called a layer again, for a trace on a device's thread
        self.passes += 1
        self.schedule.reached.update(forward.layer for forward in current.forwards)
        self._recorded += current.is_due
        for probe, (total, _) in current.unfinished.items():
            if total is not None:
                self._measure(current, probe, total)
        current.unfinished.clear()
        self._ended(current)

    def close(self) -> None:
        self.closed, self._pass = True, None
        # A graph that outlives the watch still holds this object, and must not hold the recording too.
        del self._began, self._reached, self._ended


def _unscaled_copy(gradient: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return gradient.clone()
    # Unscaled, a float16 gradient would underflow: that is why it was scaled.
    return gradient.to(torch.promote_types(gradient.dtype, torch.float32)) / scale.to(gradient.device)
