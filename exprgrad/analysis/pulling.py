"""Pulling any adjoint back through one use. The trace holds only what its own adjoints gave."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from exprgrad.analysis.programs.accumulations import slot_values
from exprgrad.core.rules import evaluate
from exprgrad.core.terms import Value
from exprgrad.core.trace import Use, frozen
from exprgrad.notation.symbols import Notation

if TYPE_CHECKING:
    from exprgrad.capture.replay import Replay

Pull = Callable[[Use, Value], Value]


@contextmanager
def pulling(notation: Notation, replay: Callable[[], "Replay"]) -> Iterator[Pull]:
    """By the rule's formula. A step that has none is run again, and asked through its own backward."""
    trace = notation.trace
    with ExitStack() as stack:
        again = _Again(replay, stack)

        def pull(use: Use, adjoint: Value) -> Value:
            step = trace.steps[use.consumer_position]
            formula = notation.formulas[step.position].pullbacks[use.slot]
            if formula is None:
                return again.pull(use, adjoint)
            return frozen(np.array(evaluate(formula, slot_values(trace, step, adjoint)), dtype=float))

        yield pull


class _Again:
    def __init__(self, replay: Callable[[], "Replay"], stack: ExitStack) -> None:
        self._replay, self._stack = replay, stack

    @cached_property
    def _run(self) -> Any:
        from exprgrad.analysis.reruns import unchanged  # which needs torch

        return self._stack.enter_context(unchanged(self._replay()))

    def pull(self, use: Use, adjoint: Value) -> Value:
        import torch
        from torch.autograd.graph import GradientEdge

        from exprgrad.capture.backward import Outlet
        from exprgrad.capture.tensors import snapshot

        backward, steps = self._run.recorder.backward, self._run.trace.steps
        at = self._run.ran_at[use.consumer_position]
        start = GradientEdge(*backward.edges[at])
        outlets = backward.outlets.get(at) or [Outlet(start.node, [(use.slot, use.slot)])]
        links = [(outlet.node, number) for outlet in outlets for number, slot in outlet.slots if slot == use.slot]
        sent: list[Any] = []
        with ExitStack() as hooks:
            for node, number in links:
                hooks.enter_context(node.register_hook(lambda out, _, number=number: sent.append(out[number])))
            seed = next(iter(backward.leaves.values())).new_tensor(adjoint).reshape(steps[use.consumer_position].shape)
            ends: Any = [GradientEdge(*node.next_functions[number]) for node, number in links]
            torch.autograd.grad([start], ends, [seed], retain_graph=True, allow_unused=True)
        parts = (snapshot(gradient) for gradient in sent if gradient is not None)
        return frozen(sum(parts, np.zeros_like(steps[use.position].value)))
