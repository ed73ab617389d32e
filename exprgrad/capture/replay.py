"""Running a trace's computation again, for what its stored numbers cannot tell."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import GradientEdge
from torch.nn.attention import SDPBackend, sdpa_kernel

from exprgrad.capture.functions import Runnable
from exprgrad.capture.recorder import Recorder, recording_conditions
from exprgrad.capture.tensors import snapshot
from exprgrad.core.assembly import Options, assemble
from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Output
from exprgrad.core.rules import INPUT
from exprgrad.core.tangents import Direction, Tangents
from exprgrad.core.terms import Value
from exprgrad.core.trace import TraceData, frozen, shaped


class Replay:
    """A traced function runs again itself. Any other trace, a loaded one too, runs from its steps."""

    def __init__(self, trace: TraceData, program: Runnable | None = None, options: Options | None = None) -> None:
        self.trace, self.program = trace, program
        self.options = options or Options(order="execution")

    @contextmanager
    def recorded(self, changes: Mapping[str, Value] | None = None) -> Iterator[Recorder]:
        """A recorder that has seen the forward pass at the trace's inputs, or at changed ones."""
        values: dict[Any, Value] = {step.label: step.value for step in self.trace.inputs} | dict(changes or {})
        with recording_conditions():
            if self.program:
                with self.program.recorded(values) as recorder:
                    yield recorder
                return
            recorder = Recorder()
            for step in self.trace.steps:
                if step.rule is INPUT:
                    value = torch.tensor(shaped(values[step.label], step.shape), dtype=torch.float64)
                    recorder.input(step.label or "", value)
                else:
                    recorder.apply(step.rule, list(step.operands), step.settings)
            for name, position, _ in self.trace.outputs:
                recorder.output(name, position)
            recorder.recording.packing = self.trace.packing
            yield recorder

    def tangents(self, direction: Direction) -> Tangents:
        """Forward mode through operations with no rule, using only their backward passes."""
        # The fused attention kernels cannot be differentiated twice.
        with sdpa_kernel(SDPBackend.MATH), self.recorded() as recorder:
            try:
                found = dict(zip(map(id, recorder.operations), _tangents(recorder, direction), strict=True))
            except RuntimeError as error:
                reason = str(error).partition("\n")[0]
                raise ExprgradError(
                    f"PyTorch cannot take this function forward: {reason}. Use reverse mode."
                ) from error
        recording = recorder.recording
        recording.outputs = [Output(name, position, 1.0) for name, position in recorder.results]
        again = assemble(recording, self.options)
        dots = [found[id(operation)] for operation in recording.operations]
        if not _alike([step.value for step in again.steps], [step.value for step in self.trace.steps]):
            raise ExprgradError(
                "The function no longer gives the traced values, so it cannot be run forward. Trace it again."
            )
        self._check_against_adjoints(direction, dots)
        return Tangents(direction, dots)

    def _check_against_adjoints(self, direction: Direction, dots: list[Value]) -> None:
        """ȳ·ẏ must equal x̄·ẋ. It does not if a custom backward leaves autograd."""
        forward = [np.multiply(seed, dots[position]) for _, position, seed in self.trace.outputs]
        reverse = [np.multiply(self.trace.steps[position].adjoint, dot) for position, dot in direction.items()]
        scale = sum(np.abs(products).sum() for products in forward + reverse)
        if abs(sum(map(np.sum, forward)) - sum(map(np.sum, reverse))) > 0.02 * scale + 1e-5:
            raise ExprgradError("A custom backward in this function cannot be taken forward. Use reverse mode.")


def _tangents(recorder: Recorder, direction: Direction) -> list[Value]:
    """The backward pass is linear in its seeds u: it gives Jᵀu. So differentiating ẋ·Jᵀu by u gives Jẋ."""
    backward, operations = recorder.backward, recorder.operations
    live = [position for position, (node, _) in enumerate(backward.edges) if node is not None]
    leaves = [backward.leaves[position] for position in direction]
    dots = [frozen(np.zeros_like(operation.value)) for operation in operations]
    if not leaves:
        return dots
    seeds = [
        leaves[0].new_zeros(operations[position].shape, dtype=torch.float64, requires_grad=True) for position in live
    ]
    edges: Any = [GradientEdge(*backward.edges[position]) for position in live]
    gradients = torch.autograd.grad(edges, leaves, seeds, create_graph=True)
    along = sum(
        (gradient * gradient.new_tensor(dot)).sum() for gradient, dot in zip(gradients, direction.values(), strict=True)
    )
    for position, dot in zip(live, torch.autograd.grad(along, seeds, allow_unused=True), strict=True):  # type: ignore[arg-type]
        if dot is not None:
            dots[position] = snapshot(dot)
    return dots


def _alike(these: list[Value], those: list[Value]) -> bool:
    return len(these) == len(those) and all(
        np.shape(this) == np.shape(that) and np.allclose(this, that, rtol=1e-3, atol=1e-5, equal_nan=True)
        for this, that in zip(these, those, strict=True)
    )
