"""Where the hooks go.

An output's gradient is all that arrives at its edge. An input's gradient through one call is what the nodes
made during that call send to the input's edge. Nothing is inserted into the graph, with one exception: a
layer that returns its argument gets a view, for otherwise its share could not be told from the rest.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import tensors_in
from exprgrad.watching.tensors.internals import AutogradNode, Edge

Receive = Callable[[Forward, GradientProbe, Tensor | None], None]
Use = tuple[AutogradNode, int]  # a consumer, and which of its operands
Gradients = tuple[Tensor | None, ...]


def edge_of(tensor: Tensor) -> Edge:
    return tensor.grad_fn or torch.autograd.graph.get_gradient_edge(tensor).node, tensor.output_nr


def is_older(tensor: Tensor, first_node: int) -> bool:
    node = tensor.grad_fn
    return node is None or internals.node_number(node) < first_node


def uses_of_edges(starts: Iterable[AutogradNode], follow: Callable[[AutogradNode], bool]) -> dict[Edge, list[Use]]:
    """Who uses each edge, among the nodes that lead to `starts` and that `follow` accepts."""
    uses: dict[Edge, list[Use]] = defaultdict(list)
    waiting = [
        node for node in dict.fromkeys(starts) if node is not None and not internals.is_freed(node) and follow(node)
    ]
    seen = {None, *waiting}
    while waiting:
        consumer = waiting.pop()
        for operand, edge in enumerate(consumer.next_functions):
            uses[edge].append((consumer, operand))
            if edge[0] not in seen:
                seen.add(edge[0])
                if follow(edge[0]):
                    waiting.append(edge[0])
    return uses


def _overwrites_view(node: AutogradNode) -> bool:
    """An in-place operation on a view is recorded against the view's base, as a CopySlices node."""
    return node.name().endswith("CopySlices")


class Region(NamedTuple):
    """Where a view lies in its base."""

    base_strides: tuple[int, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, view: Tensor, base: Tensor) -> "Region":
        offset = int(view.storage_offset() - base.storage_offset())
        return cls(base.stride(), view.shape, view.stride(), offset)

    def _within(self, whole: Tensor) -> Tensor:
        return whole.as_strided(self.shape, self.strides, self.offset)

    def _laid_out(self, gradient: Tensor) -> Tensor:
        return gradient.new_empty_strided(gradient.shape, self.base_strides).copy_(gradient.detach())

    def cut_out(self, gradient: Tensor) -> Tensor:
        """The view's part of a gradient that is shaped like the base."""
        return self._within(self._laid_out(gradient))

    def pass_on(self, other: "Region", gradient: Tensor) -> Tensor:
        """What of this view's part falls within another view of the same base."""
        whole = self._laid_out(gradient).zero_()
        self._within(whole).copy_(self.cut_out(gradient))
        return other._within(whole)


@dataclass(slots=True)
class ProbedInput:
    """A tensor as it entered a call."""

    tensor: Tensor
    probe: GradientProbe
    edge: Edge
    base_edge: Edge
    region: Region

    @classmethod
    def of(cls, tensor: Tensor) -> "ProbedInput":
        base = differentiable_base(tensor)
        base = tensor if base is None else base
        return cls(tensor, GradientProbe(tensor.shape, 0), edge_of(tensor), edge_of(base), Region.of(tensor, base))


def differentiable_base(tensor: Tensor) -> Tensor | None:
    """The base through which an in-place change to `tensor` would be recorded, if there is one."""
    base = internals.base_of(tensor)
    return base if base is not None and base.grad_fn is not None and base.dtype == tensor.dtype else None


@dataclass(eq=False, slots=True)
class ViewOutput:
    """An output that is a view. If it is overwritten, its later gradient goes round the view's own node."""

    forward: Forward
    layer_name: str
    base: Tensor
    base_edge: Edge
    shares: list[tuple[GradientProbe, Callable[[Tensor], Tensor]]]  # who misses that gradient, and which part of it

    def settle(self, receive: Receive) -> bool:
        """Hook the operation that overwrote the view, if one has by now."""
        node = self.base.grad_fn
        if node is self.base_edge[0]:
            return False
        while node is not None and node.next_functions and node.next_functions[0] != self.base_edge:
            node = node.next_functions[0][0]
        running = internals.running_node()
        missed = node and running and internals.node_number(running) < internals.node_number(node)
        if node is not None and _overwrites_view(node) and not missed:
            for probe, part in self.shares:
                _hook_use(receive, self.forward, probe, (node, 0), part)
        else:
            self.forward.notes.append(
                f"The output of {self.layer_name} is a view of a tensor that was then changed in place. "
                "Its gradient counts only the uses before that change."
            )
        return True


def _hook_use(
    receive: Receive, forward: Forward, probe: GradientProbe, use: Use, part: Callable[[Tensor], Tensor] | None = None
) -> None:
    probe.parts += 1
    use[0].register_hook(partial(_deliver, receive, forward, probe, use[1], part))


@internals.never_compiled(callees=True)
def _deliver(
    receive: Receive,
    forward: Forward,
    probe: GradientProbe,
    operand: int,
    part: Callable[[Tensor], Tensor] | None,
    sent: Gradients,
    received: Gradients,
) -> None:
    gradient = sent[operand]
    if (part is not None or torch.is_grad_enabled()) and internals.in_batched_backward():
        return
    if torch.is_grad_enabled():
        # With create_graph=True the derivative is itself a use of the input, as cos(x) is for sin(x).
        node = internals.running_node()
        older = {node, *(n for n, _ in node.next_functions), *(g.grad_fn for g in received if g is not None)}
        uses = uses_of_edges((g.grad_fn for g in sent if g is not None), lambda n: n not in older)
        for use in uses[node.next_functions[operand]]:
            _hook_use(receive, forward, probe, use, part)
    receive(forward, probe, gradient if part is None or gradient is None else part(gradient))


class _LateOverwrite:
    """For a view overwritten after the forward pass, where no hook of ours can get ahead of the change.

    What that change sends to the base is all that arrives there, less what the forward pass's own uses send.
    """

    def __init__(self, view: ViewOutput, known_uses: list[Use], receive: Receive) -> None:
        self.deliver = partial(receive, view.forward)
        self.shares = view.shares
        self.values = view.base.detach()  # shares the count of changes, and not the graph
        self.version = internals.version_of(self.values)
        self.known: list[Tensor] = []
        for node, operand in known_uses:
            node.register_hook(partial(self.collect, operand))
        for probe, _ in self.shares:
            probe.parts += 1
        internals.on_gradient(view.base, self.finish)

    @property
    def happened(self) -> bool:
        return internals.version_of(self.values) != self.version

    @internals.never_compiled(callees=True)
    def collect(self, operand: int, sent: Gradients, received: Gradients) -> None:
        if self.happened and (gradient := sent[operand]) is not None and not internals.in_batched_backward():
            self.known.append(gradient.detach())

    @internals.never_compiled(callees=True)
    def finish(self, total: Tensor | None) -> None:
        known, self.known = self.known, []
        total = None if internals.in_batched_backward() else total
        rest = reduce(torch.sub, known, total.detach()) if self.happened and total is not None else None
        for probe, part in self.shares:
            self.deliver(probe, None if rest is None else part(rest))


class _SumOrder:
    """Keeps an inserted view from changing the last bit: it turns (a + b) + c into a + (b + c)."""

    def __init__(self, result: int) -> None:
        self.result = result
        self.backward = internals.NO_BACKWARD
        self.watched: list[Tensor] = []
        self.unwatched: list[Tensor] = []

    @internals.never_compiled(callees=True)
    def collect(self, operands: list[tuple[int, bool, bool]], sent: Gradients, received: Gradients) -> None:
        if self.backward != internals.backward_id():
            self.backward, self.watched, self.unwatched = internals.backward_id(), [], []
        for operand, when_watched, when_unwatched in operands:
            if (gradient := sent[operand]) is not None:
                self.watched += [gradient] * when_watched
                self.unwatched += [gradient] * when_unwatched

    @internals.never_compiled(callees=True)
    def restore(self, totals: Gradients) -> Gradients | None:
        watched, unwatched, self.watched, self.unwatched = self.watched, self.unwatched, [], []
        total = totals[self.result]
        if total is None or not watched or not unwatched or self.backward != internals.backward_id():
            return None
        if torch.is_grad_enabled() or internals.in_batched_backward():
            return None
        if any(part.layout != torch.strided for part in (total, *watched)):
            return None
        # The totals differ if the tensor has a use that we did not see. Then autograd's own must stand.
        exact = torch.where(total == reduce(torch.add, watched), reduce(torch.add, unwatched), total)
        return (*totals[: self.result], torch.empty_like(total).copy_(exact), *totals[self.result + 1 :])


@dataclass
class Wiring:
    """The parts of the graph that one forward pass holds until it ends, when one walk finds every use."""

    forward: Forward
    receive: Receive
    first_node: int
    replay: object = None  # the reentrant checkpoint that is making these calls again
    caller: CallRecord | None = None  # the innermost watched call that is running
    probes: dict[Edge, GradientProbe] = field(default_factory=dict)  # so that no tensor is measured twice
    measured: set[GradientProbe] = field(default_factory=set)  # nor its values
    ends: list[AutogradNode] = field(default_factory=list)
    arguments: list[tuple[range, GradientProbe, Edge, Region | None]] = field(default_factory=list)
    views: list[ViewOutput] = field(default_factory=list)
    inserted: list[AutogradNode] = field(default_factory=list)

    def distinct(self, tensor: Tensor) -> Tensor:
        view = tensor.view_as(tensor)
        self.inserted.append(view.grad_fn)
        return view

    def watch_output(
        self, tensor: Tensor, first_node: int, name: str, arguments: Iterable[ProbedInput]
    ) -> GradientProbe:
        """Hook an output of the call that began at `first_node`."""
        hooked, base = tensor, differentiable_base(tensor)
        if base is not None and internals.node_number(base.grad_fn) >= first_node and _same_values(tensor, base):
            hooked, base = base, None  # as with Linear on 3-D input; the base's hook survives overwriting
        edge = hooked.grad_fn, hooked.output_nr
        probe = self.probes.get(edge)
        is_new = probe is None or probe.shape != tensor.shape
        if probe is None or is_new:
            probe = self.probes[edge] = GradientProbe(tensor.shape, 1)
            internals.on_gradient(hooked, partial(self.receive, self.forward, probe))
        if base is not None:
            region, base_edge = Region.of(tensor, base), edge_of(base)
            shares: list[tuple[GradientProbe, Callable[[Tensor], Tensor]]] = [(probe, region.cut_out)] * is_new
            shares += [(a.probe, partial(region.pass_on, a.region)) for a in arguments if a.base_edge == base_edge]
            self.views.append(ViewOutput(self.forward, name, base, base_edge, shares))
        return probe

    def watch_arguments(self, arguments: Iterable[ProbedInput], nodes: range) -> None:
        for argument in arguments:
            self.ends.append(argument.tensor.grad_fn)  # new, if the call overwrote it
            self.arguments.append((nodes, argument.probe, argument.edge, None))
            if argument.base_edge != argument.edge:
                self.arguments.append((nodes, argument.probe, argument.base_edge, argument.region))

    def settle(self, output: object = None) -> list[ViewOutput]:
        """Place the hooks that depend on who uses a tensor. Returns the views that need another look later."""
        self.views = [view for view in self.views if not view.settle(self.receive)]
        bases = {id(internals.base_of(tensor)) for _, tensor in tensors_in(output)} if self.views else ()
        leaving = [view for view in self.views if id(view.base) in bases]  # the user may yet overwrite these
        ours = [view for view in leaving if internals.node_number(view.base_edge[0]) >= self.first_node]
        if not (self.arguments or self.inserted or ours):
            return leaving
        starts = [*self.ends, *(node for node, _ in self.probes)]
        uses = uses_of_edges(starts, lambda node: internals.node_number(node) >= self.first_node)
        for view in ours:
            _LateOverwrite(view, uses[view.base_edge], self.receive)
        for nodes, probe, edge, region in self.arguments:
            for node, operand in uses[edge]:
                if internals.node_number(node) not in nodes:
                    continue
                if region is None:
                    _hook_use(self.receive, self.forward, probe, (node, operand))
                elif operand == 0 and _overwrites_view(node):
                    _hook_use(self.receive, self.forward, probe, (node, operand), region.cut_out)
        self._keep_sum_order(uses)
        self.arguments, self.inserted = [], []
        return [view for view in leaving if view not in ours]

    def _keep_sum_order(self, uses: dict[Edge, list[Use]]) -> None:
        original: dict[AutogradNode, Edge] = {}
        families: dict[Edge, list[Edge]] = {}  # a tensor, and the views of it that we inserted
        for view in self.inserted:
            edge = view.next_functions[0]
            edge = original[view] = original.get(edge[0], edge)
            families.setdefault(edge, [edge]).append((view, 0))
        for edge, family in families.items():
            real_uses = [[use for use in uses[member] if use[0] not in original] for member in family]
            if sum(map(len, real_uses)) < 3 or sum(map(bool, real_uses)) < 2:
                continue  # a + b is b + a, and uses of one member alone keep their order
            order, operands = _SumOrder(edge[1]), defaultdict(list)
            for member in family:
                for node, operand in uses[member]:
                    operands[node].append((operand, member == edge, node not in original))
            for node, roles in operands.items():
                node.register_hook(partial(order.collect, sorted(roles)))
            # A leaf's node outlives the graph, so this hook has to be taken off.
            weakref.finalize(self.forward, edge[0].register_prehook(order.restore).remove)
            for node in operands:
                node.metadata[order] = self.forward


def _same_values(view: Tensor, base: Tensor) -> bool:
    return view.numel() == base.numel() and view.is_contiguous() and base.is_contiguous()
