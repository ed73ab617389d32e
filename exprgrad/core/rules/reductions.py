"""Operations that make one number of many, over all of a tensor or along its axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from exprgrad.core.rules.rule import Bound, Case, Site
from exprgrad.core.rules.tensor import (
    LINEAR,
    Dims,
    a,
    axes,
    check_axes,
    only_defaults,
    out,
    per_entry,
    rule,
    seed,
    times,
    total,
    viewed,
    whole,
    wholes,
)
from exprgrad.core.terms import Form, Term, apply


def along_axes(
    input: Any, dim: Any = None, keepdim: Any = False, *, axis: Any = None, keepdims: Any = False, dtype: Any = None
) -> Bound:
    dim = axis if dim is None else dim
    settings: dict[str, Any] = {}
    if dim is not None:
        settings["dim"] = wholes(dim) if isinstance(dim, tuple | list) else whole(dim)
    if keepdim or keepdims:
        settings["keepdim"] = True
    return (input,), settings


def check_dim(a: Any, dim: Dims = None, keepdim: bool = False) -> None:
    check_axes(dim, np.ndim(a))


def spread(site: Site) -> Term:
    """The adjoint of a reduction, copied back along the axes that it removed."""
    shape = site.shapes[0]
    dims = axes(site.settings.get("dim"), len(shape))
    kept = [1 if dim in dims else size for dim, size in enumerate(shape)]
    return apply("broadcast", viewed(seed, kept), shape=shape)


# Sum and mean


def sum_along(a: Any, dim: Dims = None, keepdim: bool = False) -> Any:
    return np.sum(a, axes(dim, np.ndim(a)), keepdims=keepdim)


def count(shape: tuple[int, ...], dim: Dims) -> int:
    """How many entries become one."""
    return math.prod(shape[axis] for axis in axes(dim, len(shape)))


rule(
    "sum",
    sum_along,
    signature=along_axes,
    pullback=lambda site: (spread(site),),
    pushforward=LINEAR,
    cost=lambda site: max(math.prod(site.shapes[0]) - math.prod(site.shape), 0),
    check=check_dim,
    in_torch=lambda torch, a, dim=None, keepdim=False: a.sum(dim, keepdim),
    python="np.sum({all})",
    form=Form("call", "Σ"),
    aliases=("Σ",),
)
rule(
    "mean",
    lambda a, dim=None, keepdim=False: sum_along(a, dim, keepdim) / count(np.shape(a), dim),
    signature=along_axes,
    pullback=lambda site: (spread(site) / count(site.shapes[0], site.settings.get("dim")),),
    pushforward=LINEAR,
    cost=per_entry(1),
    check=check_dim,
    in_torch=lambda torch, a, dim=None, keepdim=False: a.mean(dim, keepdim),
    python="np.mean({all})",
)


# The logarithm of a sum of exponentials


def logsumexp(a: Any, dim: Dims = None, keepdim: Any = False) -> Any:
    return np.logaddexp.reduce(a, axes(dim, np.ndim(a)), keepdims=keepdim)


def weights(site: Site) -> Term:
    """The softmax along the axes of a logsumexp, which is its gradient."""
    dim = site.settings.get("dim")
    if isinstance(dim, int) and not np.any(np.isinf(site.values[-1] if site.values else 0)):
        return apply("softmax", a, dim=dim)
    return apply("exp", a - apply("logsumexp", a, **{**site.settings, "keepdim": True}))


rule(
    "logsumexp",
    logsumexp,
    signature=along_axes,
    pullback=lambda site: (times(spread(site), weights(site)),),
    pushforward=lambda site, dots: apply("sum", times(weights(site), total(dots)), **site.settings),
    cost=per_entry(2),
    check=check_dim,
    in_torch=lambda torch, a, dim=None, keepdim=False: a.logsumexp(
        tuple(range(a.ndim)) if dim is None else dim, keepdim
    ),
)


# The Euclidean norm


def norm_signature(input: Any, **options: Any) -> Bound:
    only_defaults(options, p="fro", keepdim=False)
    return (input,), {}


def direction(site: Site) -> Term:
    """a/‖a‖. At the origin PyTorch takes it as 0."""
    is_away = site.values is not None and site.values[-1] != 0
    return a / out if is_away else apply("mask", a / out, out > 0)


rule(
    "norm",
    lambda a: np.sqrt(np.sum(np.square(a))),
    signature=norm_signature,
    pullback=lambda site: (seed * direction(site),),
    pushforward=lambda site, dots: apply("sum", times(direction(site), total(dots))),
    cost=per_entry(2),
    python="np.linalg.norm({0})",
    form=Form("bars", "‖"),
    aliases=("linalg_norm", "linalg_vector_norm"),
    kinks=(Case(apply("equal", out, 0), "its operand is 0, where PyTorch takes the slope as 0"),),
)
