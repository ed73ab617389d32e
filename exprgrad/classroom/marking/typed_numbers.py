"""A number as a student types it, with how finely it is written: 0.693, −0,284, 1/2, cos(5), 4.4×10⁻⁴ or [1, 2]."""

import datetime
import math
import numbers
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.errors import ExprgradError
from exprgrad.core.rules import evaluate
from exprgrad.core.terms import Apply, Number, Term, Value
from exprgrad.notation.answer_grammar import DATE, Tree
from exprgrad.notation.typed_answers import Wanted, numbers_wanted, read_answer

ALL_DECIMALS = 12  # what an exact answer such as 1/3 counts as


class Written(NamedTuple):
    """Each field of a vector or a matrix is an array."""

    value: Any
    decimals: Any  # the place of the last digit: 2 for 0.69, and −1 for 10
    is_long: Any = False  # it has digits enough, though not two decimals: 11.7, 4316 or 4.85e8


def is_blank(answer: object) -> bool:
    return answer is None or (isinstance(answer, str) and not answer.strip(" \t\n\xa0\u200b_?'"))


def read_number(answer: object, truth: Value) -> Written:
    """`truth` gives the shape, and its size settles whether 1,716 has a decimal comma."""
    shape = np.shape(truth)
    trees = _trees(answer, numbers_wanted(shape, bool(np.all(np.abs(truth) >= 1000))))
    fields = zip(*map(_written, trees), strict=True)
    return Written(*(np.reshape(field, shape) if shape else field[0] for field in fields))


def read_formula(answer: object, wanted: Wanted, names: Mapping[str, Term]) -> Term:
    """A local derivative, such as 1 − v3² or 1 if v3 > 0 else 0. Each name stands for its term."""
    return _term(_trees(answer, wanted)[0], names)


def _trees(answer: Any, wanted: Wanted) -> list[Tree]:
    if isinstance(answer, datetime.date | datetime.time):
        raise ExprgradError(DATE)
    if hasattr(answer, "tolist"):  # from numpy or PyTorch
        answer = answer.tolist()
    if isinstance(answer, bool) or not isinstance(answer, str | list | tuple | numbers.Real | Decimal):
        raise ExprgradError("It is not a number.")
    return read_answer(_listed(answer), wanted)


def _listed(entries: Any) -> str:
    if isinstance(entries, list | tuple):
        return f"[{', '.join(map(_listed, entries))}]"
    return str(entries)


def _term(tree: Tree, names: Mapping[str, Term]) -> Term:
    head, *parts = tree
    if head in ("number", "name"):
        return Number(float(parts[0])) if head == "number" else names[parts[0]]
    term = Apply(head, tuple(_term(part, names) for part in parts))
    return Number(float(evaluate(term))) if all(isinstance(arg, Number) for arg in term.args) else term


def _written(tree: Tree) -> Written:
    value, (head, text, *_) = float(evaluate(_term(tree, {}))), tree[1] if tree[0] == "negate" else tree
    if head != "number":
        written = (_decimals(float(number)) for number in _numbers_in(tree) if "." in number)
        return Written(value, max(written, default=ALL_DECIMALS))
    decimals = _decimals(value)
    digits = math.floor(math.log10(abs(value))) + 1 + decimals if value and math.isfinite(value) else 0
    # A whole number may well be meant as exact, so it takes a digit more to pass for a rounded one.
    return Written(value, decimals, decimals < 2 and digits >= (3 if decimals == 1 or "e" in text.lower() else 4))


def _numbers_in(tree: Tree) -> Iterator[str]:
    for part in tree[1:]:
        yield from _numbers_in(part) if isinstance(part, list) else [part]


def _decimals(value: float) -> int:
    """Spreadsheets pad 0.69 to 0.690, and binary fractions turn it into 0.6899999976."""
    if not value or not math.isfinite(value):
        return 0
    places = range(-math.floor(math.log10(abs(value))), ALL_DECIMALS)
    return next((x for x in places if abs(round(value, x) - value) <= 1e-7 * abs(value)), ALL_DECIMALS)
