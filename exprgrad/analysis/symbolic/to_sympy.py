"""A trace as a sympy expression."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from exprgrad.analysis.costs.counts import count_text
from exprgrad.core.errors import ExprgradError, import_extra
from exprgrad.core.recording import Literal
from exprgrad.core.rules import INPUT
from exprgrad.core.terms import Apply, Number, Symbol, Term
from exprgrad.core.trace import Step, TraceData
from exprgrad.notation.notes import needed_steps

LARGEST_WRITTEN_OUT = 100_000
_MOST_PRECISE_STEPS = 2000
_SAME_NAME = "exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sign".split()  # noqa: SIM905
FUNCTIONS = {name: name for name in _SAME_NAME} | {"ln": "log", "abs": "Abs", "max": "Max", "min": "Min"}
RELATIONS = {
    "greater": "Gt",
    "greater_equal": "Ge",
    "less": "Lt",
    "less_equal": "Le",
    "equal": "Eq",
    "not_equal": "Ne",
}


def import_sympy() -> Any:
    return import_extra("sympy", "sympy", "Converting to or from sympy")


@cache
def _operations() -> dict[str, Callable[..., Any]]:
    sympy = import_sympy()

    def where(test: Any, a: Any, b: Any) -> Any:
        is_indicator = isinstance(test, sympy.Piecewise) and [piece.expr for piece in test.args] == [1, 0]
        return sympy.Piecewise((a, test.args[0].cond if is_indicator else sympy.Ne(test, 0)), (b, True))

    def indicator(relation: Any) -> Callable[..., Any]:
        return lambda a, b: sympy.Piecewise((1, relation(a, b)), (0, True))

    return {
        **{name: getattr(sympy, theirs) for name, theirs in FUNCTIONS.items()},
        **{name: indicator(getattr(sympy, theirs)) for name, theirs in RELATIONS.items()},
        **{"plus": operator.add, "minus": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
        **{"power": operator.pow, "negate": operator.neg, "copy": operator.pos, "constant": operator.pos},
        "sqrt": sympy.sqrt,
        "log2": lambda a: sympy.log(a, 2),
        "log10": lambda a: sympy.log(a, 10),
        "sigmoid": lambda a: 1 / (1 + sympy.exp(-a)),
        "softplus": lambda a: sympy.log(1 + sympy.exp(a)),
        "relu": lambda a: sympy.Max(a, 0),
        "clamp": lambda a, low, high: sympy.Min(sympy.Max(a, low), high),
        "where": where,
        "mask": lambda a, test: where(test, a, 0),
    }


def _outputs(trace: TraceData, inputs: Callable[[Step], Any], digits: int = 15) -> list[Any]:
    """The steps, applied by sympy to what stands for the inputs."""
    sympy, operations = import_sympy(), _operations()

    def number(term: Term) -> Any:
        if isinstance(term, Apply):
            return operations[term.op](*map(number, term.args))
        if isinstance(term, Symbol):
            return sympy.pi if term.base == "π" else sympy.E
        assert isinstance(term, Number)
        value = float(term.value)
        return sympy.Integer(value) if value.is_integer() and abs(value) < 1e6 else sympy.Float(value, digits)

    made: dict[int, Any] = {}
    for step in (trace.steps[at] for at in sorted(needed_steps(trace))):
        if not isinstance(step.value, float) or (step.rule is not INPUT and step.op not in operations):
            what = f"the result of {step.op}" if isinstance(step.value, float) else "a tensor"
            raise ExprgradError(f"Only built-in operations on single numbers go to sympy, and {step.name} is {what}.")
        operands = [number(x.written or Number(x.value)) if isinstance(x, Literal) else made[x] for x in step.operands]
        if step.rule is INPUT:
            made[step.position] = inputs(step)
        elif not math.isfinite(step.value) and all(operand.is_number for operand in operands):
            made[step.position] = sympy.Float(step.value)  # sympy would work out 9^9^9 to its last digit
        else:
            made[step.position] = operations[step.op](*operands)
    return [made[output.position] for output in trace.outputs]


def expressions_of(trace: TraceData, real: bool) -> list[Any]:
    sizes: list[int] = []
    for step in trace.steps:
        sizes.append(bool(step.operands) + sum(sizes[x] for x in step.operands if isinstance(x, int)))
    if (size := max(sizes[output.position] for output in trace.outputs)) > LARGEST_WRITTEN_OUT:
        raise ExprgradError(
            f"Written out for sympy, this has {count_text(size)} operations, and the limit is "
            f"{LARGEST_WRITTEN_OUT:,}. Convert a part of it. swell() shows where it grows."
        )
    assumptions = {"real": True} if real else {}
    try:
        return _outputs(trace, lambda step: import_sympy().Symbol(step.label, **assumptions))
    except RecursionError:
        raise ExprgradError("The expression is nested too deeply for sympy. Convert a part of it.") from None
    except (TypeError, ValueError) as error:
        raise ExprgradError(f"sympy cannot hold this expression: {error}") from None


def precise_slope(trace: TraceData, by: Step) -> Any:
    """The derivative to some 40 digits, as a central difference with 100. None where sympy cannot run the steps."""
    if trace.remarks or len(trace.steps) > _MOST_PRECISE_STEPS:
        return None

    def objective(h: Any) -> Any:
        values = _outputs(trace, lambda step: import_sympy().Float(step.value, 100) + h * int(step is by), digits=100)
        return sum(
            import_sympy().Float(out.seed, 100) * value for out, value in zip(trace.outputs, values, strict=True)
        )

    try:
        h = import_sympy().Float("1e-30", 100) * (abs(by.value) or 1)
        slope = ((objective(h) - objective(-h)) / (2 * h)).evalf(50)
    except (ExprgradError, TypeError, ValueError):
        return None
    return slope if slope.is_real and slope.is_finite else None
