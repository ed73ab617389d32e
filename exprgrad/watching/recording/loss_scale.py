"""Learn the factor by which a GradScaler multiplied the loss, so that it can be divided out.

Nothing in the graph tells that factor from any other, so GradScaler.scale is wrapped while a watch is open.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from exprgrad.capture.recorder import is_recording
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import tensors_in

_undo: dict[type, Callable[[], None]] = {}
_latest: dict[int, Tensor] = {}  # the latest scaled backward pass, and its factor


def running_scale() -> Tensor | None:
    """The factor in the running backward pass, if a scaled loss began it."""
    return _latest.get(internals.backward_id())


@internals.never_compiled(callees=True)
def _announce(factor: Tensor, gradient: Tensor) -> None:
    _latest.clear()
    _latest[internals.backward_id()] = factor


def _announcing(scale: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(scale)
    @internals.never_compiled(callees=True)
    def wrapper(scaler: Any, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        if scaler.is_enabled() and not torch.compiler.is_compiling() and not is_recording.get():
            for _, loss in tensors_in(scaled):
                if loss.grad_fn is not None:
                    factor = internals.loss_scale(scaler).clone()  # update() changes it in place
                    internals.on_gradient(loss, functools.partial(_announce, factor))
        return scaled

    return wrapper


def _relay(self: Any, outputs: Any, *, wrapper: Any) -> Any:
    return wrapper(self, outputs)


def _wrap(kind: Any) -> None:
    scale = vars(kind).get("scale")
    if scale is None or kind in _undo:
        return
    if not isinstance(scale, FunctionType) or scale.__closure__ or scale.__code__.co_argcount != 2:
        kind.scale = _announcing(scale)
        _undo[kind] = lambda: setattr(kind, "scale", scale)
        return
    # The function is changed in place, since a loop may hold it already, as in `scale = scaler.scale`.
    code, keywords = scale.__code__, scale.__kwdefaults__
    original = FunctionType(code, scale.__globals__, scale.__name__, scale.__defaults__)
    original.__kwdefaults__ = keywords

    def restore() -> None:
        scale.__code__, scale.__kwdefaults__ = code, keywords

    _undo[kind] = restore
    scale.__kwdefaults__, scale.__code__ = {"wrapper": _announcing(original)}, _relay.__code__


def start() -> None:
    waiting: list[Any] = [torch.amp.GradScaler]
    waiting[0].__init_subclass__ = classmethod(_wrap)  # ShardedGradScaler may be imported later
    while waiting:
        kind = waiting.pop()
        waiting += kind.__subclasses__()
        _wrap(kind)


def stop() -> None:
    if "__init_subclass__" in vars(torch.amp.GradScaler):
        del torch.amp.GradScaler.__init_subclass__
    while _undo:
        _undo.popitem()[1]()
    _latest.clear()
