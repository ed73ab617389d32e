"""Softmax, and the losses."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from exprgrad.core.rules.reductions import check_dim
from exprgrad.core.rules.rule import Bound, Site
from exprgrad.core.rules.tensor import (
    Terms,
    a,
    b,
    check_broadcast,
    flat_rule,
    only_defaults,
    out,
    per_entry,
    rule,
    seed,
    summed,
    times,
    total,
    unbroadcast,
    viewed,
    whole,
)
from exprgrad.core.terms import Form, Shape, Term, apply, as_term

IGNORED = -100  # the class of a sample that does not count


# Softmax


def log_softmax(a: Any, dim: int = -1) -> Any:
    shifted = a - np.max(a, dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.sum(np.exp(shifted), dim, keepdims=True))


def softmax(a: Any, dim: int = -1) -> Any:
    weights = np.exp(a - np.max(a, dim, keepdims=True, initial=-np.inf))
    return weights / np.sum(weights, dim, keepdims=True)


def softmax_signature(input: Any, dim: Any = -1, *, axis: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Bound:
    return (input,), {"dim": whole(dim if axis is None else axis)}


def softmax_product(site: Site, vector: Term) -> Term:
    """The Jacobian of softmax is symmetric, so one product serves both modes."""
    return times(out, vector - summed(times(vector, out), site.settings.get("dim")))


rule(
    "softmax",
    softmax,
    signature=softmax_signature,
    pullback=lambda site: (softmax_product(site, seed),),
    pushforward=lambda site, dots: softmax_product(site, dots[0]),
    cost=per_entry(3),  # an exponential, an addition and a division
    check=check_dim,
)
rule(
    "log_softmax",
    log_softmax,
    signature=softmax_signature,
    pullback=lambda site: (seed - times(apply("exp", out), summed(seed, site.settings.get("dim"))),),
    pushforward=lambda site, dots: dots[0] - summed(times(apply("exp", out), dots[0]), site.settings.get("dim")),
    cost=per_entry(3),
    check=check_dim,
)


# What the losses share


def loss_signature(input: Any, target: Any, *, reduction: str = "mean", **others: Any) -> Bound:
    only_defaults(others, ignore_index=IGNORED, label_smoothing=0)
    if reduction not in ("mean", "sum", "none"):
        raise TypeError("reduction must be mean, sum or none")
    return (input, target), {} if reduction == "mean" else {"reduction": reduction}


def reduced(losses: Any, reduction: str, count: Any) -> Any:
    return losses if reduction == "none" else np.sum(losses) / (count if reduction == "mean" else 1)


def loss(
    name: str,
    compute: Callable[..., Any],
    slopes: Callable[[Site], Terms],
    class_axis: Callable[[Site], int] | None = None,
    counted: Callable[[Site], Term | None] = lambda site: None,
    **details: Any,
) -> None:
    """A loss finds one number for each entry, or along a `class_axis`, and then takes their mean or their sum.

    slopes    the gradient of each of those numbers, for each operand
    counted   how many of them a mean counts, if not all
    """

    def entries(site: Site) -> Shape:
        return site.shapes[0] if class_axis else np.broadcast_shapes(*site.shapes)

    def kept(site: Site) -> Shape:
        """The shape of the losses, with an axis of length 1 where the classes were."""
        axis = class_axis(site) % len(entries(site)) if class_axis else None
        return tuple(1 if dim == axis else size for dim, size in enumerate(entries(site)))

    def averaged(site: Site, term: Term) -> Term:
        count = counted(site) or math.prod(kept(site))
        return term / count if site.settings.get("reduction", "mean") == "mean" and count != 1 else term

    def pullback(site: Site) -> Terms:
        def scaled(slope: Term) -> Term:
            if site.shape:
                return times(viewed(seed, kept(site)) if class_axis else seed, slope)
            return averaged(site, seed * slope)

        pairs = zip(slopes(site), site.shapes, strict=True)
        return [slope and unbroadcast(scaled(slope), entries(site), shape) for slope, shape in pairs]

    def pushforward(site: Site, dots: Terms) -> Term:
        products = [times(slope, dot) for slope, dot in zip(slopes(site), dots, strict=True) if slope and dot]
        if not products:
            return as_term(0)
        if site.shape:
            return apply("sum", total(products), dim=class_axis(site)) if class_axis else total(products)
        return averaged(site, apply("sum", total(products)))

    entry = {"signature": loss_signature, "cost": per_entry(3), **details}
    rule(name, compute, pullback=pullback, pushforward=pushforward, **entry)


# Squared error


def mse_loss(a: Any, b: Any, reduction: str = "mean") -> Any:
    squares = np.square(a - b)
    return reduced(squares, reduction, np.size(squares))


def check_alike(a: Any, b: Any, reduction: str = "mean") -> None:
    check_broadcast(np.shape(a), np.shape(b))
    if np.shape(a) != np.shape(b):
        warnings.warn(
            f"A loss broadcasts a target of shape {np.shape(b)} with an input of shape {np.shape(a)}.", stacklevel=1
        )


loss(
    "mse_loss",
    mse_loss,
    lambda site: (2 * (a - b), 2 * (b - a)),
    check=check_alike,
)


# Cross entropy. Its target is a class for each sample, or probabilities in the shape of the logits.


def cross_entropy(logits: Any, target: Any, reduction: str = "mean") -> Any:
    axis = min(np.ndim(logits) - 1, 1)
    logs = log_softmax(logits, axis)
    if np.shape(target) == logs.shape:
        losses = -np.sum(target * logs, axis)
        return reduced(losses, reduction, np.size(losses))
    classes = np.reshape(target, logs.shape[:axis] + logs.shape[axis + 1 :]).astype(int)
    chosen = np.take_along_axis(logs, np.expand_dims(np.maximum(classes, 0), axis), axis).squeeze(axis)
    return reduced(np.where(classes == IGNORED, 0.0, -chosen), reduction, np.sum(classes != IGNORED))


def samples_of(logits: Shape) -> Shape:
    return logits[:1] + logits[2:] if len(logits) > 1 else ()


def check_classes(logits: Any, target: Any, reduction: str = "mean") -> None:
    shape, classes = np.shape(logits), np.ravel(target)
    if not shape:
        raise ValueError("the logits must be a vector, or rows of them")
    if np.shape(target) == shape:
        return
    if np.any(classes != np.round(classes)):
        raise ValueError("a target must be whole class numbers, or probabilities in the shape of the logits")
    if classes.size != math.prod(samples_of(shape)):
        raise ValueError(f"shape '{list(samples_of(shape))}' is invalid for input of size {classes.size}")
    for number in classes[((classes < 0) & (classes != IGNORED)) | (classes >= shape[len(shape) > 1])][:1]:
        raise ValueError(f"Target {number:.0f} is out of bounds.")


def cross_entropy_in_torch(torch: Any, logits: Any, target: Any, **settings: Any) -> Any:
    if target.shape != logits.shape:
        if not torch.equal(target, target.round()):
            raise ValueError("a target must be whole class numbers, or probabilities in the shape of the logits")
        target = target.long().reshape(samples_of(logits.shape))
    return torch.nn.functional.cross_entropy(logits, target, **settings)


def classes_along(site: Site) -> int:
    return 1 if len(site.shapes[0]) > 2 else -1


def may_ignore(site: Site) -> bool:
    target = site.known(1)
    return site.shapes[0] != site.shapes[1] and (target is None or bool(np.any(np.less(target, 0))))


def cross_entropy_slopes(site: Site) -> Terms:
    """Each sample's gradient: softmax minus the target."""
    (logits, target), axis = site.shapes, classes_along(site)
    softmax = apply("softmax", a, dim=axis, form=Form("call", hidden=("dim",) * (axis == -1)))
    if logits == target:
        adds_up_to_one = site.known(1) is not None and np.allclose(np.sum(site.known(1), axis), 1, 1e-12, 0)
        return (softmax if adds_up_to_one else times(softmax, summed(b, axis))) - b, -apply("log_softmax", a, dim=axis)
    if axis == -1:
        slope = softmax - viewed(apply("onehot", b, classes=logits[-1]), logits)
    else:
        slope = softmax - apply("onehot", viewed(b, samples_of(logits)), classes=logits[1], dim=1)
    if may_ignore(site):
        beside = tuple(1 if dim == axis % len(logits) else size for dim, size in enumerate(logits))
        slope = apply("mask", slope, viewed(b, beside) >= 0, form=Form("product", "⊙"))
    return slope, None


loss(
    "cross_entropy",
    cross_entropy,
    cross_entropy_slopes,
    class_axis=classes_along,
    counted=lambda site: apply("max", apply("sum", b >= 0), 1) if may_ignore(site) else None,
    check=check_classes,
    in_torch=cross_entropy_in_torch,
)


def onehot(a: Any, classes: int, dim: int = -1) -> Any:
    return np.moveaxis(np.equal.outer(a, np.arange(classes)) * 1.0, -1, dim)


def onehot_in_torch(torch: Any, a: Any, classes: int, dim: int = -1) -> Any:
    return (a[..., None] == torch.arange(classes, device=a.device)).movedim(-1, dim).to(a.dtype)


flat_rule(
    "onehot",
    onehot,
    cost=lambda site: math.prod(site.shape),
    in_torch=onehot_in_torch,
    form=Form("call", hidden=("classes",)),
)
