"""force_grad=True: what x.requires_grad_() would do, for a model's inputs and for a frozen embedding's output."""

import inspect
import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import replaced, tuples_only

# Attention picks another kernel for a mask that needs a gradient, and some losses refuse such a weight.
_NO_INPUT = re.compile("mask|bias|weight|target|label")


def can_force(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.requires_grad or not value.is_floating_point():
        return False
    is_plain = value.layout == torch.strided and not (value.is_nested or value.is_inference())
    # A checkpoint must save the same tensors when it recomputes, and by then the watch may be closed.
    return is_plain and unpack_dual(value).tangent is None and not internals.in_checkpoint()


def forced_inputs(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The caller's own tensors keep their flags."""
    forced: dict[int, Tensor] = {}  # one for each tensor, so that `query is key` still holds

    def force(value: Any) -> Any:
        return forced.setdefault(id(value), value.detach().requires_grad_()) if can_force(value) else value

    def given(name: str, argument: Any) -> Any:
        return argument if _NO_INPUT.search(name) else replaced(argument, force, tuples_only)

    is_plain = len(args) > 1 and inspect.ismethod(module.forward)
    names = dict(enumerate(inspect.signature(module.forward).parameters)) if is_plain else {}
    positional = tuple(given(names.get(at, "") if at else "", argument) for at, argument in enumerate(args))
    return positional, {name: given(name, argument) for name, argument in kwargs.items()}


def forced_lookup(module: nn.Module, inputs: list[Tensor], output: Any) -> Any:
    """An embedding's input can have no gradient. The copy is no leaf, so the model may still add to it in place."""
    is_lookup = inputs and not any(x.is_floating_point() for x in inputs) and internals.own_parameters(module)
    return output.detach().requires_grad_().clone() if is_lookup and can_force(output) else output
