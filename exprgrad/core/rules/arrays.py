"""The tensor operations in numpy, with PyTorch's arguments. They evaluate rules where torch is absent."""

from collections.abc import Callable
from typing import Any

import numpy as np

from exprgrad.core.terms import Shape

Dims = int | Shape | None


def axes(dim: Dims, rank: int) -> Shape:
    """The axes that `dim` names, counted from the front. None names them all."""
    if dim is None or dim == () or rank == 0:
        return tuple(range(rank))
    return tuple(axis % rank for axis in ((dim,) if isinstance(dim, int) else dim))


def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(a: Any, dim: Dims = None, keepdim: bool = False) -> Any:
        return function(a, axis=axes(dim, np.ndim(a)), keepdims=keepdim)

    return reduce


def logsumexp(a: Any, dim: Dims = None, keepdim: bool = False) -> Any:
    return reduction(np.logaddexp.reduce)(np.asarray(a), dim, keepdim)


def log_softmax(a: Any, dim: int = -1) -> Any:
    return a - logsumexp(a, dim, keepdim=True)


def softmax(a: Any, dim: int = -1) -> Any:
    return np.exp(log_softmax(a, dim))


def linear(x: Any, weight: Any, bias: Any = 0.0) -> Any:
    return x @ np.transpose(weight) + bias


def _reduced(losses: Any, reduction: str) -> Any:
    return losses if reduction == "none" else np.sum(losses) if reduction == "sum" else np.mean(losses)


def cross_entropy(logits: Any, target: Any, reduction: str = "mean") -> Any:
    if np.shape(target) == np.shape(logits):
        return _reduced(-np.sum(target * log_softmax(logits), axis=-1), reduction)
    classes = np.asarray(target, dtype=int).reshape(*np.shape(logits)[:-1], 1)
    return _reduced(-np.take_along_axis(log_softmax(logits), classes, -1)[..., 0], reduction)


def mse_loss(a: Any, b: Any, reduction: str = "mean") -> Any:
    return _reduced(np.square(a - b), reduction)


def transpose(a: Any, dim0: int = -2, dim1: int = -1) -> Any:
    return np.swapaxes(a, dim0, dim1) if np.ndim(a) > 1 else a


def scatter(a: Any, key: Any, shape: Shape) -> Any:
    """Zeros with `a` added at `key`. An index that occurs twice gets both."""
    result = np.zeros(shape)
    np.add.at(result, key, a)
    return result


def assign(a: Any, b: Any, key: Any) -> Any:
    result = np.array(a, dtype=float)
    result[key] = np.reshape(b, ()) if np.size(b) == 1 else b
    return result
