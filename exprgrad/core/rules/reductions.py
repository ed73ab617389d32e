"""Operations that make one number of many, over all of a tensor or along its axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from exprgrad.core.rules.rule import Bound, Site
from exprgrad.core.rules.tensor import (
    LINEAR,
    Dims,
    Terms,
    a,
    axes,
    check_axes,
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
    if dim is not None and not (isinstance(dim, tuple | list) and not dim):
        settings["dim"] = wholes(dim) if isinstance(dim, tuple | list) else whole(dim)
    if keepdim or keepdims:
        settings["keepdim"] = True
    return (input,), settings


def check_dim(a: Any, dim: Dims = None, **others: Any) -> None:
    check_axes(dim, np.ndim(a))


def kept(site: Site, term: Term) -> Term:
    """A reduction's result or adjoint with the axes that it removed, of length 1, so that it broadcasts back."""
    shape = site.shapes[0]
    dims = axes(site.settings.get("dim"), len(shape))
    return viewed(term, [1 if dim in dims else size for dim, size in enumerate(shape)]) if site.shape else term


def spread(site: Site) -> Term:
    """The adjoint of a reduction, copied back along the axes that it removed."""
    return apply("broadcast", kept(site, seed), shape=site.shapes[0])


def along(site: Site) -> dict[str, Any]:
    """The settings that make another reduction run along the same axes."""
    return {name: value for name, value in site.settings.items() if name in ("dim", "keepdim")}


def reduction(name: str, compute: Any, slopes: Callable[[Site], Term], **details: Any) -> None:
    """A reduction states the slope of its result by each entry, which serves both modes."""

    def pullback(site: Site) -> Terms:
        return (seed * slopes(site) if not site.shape else times(kept(site, seed), slopes(site)),)

    rule(
        name,
        compute,
        pullback=pullback,
        pushforward=lambda site, dots: apply("sum", times(slopes(site), total(dots)), **along(site)),
        **{"signature": along_axes, "check": check_dim, **details},
    )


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
