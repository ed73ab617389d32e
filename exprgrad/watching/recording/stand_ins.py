"""Give a gradient to a tensor that needs none, without touching the user's tensor.

With frozen weights and plain inputs autograd builds no graph, so there is nothing to observe. The layer is
then handed a stand-in that shares the tensor's memory and does need a gradient.
"""

import inspect
import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from exprgrad.watching.recording.grad_flags import StandIn
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import replaced
from exprgrad.watching.tensors.measures import is_measurable

# Attention picks another kernel for a mask that needs a gradient, and some losses refuse such a weight.
_CONSTANT_NAME = re.compile("mask|bias|weight|target|label")
_MASKED_OUT = -1e4


class Lift(torch.autograd.Function):
    """Its result is no leaf and no view, so a layer may overwrite it as it would the original."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, anchor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None]:
        return None, None


def is_lift(node: internals.AutogradNode) -> bool:
    return node.name() == "LiftBackward"


def _is_devices_own(value: Any) -> bool:
    """A backend that is written in Python has a subclass for its tensors, which behaves as a plain one does."""
    if not isinstance(value, Tensor) or value.is_cpu or value.is_cuda or not is_measurable(value):
        return False
    return type(value).__torch_function__ is internals.plain_results


def can_lift(value: Any) -> bool:
    return (
        (type(value) in (Tensor, nn.Parameter, StandIn) or _is_devices_own(value))
        and not value.requires_grad
        and (value.is_floating_point() or value.is_complex())
        and value.layout == torch.strided
        and not (value.is_nested or value.is_inference())
    )


def lifted(tensor: Tensor, *, passes_flags: bool) -> Tensor:
    # A checkpoint must save the same tensors when it recomputes, and by then the watch may be closed.
    if not can_lift(tensor) or internals.in_checkpoint() or unpack_dual(tensor).tangent is not None:
        return tensor
    if passes_flags and type(tensor) not in (Tensor, nn.Parameter, StandIn):
        return tensor
    stand_in = Lift.apply(tensor, torch.empty((), device=tensor.device, requires_grad=True))
    if passes_flags:
        stand_in.__class__, stand_in.original = StandIn, tensor
    return stand_in


def is_frozen_lookup(module: nn.Module, inputs: list[Tensor], output: Any) -> bool:
    """A frozen embedding is where the gradient has to start, since its input can have none."""
    if not can_lift(output) or not inputs or any(tensor.is_floating_point() for tensor in inputs):
        return False
    return bool(internals.own_parameters(module))


def _positional_names(module: nn.Module) -> list[str]:
    try:
        return list(inspect.signature(module.forward).parameters)
    except (TypeError, ValueError):
        return []


def _looks_like_mask(tensor: Tensor) -> bool:
    return tensor.ndim > 1 and tensor.is_floating_point() and bool((tensor <= _MASKED_OUT).any())


def lift_arguments(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], first: Tensor, *, others: bool, passes_flags: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with stand-ins for the `first` tensor, and for the `others` that are no constants."""
    stand_ins: dict[int, Tensor] = {}  # one for each tensor, so that `query is key` still holds
    names = _positional_names(module) if len(args) > 1 else []

    def lift(name: str, argument: Any) -> Any:
        def stand_in(value: Any) -> Any:
            if id(value) not in stand_ins and can_lift(value) and not _CONSTANT_NAME.search(name):
                wanted = value is first or (others and not _looks_like_mask(value))
                stand_ins[id(value)] = lifted(value, passes_flags=passes_flags) if wanted else value
            return stand_ins.get(id(value), value)

        # A list or dict is not copied: the layer may change it for its caller to see.
        return replaced(argument, stand_in, may_copy=lambda container: isinstance(container, tuple))

    return (
        tuple(lift(names[i] if 0 < i < len(names) else "", argument) for i, argument in enumerate(args)),
        {name: lift(name, argument) for name, argument in kwargs.items()},
    )


def rests_on_lifts_alone(start: internals.AutogradNode) -> bool:
    """Whether nothing before `start` would need a gradient in an unwatched run."""
    seen, waiting, met_lift = {start}, [start], False
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is None or node in seen:
                continue
            seen.add(node)
            if is_lift(node):
                met_lift = True
            elif hasattr(node, "variable"):  # a leaf of the user's
                return False
            else:
                waiting.append(node)
    return met_lift
