"""Where the hooks go.

An output's gradient is all that arrives at its edge. An input's gradient through one call is what the nodes
made during that call send to the input's edge. The forward pass leaves a mark on that edge, and when a backward
pass begins, one walk from the loss finds those nodes. So a use counts wherever its result was kept.
"""

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from exprgrad.watching.recording.records import CallRecord, Forward, GradientProbe
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.internals import AutogradNode, Edge

Receive = Callable[[Forward, GradientProbe, Tensor | None], None]
Use = tuple[AutogradNode, int]  # a consumer, and which of its operands
Uses = dict[Edge, list[Use]]
# A node, whose gradient it adds to, and that share, given what the node sent and received
Share = tuple[AutogradNode, GradientProbe, Callable[[Any, Any], Tensor | None]]


def edge_of(tensor: Tensor) -> Edge:
    return tensor.grad_fn or torch.autograd.graph.get_gradient_edge(tensor).node, tensor.output_nr


def is_older(tensor: Tensor, first_node: int) -> bool:
    node = tensor.grad_fn
    return node is None or internals.node_number(node) < first_node


def uses_of_edges(starts: Iterable[AutogradNode], stops: Iterable[AutogradNode] = ()) -> Uses:
    """Who uses each edge, among the nodes that lead to `starts`."""
    uses: Uses = defaultdict(list)
    seen = {None, *stops}
    waiting = [node for node in dict.fromkeys(starts) if node not in seen]
    seen.update(waiting)
    while waiting:
        consumer = waiting.pop()
        for operand, edge in enumerate(consumer.next_functions):
            if edge[0] is not None:
                uses[edge].append((consumer, operand))
            if edge[0] not in seen:
                seen.add(edge[0])
                waiting.append(edge[0])
    return uses


def can_alias(tensor: Tensor) -> bool:
    """Autocast casts a leaf once for all its uses, and would cast its alias apart."""
    is_cast_once = tensor.is_leaf and torch.amp.is_autocast_available(kind := tensor.device.type)
    is_cast_once = is_cast_once and torch.is_autocast_enabled(kind)
    return tensor.requires_grad and tensor.layout == torch.strided and not is_cast_once


def differentiable_base(tensor: Tensor) -> Tensor | None:
    """The base through which an in-place change to `tensor` would be recorded, if there is one."""
    base = internals.base_of(tensor)
    return base if base is not None and base.grad_fn is not None and base.dtype == tensor.dtype else None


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


class AnyUse(NamedTuple):
    probe: GradientProbe

    def shares(self, edge: Edge, nodes: Container[int], uses: Uses) -> Iterator[Share]:
        for node, operand in uses[edge]:
            if internals.node_number(node) in nodes:
                yield node, self.probe, partial(_sent, operand, None)


class PassedOn(NamedTuple):
    """The call returned its argument, so a later use may be of either. Only a sole use is surely the result's."""

    probe: GradientProbe
    base_edge: Edge | None  # of a view

    def shares(self, edge: Edge, nodes: Any, uses: Uses) -> Iterator[Share]:
        is_sole = len(uses[edge]) == 1
        is_plain = is_sole or all(internals.node_number(node) < nodes.stop for node, _ in uses[edge])
        if is_plain and (self.base_edge is None or len(uses[self.base_edge]) == 1):
            yield from AnyUse(self.probe).shares(edge, range(nodes.start, sys.maxsize), uses)


class Overwrite(NamedTuple):
    """An in-place operation on a view is recorded against the view's base, and goes round the view's own node."""

    probe: GradientProbe
    part: Callable[[Tensor], Tensor]  # of the base's gradient
    if_lost: Callable[[], None] = lambda: None

    def shares(self, edge: Edge, nodes: Container[int], uses: Uses) -> Iterator[Share]:
        for node, operand in uses[edge]:
            if operand == 0 and internals.node_number(node) in nodes:
                if node.name().endswith("CopySlices"):
                    yield node, self.probe, partial(_sent, 0, self.part)
                elif any(user.name().startswith("AsStrided") for user, _ in uses.get((node, 0), ())):
                    self.if_lost()  # the base itself was overwritten, and the view was made anew


def _sent(operand: int, part: Callable[[Tensor], Tensor] | None, sent: Any, received: Any) -> Tensor | None:
    return sent[operand] if part is None or sent[operand] is None else part(sent[operand])


@dataclass(eq=False)
class Mark:
    """On a node: the gradient that certain nodes send to one of its results is wanted."""

    forward: "weakref.ref[Forward]"  # a leaf's node outlives the graph
    result: int
    nodes: Container[int]  # their numbers
    wanted: Any  # it has `shares`, as AnyUse does


class Marks:
    """They lie in their nodes' metadata, and so go when the graph does."""

    def __init__(self) -> None:
        self._key = object()
        self._alive: weakref.WeakSet[Mark] = weakref.WeakSet()

    def __bool__(self) -> bool:
        return bool(self._alive)

    def leave(self, forward: Forward, edge: Edge, nodes: Container[int], wanted: Any) -> None:
        marks = edge[0].metadata.setdefault(self._key, [])
        if marks and marks[0].forward() is None:
            marks[:] = [mark for mark in marks if mark.forward() is not None]
        marks.append(mark := Mark(weakref.ref(forward), edge[1], nodes, wanted))
        self._alive.add(mark)

    def among(self, uses: Uses) -> list[tuple[Forward, Edge, Mark]]:
        found = ((edge, mark) for edge in uses for mark in edge[0].metadata.get(self._key, ()))
        return [(forward, edge, x) for edge, x in found if x.result == edge[1] and (forward := x.forward())]


class ProbedInput(NamedTuple):
    """A tensor as it entered a call."""

    probe: GradientProbe
    edge: Edge
    base_edge: Edge
    region: Region

    @classmethod
    def of(cls, tensor: Tensor) -> "ProbedInput":
        base = differentiable_base(tensor)
        base = tensor if base is None else base
        return cls(GradientProbe(tensor.shape, 0), edge_of(tensor), edge_of(base), Region.of(tensor, base))


@dataclass
class Wiring:
    """The hooks and marks of one forward pass. It holds nodes, and so is dropped when that ends."""

    forward: Forward
    receive: Receive
    marks: Marks
    replay: object = None  # the reentrant checkpoint that is making these calls again
    caller: CallRecord | None = None  # the innermost watched call that is running
    probes: dict[Edge, GradientProbe] = field(default_factory=dict)  # so that no tensor is measured twice
    measured: set[GradientProbe] = field(default_factory=set)  # nor its values

    def alias(self, tensor: Tensor) -> Tensor:
        """The same values with an edge of their own. It is all that is ever put into the graph: see aliases.py."""
        alias = torch.ops.aten.alias.default(tensor)
        self.marks.leave(self.forward, edge_of(alias), (), None)
        return alias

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
            note = (
                f"The output of {name} is a view of a tensor that was then changed in place. "
                "Its gradient counts only the uses before that change."
            )
            wanted = [Overwrite(probe, region.cut_out, partial(self.forward.notes.append, note))] if is_new else []
            viewed = (x for x in arguments if x.base_edge == base_edge and not x.probe.is_passed_on)
            wanted += [Overwrite(x.probe, partial(region.pass_on, x.region)) for x in viewed]
            for each in wanted:
                self.marks.leave(self.forward, base_edge, range(internals.next_node_number(), sys.maxsize), each)
        return probe

    def watch_arguments(self, arguments: Iterable[ProbedInput], nodes: range) -> None:
        for probe, edge, base_edge, region in arguments:
            # A mark must not hold the node that it lies on.
            wanted = PassedOn(probe, None if base_edge == edge else base_edge) if probe.is_passed_on else AnyUse(probe)
            self.marks.leave(self.forward, edge, nodes, wanted)
            if base_edge != edge and not probe.is_passed_on:
                self.marks.leave(self.forward, base_edge, nodes, Overwrite(probe, region.cut_out))


def _same_values(view: Tensor, base: Tensor) -> bool:
    return view.numel() == base.numel() and view.is_contiguous() and base.is_contiguous()
