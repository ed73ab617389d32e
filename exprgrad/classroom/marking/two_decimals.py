"""Answers that may be to a copy of the sheet that said only "Keep two decimals or more".

Nothing in a dict or an unstamped file tells which copy a student had. One who visibly rounded a small number to so many
decimals is marked by that rule. A 0 that is no such rounding, or a guess, earns nothing by it.
"""

import re
from dataclasses import replace

import numpy as np

from exprgrad.classroom.marking.answer_files import Answers
from exprgrad.classroom.marking.marker import CREDITED, Marker, Verdict
from exprgrad.classroom.marking.tolerance import equal, fits
from exprgrad.classroom.marking.typed_numbers import Written
from exprgrad.classroom.sheets.cells import Questions
from exprgrad.core.terms import Value
from exprgrad.notation.rough_numbers import Precision, Rough

_TWO_DECIMALS = Precision(2, significant=0)
_WRITTEN_ZERO = re.compile(r"(?<!\d)0[.,](0{2,})(?!\d)")


def by_either_rule(marker: Marker, answers: Answers) -> list[Verdict]:
    """The marker's verdicts, or those by two decimals where the student kept to that and they are kinder."""
    strict, questions = marker.verdicts(), marker.questions
    numbers = {id: answer for id, answer in marker.read.items() if isinstance(answer, Written)}
    truths = {id: questions.by_id[id].truth for id in numbers}
    with np.errstate(all="ignore"):
        lazy = _lazy_zeros(numbers, truths, answers)
        if not any(
            x.kind == "too-rough" or fits(numbers[x.cell], Rough(truths[x.cell]), _TWO_DECIMALS)
            for x in strict
            if x.kind not in CREDITED and x.cell in numbers and x.cell not in lazy
        ):
            return strict
    lenient = Marker(Questions(questions.trace, replace(questions.options, significant=0)), answers).verdicts()
    wrong = [numbers[x.cell].value for x in lenient if x.kind == "unknown" and x.cell in numbers]

    def is_guess(cell: str) -> bool:
        """The same number is wrong elsewhere on the sheet."""
        return cell in numbers and any(np.array_equal(np.unique(numbers[cell].value), np.unique(x)) for x in wrong)

    mixed = [
        one if other.kind in CREDITED and (one.cell in lazy or is_guess(one.cell)) else other
        for one, other in zip(strict, lenient, strict=True)
    ]
    return max(strict, mixed, key=lambda verdicts: sum(x.kind in CREDITED for x in verdicts))


def _lazy_zeros(numbers: dict[str, Written], truths: dict[str, Value], answers: Answers) -> set[str]:
    """Spreadsheets turn 0.000 into 0, so a bare 0 stands for as many decimals as the student rounds to elsewhere."""
    rounded = (np.max(x.decimals) for id, x in numbers.items() if not equal(x.value, truths[id]))
    elsewhere, lazy = int(max(rounded, default=0)), set()
    for id, answer in numbers.items():
        written = _WRITTEN_ZERO.search(str(answers.by_cell[id][0]))
        kept, size = len(written[1]) if written else elsewhere, np.abs(truths[id])
        if np.any((answer.value == 0) & (size > 0) & ((kept < 2) | (size >= 10.0**-kept))):
            lazy.add(id)
    return lazy
