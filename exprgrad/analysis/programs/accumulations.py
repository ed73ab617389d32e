"""The reverse sweep as lines of a program: for each use that matters, the formula of its contribution."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from exprgrad.core.derivatives import formulas_of, pullbacks, site_of, slot_values
from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal
from exprgrad.core.rules import evaluate
from exprgrad.core.simplification import is_number, simplify
from exprgrad.core.terms import Apply, Slot, Term, rewrite
from exprgrad.core.trace import Step, TraceData, Use


class NoFormula(ExprgradError):
    """A step's derivative is known to PyTorch alone."""

    def __init__(self, step: Step) -> None:
        self.cause = f"{step.name} is the result of {step.op}, for which the rules table has no formula."
        way_out = "Write it with simpler operations, or add it with exprgrad.define and give its partials as formulas."
        super().__init__(f"{self.cause} {way_out}")


class Accumulation(NamedTuple):
    """One line of the backward pass: v̄ᵢ += formula."""

    use: Use
    formula: Term | None  # a pattern with the consumer's slots, [*operands, SEED, OUT]
    adds: bool  # whether the adjoint has been written before


def accumulations(trace: TraceData, wanted: Collection[int], everywhere: bool = True) -> Iterator[Accumulation]:
    """The lines that lead to the adjoints of the `wanted` steps, without those that add 0.

    With `everywhere`, the formulas hold at any point, kinks included. Otherwise they are the table's.
    """
    active = trace.downstream(wanted)
    written = {output.position for output in trace.outputs}
    known: dict[object, Sequence[Term | None]] = {}
    for use in trace.sweep:
        if use.position in active and use.consumer_position in written:
            step = trace.steps[use.consumer_position]
            kind = _kind(step) if everywhere or not step.rule.kinks else step.position
            if kind not in known:
                known[kind] = _contributions(trace, step, everywhere)
            formula = known[kind][use.slot]
            if formula is None or not is_number(formula, 0):
                yield Accumulation(use, formula, use.position in written)
                written.add(use.position)


def _kind(step: Step) -> object:
    """Steps on single numbers with the same rule and the same literals have the same formulas."""
    if step.shape or not step.rule.elementwise:
        return step.position
    return step.rule, *[(x.value, id(x.written)) if isinstance(x, Literal) else None for x in step.operands]


def _contributions(trace: TraceData, step: Step, everywhere: bool) -> list[Term | None]:
    formulas = formulas_of(trace, step).pullbacks
    if everywhere and any(formulas):
        formulas = pullbacks(step.rule, site_of(trace, step)._replace(values=None))
    values = slot_values(trace, step, step.adjoint)

    def without_idle_reshape(part: Term) -> Term:
        if isinstance(part, Apply) and part.op in ("reshape", "broadcast"):
            before, after = (np.shape(evaluate(term, values)) for term in (part.args[0], part))
            return part.args[0] if before == after else part
        return part

    return [formula and with_literals(rewrite(formula, without_idle_reshape), step) for formula in formulas]


def with_literals(pattern: Term, step: Step) -> Term:
    """A pattern with the step's plain numbers worked in, and simplified."""

    def filled(part: Term) -> Term:
        if isinstance(part, Slot) and 0 <= part.index < len(step.operands):
            operand = step.operands[part.index]
            if isinstance(operand, Literal) and not operand.shape:
                return operand.term
        return part

    return simplify(rewrite(pattern, filled))
