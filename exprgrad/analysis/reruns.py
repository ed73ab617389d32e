"""A forward pass that was run again, lined up with the steps of its trace."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch

from exprgrad.capture.recorder import Recorder
from exprgrad.capture.replay import Replay
from exprgrad.core import order
from exprgrad.core.errors import ExprgradError
from exprgrad.core.terms import Value


class Rerun:
    def __init__(self, recorder: Recorder, replay: Replay) -> None:
        self.recorder, self.trace, self._options = recorder, replay.trace, replay.options
        self.outputs = [recorder.operations[at].value for _, at in recorder.results]

    @cached_property
    def ran_at(self) -> list[int]:
        """For each step of the trace, its position in the recorder."""
        recording = copy.copy(self.recorder.recording)
        recording.operations = list(map(copy.copy, self.recorder.operations))
        positions = {id(operation): at for at, operation in enumerate(recording.operations)}
        if self._options.share:
            order.share(recording)
        order.arrange(recording, self._options.order)
        return [positions[id(operation)] for operation in recording.operations]

    @cached_property
    def values(self) -> list[Value] | None:
        """One for each step of the trace. None if the function took another branch, with other steps."""
        operations = [self.recorder.operations[at] for at in self.ran_at]
        if [(op.rule.name, op.shape) for op in operations] != [(step.op, step.shape) for step in self.trace.steps]:
            return None
        return [operation.value for operation in operations]

    @cached_property
    def epsilon(self) -> float:
        """The relative spacing of the coarsest floats that any step is computed in."""
        dtypes = {node._input_metadata[number].dtype for node, number in self.recorder.backward.edges if node}
        return max(torch.finfo(dtype).eps for dtype in dtypes)

    def reproduces_trace(self, tolerance: float = 1e-3) -> bool:
        def alike(again: Value, traced: Value) -> bool:
            size = np.max(np.abs(traced), where=np.isfinite(traced), initial=0.0)
            return np.allclose(again, traced, rtol=0, atol=tolerance * (size + 0.01), equal_nan=True)

        return self.values is not None and all(map(alike, self.values, (step.value for step in self.trace.steps)))


@contextmanager
def unchanged(replay: Replay) -> Iterator[Rerun]:
    """The forward pass again. A function may read what has changed since, such as a model that was trained on."""
    with replay.recorded() as recorder:
        run = Rerun(recorder, replay)
        if replay.program and not run.reproduces_trace():
            raise ExprgradError(
                "The function no longer gives the traced values. "
                "Trace it again, and take any random numbers from PyTorch."
            )
        yield run


def in_float64(replay: Replay) -> Replay:
    """The same function on float64 inputs."""
    program = copy.copy(replay.program)
    if program:
        program._inputs = {name: tensor.double() for name, tensor in program._inputs.items()}
    return Replay(replay.trace, program, replay.options)
