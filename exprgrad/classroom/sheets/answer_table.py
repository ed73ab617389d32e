"""The CSV file of a sheet or a key: a row for each cell, in two columns, under a stamp."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from exprgrad.classroom.sheets.cells import Questions
from exprgrad.classroom.sheets.stamp import Stamp
from exprgrad.core.names import printable
from exprgrad.views.formats import data

_FIRST_FREE_COLUMN = "G"


def answer_table(questions: Questions, stamp: Stamp, answers: Mapping[str, Any]) -> str:
    records = ({"cell": cell.id, "answer": answers.get(cell.id)} for cell in questions.asked)
    rows = list(csv.reader(io.StringIO(data.as_csv(records))))
    rows[0] += map(printable, stamp.headings)
    if not answers:
        _guard_addresses(rows, questions)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _guard_addresses(rows: list[list[str]], questions: Questions) -> None:
    """A spreadsheet reads =2*v1 as twice its own cell V1, and would save 0 in place of the formula.

    With the text v1 in that cell, it shows an error at once, and =v1 gives v1.
    """
    uses = (cell.use for cell in questions.asked if cell.role == "formula" and cell.use)
    for name in sorted({name for use in uses for name in questions.names_in(use)}):
        address = re.fullmatch(rf"([{_FIRST_FREE_COLUMN}-Z])([1-9][0-9]{{0,2}})", name.upper())
        if address and int(address[2]) <= len(rows):
            row, column = rows[int(address[2]) - 1], ord(address[1]) - ord("A")
            row += [""] * (column + 1 - len(row))
            row[column] = name
