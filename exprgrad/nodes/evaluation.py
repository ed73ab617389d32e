"""One forward pass over an expression: each node is called once, and no call waits inside another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from exprgrad.nodes.node import Node

current: ContextVar[Evaluation | None] = ContextVar("evaluation", default=None)
_DEEPEST_CALLS = 20


class Evaluation:
    def __init__(self, x: Tensor | None, as_columns: bool, stand_ins: Mapping[Node, Tensor] | None = None) -> None:
        self.x = x
        self.as_columns = as_columns  # whether each number becomes a column, with one row for each sample
        self.stand_ins = stand_ins  # a trace's own tensors, in place of the leaves' values
        self.ready: dict[Node, list[Tensor]] = {}  # the operands of the node that is being called
        self._results: dict[Node, Tensor] = {}
        self._calls = 0

    @contextmanager
    def running(self) -> Iterator[Evaluation]:
        token = current.set(self)
        try:
            yield self
        finally:
            current.reset(token)

    def use(self, node: Node) -> Tensor:
        """The node's result, for one use of it."""
        if node not in self._results:
            self._compute(node)
        result = self._results[node]
        if not node._retains or self.stand_ins is not None:
            return result
        # A view is the same value with a gradient of its own: this use's share of the sum.
        own = result.view_as(result)
        if torch.is_grad_enabled() and own.is_floating_point():
            own = own if own.requires_grad else own.detach().requires_grad_()
            own.retain_grad()
        node.output.append(own)
        return own

    def _compute(self, root: Node) -> None:
        stack: list[tuple[Node, list[Tensor]]] = [(root, [])]
        while stack:
            node, ready = stack[-1]
            # A subclass's forward calls its operands itself. They go first only when such calls nest deeply.
            is_handed = node._is_handed_operands()
            operands = node.operands if is_handed or self._calls > _DEEPEST_CALLS else ()
            while len(ready) < len(operands) and (operand := operands[len(ready)]) in self._results:
                ready.append(self.use(operand) if is_handed else self._results[operand])
            if len(ready) < len(operands):
                stack.append((operands[len(ready)], []))
                continue
            if is_handed:
                self.ready[node] = ready
            self._calls += 1
            self._results[node] = nn.Module.__call__(node, self.x)  # which runs the node's hooks
            self._calls -= 1
            stack.pop()
