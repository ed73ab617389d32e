"""The ways in which each operation is used: x*y, x*2 and 2*x are three usages of one operation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from exprgrad.auditor.catalogue import ANYWHERE, OFF_ZERO, POSITIVE
from exprgrad.auditor.checks.trials import Bench
from exprgrad.auditor.engines.expressions import Computed, Expression, Given, Implementation
from exprgrad.auditor.oracle import agree

OPEN = None  # an operand that is an input
_PAIRS = ((3.0, 5.0), (0.5, -2.0), (-0.4, 1.25), (6.5, 0.5), (-2.0, -0.4), (0.0, 3.0), (3.0, 0.0), (3.0, 3.0))
_EXPONENTS = ((3, ANYWHERE), (2, ANYWHERE), (2.0, ANYWHERE), (-1, OFF_ZERO), (-2, OFF_ZERO), (0.5, POSITIVE))


@dataclass(eq=False)
class Usage:
    """`role` is "main", "number", "reflected", "constant", or with arrays "array", "axis", "broadcast" or "extra"."""

    operation: Implementation
    operands: tuple[Any, ...]  # OPEN, a number, or a constant that the engine holds
    points: Sequence[tuple[Any, ...]]  # each has a value for every open operand
    role: str = "main"
    passed: set[str] = field(default_factory=set)  # the stages
    failed: bool = False

    @property
    def name(self) -> str:
        return self.operation.known.name

    def on(self, *inputs: Expression) -> Computed:
        rest = iter(inputs)
        return self.operation(*(next(rest) if operand is OPEN else operand for operand in self.operands))

    def inputs(self, point: tuple[Any, ...], names: str = "xy") -> list[Given]:
        return [Given(name, value) for name, value in zip(names, point, strict=False)]

    def at(self, point: tuple[Any, ...]) -> Computed:
        return self.on(*self.inputs(point))

    @cached_property
    def alone(self) -> Computed:
        return self.at(self.points[0])


def singly(points: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [(point,) for point in points]


def scalar_usages(bench: Bench, operation: Implementation) -> Iterator[Usage]:
    known = operation.known
    if known.arity == 1:
        if meant := _as_meant(bench, operation):
            yield Usage(meant, (OPEN,), singly(known.points))
    elif known.name == "**":
        for exponent, points in (*_EXPONENTS, (1, OFF_ZERO), (0, OFF_ZERO)):
            yield Usage(operation, (OPEN, exponent), singly(points), "number")
        yield Usage(operation, (OPEN, OPEN), [(3.0, 2.5), (0.5, -1.5), (1.25, 3.0)])
        if operation.arguments is None:
            yield from (Usage(operation, (base, OPEN), singly(ANYWHERE), "reflected") for base in (2, 2.0))
    elif not known.special:  # the larger or the smaller of two
        yield Usage(operation, (OPEN, OPEN), [(3.0, 5.0), (5.0, 3.0), (0.5, -2.0), (-0.4, 1.25)])
    else:
        pairs = [pair for pair in _PAIRS if pair[1] or known.name != "/"]
        yield Usage(operation, (OPEN, OPEN), pairs)
        yield from (Usage(operation, (OPEN, number), singly(OFF_ZERO[:3]), "number") for number in (2, 2.0))
        if operation.arguments is None:
            yield from (Usage(operation, (number, OPEN), singly(OFF_ZERO[:3]), "reflected") for number in (2, 2.0))
        if bench.interface.has_constants:
            constant = Given("c", 5.0, tracked=False)
            yield from (Usage(operation, pair, [(3.0,)], "constant") for pair in ((OPEN, constant), (constant, OPEN)))


def _as_meant(bench: Bench, operation: Implementation) -> Implementation | None:
    """The operation with the meaning that its values have. None if it may mean something that is not listed."""
    known, meanings = operation.known, operation.known.meanings
    if known.name == "log" and "ln" in bench.interface.operations:
        meanings += ("log10({a})", "log2({a})")
    if len(meanings) == 1:
        return operation
    errors = {}
    for meaning in meanings:
        candidate = replace(operation, meaning=meaning)
        formulas = [candidate(Given("x", point)) for point in known.points[:4]]
        pairs = [(bench.observe(f, backward=False).values.get(f), bench.oracle(f).value) for f in formulas]
        if any(got is None for got, _ in pairs):
            return operation
        if all(agree(got, right) for got, right in pairs):
            errors[candidate] = sum(abs(got.item() - right) for got, right in pairs if got is not None)
    return min(errors, key=errors.__getitem__) if errors else operation if known.name != "leaky_relu" else None
