"""The backward pass: gradients arrive at the hooks, are measured, and are handed on when the pass ends."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from exprgrad.watching.recording.aliases import keep_order_of_sums
from exprgrad.watching.recording.hooks import AnyUse, Mark, Marks, Uses, uses_of_edges
from exprgrad.watching.recording.loss import Loss, is_softmax_of_one
from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe, Settings
from exprgrad.watching.recording.recurrence import norms_by_step
from exprgrad.watching.recording.schedule import Schedule
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.histogram import count_bins
from exprgrad.watching.tensors.internals import AutogradNode, Edge
from exprgrad.watching.tensors.measures import Meter, is_measurable, live_units, moments

UNITS_EVERY = 10  # without `detail`, dead units are counted in one recorded pass of this many
BATCHED = (
    "A backward pass with batched gradients (vectorize=True, is_grads_batched=True or vmap) was not recorded. "
    "Take one gradient at a time to see it."
)


class Pass:
    """What one backward pass delivered. The numbers stay on their devices until it ends."""

    def __init__(self, step: int, loss: Loss, *, due: bool, counts_units: bool = False) -> None:
        self.step = step
        self.loss = loss
        self.due = due
        self.counts_units = counts_units
        self.batched = internals.in_batched_backward()
        self.scale = loss.scale
        self.builds_graph = False  # create_graph=True, as for a gradient penalty
        self.accumulates = True  # into `.grad`, as autograd.grad() does not
        self.has_softmax_of_one = False
        self.losses: dict[int, Any] = {}  # a check of each value
        self.at_output: Tensor | None = None  # the first gradient that came to the model
        self.shares: Counter[GradientProbe] = Counter()  # how many hooks on uses will deliver to each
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
    def is_ours(self) -> bool:
        """Whether it came to the watched model."""
        return bool(self.forwards) or self.met_parameter

    @property
    def is_due(self) -> bool:
        """`every` chose in the forward pass, if one was seen."""
        return any(forward.due for forward in self.forwards) if self.forwards else self.due


class Collector:
    """Tells `began` of each backward pass in the process, and `ended` of its end."""

    def __init__(self, settings: Settings, began: Callable[[], None], ended: Callable[[Pass], None]) -> None:
        self._settings = settings
        self._began, self._ended = began, ended
        self._lean = not (settings.detail or "input_grad" in settings.quantities)
        self._norm, self._check = Meter().norm, Meter().check
        self._pass: Pass | None = None
        self._previous: tuple[weakref.ref[Tensor], int, GradientProbe] | None = None
        self._recorded = 0
        self.marks = Marks()
        self.schedule = Schedule(settings.every)
        self.notes: dict[str, None] = {}  # on what belongs to no recorded pass
        self.passes = 0
        self.closed = False

    @property
    def counts_units(self) -> bool:
        return self._settings.detail or self._recorded % UNITS_EVERY == 0

    @contextmanager
    def backward(self, outputs: Sequence[Any], *, builds_graph: bool, accumulates: bool) -> Iterator[None]:
        """A reentrant checkpoint runs a backward pass of its own, which is part of the one around it."""
        outer, handles = self._pass, []
        roots = [root for x in outputs if (root := x.grad_fn if isinstance(x, Tensor) else getattr(x, "node", None))]
        current = outer or Pass(self.schedule.step, Loss(roots), due=self.schedule.due, counts_units=self.counts_units)
        try:
            if outer is None:
                current.builds_graph, current.accumulates = builds_graph, accumulates
                self._pass, self._previous = current, None
                self._began()
                if (current.due or self._settings.stop_on_nan) and not current.batched:
                    handles += current.loss.hook(self._check)
                    losses = (x for x in outputs if isinstance(x, Tensor) and x.ndim == 0 and is_measurable(x))
                    current.losses = {at: self._check(x.detach()) for at, x in enumerate(losses)}
            if not current.batched and (self.marks or not self.passes):
                handles += self._hook_uses(current, uses_of_edges(roots), roots)
            yield
        finally:
            self._pass = outer
            for handle in handles:
                handle.remove()
        if outer is None and not self.closed:
            self._end(current)

    def _hook_uses(self, current: Pass, uses: Uses, roots: list[AutogradNode]) -> Iterator[RemovableHandle]:
        marks = self.marks.among(uses)
        for forward, edge, mark in marks:
            for node, probe, share in mark.wanted.shares(edge, mark.nodes, uses) if mark.wanted else ():
                current.shares[probe] += 1
                yield node.register_hook(partial(self._receive_share, forward, edge, mark, probe, share))
        yield from keep_order_of_sums([edge[0] for _, edge, mark in marks if not mark.wanted], uses)
        if not self.passes:
            current.has_softmax_of_one |= any(map(is_softmax_of_one, [*roots, *(node for node, _ in uses)]))

    @internals.never_compiled(callees=True)
    def _receive_share(
        self, forward: Forward, edge: Edge, mark: Mark, probe: GradientProbe, share: Any, sent: Any, received: Any
    ) -> None:
        if torch.is_grad_enabled() and isinstance(mark.wanted, AnyUse):
            # With create_graph=True the derivative is itself a use of the input, as cos(x) is for sin(x).
            node = internals.running_node()
            older = [node, *(n for n, _ in node.next_functions), *(g.grad_fn for g in received if g is not None)]
            uses = uses_of_edges((g.grad_fn for g in sent if g is not None), older)[edge]
            numbers = {number for user, _ in uses if (number := internals.node_number(user)) not in mark.nodes}
            self.marks.leave(forward, edge, numbers, mark.wanted)
        self.receive(forward, probe, share(sent, received))

    def _reaching(self, forward: Forward | None) -> Pass | None:
        """The running pass, if it is to be recorded."""
        current = self._pass
        if current is not None and current.batched:
            self.notes[BATCHED] = None
            return None
        if current is not None and forward is not None:
            current.forwards[forward] = None
        return current

    @internals.never_compiled(callees=True)
    def notice(self, forward: Forward, gradient: Tensor | None) -> None:
        """Count a pass that has come to an output of the model."""
        current = self._reaching(forward)
        if current and self._settings.keep_tensors and current.at_output is None and gradient is not None:
            current.at_output = gradient.detach()

    @internals.never_compiled(callees=True)
    def receive_sequence(self, record: CallRecord, layout: Tensor | int, gradient: Tensor | None) -> None:
        if (current := self._reaching(None)) and gradient is not None:
            current.through_time[record] = norms_by_step(gradient, layout)

    @internals.never_compiled(callees=True)
    def receive(self, forward: Forward, probe: GradientProbe, gradient: Tensor | None) -> None:
        if (current := self._reaching(forward)) is None:
            return
        if probe in current.shares:
            gradient = self._sum(current, probe, gradient)
        if gradient is None:
            return
        if self._lean and not current.counts_units:
            current.norms[probe] = self._norm(gradient)
        else:
            self._measure(current, probe, gradient)

    @internals.never_compiled(callees=True)
    def receive_parameter(self, probe: GradientProbe, gradient: Tensor | None) -> None:
        if (current := self._reaching(None)) is None:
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
        if arrived + 1 == probe.parts + current.shares[probe]:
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
            current.moments[probe] = moments(gradient, current.norms[probe])
        if self._settings.keep_tensors:
            current.tensors[probe] = _unscaled_copy(gradient, current.scale)
        elif self._settings.detail:
            current.bins[probe] = count_bins(gradient, 1.0 if current.scale is None else current.scale)

    def _end(self, current: Pass) -> None:
        if current.is_ours:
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
        del self._began, self._ended


def _unscaled_copy(gradient: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return gradient.clone()
    # Unscaled, a float16 gradient would underflow: that is why it was scaled.
    return gradient.to(torch.promote_types(gradient.dtype, torch.float32)) / scale.to(gradient.device)
