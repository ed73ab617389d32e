"""The assignment file, which ties the sheets that were handed out to their marking.

It holds each student's whole trace, so marking depends on neither the generator nor PyTorch.
docs/reference-classroom.md describes it.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from exprgrad.classroom.courses.roster import Student, slug
from exprgrad.classroom.sheets.cells import Questions, SheetOptions
from exprgrad.classroom.worksheet import Worksheet, sheet_options
from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath, as_path, decode, read_bytes
from exprgrad.core.trace import TraceData
from exprgrad.notation import trace_file
from exprgrad.notation.formula_text import formula_text

FORMAT = "exprgrad.assignment"
VERSION = 1
FILE_NAME = "assignment.json"


@dataclass(frozen=True)
class Assignment:
    title: str
    options: SheetOptions
    traces: dict[Student, TraceData]

    def worksheet(self, student: Student) -> Worksheet:
        return Worksheet(Questions(self.traces[student], self.options), self.title, student.heading)

    def dumps(self) -> str:
        """One student to a line."""
        head = {"format": FORMAT, "version": VERSION, "title": self.title, "sheet": asdict(self.options)}
        students = (
            {
                **{"id": student.id, "name": student.name, "file": student.stem},
                **{"formula": formula_text(trace), "trace": json.loads(trace_file.dumps(trace))},
            }
            for student, trace in self.traces.items()
        )
        fields = "".join(f'  "{name}": {json.dumps(value)},\n' for name, value in head.items())
        lines = ",\n".join(f"    {json.dumps(student)}" for student in students)
        return f'{{\n{fields}  "students": [\n{lines}\n  ]\n}}\n'


def file_in(place: FilePath) -> Path:
    """The assignment file, given its name or its folder's."""
    path = as_path(place)
    return path / FILE_NAME if path.is_dir() else path


def load(place: FilePath) -> Assignment:
    source = f"'{file_in(place)}'"
    text = decode(read_bytes(file_in(place)), source)
    damaged = f"{source} is damaged. Restore it from a copy, or assign again to a new folder with the same options."
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        if FORMAT in text[:200]:
            raise ExprgradError(damaged) from None
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ExprgradError(f"{source} is not an assignment. Give the {FILE_NAME} that was written with the sheets.")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ExprgradError(
            f"{source} has format version {version}, from a newer exprgrad. "
            f"This one reads up to version {VERSION}: upgrade it."
        )
    try:
        return _unpack(content, source)
    except (LookupError, TypeError, ValueError):
        raise ExprgradError(damaged) from None


def _unpack(content: dict[str, Any], source: str) -> Assignment:
    traces = {}
    for entry in content["students"]:
        student = Student(entry["id"], entry["name"], entry["file"])
        # Feedback is written under this name, so an edited file must not be able to steer it.
        if not all(isinstance(text, str) for text in student) or not student.stem or slug(student.stem) != student.stem:
            raise ValueError
        traces[student] = trace_file.loads(json.dumps(entry["trace"]), f"The trace for {student.id!r} in {source}")
    stems = {student.stem for student in traces}
    if content["version"] != VERSION or not isinstance(content["title"], str) or len(stems) < len(content["students"]):
        raise ValueError
    return Assignment(content["title"], sheet_options(**content["sheet"]), traces)
