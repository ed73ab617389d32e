"""Sweeps that PyTorch runs: a Jacobian's rows, and second derivatives of what has no formula."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from exprgrad.analysis.reruns import in_float64, unchanged
from exprgrad.capture.recorder import Recorder
from exprgrad.capture.replay import Replay
from exprgrad.core.assembly import Options, assemble
from exprgrad.core.errors import ExprgradError
from exprgrad.core.trace import Step, TraceData


def _leaves(recorder: Recorder, inputs: Sequence[Step]) -> list[Tensor]:
    return [recorder.backward.leaves[step.position] for step in inputs]  # the inputs come first there too


def _gradient(number: Tensor, leaves: Sequence[Tensor], create_graph: bool = False) -> Tensor:
    """All entries in one vector."""
    if not number.requires_grad:
        return torch.zeros(sum(leaf.numel() for leaf in leaves), dtype=torch.float64)
    options: Any = {"retain_graph": True, "create_graph": create_graph, "materialize_grads": True}
    parts = torch.autograd.grad(number, leaves, **options)
    gradient = torch.cat([part.to_dense().reshape(-1).double().cpu() for part in parts])
    return gradient if create_graph else gradient.detach()  # torch 2.6 makes zeros that need a gradient


def jacobian_rows(replay: Replay, inputs: Sequence[Step]) -> Iterator[np.ndarray]:
    """One forward pass, and then one backward pass for each entry of each output."""
    with unchanged(replay) as run:
        recorder = run.recorder
        for _, at in recorder.results:
            entries = recorder.tensors[at].reshape(-1)
            for entry in range(len(entries)):
                yield _gradient(entries[entry], _leaves(recorder, inputs)).numpy()


def reseeded(replay: Replay, output: int, seed: np.ndarray, alone: bool) -> TraceData:
    """The trace again, with a seed for one output. The others get 0, or if it is `alone`, no part in the sweep."""
    trace = replay.trace
    with unchanged(replay) as run:
        recorder = run.recorder
        seeds = [seed if number == output else 0.0 for number in range(len(trace.outputs))]
        recorder.results = [(out.name, at) for out, (_, at) in zip(trace.outputs, recorder.results, strict=True)]
        if alone or trace.packing == "single":
            recorder.results, recorder.recording.packing = [recorder.results[output]], "single"
        recording = recorder.finish(seed if recorder.recording.packing == "single" else seeds)
    if replay.program:
        return assemble(recording, replay.options)
    for operation, step in zip(recording.operations, trace.steps, strict=True):
        operation.label = step.label
    return assemble(recording, Options("execution", names=trace.names, adjoints=trace.adjoints))


def hessian_products(replay: Replay, inputs: Sequence[Step], directions: np.ndarray) -> np.ndarray:
    """H v for each row v, by differentiating PyTorch's backward pass."""
    # The fused attention kernels cannot be differentiated twice.
    with sdpa_kernel(SDPBackend.MATH), unchanged(replay) as run:
        recorder = run.recorder
        try:
            leaves = _leaves(recorder, inputs)
            gradient = _gradient(recorder.tensors[recorder.results[0][1]].sum(), leaves, create_graph=True)
            products = np.array([_gradient(gradient @ torch.tensor(v), leaves).numpy() for v in directions])
            if recorder.backward.runs_user_code:
                v = np.random.default_rng(0).standard_normal(len(gradient))
                product = _gradient(gradient @ torch.tensor(v), leaves).numpy()
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            raise ExprgradError(f"PyTorch cannot differentiate this function twice: {reason}") from error
    if recorder.backward.runs_user_code and not _is_confirmed(replay, inputs, v, product):
        raise ExprgradError(
            "A custom backward in this function cannot be differentiated again: its second derivatives "
            "disagree with differences of the gradient. Write it in PyTorch's operations, on its saved inputs."
        )
    return products


def _is_confirmed(replay: Replay, inputs: Sequence[Step], v: np.ndarray, product: np.ndarray) -> bool:
    """A backward that leaves autograd has, silently, the second derivative 0."""
    parts = np.split(v, np.cumsum([np.size(step.value) for step in inputs])[:-1])

    def gradient_at(source: Replay, h: float) -> np.ndarray:
        moved = {
            s.label or "": s.value + h * part.reshape(np.shape(s.value)) for s, part in zip(inputs, parts, strict=True)
        }
        with source.recorded(moved) as recorder:
            return _gradient(recorder.tensors[recorder.results[0][1]].sum(), _leaves(recorder, inputs)).numpy()

    for source, h in ((in_float64(replay), 1e-6), (replay, 1e-3)):
        try:
            after, before = gradient_at(source, h), gradient_at(source, -h)
        except (RuntimeError, ExprgradError):  # it holds float32 constants, say
            continue
        gap = np.linalg.norm((after - before) / (2 * h) - product)
        if not gap > 0.01 * np.linalg.norm(product) + h * np.linalg.norm(after):
            return True
    return False
