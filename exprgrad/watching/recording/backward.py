"""The backward pass: gradients arrive at the hooks, are measured, and are handed on when the pass ends."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exprgrad.capture.recorder import is_recording
from exprgrad.watching.recording import loss_scale
from exprgrad.watching.recording.records import Forward, GradientProbe, Settings
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.histogram import count_bins
from exprgrad.watching.tensors.internals import backward_id
from exprgrad.watching.tensors.measures import Meter, live_units, moments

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
        self.forwards: dict[Forward, None] = {}  # those that it reached
        self.unfinished: dict[GradientProbe, tuple[Tensor | None, int]] = {}  # a sum so far, and of how many parts
        self.norms: dict[GradientProbe, Any] = {}
        self.moments: dict[GradientProbe, Any] = {}
        self.bins: dict[GradientProbe, Any] = {}
        self.live: dict[GradientProbe, Any] = {}
        self.tensors: dict[GradientProbe, Tensor] = {}


class Collector:
    def __init__(self, settings: Settings, began: Callable[[], None], ended: Callable[[Pass], None]) -> None:
        self._settings = settings
        self._began, self._ended = began, ended
        self._lean = not (settings.detail or "input_grad" in settings.quantities)
        self._norm = Meter().norm
        self._pass: Pass | None = None
        self._ending: Callable[[], object] = lambda: None
        self._previous: tuple[weakref.ref[Tensor], int, GradientProbe] | None = None
        self._next_due = 0
        self._recorded = 0
        self.notes: dict[str, None] = {}  # on what belongs to no recorded pass
        self.steps = 0
        self.closed = False

    @property
    def due(self) -> bool:
        """Whether `every` asks for the next backward pass."""
        return self.steps >= self._next_due

    def running_pass(self) -> Pass:
        # Autograd drops the callback of a pass that failed. While it lives, another id is a nested pass.
        if self._pass is None or self._ending() is None:
            counts_units = self._settings.detail or self._recorded % UNITS_EVERY == 0
            self._pass, self._previous = Pass(self.steps, due=self.due, counts_units=counts_units), None
            ending = self._end  # a new object at each access
            self._ending = weakref.ref(ending)
            internals.after_backward(ending)
        if self._pass.announced != backward_id():
            self._pass.announced = backward_id()
            self._began()
        return self._pass

    @internals.never_compiled(callees=True)
    def notice(self, forward: Forward, gradient: Tensor | None) -> None:
        """Count a pass, with nothing to measure."""
        if not self.closed:
            self.running_pass().forwards[forward] = None

    @internals.never_compiled(callees=True)
    def receive(self, forward: Forward, probe: GradientProbe, gradient: Tensor | None) -> None:
        current = self._pass
        if current is None or current.id != backward_id():
            if self.closed:
                return
            current = self.running_pass()
            if current.batched:
                return
        current.forwards[forward] = None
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
        if "param_grad" in self._settings.quantities and (
            current.due or any(forward.recorded for forward in current.forwards)
        ):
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
    def _end(self) -> None:
        current, self._pass = self._pass, None
        if current is None or self.closed:
            return
        if current.batched:
            self.notes[BATCHED] = None
            return
        self.steps += 1
        if any(forward.recorded for forward in current.forwards) if current.forwards else current.due:
            for probe, (total, _) in current.unfinished.items():
                if total is not None:
                    self._measure(current, probe, total)
            current.unfinished.clear()
            self._next_due = (current.step // self._settings.every + 1) * self._settings.every
            self._recorded += 1
            self._ended(current)

    def close(self) -> None:
        self.closed, self._pass = True, None
        # A graph that outlives the watch still holds this object, and must not hold the recording too.
        del self._began, self._ended


def _unscaled_copy(gradient: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return gradient.clone()
    # Unscaled, a float16 gradient would underflow: that is why it was scaled.
    return gradient.to(torch.promote_types(gradient.dtype, torch.float32)) / scale.to(gradient.device)
