"""Reentrant checkpoints: a layer is called without a graph, and again with one during the backward pass."""

from dataclasses import dataclass, field

from exprgrad.watching.model.layers import WatchedLayer
from exprgrad.watching.recording.records import CallRecord, Forward
from exprgrad.watching.tensors import internals


@dataclass(eq=False)
class CheckpointCalls:
    """The calls that one checkpoint made, to be matched in order with those it makes again."""

    calls: list[tuple[Forward, CallRecord]] = field(default_factory=list)
    backward: int = internals.NO_BACKWARD
    position: int = 0

    def next_call(self, layer: WatchedLayer) -> tuple[Forward, CallRecord] | None:
        if self.backward != internals.backward_id():
            self.backward, self.position = internals.backward_id(), 0
        if self.position < len(self.calls) and self.calls[self.position][1].layer is layer:
            self.position += 1
            return self.calls[self.position - 1]
        return None


class Checkpoints:
    """Leaves each CheckpointCalls on its checkpoint's node, so that it goes when the graph does."""

    def __init__(self) -> None:
        self._key = object()

    def defer(self, forward: Forward, record: CallRecord) -> bool:
        """Promise the call to the checkpoints that are running. False if there is none."""
        functions = internals.enclosing_functions()
        for function in functions:
            function.metadata.setdefault(self._key, CheckpointCalls()).calls.append((forward, record))
        return bool(functions)

    def running_replay(self) -> CheckpointCalls | None:
        node = internals.running_node()
        return None if node is None else node.metadata.get(self._key)
