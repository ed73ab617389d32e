"""What a rule is, and how a term is evaluated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.errors import ExprgradError
from exprgrad.core.terms import (
    CALL,
    CONSTANTS,
    NO_SETTINGS,
    Apply,
    Form,
    Number,
    Settings,
    Shape,
    Slot,
    Symbol,
    Term,
)

Bound = tuple[Sequence[Any], Settings]  # a call's arguments, sorted into operands and settings


class Site(NamedTuple):
    """One application of an operation: what a rule may look at to choose its formula."""

    shapes: Sequence[Shape]  # of the operands
    shape: Shape  # of the result
    settings: Settings = NO_SETTINGS
    literals: Mapping[int, float] = {}  # the operands that are plain numbers, by slot
    values: Sequence[Any] | None = None  # of the operands; None asks for a formula that holds everywhere


class Case(NamedTuple):
    """Where an operation is not smooth or not defined, and what to tell the reader about it."""

    when: Term
    says: str
    partials: Sequence[Term | float | None] = ()  # PyTorch's choice there, if the formula gives another


@dataclass(frozen=True, eq=False)
class Rule:
    """One operation. Operands go by position, settings by keyword."""

    name: str
    compute: Callable[..., Any] | None = None  # on numpy arrays
    form: Form = CALL
    torch: str | Callable[..., Any] = ""  # PyTorch's name for it if that differs, or the function itself
    aliases: tuple[str, ...] = ()  # other names, in formulas and in PyTorch
    typed: bool = True  # False for what only rules and recorded functions use

    # An elementwise operation states its partials, which serve both modes.
    arity: int = 0
    partials: Sequence[Term] | Callable[[Site], Sequence[Term]] | None = None
    options: Settings = field(default_factory=dict)  # further arguments, at the values the rule holds for

    # A tensor operation states each operand's contribution, and its result's tangent.
    pullback: Callable[[Site], Sequence[Term | None]] | None = None
    pushforward: Callable[[Site, Sequence[Term | None]], Term | None] | None = None

    signature: Callable[..., Bound] | None = None  # for what takes more than its operands
    kinks: tuple[Case, ...] = ()
    domain: tuple[Case, ...] = ()  # why a finite operand may give NaN or infinity

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    @property
    def elementwise(self) -> bool:
        return self.arity > 0

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Bound:
        """Sort a call's arguments into operands and settings. TypeError means the rule does not cover it."""
        if self.signature:
            return self.signature(*args, **keywords)
        operands, rest = list(args[: self.arity]), dict(keywords)
        for name in ("input", "other", "exponent"):
            if name in rest:
                operands.append(rest.pop(name))
        rest.update(zip(self.options, args[self.arity :], strict=False))
        if len(operands) != self.arity or len(args) > self.arity + len(self.options):
            raise TypeError(f"it takes {self.arity} argument{'s' * (self.arity > 1)}")
        for name, value in rest.items():
            if name != "inplace" and (name not in self.options or value != self.options[name]):
                raise TypeError(f"it has no rule for {name}={value!r}")
        return operands, NO_SETTINGS


RULES: dict[str, Rule] = {}
INPUT = Rule("input", typed=False)


@cache
def unknown_rule(name: str) -> Rule:
    """Stands for an operation that is not in the table. Its numbers are still measured."""
    return Rule(name, typed=False)


class NotComputable(ExprgradError):
    """A term holds an operation that only PyTorch, or the program that defined it, can run."""


def evaluate(term: Term, slots: Sequence[Any] = ()) -> Any:
    """The value of `term`, with slots[i] in Slot(i). NaN and infinity are values like any other."""
    with np.errstate(all="ignore"):
        return _value(term, slots)


def _value(term: Term, slots: Sequence[Any]) -> Any:
    if isinstance(term, Slot):
        return slots[term.index]
    if isinstance(term, Number):
        return term.value
    if isinstance(term, Symbol):
        return CONSTANTS[term.base]
    assert isinstance(term, Apply)
    compute = RULES[term.op].compute if term.op in RULES else None
    if compute is None:
        raise NotComputable(f"The operation {term.op} is not defined here. Define it with exprgrad.define.")
    return compute(*(_value(arg, slots) for arg in term.args), **term.settings)
