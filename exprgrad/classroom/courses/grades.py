"""A folder of answers in, and a grade table and each student's feedback out."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from exprgrad.classroom.courses.assignment import Assignment
from exprgrad.classroom.courses.batches import check_file_names, make_folder, tracked, writing
from exprgrad.classroom.courses.roster import Student
from exprgrad.classroom.courses.submissions import files_in, sort_by_student
from exprgrad.classroom.marking.marks import Marks
from exprgrad.core.errors import ExprgradError, import_extra, listed
from exprgrad.core.files import FilePath, format_of, write_file
from exprgrad.core.names import printable
from exprgrad.views import DOCUMENT_ENDINGS
from exprgrad.views.formats import data

_NO_FILE = "No answers were found."
_COLUMNS = ("id", "name", "points", "total", "score", "mistakes", "file", "problem")


class Grades:
    """A class's marks. It prints as a summary."""

    def __init__(self) -> None:
        self.marks: dict[str, Marks] = {}  # by student id
        self.absent: list[str] = []
        self.problems: dict[str, str] = {}  # by file: why it could not be marked
        self._rows: list[dict[str, Any]] = []

    def save(self, path: FilePath) -> None:
        """Write the grade table as .csv or .xlsx."""
        if format_of(path, {".csv": "csv", ".xlsx": "xlsx"}, "grades") == "xlsx":
            write_file(path, self._workbook())
        else:
            text = data.as_csv(self._rows)
            write_file(path, text if text.isascii() else "\ufeff" + text)  # or Excel garbles the accents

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
        if student and not file:
            self.absent.append(student.id)
        elif problem:
            self.problems[file] = problem
        self._rows.append({name: printable(x) if isinstance(x, str) else x for name, x in row.items()})

    def __repr__(self) -> str:
        scores = [marks.score for marks in self.marks.values()]
        students = sum(row["id"] is not None for row in self._rows)
        mean = f", with a mean score of {sum(scores) / len(scores):.0%}" if scores else ""
        lines = [f"Marked {len(scores):,} of {students:,} students{mean}."]
        kinds = Counter(kind for marks in self.marks.values() for kind in dict.fromkeys(x.kind for x in marks.mistakes))
        if kinds:
            lines.append(f"Students with each mistake: {', '.join(f'{kind} {n}' for kind, n in kinds.most_common())}.")
        if self.absent:
            lines.append(f"No answers from {listed(self.absent)}.")
        lines += [f"Not marked: {file}: {problem}" for file, problem in self.problems.items()]
        return "\n".join(map(printable, lines))


def grade_folder(
    assignment: Assignment,
    answers: Path,
    output: Path | None,
    ignored: Sequence[Path],
    endings: Mapping[str, str],
    progress: bool,
) -> Grades:
    own = [output / name for name in ("feedback", "grades.csv", "grades.xlsx")] if output else []
    files = files_in(answers, [*ignored, *own])
    if not files:
        raise ExprgradError(f"'{answers}' holds no answers. Give the folder with the students' CSV or xlsx files.")
    submitted, strays, doubtful = sort_by_student(files, answers, list(assignment.traces))
    if output:
        check_file_names(student.stem for student in assignment.traces)
        make_folder(output / "feedback")

    def shown(file: Path) -> str:
        return file.relative_to(answers).as_posix()

    grades = Grades()
    with writing() as write:
        for student in tracked(list(assignment.traces), "Marking", progress):
            handed_in = submitted.get(student, [])
            marks, problem = _mark(assignment, student, handed_in)
            if not handed_in and student in doubtful:
                problem = f"{shown(doubtful[student])} may hold these answers. If so, rename it to {student.stem}."
            grades._add(student, "; ".join(map(shown, handed_in)), marks, problem)
            for ending, format in DOCUMENT_ENDINGS.items() if output else ():
                path = Path(output or "", "feedback", student.stem + ending)
                if marks and (ending in endings or path.exists()):
                    write(path, marks._document, format)
                elif not marks:
                    with suppress(OSError):
                        path.unlink()  # feedback from an earlier run would contradict the table
    for file, problem in strays.items():
        grades._add(None, shown(file), None, problem)
    if output:
        grades.save(output / "grades.csv")
    return grades


def _mark(assignment: Assignment, student: Student, files: Sequence[Path]) -> tuple[Marks | None, str]:
    """The marks, or why there are none."""
    if len(files) != 1:
        return None, f"{student.id} has {len(files)} files. Keep the one that counts." if files else _NO_FILE
    if not files[0].is_file():
        return None, "It is not an ordinary file."
    try:
        return assignment.worksheet(student).mark(files[0]), ""
    except ExprgradError as error:
        reason = str(error).replace(f"'{files[0]}'", "the file")
        return None, reason[0].upper() + reason[1:]
    except Exception as error:  # whatever one file does, the rest of the class is still marked
        return None, f"Marking failed ({error!r}). Mark it yourself, and please report this."
