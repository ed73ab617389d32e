"""The table of a gradient step: each parameter before and after, and the loss."""

from collections.abc import Iterator

import numpy as np

from exprgrad.core.terms import Number, equation, phrase
from exprgrad.core.trace import Step
from exprgrad.notation.updates import UpdateNotation
from exprgrad.views.tables.grid import Column, Grid, Panel, Record, Row
from exprgrad.views.tables.table import Table


class UpdateTable(Table):
    def __init__(self, update: UpdateNotation, digits: int | None) -> None:
        update.digits = update.digits if digits is None else digits
        self._update, self._parameters = update, update.notation.trace.parameters
        super().__init__(self._as_grid, self._as_records, self._summary)

    def _title(self) -> list:
        return ["One gradient step at the rate ", self._update.rate, ": ", *self._update.outcome()]

    def _as_grid(self) -> Grid:
        update = self._update

        def row(step: Step) -> Row:
            working = None if isinstance(step.value, np.ndarray) else update.working(step)
            new = equation(None, Number(update.new(step))) if working else Number(update.new(step))
            return Row([update.name(step), Number(step.value), Number(step.adjoint), working, new], [4])

        columns = [Column("Parameter"), Column("Old", tone="value"), Column("Gradient", tone="adjoint")]
        columns += [Column("Old − rate × gradient", optional=True), Column("New", tone="value")]
        before, after = map(Number, update.descent.losses)
        loss = Row([update.notation.objective, before, None, None, after], [0, 4])
        grid = Grid(
            phrase(*self._title()),
            [Panel("", columns)],
            [list(map(row, self._parameters)), [loss]],
            update.notes(),
            update.digits,
        )
        has_working = any(isinstance(step.value, float) for step in self._parameters)
        return grid if has_working else grid.only(lambda _, column: not column.optional)

    def _as_records(self) -> Iterator[Record]:
        update = self._update
        for step in self._parameters:
            yield {
                "kind": "parameter",
                "name": step.label,
                "old": step.value,
                "gradient": step.adjoint,
                "new": update.new(step),
            }
        before, after = update.descent.losses
        name = update.notation.sentence([update.notation.objective])
        yield {"kind": "loss", "name": name, "old": before, "gradient": None, "new": after}

    def _summary(self) -> Record:
        update = self._update
        return {"title": update.notation.sentence(self._title()), "rate": update.descent.rate, "notes": update.notes()}
