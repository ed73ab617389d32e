"""A trace's steps, continued by further operations that compute its derivatives."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from exprgrad.analysis.programs.accumulations import NoFormula, accumulations, with_literals
from exprgrad.core.derivatives import pushforward, site_of
from exprgrad.core.recording import Literal, Operand, Operation
from exprgrad.core.rules import RULES, evaluate
from exprgrad.core.simplification import ONE, ZERO, is_constant, is_number, negated, simplify, unsigned
from exprgrad.core.terms import Apply, Number, Shape, Slot, Term, Value, apply, rewrite, substitute
from exprgrad.core.trace import Step, TraceData
from exprgrad.core.values import shaped


@dataclass(slots=True, eq=False)
class _Tensor(Term):
    """A constant tensor inside a term."""

    literal: Literal


class Extension:
    """The first operations are the trace's steps. Nothing is computed twice, so the rest share their values.

    In the terms here, Slot(i) is the result of operation i.
    """

    def __init__(self, trace: TraceData) -> None:
        self.trace = trace
        self.operations = [Operation(step.rule, step.operands, step.settings) for step in trace.steps]
        self._positions = {_key(operation): at for at, operation in enumerate(self.operations)}

    def adjoints(self, wanted: Sequence[int]) -> list[Operand]:
        """Reverse mode: v̄ᵢ = Σⱼ v̄ⱼ ∂vⱼ/∂vᵢ, with operations in place of numbers."""
        steps = self.trace.steps
        adjoints: dict[int, Term] = {}
        for _, at, seed in self.trace.outputs:
            adjoints[at] = self._computed(adjoints.get(at, ZERO) + _constant(seed, steps[at].shape))
        for use, formula, _ in accumulations(self.trace, wanted):
            step = steps[use.consumer_position]
            if formula is None:
                raise NoFormula(step)
            slots = [*self._operands(step), adjoints[step.position], Slot(step.position)]
            contribution = substitute(rewrite(formula, _with_quotient_reused), slots)
            adjoints[use.position] = self._computed(adjoints.get(use.position, ZERO) + contribution)
        return [self.operand(adjoints.get(at) or _constant(0.0, steps[at].shape)) for at in wanted]

    def tangents(self, source: int, among: Collection[int]) -> list[Term]:
        """Forward mode, which applies the rules in the order of symbolic differentiation. One term for each step."""
        dots: list[Term] = []
        for step in self.trace.steps:
            given = [dots[x] if isinstance(x, int) else ZERO for x in step.operands]
            moving = [step.position in among and not is_number(dot, 0) for dot in given]
            formula = pushforward(step.rule, site_of(self.trace, step), moving)
            if formula is None:
                raise NoFormula(step)
            dot = substitute(with_literals(formula, step), [*self._operands(step), *given, Slot(step.position)])
            dots.append(ONE if step.position == source else self._computed(dot))
        return dots

    def operand(self, term: Term) -> Operand:
        """Where the value of a term is, after adding the operations that it still needs."""
        if isinstance(term, Slot):
            return term.index
        if isinstance(term, _Tensor):
            return term.literal
        if is_constant(term):
            return Literal(float(evaluate(term)), written=None if isinstance(term, Number) else term)
        assert isinstance(term, Apply)
        operation = Operation(RULES[term.op], [self.operand(arg) for arg in term.args], term.settings)
        at = self._positions.setdefault(_key(operation), len(self.operations))
        if at == len(self.operations):
            self.operations.append(operation)
        return at

    def _computed(self, term: Term) -> Term:
        """The term as one result. A minus sign stays outside, since a later sum may absorb it."""
        negative, size = unsigned(simplify(term))
        if isinstance(size, Apply) and isinstance(at := self.operand(size), int):
            size = Slot(at)
        return negated(size) if negative else size

    def _operands(self, step: Step) -> list[Term]:
        return [Slot(x) if isinstance(x, int) else _Tensor(x) for x in step.operands]


def _constant(value: Value, shape: Shape) -> Term:
    if not shape:
        return Number(value, exact=True)
    array = shaped(value, shape)
    if array.size and (array == array.flat[0]).all():
        return apply("broadcast", float(array.flat[0]), shape=shape)
    return _Tensor(Literal(value, shape))


def _with_quotient_reused(term: Term) -> Term:
    """s × a/b² is s/b × a/b: the other operand's contribution times the forward value, both of which exist."""
    match term:
        case Apply("multiply", (seed, Apply("divide", (a, Apply("power", (b, Number(2.0))))))):
            return (seed / b) * (a / b)
    return term


def _key(operation: Operation) -> Hashable:
    rule, operands, settings = operation.rule, operation.operands, operation.settings
    if "key" in settings:  # an index may hold arrays, which have no reliable text
        return object()
    same = [x if isinstance(x, int) or x.shape else repr(x.value) for x in operands]
    return rule, *same, repr(dict(settings))
