"""Learn the factor by which a GradScaler multiplied the loss, so that it can be divided out.

Nothing in the graph tells that factor from any other, so GradScaler.scale is wrapped while a watch is open.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from exprgrad.capture.recorder import is_recording
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.containers import tensors_in

_originals: dict[type, Callable[..., Any]] = {}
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


def start() -> None:
    waiting: list[Any] = [torch.amp.GradScaler]
    while waiting:
        kind = waiting.pop()
        waiting += kind.__subclasses__()
        if "scale" in vars(kind) and kind not in _originals:
            _originals[kind] = kind.scale
            kind.scale = _announcing(kind.scale)


def stop() -> None:
    while _originals:
        kind, scale = _originals.popitem()
        kind.scale = scale  # type: ignore[attr-defined]
    _latest.clear()
