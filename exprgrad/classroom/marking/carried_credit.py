"""Which of the cells that follow from an earlier mistake have earned their point.

Such a cell shows work only if it could not have been filled in without any: by 0, or by a number that is wrong
elsewhere on the sheet. One that could is idle. Honest work has idle cells too, since a sum passes a wrong adjoint on
unchanged and a wrong 0 stays 0. So idle cells count where the cells around them vouch for the student: from the
start of the pass that has the mistake, at least as many cells must show work as have unexplained mistakes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from exprgrad.classroom.marking.tolerance import equal
from exprgrad.classroom.sheets.cells import SheetCell


class Judged(NamedTuple):
    """A cell with an answer that could be read."""

    cell: SheetCell
    standing: str  # "key", "follows" from the student's numbers, a "named" mistake, or "unknown"
    number: Any  # the answer; None for a formula that is no constant
    accepts: Callable[[Any], bool]  # whether another number would have passed in its place
    is_blunt: bool = False  # the allowance for rounding is so wide that 0 would have passed too

    @property
    def is_wrong(self) -> bool:
        return self.standing in ("named", "unknown")

    @property
    def part(self) -> str:
        return "adjoint" if self.cell.role == "contribution" else self.cell.role


def unearned(sheet: Sequence[Judged]) -> set[str]:
    """The ids of the idle cells for which nothing vouches. `sheet` is in working order."""
    if not any(x.is_wrong for x in sheet) or not any(x.standing == "follows" for x in sheet):
        return set()
    wrong = [x.number for x in sheet if x.is_wrong and x.number is not None]
    worked = [not (x.is_wrong or x.is_blunt or any(map(x.accepts, wrong))) for x in sheet]

    def is_vouched_for(at: int) -> bool:
        if not any(worked):
            return False
        if _is_a_true_copy(sheet[at], sheet):
            return True
        slip = next((x for x in reversed(sheet[:at]) if x.is_wrong), sheet[at])
        start = next(n for n, x in enumerate(sheet) if x.part == slip.part)
        work = sum(worked[n] and not _is_seed(x.cell) for n, x in enumerate(sheet) if n >= start)
        return work >= sum(x.standing == "unknown" for x in sheet[start:])

    return {
        x.cell.id for at, x in enumerate(sheet) if x.standing == "follows" and not (worked[at] or is_vouched_for(at))
    }


def _is_seed(cell: SheetCell) -> bool:
    return cell.role == "adjoint" and not cell.step.uses


def _is_a_true_copy(judged: Judged, sheet: Sequence[Judged]) -> bool:
    """Whether the key repeats itself wherever the student does. Then copying is all the work there is."""
    alike = [x.cell for x in sheet if x.standing != "key" and x.number is not None and judged.accepts(x.number)]
    truth = judged.cell.truth
    return len(alike) > 1 and all(
        x.role != "formula" and np.shape(x.truth) == np.shape(truth) and equal(x.truth, truth) for x in alike
    )
