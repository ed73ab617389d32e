"""The list of a class, and a safe file name for each student on it."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from exprgrad.classroom.exercises.generator import key_of
from exprgrad.classroom.spreadsheets import Rows, heading_of, readings, text_of
from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath

MOST_STUDENTS = 5000
_LONGEST_NAME = 200
_LONGEST_STEM = 40
_RESERVED = re.compile(r"con|prn|aux|nul|com\d|lpt\d")  # devices on Windows

# The headings that each column goes by, best first
_HEADINGS = {
    "id": "id studentid idnumber studentnumber studentno sisuserid matriculationnumber username login",
    "name": "name fullname studentname student names students",
    "first": "firstname givenname forename first",
    "last": "lastname surname familyname last",
    "email": "email emailaddress",
}


class Student(NamedTuple):
    id: str  # what the exercise is drawn for: the roster's id, or else the name
    name: str
    stem: str  # of the student's files

    @property
    def heading(self) -> str:
        return self.name if self.name == self.id else f"{self.name} ({self.id})"


def read_roster(roster: FilePath | Iterable[str | int]) -> list[Student]:
    if isinstance(roster, str | os.PathLike):
        people, what = _from_file(roster), f"'{roster}'"
    elif isinstance(roster, Iterable):
        people, what = [(name, name) for entry in roster if (name := key_of("student", entry))], "The roster"
    else:
        raise ExprgradError(f"The roster must be a file's name or a list of names, not {roster!r}.")
    people = [(key_of("id", id), key_of("name", name)) for id, name in people]
    if not 0 < len(people) <= MOST_STUDENTS:
        raise ExprgradError(f"{what} lists {len(people):,} students. It must list from 1 to {MOST_STUDENTS:,}.")
    if long := next((text for person in people for text in person if len(text) > _LONGEST_NAME), None):
        raise ExprgradError(f"{what} has a name of more than {_LONGEST_NAME} characters: {long[:40]!r}…")
    id, count = Counter(id for id, _ in people).most_common(1)[0]
    if count > 1:
        raise ExprgradError(f"{what} lists {id!r} {count} times. Remove the repeat, or add a column id that differs.")
    return [Student(id, name, stem) for (id, name), stem in zip(people, _stems([id for id, _ in people]), strict=True)]


def _from_file(path: FilePath) -> list[tuple[str, str]]:
    tables = readings(path)
    headed = [(rows[start:], columns) for rows in tables for start, columns in _header(rows)]
    if headed:
        rows, columns = max(headed, key=lambda found: (len(found[1]), len(found[0][0])))
        return _people(rows, columns, path)
    rows = max(tables, key=lambda rows: max(map(len, rows), default=0), default=[])
    if any(len(row) > 1 for row in rows):
        raise ExprgradError(
            f"'{path}' has several columns, or names with commas, and none is headed id or name. "
            "Put a line with these headings above the students."
        )
    return [(text_of(row[0]), text_of(row[0])) for row in rows]


def _header(rows: Rows) -> list[tuple[int, dict[str, int]]]:
    """The row near the top that has most headings that we know, with the position of each. It may be missing."""
    found = []
    for start, row in enumerate(rows[:20]):
        headings = [heading_of(entry) for entry in row]
        columns = {
            column: headings.index(known[0])
            for column, names in _HEADINGS.items()
            if (known := [name for name in names.split() if name in headings])
        }
        if columns:
            found.append((start, columns))
        if len(columns) > 1 or (found and not columns):
            break
    # Of two that are as good, the first is a title such as "Students".
    return sorted(found, key=lambda header: (len(header[1]), len(header[1]) / len(rows[header[0]])))[-1:]


def _people(rows: Rows, columns: dict[str, int], path: FilePath) -> list[tuple[str, str]]:
    header, *body = rows
    people = []
    for row in (row for row in body if row != header):
        if len(row) > len(header):
            if max(columns.values()) != len(header) - 1 or columns.get("name") != len(header) - 1:
                raise ExprgradError(f"'{path}' has more entries than headings in the row {_shown(row)}. Quote commas.")
            row = [*row[: len(header) - 1], ", ".join(map(text_of, row[len(header) - 1 :]))]  # Surname, Name
        entry = {column: text_of(row[at]) if at < len(row) else "" for column, at in columns.items()}
        last = entry.get("last") or (entry.get("name", "") if "first" in entry else "")
        name = f"{entry.get('first', '')} {last}".strip()
        name = name if "first" in entry and last else entry.get("name") or name
        id = entry["id"] if "id" in entry else name or entry.get("email", "")
        id = re.sub(r"^(\d+)[.,]0+$", r"\1", id)  # a spreadsheet took it for a number
        if not id or (len(row) == 1 and len(columns) > 1 and " " in id and "id" in entry):
            raise ExprgradError(
                f"'{path}' has no {'id and name' if 'id' in entry else 'name'} in the row {_shown(row)}. "
                "Fill it in, or remove the row."
            )
        people.append((id, name or id))
    return people


def _shown(row: Sequence[object]) -> str:
    return repr(", ".join(map(text_of, row))[:80])


def slug(text: str) -> str:
    """Lower-case letters and digits, with hyphens between words. Accents go, since systems store them differently."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in unicodedata.normalize("NFC", plain))
    return "-".join("".join(kept).split())


def _stems(ids: Sequence[str]) -> list[str]:
    """A name has no dot and no slash left in it, so it can lead nowhere. Look-alikes are told apart by a hash."""
    stems = [slug(id)[:_LONGEST_STEM].strip("-") for id in ids]
    counts = Counter(stems)
    return [
        stem
        if stem and counts[stem] == 1 and not _RESERVED.fullmatch(stem)
        else f"{stem or 'student'}-{hashlib.sha256(id.encode('utf-8', 'replace')).hexdigest()[:8]}"
        for id, stem in zip(ids, stems, strict=True)
    ]
