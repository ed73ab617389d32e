"""Operations on vectors, matrices and larger tensors.

Their Jacobians are too large to write out, so each rule states two products instead:

    pullback      each operand's contribution, given the adjoint `seed` of the result
    pushforward   the result's tangent, given each operand's tangent (None where it has none)

Either may be None where no formula is given. The numbers in a trace never depend on these.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from exprgrad.core.rules import arrays, signatures
from exprgrad.core.rules.rule import RULES, Case, Rule, Site
from exprgrad.core.terms import OUT, SEED, SILENT, Form, Number, Shape, Slot, Term, apply

a, b, c, seed, out = Slot(0), Slot(1), Slot(2), SEED, OUT
Terms = Sequence[Term | None]
ENTRYWISE = Form("product", "⊙")


def times(left: Term, right: Term) -> Term:
    return apply("multiply", left, right, form=ENTRYWISE)


def transposed(matrix: Term) -> Term:
    return apply("transpose", matrix)


def viewed(term: Term, shape: Sequence[int]) -> Term:
    """A reshape that a course would not write, such as from a vector to a column."""
    return apply("reshape", term, shape=tuple(shape), form=SILENT)


def summed(term: Term, dim: int | Shape | None) -> Term:
    """A sum that keeps its axes, so that it broadcasts back."""
    along = {} if dim is None else {"dim": dim}
    return apply("sum", term, form=Form("call", "Σ", hidden=("keepdim",)), keepdim=True, **along)


def unbroadcast(term: Term, shape: Shape, operand_shape: Shape) -> Term:
    """Broadcasting uses each entry of an operand many times, so its contributions are summed."""
    if shape == operand_shape:
        return term
    padded = (1,) * (len(shape) - len(operand_shape)) + operand_shape
    dims = tuple(dim for dim, (size, own) in enumerate(zip(shape, padded, strict=False)) if size != own)
    if dims:
        term = summed(term, None if math.prod(operand_shape) == 1 else dims[0] if len(dims) == 1 else dims)
    return viewed(term, operand_shape)


def total(terms: Terms) -> Term:
    return reduce(lambda left, right: left + right, (term for term in terms if term is not None))


def linear_map(name: str) -> Callable[[Site, Terms], Term]:
    """The tangent of a linear operation is the same operation on its operands' tangents."""

    def pushforward(site: Site, dots: Terms) -> Term:
        zeros = (apply("broadcast", 0, shape=shape, form=SILENT) for shape in site.shapes)
        return apply(name, *(dot or zero for dot, zero in zip(dots, zeros, strict=True)), **site.settings)

    return pushforward


def product_rule(name: str) -> Callable[[Site, Terms], Term]:
    def pushforward(site: Site, dots: Terms) -> Term:
        return total([dots[0] and apply(name, dots[0], b), dots[1] and apply(name, a, dots[1])])

    return pushforward


# Products


def matmul_pullback(site: Site) -> Terms:
    """For z = W x: W̄ = z̄ xᵀ and x̄ = Wᵀ z̄. A vector is a row on the left, a column on the right."""
    left, right = site.shapes
    if len(left) == len(right) == 1:
        return seed * b, seed * a
    left, right = (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    z = viewed(seed, (*batch, left[-2], right[-1]))
    to_left = unbroadcast(z @ transposed(viewed(b, right)), batch + left[-2:], left)
    to_right = unbroadcast(transposed(viewed(a, left)) @ z, batch + right[-2:], right)
    return viewed(to_left, site.shapes[0]), viewed(to_right, site.shapes[1])


def linear_pullback(site: Site) -> Terms:
    """For z = W x + b on one sample, or z = x Wᵀ + b on a batch of rows."""
    x, weight, *bias = site.shapes
    if len(weight) != 2:
        return ()
    to_bias = [unbroadcast(seed, site.shape, shape) for shape in bias]
    if len(x) == 1:
        return transposed(b) @ seed, apply("outer", seed, a), *to_bias
    return seed @ b, transposed(viewed(seed, (-1, weight[0]))) @ viewed(a, (-1, weight[1])), *to_bias


def linear_pushforward(site: Site, dots: Terms) -> Term | None:
    x, weight, *bias = dots
    if len(site.shapes[1]) != 2:
        return None
    if len(site.shapes[0]) == 1:
        return total([x and b @ x, weight and weight @ a, *bias])
    return total([x and x @ transposed(b), weight and a @ transposed(weight), *bias])


# Reductions


def spread(site: Site) -> Term:
    """The adjoint of a reduction, copied back along the axes that it removed."""
    shape = site.shapes[0]
    dims = arrays.axes(site.settings.get("dim"), len(shape))
    kept = [1 if dim in dims else size for dim, size in enumerate(shape)]
    return apply("broadcast", viewed(seed, kept), shape=shape)


def mean_pullback(site: Site) -> Terms:
    return (spread(site) / (math.prod(site.shapes[0]) // max(math.prod(site.shape), 1)),)


def weights(site: Site) -> Term:
    """The softmax along the axes of a logsumexp, which is its gradient."""
    dim = site.settings.get("dim")
    if isinstance(dim, int):
        return apply("softmax", a, dim=dim)
    return apply("exp", a - apply("logsumexp", a, **{**site.settings, "keepdim": True}))


def direction(site: Site) -> Term:
    """a/‖a‖. At the origin PyTorch takes it as 0."""
    return a / out if site.values is not None and np.any(site.values[0]) else apply("mask", a / out, out > 0)


# Softmax and losses


def softmax_product(site: Site, vector: Term | None) -> Term:
    """The Jacobian of softmax is symmetric, so one product serves both modes."""
    assert vector is not None
    return times(out, vector - summed(times(vector, out), site.settings.get("dim")))


def log_softmax_pullback(site: Site) -> Terms:
    return (seed - times(apply("exp", out), summed(seed, site.settings.get("dim"))),)


def log_softmax_pushforward(site: Site, dots: Terms) -> Term:
    assert dots[0] is not None
    return dots[0] - summed(times(apply("exp", out), dots[0]), site.settings.get("dim"))


def cross_entropy_slopes(site: Site) -> Terms:
    """Each sample's gradient: softmax minus the target, which is a class or a row of probabilities."""
    logits, target = site.shapes
    by_class = logits != target
    if len(logits) > 2 or (by_class and site.values is not None and np.any(np.less(site.values[1], 0))):
        return ()  # an image of classes, or samples to be ignored
    softmax = apply("softmax", a, dim=-1, form=Form("call", hidden=("dim",)))
    if by_class:
        return softmax - viewed(apply("onehot", b, classes=logits[-1]), logits), None
    adds_up_to_one = site.values is not None and np.allclose(np.sum(site.values[1], axis=-1), 1, atol=0)
    return (softmax if adds_up_to_one else times(softmax, summed(b, -1))) - b, -apply("log_softmax", a, dim=-1)


def loss(name: str, compute: Callable[..., Any], slopes: Callable[[Site], Terms], per_row: bool) -> None:
    """A loss finds one number for each row, or each entry, and then takes their mean or their sum."""

    def shapes(site: Site) -> tuple[Shape, Shape]:
        entries = site.shapes[0] if per_row else np.broadcast_shapes(*site.shapes)
        return entries, entries[:-1] if per_row else entries

    def averaged(site: Site, term: Term) -> Term:
        count = math.prod(shapes(site)[1])
        return term / count if site.settings.get("reduction", "mean") == "mean" and count != 1 else term

    def pullback(site: Site) -> Terms:
        def scaled(slope: Term) -> Term:
            if site.shape:
                return times(viewed(seed, (*site.shape, 1)) if per_row else seed, slope)
            return averaged(site, seed * slope)

        pairs = zip(slopes(site), site.shapes, strict=False)
        return [slope and unbroadcast(scaled(slope), shapes(site)[0], shape) for slope, shape in pairs]

    def pushforward(site: Site, dots: Terms) -> Term | None:
        if not (known := slopes(site)):
            return None
        products = [times(slope, dot) for slope, dot in zip(known, dots, strict=True) if slope and dot]
        if not products:
            return Number(0.0, exact=True)
        if site.shape:
            return apply("sum", total(products), dim=-1) if per_row else total(products)
        return averaged(site, apply("sum", total(products)))

    rule(name, compute, signatures.loss, pullback, pushforward)


# Rearranging


def part(dim: int, index: int | slice) -> Term:
    return apply("index", seed, key=(slice(None),) * dim + (index,))


def cat_pullback(site: Site) -> Terms:
    dim = site.settings.get("dim", 0) % len(site.shape)
    sizes = (shape[dim] if len(shape) > dim else 0 for shape in site.shapes)  # cat skips an empty vector
    return [part(dim, slice(start, stop)) for start, stop in pairwise(accumulate(sizes, initial=0))]


def stack_pullback(site: Site) -> Terms:
    return [part(site.settings.get("dim", 0) % len(site.shape), index) for index in range(len(site.shapes))]


def permute_pullback(site: Site) -> Terms:
    inverse = np.argsort(np.mod(site.settings["dims"], len(site.shape) or 1))
    return (apply("permute", seed, dims=tuple(inverse.tolist())),)


def assign_pullback(site: Site) -> Terms:
    """The overwritten entries get nothing, and what was written there gets their adjoint."""
    key = site.settings["key"]
    written = np.broadcast_to(0.0, site.shape)[key].shape
    source = site.shapes[1]
    to_source = unbroadcast(apply("index", seed, key=key), written, source[max(len(source) - len(written), 0) :])
    return apply("assign", seed, 0, key=key), viewed(to_source, source)


def rule(
    name: str,
    compute: Callable[..., Any],
    signature: Callable[..., Any] | None,
    pullback: Callable[[Site], Terms],
    pushforward: Callable[[Site, Terms], Term | None] | None = None,
    **details: Any,
) -> None:
    """Enter a rule. Without a pushforward, the operation is linear."""
    products: Any = {"pullback": pullback, "pushforward": pushforward or linear_map(name)}
    RULES[name] = Rule(name, compute, signature=signature, **products, **details)


# fmt: off
rule("matmul", np.matmul, signatures.pair, matmul_pullback, product_rule("matmul"),
     form=Form("product", "@"), aliases=("mm", "mv", "bmm", "dot"))
rule("outer", np.outer, signatures.pair, lambda site: (seed @ b, transposed(seed) @ a), product_rule("outer"),
     form=Form("outer"))
rule("linear", arrays.linear, signatures.linear, linear_pullback, linear_pushforward)

rule("sum", arrays.reduction(np.sum), signatures.reduction, lambda site: (spread(site),),
     form=Form("call", "Σ"), aliases=("Σ",))
rule("mean", arrays.reduction(np.mean), signatures.reduction, mean_pullback)
rule("logsumexp", arrays.logsumexp, signatures.reduction, lambda site: (times(spread(site), weights(site)),),
     lambda site, dots: apply("sum", times(weights(site), total(dots)), **site.settings))
rule("norm", lambda a: np.sqrt(np.sum(np.square(a))), signatures.norm, lambda site: (seed * direction(site),),
     lambda site, dots: apply("sum", times(direction(site), total(dots))),
     form=Form("bars", "‖"), aliases=("linalg_norm", "linalg_vector_norm"),
     kinks=(Case(apply("equal", out, 0), "its operand is 0, where PyTorch takes the slope as 0"),))

rule("softmax", arrays.softmax, signatures.softmax, lambda site: (softmax_product(site, seed),),
     lambda site, dots: softmax_product(site, dots[0]))
rule("log_softmax", arrays.log_softmax, signatures.softmax, log_softmax_pullback, log_softmax_pushforward)
loss("cross_entropy", arrays.cross_entropy, cross_entropy_slopes, per_row=True)
loss("mse_loss", arrays.mse_loss, lambda site: (2 * (a - b), 2 * (b - a)), per_row=False)

rule("transpose", arrays.transpose, signatures.transpose,
     lambda site: (apply("transpose", seed, **site.settings),),
     form=Form("transpose"), aliases=("swapaxes", "swapdims"))
rule("permute", lambda a, dims: np.transpose(a, dims), signatures.permute, permute_pullback)
rule("reshape", lambda a, shape: np.reshape(a, shape), signatures.reshape,
     lambda site: (apply("reshape", seed, shape=site.shapes[0]),))
rule("cat", lambda *parts, dim=0: np.concatenate([np.atleast_1d(part) for part in parts], dim),
     signatures.joining, cat_pullback, form=Form("list"), aliases=("concat", "concatenate"))
rule("stack", lambda *parts, dim=0: np.stack(parts, dim), signatures.joining, stack_pullback, form=Form("list"))

rule("index", lambda a, key: np.asarray(a)[key], None,
     lambda site: (apply("scatter", seed, shape=site.shapes[0], **site.settings),),
     form=Form("index"), typed=False)
rule("scatter", arrays.scatter, None, lambda site: (apply("index", seed, key=site.settings["key"]),),
     form=Form("call", hidden=("shape",)), typed=False)
rule("assign", arrays.assign, None, assign_pullback, typed=False)
rule("broadcast", lambda a, shape: np.broadcast_to(a, shape), None,
     lambda site: (unbroadcast(seed, site.shape, site.shapes[0]),),
     form=Form("call", hidden=("shape",)), typed=False)
rule("onehot", lambda a, classes: np.equal.outer(a, np.arange(classes)) * 1.0, None, lambda site: (None,),
     lambda site, dots: Number(0.0, exact=True), form=Form("call", hidden=("classes",)), typed=False)
# fmt: on
