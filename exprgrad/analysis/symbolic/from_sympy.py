"""A sympy expression as nodes."""

import math
from collections.abc import Mapping
from functools import cache, reduce
from typing import Any

from exprgrad.analysis.symbolic.to_sympy import import_sympy, sympy_function
from exprgrad.core.errors import ExprgradError, listed
from exprgrad.core.names import canonical
from exprgrad.core.rules import RULES
from exprgrad.nodes.leaves import Var
from exprgrad.nodes.node import Node, applied, as_node

_RECIPROCALS = {"cot": "tan", "sec": "cos", "csc": "sin", "coth": "tanh", "sech": "cosh", "csch": "sinh"}


def node_of(expression: Any, at: Mapping[Any, Any]) -> Node:
    sympy = import_sympy()
    values = {canonical(str(name)): value for name, value in at.items()}
    names = sorted({symbol.name for symbol in expression.free_symbols})
    if missing := [name for name in names if canonical(name) not in values]:
        raise ExprgradError(f"No value is given for {listed(missing)}. Pass it by name: at={{{missing[0]!r}: ...}}.")
    given = {name: values[canonical(name)] for name in names}
    leaves = {
        name: value
        if isinstance(value, Node)
        else Var(name, float(value) if isinstance(value, sympy.Number | sympy.NumberSymbol) else value)
        for name, value in given.items()
    }
    ours = {function: name for name, rule in RULES.items() if isinstance(function := sympy_function(rule), type)}

    def build(op: str, *operands: Any) -> Node:
        return applied(RULES[op], operands, {})

    def folded(op: str, parts: Any) -> Any:
        return reduce(lambda left, right: build(op, left, right), map(convert, parts))

    def add(total: Any, term: Any) -> Node:
        return (
            build("minus", total, convert(-term))
            if term.could_extract_minus_sign()
            else build("plus", total, convert(term))
        )

    @cache  # a part that occurs twice becomes one node with two uses
    def convert(part: Any) -> Any:
        if part.is_Symbol:
            return leaves[part.name]
        if getattr(part, "is_number", False) and part.is_extended_real:
            return float(part)
        if part.is_Add:
            first, *others = sorted(part.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
            return reduce(add, others, convert(first))
        if part.is_Mul and part.as_coeff_Mul()[0] == -1:
            return build("negate", convert(-part))
        if part.is_Mul or part.is_Pow:
            top, bottom = sympy.fraction(part, exact=True)
            if bottom != 1 and part not in (top, bottom):
                return build("divide", convert(top), convert(bottom))
        if part.is_Mul:
            return folded("multiply", part.as_ordered_factors())
        if part.is_Pow:
            return build("sqrt", convert(part.base)) if part.exp == sympy.S.Half else folded("power", part.args)
        if isinstance(part, sympy.Piecewise):
            otherwise: Any = math.nan
            for value, test in reversed(part.args):
                otherwise = (
                    convert(value) if test is sympy.true else build("where", convert(test), convert(value), otherwise)
                )
            return otherwise
        if isinstance(part, sympy.And | sympy.Or | sympy.Max | sympy.Min):
            return folded("min" if isinstance(part, sympy.And | sympy.Min) else "max", part.args)
        if isinstance(part, sympy.Heaviside):
            return build(
                "where",
                build("equal", convert(part.args[0]), 0),
                convert(part.args[1]),
                build("greater", convert(part.args[0]), 0),
            )
        if isinstance(part, sympy.ITE):
            return convert(part.to_nnf())
        if part.func.__name__ in _RECIPROCALS:
            return build("divide", 1, build(_RECIPROCALS[part.func.__name__], convert(part.args[0])))
        if part.func in ours and len(part.args) == RULES[ours[part.func]].arity:
            return build(ours[part.func], *map(convert, part.args))
        raise ExprgradError(
            f"There is no node for sympy's {part.func.__name__}. Rewrite it in elementary functions of real numbers: "
            "doit(), rewrite() and symbols with real=True may help."
        )

    try:
        return as_node(convert(expression))
    except RecursionError:
        raise ExprgradError("The sympy expression is nested too deeply. Convert a part of it.") from None
