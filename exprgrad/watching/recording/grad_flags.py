"""Stand-ins for a model that sets `requires_grad` on its own input, as physics-informed networks do.

Only a subclass of Tensor can see that assignment, and compiled code refuses a subclass. So a model gets one
only if its code, or a function that its code names, sets the flag.
"""

import copy
import dis
from collections.abc import Iterable
from contextlib import suppress
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from exprgrad.watching.model.interceptor import is_compiled
from exprgrad.watching.tensors import internals

_MOST_FUNCTIONS = 2000


class Rejoin(torch.autograd.Function):
    """From here on, a stand-in's gradient also goes to the tensor that it stands for."""

    @staticmethod
    def forward(ctx: Any, stand_in: Tensor, original: Tensor) -> Tensor:
        ctx.mark_dirty(stand_in)
        return stand_in

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return gradients[0], gradients[0]


class StandIn(Tensor):
    """Passes on to the original what a model does to its input's `requires_grad` and `grad`."""

    __torch_function__ = internals.plain_results
    original: Tensor
    is_joined = False

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.original.requires_grad_(requires_grad)
        if not requires_grad:
            self.detach_()
        elif not self.is_joined:
            with torch.enable_grad(), internals.keeping_version(self):
                Rejoin.apply(self, self.original)
        self.is_joined = requires_grad
        return self

    def _set_requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def _get_grad(self) -> Tensor | None:
        return super().grad if self.retains_grad else self.original.grad

    def _set_grad(self, gradient: Tensor | None) -> None:
        self.original.grad = gradient

    requires_grad: Any = property(Tensor.requires_grad.__get__, _set_requires_grad)  # type: ignore[attr-defined]
    grad: Any = property(_get_grad, _set_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.original.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return copy.deepcopy(self.original, memo)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.original)


def _is_own(value: Any) -> bool:
    """A Python function that is not PyTorch's."""
    return isinstance(value, FunctionType) and not (value.__module__ or "").startswith(("torch.", "exprgrad."))


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(inner for const in code.co_consts if isinstance(const, CodeType) for inner in _codes(const))]


def _sets_flag(code: CodeType) -> bool:
    if "requires_grad" in code.co_names and any(
        step.opname == "STORE_ATTR" and step.argval == "requires_grad" for step in dis.get_instructions(code)
    ):
        return True
    return "requires_grad_" in code.co_names


def _named_by(function: Any, names: set[str], module: nn.Module) -> list[Any]:
    values = [function.__globals__.get(name) for name in names] + [getattr(function, "__wrapped__", None)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            values.append(cell.cell_contents)
    holders = [module, *(value for value in values if isinstance(value, ModuleType))]
    values += [getattr_static(holder, name, None) for holder in holders for name in names]
    values += [vars(kind).get(function.__name__) for kind in type(module).__mro__]  # super().forward
    return values


def needs_flags_passed(model: nn.Module) -> bool:
    modules = list(model.modules())
    return not any(map(is_compiled, modules)) and _sets_requires_grad(modules)


def _sets_requires_grad(modules: Iterable[nn.Module]) -> bool:
    waiting = [
        (start, module)
        for module in modules
        for start in (getattr_static(module, "forward", None), *internals.forward_hooks(module))
    ]
    seen: set[tuple[Any, type]] = set()
    while waiting and len(seen) < _MOST_FUNCTIONS:
        function, module = waiting.pop()
        function = function.__func__ if isinstance(function, MethodType | staticmethod | classmethod) else function
        if _is_own(function) and (function, type(module)) not in seen:
            seen.add((function, type(module)))
            codes = _codes(function.__code__)
            if any(map(_sets_flag, codes)):
                return True
            names = {name for code in codes for name in code.co_names}
            waiting += [(value, module) for value in _named_by(function, names, module)]
    return False
