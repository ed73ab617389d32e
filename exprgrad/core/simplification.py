"""Dropping what nobody would write: × 1, + 0, double negatives, and branches that are never taken."""

from dataclasses import replace

from exprgrad.core.rules import RULES, evaluate
from exprgrad.core.terms import Apply, Number, Symbol, Term, as_term, rewrite

ZERO, ONE = as_term(0), as_term(1)
_ZERO_FOR_ZERO = ("multiply", "divide", "mask", "sum", "reshape")  # if their first operand is 0


def simplify(term: Term) -> Term:
    """The same value in fewer operations. Minus signs move outward, where a sum can absorb them."""
    return rewrite(term, _simpler)


def is_number(term: Term, value: float) -> bool:
    return isinstance(term, Number) and term.value == value


def is_constant(term: Term) -> bool:
    """Whether a term is a single number, such as 2/√π, whatever the inputs are."""
    if isinstance(term, Apply):
        return term.op in RULES and RULES[term.op].elementwise and all(map(is_constant, term.args))
    return isinstance(term, Number | Symbol)


def is_comparison(term: Term) -> bool:
    return isinstance(term, Apply) and term.op in RULES and RULES[term.op].form.kind == "comparison"


def unsigned(term: Term) -> tuple[bool, Term]:
    """Whether a term has a minus sign in front, and the term without it."""
    if isinstance(term, Apply) and term.op == "negate":
        return True, term.args[0]
    return (True, ONE) if is_number(term, -1) else (False, term)


def negated(term: Term) -> Term:
    if isinstance(term, Number):
        return Number(0.0 - term.value, term.exact)
    negative, size = unsigned(term)
    return size if negative else -term


def _simpler(term: Term) -> Term:
    if not isinstance(term, Apply):
        return term
    if term.name:
        simpler = _simpler(replace(term, name=None))
        return replace(simpler, name=term.name) if isinstance(simpler, Apply) and not simpler.name else simpler
    op, args = term.op, term.args
    is_arithmetic = op in ("plus", "minus", "multiply") and all(isinstance(arg, Number) for arg in args)
    if is_arithmetic or (is_comparison(term) and is_constant(term)):
        return as_term(float(evaluate(term)))
    if op in _ZERO_FOR_ZERO and is_number(args[0], 0):
        return ZERO
    if op == "negate":
        return negated(args[0])
    if op in ("plus", "minus"):
        return _sum(args[0], args[1] if op == "plus" else negated(args[1]))
    if op in ("multiply", "divide", "mask"):
        return _product(term)
    if op == "power" and is_number(args[1], 1):
        return args[0]
    if op == "where" and isinstance(args[0], Number):
        return args[1] if args[0].value else args[2]
    if op == "broadcast" and isinstance(args[0], Apply) and args[0].op == "reshape" and is_constant(args[0].args[0]):
        return replace(term, args=args[0].args)
    return term


def _sum(left: Term, right: Term) -> Term:
    if is_number(left, 0) or is_number(right, 0):
        return right if is_number(left, 0) else left
    (left_negative, left), (right_negative, right) = unsigned(left), unsigned(right)
    if isinstance(right, Number) and right.value < 0:
        right_negative, right = True, negated(right)
    if left_negative:
        return -(left + right) if right_negative else right - left
    return left - right if right_negative else left + right


def _product(term: Apply) -> Term:
    op = term.op
    (left_negative, left), (right_negative, right) = map(unsigned, term.args)
    if op != "divide" and is_number(right, 0):
        return ZERO
    if is_number(right, 1):
        size = left
    elif is_number(left, 1) and (op == "multiply" or (op == "mask" and is_comparison(right))):
        size = right
    elif op == "multiply" and isinstance(right, Apply) and right.op == "divide" and is_number(right.args[0], 1):
        size = left / right.args[1]
    else:
        size = replace(term, args=(left, right))
    return negated(size) if left_negative != (right_negative and op != "mask") else size
