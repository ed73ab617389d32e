"""Simplifying a derivative as one does by hand: cancel, collect, multiply out if that helps, and factor again.

A term becomes a sum of products of factors. A factor is anything else: a name, a function of something, a matrix
product, or a bracketed sum. All products here are entry by entry, so their factors commute.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.rules.evaluation import is_gate
from exprgrad.core.rules.tensor import axes, transposed, viewed
from exprgrad.core.terms import SILENT, Apply, Number, Shape, Slot, Symbol, Term, apply, as_term, rewrite

Scale = Any  # a Fraction or a float: 2, ½ and ⅓ are fractions, and 0.3 stays as it was typed
_MOST_PRODUCTS = 48  # in a sum that is multiplied out
_LINEAR = ("sum", "mean", "reshape", "transpose", "permute", "index", "scatter", "matmul", "outer")


@dataclass(frozen=True, eq=False)
class Factor:
    term: Term
    shape: Shape
    moves: bool  # whether it holds an adjoint or a tangent
    inside: Sum | None = None  # of a bracket

    @property
    def is_moving_name(self) -> bool:
        return self.moves and (isinstance(self.term, Slot) or bool(self.shape))


class Product(NamedTuple):
    scale: Scale
    powers: dict[Factor, Scale]  # in the order in which they came


Sum = list[Product]
_ONE = Product(Fraction(1), {})


def size(term: Term) -> int:
    """How much there is to read."""
    if not isinstance(term, Apply) or term.name:
        return 1
    return sum(map(size, term.args)) + (term.form is not SILENT)


def fingerprint(term: Term) -> Hashable:
    """Equal for terms that are the same mathematics, written the same way."""
    if isinstance(term, Apply):
        settings = tuple(
            (name, repr(value) if name != "key" else _of_key(value)) for name, value in term.settings.items()
        )
        return term.op, settings, *map(fingerprint, term.args)
    if isinstance(term, Number):
        return repr(term.value)
    return term.index if isinstance(term, Slot) else term.base if isinstance(term, Symbol) else id(term)


def _of_key(key: Sequence[Any]) -> Hashable:
    return tuple((x.shape, x.tobytes()) if isinstance(x, np.ndarray) else repr(x) for x in key)


class Algebra:
    """`value` evaluates a term. `moving` are the slots of adjoints or tangents, and `fixed` those of constants."""

    def __init__(self, value: Callable[[Term], Any], moving: Collection[int], fixed: Collection[int]) -> None:
        self._value, self._moving, self._fixed = value, moving, fixed
        self._factors: dict[Hashable, Factor] = {}
        self._abbreviations: list[tuple[Product, Product]] = []

    def abbreviate(self, term: Term, name: Term) -> None:
        """Where a product holds all of this one, the name may stand for it."""
        if len(inside := self._sum(term)) == 1 and len(inside[0].powers) > 1:
            self._abbreviations.append((inside[0], self._lone(name)[0]))

    def simplified(self, term: Term, shape: Shape | None = None) -> Term:
        """The shortest way found to write the term, with this shape if one is given."""
        written = self._written(self._shortest(self._sum(rewrite(term, self._without_idle_parts))))
        return written if shape is None else self.fitted(written, shape)

    def fitted(self, term: Term, shape: Shape) -> Term:
        own = np.shape(self._value(term))
        if own == shape:
            return term
        if math.prod(own) == math.prod(shape):
            return viewed(term, shape)
        return apply("broadcast", viewed(term, own[-len(shape) :]) if len(own) > len(shape) else term, shape=shape)

    # From a term to a sum of products. Its value may lack axes along which it does not change.

    def _sum(self, term: Term) -> Sum:
        if isinstance(term, Number) and not np.ndim(term.value):
            return _collected([Product(_scale(float(term.value)), {})])
        if not isinstance(term, Apply) or term.name:
            return self._lone(term)
        op, args = term.op, term.args
        if op in ("plus", "minus"):
            return _collected([*self._sum(args[0]), *_scaled(self._sum(args[1]), 1 if op == "plus" else -1)])
        if op == "negate":
            return _scaled(self._sum(args[0]), -1)
        if op in ("copy", "constant", "broadcast") or (op == "reshape" and self._only_adds_axes(term)):
            return self._sum(args[0])
        if op == "multiply" or (op == "mask" and is_gate(args[1])):
            return _collected([_times(*(self._product(self._sum(arg)) for arg in args))])
        if op == "divide" and (divisor := self._product(self._sum(args[1]))).scale:
            return _collected([_times(self._product(self._sum(args[0])), _raised(divisor, -1))])
        if op == "sqrt" or (op == "power" and self._is_number(args[1])):
            return self._power(term, Fraction(1, 2) if op == "sqrt" else self._product(self._sum(args[1])).scale)
        return self._function(term)

    def _is_number(self, term: Term) -> bool:
        return all(not product.powers and math.isfinite(product.scale) for product in self._sum(term))

    def _only_adds_axes(self, term: Apply) -> bool:
        before, after = np.shape(self._value(term.args[0])), np.shape(self._value(term))
        return after == (1,) * (len(after) - len(before)) + before

    def _power(self, term: Apply, exponent: Scale) -> Sum:
        base = self._product(inside := self._sum(term.args[0]))
        if not base.scale or abs(exponent) > 16:
            return self._lone(term)
        if exponent % 1 and (base.scale != 1 or list(base.powers.values()) != [1]):  # √(x²) is not x
            base = Product(Fraction(1), {self._factor(self._written(inside)): Fraction(1)})
        return _collected([_raised(base, exponent)])

    def _function(self, term: Apply) -> Sum:
        """What the user wrote stays as it is. Only where an adjoint goes in are the operands simplified."""
        if not self._moves(term):
            return self._lone(term)
        outside, args = _ONE, []
        for slot, arg in enumerate(term.args):
            shape, inside = np.shape(self._value(arg)), self._shortest(self._sum(arg))
            if term.op in _LINEAR and (slot == 0 or term.op in ("matmul", "outer")):
                if not inside:
                    return []
                if term.op in ("sum", "mean"):
                    return self._total(term, inside, shape)
                if len(inside) == 1 and (parted := _parted(inside[0], lambda x: not x.shape))[1].powers:
                    outside, inside = _times(outside, parted[0]), [parted[1]]
            written = self._written(inside)
            args.append(written if term.op == "scatter" and not self._shape(inside) else self.fitted(written, shape))
        whole: Term = replace(term, args=tuple(args))
        return [_times(outside, self._lone(self._without_turns(whole))[0])]

    def _without_idle_parts(self, term: Term) -> Term:
        if (
            isinstance(term, Apply)
            and term.op == "reshape"
            and np.shape(self._value(term.args[0])) == np.shape(self._value(term))
        ):
            return term.args[0]
        return term if self._moves(term) else self._without_turns(term)

    def _without_turns(self, term: Term) -> Term:
        if isinstance(term, Apply) and term.op == "transpose" and not term.settings:
            inner = term.args[0]
            if isinstance(inner, Apply) and all(np.ndim(self._value(arg)) > 1 for arg in inner.args):
                return _turned(inner)
        return term

    def _total(self, term: Apply, inside: Sum, shape: Shape) -> Sum:
        """Σ(c × x) is c × Σx, and Σc is n × c."""
        if not self._shape(inside):
            count = math.prod(shape[axis] for axis in axes(term.settings.get("dim"), len(shape)))
            return _scaled(inside, count if term.op == "sum" else 1)
        outside, rest = _parted(self._product(inside), lambda factor: not factor.shape)
        total = replace(term, args=(self.fitted(self._written([rest]), shape),))
        if isinstance(data := total.args[0], Slot) and data.index in self._fixed and np.all(self._value(total) == 1):
            return [outside]  # a target that is one-hot
        return [_times(outside, self._lone(total)[0])]

    def _moves(self, term: Term) -> bool:
        if isinstance(term, Apply):
            return any(map(self._moves, term.args))
        return isinstance(term, Slot) and term.index in self._moving

    def _shape(self, inside: Sum) -> Shape:
        return np.broadcast_shapes(*(factor.shape for product in inside for factor in product.powers))

    def _factor(self, term: Term) -> Factor:
        if (key := fingerprint(term)) not in self._factors:
            self._factors[key] = Factor(term, np.shape(self._value(term)), self._moves(term))
        return self._factors[key]

    def _lone(self, term: Term) -> Sum:
        return [Product(Fraction(1), {self._factor(term): Fraction(1)})]

    def _product(self, inside: Sum) -> Product:
        """A sum as one product, in brackets if it must be. (1 − s) and (s − 1) are one factor."""
        if len(inside) < 2:
            return inside[0] if inside else Product(Fraction(0), {})
        for sign in (1, -1):
            if (key := _key(_scaled(inside, sign))) in self._factors:
                return Product(Fraction(sign), {self._factors[key]: Fraction(1)})
        sign = -1 if all(product.scale < 0 for product in inside) else 1
        inside = _scaled(inside, sign)
        term = self._written(inside)
        self._factors[_key(inside)] = factor = Factor(term, self._shape(inside), self._moves(term), inside)
        return Product(Fraction(sign), {factor: Fraction(1)})

    # Choosing among equal sums

    def _shortest(self, inside: Sum) -> Sum:
        ways = [self._factored(inside), inside]
        if (expanded := _expanded(inside)) is not None:
            ways += [self._factored(expanded), expanded]
        if len(inside) > 1 and (over_one_divisor := self._factored(inside, divisors=True)):
            ways.append(over_one_divisor)
        for long, short in self._abbreviations:
            ways += [
                [_times(_times(way[0], _raised(long, -1)), short)]
                for way in ways
                if len(way) == 1 and _holds(way[0], long)
            ]
        return min(ways, key=lambda way: size(self._written(way)))

    def _factored(self, inside: Sum, divisors: bool = False) -> Sum:
        """With what all its products share in front. With `divisors`, over their common denominator."""
        if len(inside) < 2:
            return inside
        shared: dict[Factor, Scale] = {}
        for factor in dict.fromkeys(factor for product in inside for factor in product.powers):
            powers = [product.powers.get(factor, 0) for product in inside]
            shared[factor] = min(powers) if divisors or min(powers) >= 0 else min(max(powers), 0)
        scales = {abs(product.scale) for product in inside}
        common = Product(scales.pop() if len(scales) == 1 else Fraction(1), {x: n for x, n in shared.items() if n})
        rest = _collected([_times(product, _raised(common, -1)) for product in inside])
        if divisors and (expanded := _expanded(rest)) is not None:
            rest = self._factored(expanded)
        return _collected([_times(common, self._product(rest))])

    # From a sum of products to a term

    def _written(self, inside: Sum) -> Term:
        if not inside:
            return as_term(0)
        lead = next((product for product in inside if product.scale > 0), inside[0])  # b − a, not −a + b
        term = self._written_product(lead)
        for product in (product for product in inside if product is not lead):
            size_alone = self._written_product(product._replace(scale=abs(product.scale)))
            term = term - size_alone if product.scale < 0 else term + size_alone
        return term

    def _written_product(self, product: Product) -> Term:
        """The number first, then the adjoint, then single numbers, then tensors, and all over one divisor."""
        scale = product.scale
        ordered = sorted(product.powers.items(), key=lambda pair: (bool(pair[0].shape), not pair[0].is_moving_name))
        above: list[Term] = []
        for factor, power in ordered:
            if scale < 0 and power == 1 and factor.inside and any(part.scale < 0 for part in factor.inside):
                scale, term = -scale, self._written(_scaled(factor.inside, -1))  # o − t, not −(t − o)
                above.append(term)
            elif power > 0:
                above.append(_to_the(factor.term, power))
        below = [_to_the(factor.term, -power) for factor, power in ordered if power < 0]
        top, bottom = (abs(scale.numerator), scale.denominator) if isinstance(scale, Fraction) else (abs(scale), 1)
        above = [as_term(float(f"{top:.15g}"))] * (top != 1 or not above) + above
        below = [as_term(bottom)] * (bottom != 1) + below
        if scale < 0:
            above[0] = Number(-above[0].value, True) if isinstance(above[0], Number) else -above[0]
        term = reduce(Term.__mul__, above)
        return term / reduce(Term.__mul__, below) if below else term


def _scale(number: float) -> Scale:
    if not abs(number) < 1e9:
        return number
    simple = Fraction(number).limit_denominator(1000)
    is_typed_decimal = simple.denominator > 2 and float(f"{number:.8g}") == number
    return simple if float(simple) == number and not is_typed_decimal else number


def _to_the(term: Term, power: Scale) -> Term:
    return term if power == 1 else apply("sqrt", term) if power == 0.5 else term ** float(power)


def _key(inside: Sum) -> Hashable:
    return frozenset((product.scale, frozenset(product.powers.items())) for product in inside)


def _scaled(inside: Sum, scale: int) -> Sum:
    return [product._replace(scale=product.scale * scale) for product in inside if scale]


def _times(left: Product, right: Product) -> Product:
    powers = dict(left.powers)
    for factor, power in right.powers.items():
        powers[factor] = powers.get(factor, 0) + power
    return Product(left.scale * right.scale, {factor: power for factor, power in powers.items() if power})


def _raised(product: Product, exponent: Scale | int) -> Product:
    scale = product.scale if product.scale == 1 else product.scale ** int(exponent)
    return Product(scale, {factor: power * exponent for factor, power in product.powers.items() if exponent})


def _holds(product: Product, part: Product) -> bool:
    return all(product.powers.get(factor, 0) / power >= 1 for factor, power in part.powers.items())


def _turned(term: Term) -> Term:
    """(Aᵀ)ᵀ is A, and (Aᵀ B)ᵀ is Bᵀ A."""
    match term:
        case Apply("transpose", (matrix,), settings) if not settings:
            return matrix
        case Apply("matmul", (left, right)) if size(turned := _turned(right) @ _turned(left)) <= size(term):
            return turned
    return transposed(term)


def _parted(product: Product, goes_out: Callable[[Factor], bool]) -> tuple[Product, Product]:
    outside = {factor: power for factor, power in product.powers.items() if goes_out(factor)}
    rest = {factor: power for factor, power in product.powers.items() if factor not in outside}
    return Product(product.scale, outside), Product(Fraction(1), rest)


def _collected(products: Sum) -> Sum:
    """Products of the same factors become one."""
    alike: dict[Hashable, Product] = {}
    for product in products:
        earlier = alike.get(key := frozenset(product.powers.items()))
        alike[key] = earlier._replace(scale=earlier.scale + product.scale) if earlier else product
    return [product for product in alike.values() if product.scale]


def _expanded(inside: Sum) -> Sum | None:
    """With every bracket multiplied out that is not under a division or a root. None if that is too long."""
    result: Sum = []
    for product in inside:
        parts = [Product(product.scale, {})]
        for factor, power in product.powers.items():
            opens = factor.inside is not None and power in (1, 2, 3)
            bracket = _expanded(factor.inside or []) if opens else [Product(Fraction(1), {factor: power})]
            for _ in range(int(power) if opens else 1):
                if bracket is None or len(parts) * len(bracket) > _MOST_PRODUCTS:
                    return None
                parts = _collected([_times(left, right) for left in parts for right in bracket])
        result += parts
    return _collected(result)
