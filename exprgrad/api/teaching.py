"""The methods of `Trace` that set it as an exercise."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from exprgrad.api.base import TraceBase

if TYPE_CHECKING:
    from exprgrad.classroom.worksheet import Worksheet


class Teaching(TraceBase):
    def worksheet(
        self,
        *,
        formulas: bool = False,
        contributions: bool = False,
        hints: bool = False,
        given: Iterable[str] = (),
        title: str | None = None,
        student: str = "",
    ) -> "Worksheet":
        """A sheet with a box for each inner step's value and for every adjoint.

        formulas       ask for each local derivative too, in place of showing it
        contributions  ask for each use's contribution to a shared step too
        hints          add reminders of what is easily got wrong here
        given          the ids of cells to leave filled in
        """
        from exprgrad.classroom.sheets.cells import Questions
        from exprgrad.classroom.worksheet import TITLE, Worksheet, sheet_options

        questions = Questions(self._data, sheet_options(formulas, contributions, hints, given))
        return Worksheet(questions, TITLE if title is None else title, student)
