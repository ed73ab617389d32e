"""Finding whose answers each file in a folder holds."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from exprgrad.classroom.roster import Student, slug
from exprgrad.core.errors import ExprgradError, listed

MOST_FILES = 20_000
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


def files_in(folder: Path, ignored: Collection[Path]) -> list[Path]:
    """All files in and below `folder`, but for what systems and spreadsheets leave lying about."""
    if not folder.is_dir():
        advice = "Unpack it first." if folder.suffix.lower() == ".zip" else "Give the folder that holds the answers."
        raise ExprgradError(f"'{folder}' is not a folder. {advice}")
    skipped = {os.path.realpath(path) for path in ignored}

    def wanted(place: str, names: Iterable[str]) -> list[str]:
        names = (name for name in names if not name.startswith((".", "~$")) and name.lower() not in _LITTER)
        return sorted(name for name in names if os.path.realpath(os.path.join(place, name)) not in skipped)

    found: list[Path] = []
    for place, folders, names in os.walk(folder):
        folders[:] = wanted(place, folders)
        found += [Path(place, name) for name in wanted(place, names)]
        if len(found) > MOST_FILES:
            raise ExprgradError(f"'{folder}' holds more than {MOST_FILES:,} files. Give the folder of the answers.")
    return found


def sort_by_student(
    files: Sequence[Path], folder: Path, students: Sequence[Student]
) -> tuple[dict[Student, list[Path]], dict[Path, str]]:
    """Each student's files, and why each other file is nobody's."""
    owners = defaultdict(set)
    for student in students:
        for name in filter(None, map(slug, (student.id, student.name))):
            owners[name].add(student)
    owners.update({student.stem: {student} for student in students})

    found, strays = defaultdict(list), {}
    for file in files:
        path = file.relative_to(folder)
        exact = owners.get(slug(path.stem), set()) if len(path.parts) == 1 else set()
        named = exact or _named_in(slug(str(path.with_suffix(""))), owners)
        if len(named) == 1:
            found[next(iter(named))].append(file)
        elif named:
            strays[file] = f"Its name fits {listed(sorted(student.id for student in named))}. Rename it."
        else:
            strays[file] = "Its name holds no student's id or name. Rename it."
    # A scan of the working may come with the table.
    tables = {student: [x for x in own if x.suffix.lower() in _TABLES] or own for student, own in found.items()}
    return tables, strays


def _named_in(text: str, owners: dict[str, set[Student]]) -> set[Student]:
    """Course platforms add to a file's name, or put it in a folder: student-07_1234_hw1.csv."""
    words = text.split("-")
    spans = [
        (start, end)
        for start in range(len(words))
        for end in range(start + 1, len(words) + 1)
        if "-".join(words[start:end]) in owners
    ]
    # "ann" inside "ann-marie" names nobody else.
    whole = [(a, b) for a, b in spans if not any(c <= a and b <= d and (c, d) != (a, b) for c, d in spans)]
    groups = [owners["-".join(words[start:end])] for start, end in whole]
    return (set.intersection(*groups) or set.union(*groups)) if groups else set()
