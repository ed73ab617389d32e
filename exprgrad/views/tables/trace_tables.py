"""The tables of a trace, after Tables 2 and 3 of Baydin et al."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest

import numpy as np

from exprgrad.core.errors import shape_text
from exprgrad.core.rules import INPUT
from exprgrad.core.tangents import Tangents
from exprgrad.core.terms import Filled, Number, Slot, Term, Value, beside, equation, partial, phrase, separated
from exprgrad.core.trace import Step, Use
from exprgrad.notation import notes
from exprgrad.notation.statements import heading
from exprgrad.notation.symbols import Notation
from exprgrad.views.tables.grid import Cell, Column, Grid, Panel, Row

Cells = tuple[Cell, ...]

_FIRST, _SECOND, _THIRD, _FOURTH = map(Slot, range(4))
_IS = equation(None, _FIRST)
_IS_SUM = equation(None, _FIRST + _SECOND)
_NAMED = equation(_FIRST, _SECOND)
_CHAIN = beside(_FIRST, partial(_SECOND, _THIRD))  # v̄ⱼ ∂vⱼ/∂vᵢ
_IS_CHAIN, _IS_CHAIN_ADDED = equation(None, _CHAIN), equation(None, _FOURTH + _CHAIN)
_NAME = Column(align="right")


def _is(term: Term) -> Term:
    return Filled(_IS, (term,))


class TraceTables:
    """Builds a trace's grids. The paper's style leaves out each step's result and each use's contribution."""

    def __init__(self, notation: Notation, paper: bool, digits: int) -> None:
        self.notation, self.trace = notation, notation.trace
        self.paper, self.digits = paper, digits
        self.output_positions = {output.position for output in self.trace.outputs}
        self.steps = self.trace.steps[len(self.trace.inputs) :]
        self.equals = cache(lambda pattern: equation(None, pattern))
        self.equals_added = cache(lambda pattern, slot: equation(None, Slot(slot) + pattern))

    def primal(self) -> Grid:
        inputs = [*map(self._primal, self.trace.inputs), *self._constants()]
        sections = [[Row(cells) for cells in section] for section in (inputs, map(self._primal, self.steps))]
        results = [Row(cells, range(len(cells))) for cells in self._outputs()]
        return self._grid([], [*sections, results], notes.primal_notes(self.notation))

    def reverse(self) -> Grid:
        width = len(self._primal_panel().columns)
        columns = [_NAME, Column(joined=True, optional=True), Column(), *[Column()] * (not self.paper)]
        panel = Panel("Reverse Adjoint (Derivative) Trace", [*columns, Column(tone="adjoint")], "↑", shaded=True)
        blank_left, blank_right = (None,) * width, (None,) * len(panel.columns)
        bold = range(width, width + len(panel.columns))

        inputs = [Row(self._primal(step) + self._gradient(step), bold) for step in self.trace.inputs]
        inputs += [Row(cells + blank_right) for cells in self._constants()]
        steps = []
        for step in self.steps:
            # The panel is read from the bottom up, so a step's first use comes last.
            uses = self._adjoints(step, self.trace.uses_by[step.position][::-1])
            for left, right in zip_longest([self._primal(step)], uses):
                steps.append(Row((left or blank_left) + (right or blank_right)))
        outputs = [Row(left + right) for left, right in zip(self._outputs(), self._seeds(), strict=True)]
        return self._grid([panel], [inputs, steps, outputs], notes.reverse_notes(self.notation))

    def forward(self, tangents: Tangents) -> Grid:
        notation, width = self.notation, len(self._primal_panel().columns)
        columns = [_NAME, Column(joined=True), *self._working_columns("adjoint")]
        panel = Panel("Forward Tangent (Derivative) Trace", columns, "↓", shaded=True)
        dots = [Number(dot) for dot in tangents.values]

        inputs = [Row(self._primal(step) + self._tangent(step, dots)) for step in self.trace.inputs]
        inputs += [Row(cells + (None,) * len(columns)) for cells in self._constants()]
        steps = [Row(self._primal(step) + self._tangent(step, dots)) for step in self.steps]
        outputs = []
        for left, (name, at, _) in zip(self._outputs(), self.trace.outputs, strict=True):
            names = self._renaming(notation.tangent(notation.named(name)), notation.tangents[at])
            outputs.append(Row(left + names + self._working(None, dots[at]), range(width, width + len(columns))))
        return self._grid([panel], [inputs, steps, outputs], notes.forward_notes(notation, tangents))

    def _grid(self, panels: list[Panel], sections: list[list[Row]], remarks: list[str]) -> Grid:
        return Grid(heading(self.notation), [self._primal_panel(), *panels], sections, remarks, self.digits)

    # The primal panel

    def _primal_panel(self) -> Panel:
        return Panel("Forward Primal Trace", [_NAME, Column(joined=True), *self._working_columns("value")], "↓")

    def _working_columns(self, tone: str) -> list[Column]:
        return [Column(tone=tone)] if self.paper else [Column(optional=True), Column(tone=tone)]

    def _working(self, working: Term | None, result: Term) -> Cells:
        """The operation on numbers, and its result. A tensor shows its shape in place of the working."""
        if self.paper:
            return (working or _is(result),)
        if working is None and isinstance(result, Number) and isinstance(result.value, np.ndarray):
            return f"({shape_text(result.value.shape)})", _is(result)
        return working, _is(result)

    def _renaming(self, name: Term, step: Term) -> Cells:
        """name = step, unless the steps go by the user's names and the two are one."""
        spell = self.notation.speller
        return name, None if self.trace.names == "own" and spell(name) == spell(step) else _is(step)

    def _on_numbers(self, step: Step) -> bool:
        operand = self.trace.operand
        return (
            step.rule.elementwise
            and step.op != "constant"
            and type(step.value) is float
            and all(type(operand(x).value) is float for x in step.operands)
        )

    def _primal(self, step: Step) -> Cells:
        notation, at = self.notation, step.position
        name: Term = notation.symbols[at]
        if step.rule is INPUT:
            return self._renaming(name, notation.operation(step)) + self._working(None, notation.values[at])
        if step.label and step.label != step.name and at not in self.output_positions:
            name = Filled(_NAMED, (notation.named(step.label), name))
        pattern = self.equals(notation.formulas[at].operation)
        working = Filled(pattern, notation.operand_values(step)) if self._on_numbers(step) else None
        return name, Filled(pattern, notation.operand_symbols(step)), *self._working(working, notation.values[at])

    def _constants(self) -> Iterator[Cells]:
        for constant in self.trace.constants:
            yield self.notation.literal(constant), phrase(" constant"), *self._working(None, Number(constant.value))

    def _outputs(self) -> Iterator[Cells]:
        notation = self.notation
        for name, at, _ in self.trace.outputs:
            yield self._renaming(notation.named(name), notation.symbols[at]) + self._working(None, notation.values[at])

    # The reverse panel

    def _totals(self, before: Value | None, contribution: Value | None, total: Value | None) -> Cells:
        result = None if total is None else _is(Number(total))
        if self.paper:
            return (result,)
        if before is None or contribution is None:
            return None, result
        if isinstance(contribution, np.ndarray):
            return phrase("adds ", Number(contribution)), result
        return Filled(_IS_SUM, (Number(before), Number(contribution))), result

    def _gradient(self, step: Step) -> Cells:
        notation = self.notation
        names = self._renaming(notation.adjoint(notation.named(step.label or "")), notation.adjoints[step.position])
        return *names, None, *self._totals(None, None, step.adjoint)

    def _seeds(self) -> Iterator[Cells]:
        notation = self.notation
        totals: dict[int, Value] = {}
        rows = []
        for name, at, seed in reversed(self.trace.outputs):  # from the bottom up, like the rest of the panel
            given, before = notation.adjoint(notation.named(name)), totals.get(at)
            totals[at] = total = seed if before is None else before + seed
            names = self._renaming(notation.adjoints[at], given if before is None else notation.adjoints[at] + given)
            # The paper prints the seed in the middle column.
            rows.append(
                (*names, _is(Number(total)), None) if self.paper else (*names, None, *self._totals(before, seed, total))
            )
        return reversed(rows)

    def _adjoints(self, step: Step, uses: Sequence[Use]) -> Iterator[Cells]:
        notation, at = self.notation, step.position
        operands, seed, result = notation.operand_symbols(step), notation.adjoints[at], notation.symbols[at]
        for use in uses:
            adjoint, adds = notation.adjoints[use.position], use.before is not None
            chain = Filled(
                _IS_CHAIN_ADDED if adds else _IS_CHAIN, (seed, result, notation.symbols[use.position], adjoint)
            )
            rule = notation.formulas[at].pullbacks[use.slot]
            if rule is not None:
                pattern = self.equals_added(rule, len(operands)) if adds else self.equals(rule)
                rule = Filled(pattern, (*operands, adjoint, seed, result))
            yield adjoint, chain, rule, *self._totals(use.before, use.contribution, use.total)

    # The tangent panel

    def _tangent(self, step: Step, dots: Sequence[Term]) -> Cells:
        notation, at = self.notation, step.position
        name = notation.tangents[at]
        if step.rule is INPUT:
            given = notation.tangent(notation.named(step.label or ""))
            return self._renaming(name, given) + self._working(None, dots[at])
        rule = notation.formulas[at].pushforward
        if rule is None:
            return name, _is(self._unexpanded(step)), *self._working(None, dots[at])
        pattern = self.equals(rule)
        working = Filled(pattern, notation.tangent_slots(step, dots)) if self._on_numbers(step) else None
        return name, Filled(pattern, notation.tangent_slots(step)), *self._working(working, dots[at])

    def _unexpanded(self, step: Step) -> Term:
        symbols, dots = self.notation.symbols, self.notation.tangents
        terms = [
            beside(partial(symbols[step.position], symbols[x]), dots[x]) for x in step.operands if isinstance(x, int)
        ]
        return phrase(*separated(" + ", terms))
