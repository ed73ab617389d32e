"""A class's grades, as users hold them."""

import io
from collections import Counter
from typing import Any

from exprgrad.classroom.courses.roster import Student
from exprgrad.classroom.courses.summary import summary
from exprgrad.classroom.marking.marks import Marks
from exprgrad.classroom.sheets.document import Document
from exprgrad.classroom.spreadsheets import for_excel
from exprgrad.core.errors import import_extra, listed
from exprgrad.core.files import FilePath, format_of, write_file
from exprgrad.core.names import printable
from exprgrad.views import DOCUMENT_ENDINGS
from exprgrad.views.formats import data

_COLUMNS = ("id", "name", "points", "total", "score", "mistakes", "file", "problem")


class Grades:
    """A class's marks. It prints as a summary."""

    def __init__(self, title: str) -> None:
        self.marks: dict[str, Marks] = {}  # by student id
        self.absent: list[str] = []
        self.problems: dict[str, str] = {}  # by file: why it could not be marked, or that it came back blank
        self.notes: list[str] = []  # what else the teacher should know
        self._title = title
        self._rows: list[dict[str, Any]] = []

    def save(self, path: FilePath) -> None:
        """Write the grade table as .csv or .xlsx, or the page on the class as .html, .pdf, .tex, .md or .txt."""
        format = format_of(path, {".csv": "csv", ".xlsx": "xlsx", **DOCUMENT_ENDINGS}, "grades")
        if format == "csv":
            write_file(path, for_excel(data.as_csv(self._rows)))
        else:
            write_file(path, self._workbook() if format == "xlsx" else self._document.file(format))

    def _workbook(self) -> bytes:
        book = import_extra("openpyxl", "xlsx", "Writing a workbook").Workbook()
        sheet = book.active
        sheet.title, sheet.freeze_panes = "Grades", "A2"
        for row in [_COLUMNS, *(row.values() for row in self._rows)]:
            sheet.append(list(row))
        for column in sheet.columns:
            widest = max(len(str(cell.value or "")) for cell in column)
            sheet.column_dimensions[column[0].column_letter].width = min(widest + 3, 50)
            for cell in column:
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # even a name that starts with =
        book.save(file := io.BytesIO())
        return file.getvalue()

    def _add(self, student: Student | None, file: str, marks: Marks | None, problem: str = "") -> None:
        row: dict[str, Any] = dict.fromkeys(_COLUMNS) | {"file": file, "problem": problem}
        if student:
            row |= {"id": student.id, "name": student.name}
        if student and marks:
            self.marks[student.id] = marks
            mistakes = "; ".join(f"{mistake.cell}: {mistake.kind}" for mistake in marks.mistakes)
            row |= {"points": marks.points, "total": marks.total, "score": round(marks.score, 4), "mistakes": mistakes}
            self.notes += [f"Check {file}: {problem}"] if problem else []
            if marks._is_blank and marks._stamp:
                self.problems[file] = problem
        elif student and not file:
            self.absent.append(student.id)
        else:
            self.problems[file] = problem
        self._rows.append({name: printable(x) if isinstance(x, str) else x for name, x in row.items()})

    @property
    def _headline(self) -> str:
        scores = [marks.score for marks in self.marks.values()]
        students = sum(row["id"] is not None for row in self._rows)
        mean = f", with a mean score of {sum(scores) / len(scores):.0%}" if scores else ""
        return f"Marked {len(scores):,} of {students:,} students{mean}."

    @property
    def _remarks(self) -> list[str]:
        absent = [f"No answers from {listed(self.absent)}."] if self.absent else []
        scored = {row["file"] for row in self._rows if row["score"] is not None}
        unmarked = (f"Not marked: {file}: {why}" for file, why in self.problems.items() if file not in scored)
        return [*absent, *unmarked, *self.notes]

    @property
    def _document(self) -> Document:
        return summary(self._title, list(self.marks.values()), self._headline, self._remarks)

    def __repr__(self) -> str:
        lines = [self._headline]
        kinds = Counter(kind for marks in self.marks.values() for kind in dict.fromkeys(x.kind for x in marks.mistakes))
        if kinds:
            lines.append(f"Students with each mistake: {', '.join(f'{kind} {n}' for kind, n in kinds.most_common())}.")
        return "\n".join(map(printable, [*lines, *self._remarks]))

    def _repr_html_(self) -> str:
        return self._document.to("html")
