"""What the graph shows of the loss: how it was reduced over the batch, and whether it was given probabilities."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

import torch
from torch import Tensor

from exprgrad.capture.frames import callers
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import tensors_in
from exprgrad.watching.tensors.internals import AutogradNode

_LOSS_ARGUMENTS = {torch.autograd.backward.__code__: "tensors", torch.autograd.grad.__code__: "outputs"}
_ARITHMETIC = ("AddBackward", "SubBackward", "MulBackward", "DivBackward", "NegBackward", "ToCopyBackward")
_REDUCTIONS = ("MeanBackward", "SumBackward", "NllLoss")
_RESHAPING = (
    *("ViewBackward", "UnsafeViewBackward", "ReshapeAliasBackward", "SqueezeBackward", "UnsqueezeBackward"),
    *("PermuteBackward", "TransposeBackward", "SliceBackward", "SelectBackward", "CloneBackward", "ToCopyBackward"),
)
# The nodes of losses that take logits, and the activation that each applies itself.
_BUILT_IN = {"LogSoftmaxBackward0": "Softmax", "BinaryCrossEntropyWithLogitsBackward0": "Sigmoid"}
_MOST_NODES = 50


class LossForm(NamedTuple):
    divided: bool = False  # after a mean, as for gradient accumulation
    cross_entropy: bool = False  # whose mean is over the targets that it does not ignore
    class_weights: bool = False
    applied_twice: str = ""  # "softmax" or "sigmoid", by the model and again by the loss


def _frames() -> Iterator[FrameType]:
    """This thread's, and then the others': on a device, the one that called backward() is waiting elsewhere."""
    yield from callers()
    frame: FrameType | None
    for frame in list(sys._current_frames().values()):
        while frame is not None:
            yield frame
            frame = frame.f_back


def running_loss_form() -> LossForm:
    """Of the loss whose backward pass is running."""
    frame = next((frame for frame in _frames() if frame.f_code in _LOSS_ARGUMENTS), None)
    losses = tensors_in(frame.f_locals.get(_LOSS_ARGUMENTS[frame.f_code])) if frame else []
    waiting: list[tuple[AutogradNode, bool]] = [(loss.grad_fn, False) for _, loss in losses if loss.numel() == 1]
    applied_twice = _applied_twice([node for node, _ in waiting])
    divided = cross_entropy = class_weights = False
    for node, is_divided in waiting:
        name = "" if node is None else node.name()
        if name.startswith(_ARITHMETIC) and len(waiting) < _MOST_NODES:
            waiting += [(operand, is_divided or name == "DivBackward0") for operand, _ in node.next_functions]
        elif name.startswith("MeanBackward") or internals.is_mean_loss(node):
            divided |= is_divided
            if name.startswith("NllLoss"):
                cross_entropy, class_weights = True, class_weights or internals.has_class_weights(node)
    return LossForm(divided, cross_entropy, class_weights, applied_twice)


def _applied_twice(waiting: list[AutogradNode]) -> str:
    for node in waiting:
        name = "" if node is None else node.name()
        if name in _BUILT_IN:
            source = node.next_functions[0][0]
            while source is not None and source.name().startswith(_RESHAPING):
                source = source.next_functions[0][0]
            if source is not None and source.name() == f"{_BUILT_IN[name]}Backward0":
                return _BUILT_IN[name].lower()
        elif name.startswith((*_ARITHMETIC, *_REDUCTIONS, *_RESHAPING)) and len(waiting) < _MOST_NODES:
            waiting += [operand for operand, _ in node.next_functions]
    return ""


def counts_unevenly(gradient: Tensor) -> Tensor:
    """Of the gradient at a model's output: whether the loss left out more of one sample than of another."""
    used = gradient != 0
    if gradient.ndim == 2:
        return used.any(1).any() & ~used.any(1).all()
    # The classes lie in the last dimension, or in the second; the others are positions.
    counts = [used.any(dim).flatten(1).sum(1) for dim in (-1, 1)]
    return (counts[0] != counts[0][0]).any() | (counts[1] != counts[1][0]).any()
