"""Which call feeds which, read off the autograd graph."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from exprgrad.watching.recording.hooks import differentiable_base, is_older
from exprgrad.watching.recording.loss import operation
from exprgrad.watching.recording.records import CallRecord
from exprgrad.watching.tensors.containers import tensors_in
from exprgrad.watching.tensors.internals import AutogradNode, is_freed


@dataclass(eq=False, frozen=True)
class Junction:
    """An operation outside every layer where two flows meet, such as the sum in a residual block."""

    operation: str
    sources: tuple["CallRecord | Junction", ...]
    within: CallRecord | None = None  # the innermost call whose code it is


Feeder = CallRecord | Junction


class FlowMarks:
    """Writes on each node where its value came from. The marks go when the graph does."""

    def __init__(self) -> None:
        self._key = object()

    def enter(self, record: CallRecord, inputs: list[Tensor], caller: CallRecord | None) -> None:
        """Find what feeds a call that is about to run."""
        record.sources = self._sources_of((tensor.grad_fn for tensor in inputs), caller)

    def leave(self, record: CallRecord, output: object, first_node: int) -> None:
        """Mark an innermost call's outputs as its own. Of a container, find where its outputs come from."""
        if not record.innermost:
            ends = ((path, self._sources_of([tensor.grad_fn], record)) for path, tensor in tensors_in(output))
            record.ends = [(path, sources[0]) for path, sources in ends if sources]
            return
        for _, tensor in tensors_in(output):
            base = differentiable_base(tensor)
            made = [tensor] if base is None or is_older(base, first_node) else [tensor, base]
            for node in _computed(each.grad_fn for each in made):
                node.metadata[self._key] = record

    def _sources_of(self, nodes: Iterable[AutogradNode], within: CallRecord | None) -> tuple[Feeder, ...]:
        starts = [node for node in _computed(nodes) if not is_freed(node)]
        waiting = list(starts)
        while waiting:
            node = waiting.pop()
            if self._key in node.metadata:
                continue
            operands = _computed(operand for operand, _ in node.next_functions)
            if unmarked := [operand for operand in operands if self._key not in operand.metadata]:
                waiting += [node, *unmarked]
                continue
            sources = self._marks(operands)
            joined = Junction(_operation(node), sources, within) if len(sources) > 1 else None
            node.metadata[self._key] = joined or next(iter(sources), None)
        return self._marks(starts)

    def _marks(self, nodes: list[AutogradNode]) -> tuple[Feeder, ...]:
        return tuple(mark for mark in dict.fromkeys(node.metadata[self._key] for node in nodes) if mark)


def _computed(nodes: Iterable[AutogradNode]) -> list[AutogradNode]:
    return [node for node in nodes if node is not None and not hasattr(node, "variable")]


def _operation(node: AutogradNode) -> str:
    name = operation(node)
    if "Attention" in name:
        return "attention"
    return {"Add": "+", "Sub": "−", "Mul": "×", "Div": "÷", "Mm": "@", "Bmm": "@"}.get(name, name.lower())
