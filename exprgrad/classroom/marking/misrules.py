"""A mistake as the formula that a student followed in place of a rule, and the parts of such formulas."""

from collections.abc import Iterator
from typing import NamedTuple

from exprgrad.core.terms import Apply, Term


class Misrule(NamedTuple):
    kind: str
    term: Term
    sentence: str


def parts_of(term: Term) -> Iterator[Term]:
    """The term and all that it is made of, from the outside in."""
    yield term
    for arg in term.args if isinstance(term, Apply) else ():
        yield from parts_of(arg)


def operations_in(term: Term, op: str | None = None) -> list[Apply]:
    return [part for part in parts_of(term) if isinstance(part, Apply) and op in (None, part.op)]
