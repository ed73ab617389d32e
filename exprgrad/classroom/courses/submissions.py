"""Finding whose answers each file in a folder holds."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from exprgrad.classroom.courses.roster import Student, slug
from exprgrad.core.errors import ExprgradError, listed

MOST_FILES = 20_000
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_NOBODYS = re.compile(r"\(\d\d?\)|(?<!\d)20\d\d(?:[-_. ]\d\d){2,5}(?!\d)")
_COMMON_NUMBER = re.compile(r"\d\d?|20\d\d")  # as likely a week or a year as an id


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


class Submissions(NamedTuple):
    files: dict[Student, list[Path]]
    strays: dict[Path, str]  # why each other file is nobody's
    doubtful: dict[Student, Path]  # a stray that may be this student's


class _Owners:
    """Whom each spelling of an id or a name means."""

    def __init__(self, students: Sequence[Student]) -> None:
        self._as_listed = {text for student in students for text in student}
        self._exact: dict[str, set[Student]] = defaultdict(set)
        self._respelled: dict[str, set[Student]] = defaultdict(set)
        for student in students:
            id, name = slug(student.id), slug(student.name)
            for spelling in filter(None, (id, name)):
                self._exact[spelling].add(student)
            # Course platforms put the surname first, and leave out the spaces.
            words = name.split("-")
            for spelling in filter(None, (id, *("-".join(words[at:] + words[:at]) for at in range(len(words))))):
                self._respelled[spelling].add(student)
                self._respelled[spelling.replace("-", "")].add(student)
        self._exact.update({student.stem: {student} for student in students})

    def is_exactly(self, text: str) -> bool:
        return text in self._as_listed

    def of(self, words: Sequence[str]) -> set[Student]:
        return self._exact.get("-".join(words)) or self._respelled.get("-".join(words), set())

    def spans(self, words: Sequence[str]) -> list[tuple[int, int]]:
        """Where the words name somebody. "ann" inside "ann-marie" names nobody else."""
        found = [(a, b) for a, b in combinations(range(len(words) + 1), 2) if self.of(words[a:b])]
        return [(a, b) for a, b in found if not any(c <= a and b <= d and (c, d) != (a, b) for c, d in found)]


def sort_by_student(files: Sequence[Path], folder: Path, students: Sequence[Student]) -> Submissions:
    owners = _Owners(students)
    paths = {file: _words_of(file.relative_to(folder), owners) for file in files}
    sure: dict[Path, list[set[Student]]] = defaultdict(list)
    unsure: dict[Path, dict[object, set[Student]]] = defaultdict(dict)  # by the rest of the path
    for file, parts in paths.items():
        for depth, words in enumerate(parts):
            for start, end in owners.spans(words):
                if _COMMON_NUMBER.fullmatch("-".join(words[start:end])) and len(words) > 1:
                    rest = (*parts[:depth], words[:start], words[end:], *parts[depth + 1 :])
                    unsure[file][rest] = owners.of(words[start:end])
                else:
                    sure[file].append(owners.of(words[start:end]))
    # In hw_3.csv, 3 may be the week. It is an id if hw_4.csv lies beside it.
    alike = Counter(rest for rest, _ in {(rest, min(who)) for found in unsure.values() for rest, who in found.items()})

    result = Submissions(defaultdict(list), {}, {})
    for file in files:
        groups = sure[file] or [who for rest, who in unsure[file].items() if alike[rest] > 1]
        named = (set.intersection(*groups) or set.union(*groups)) if groups else set()
        if len(named) == 1:
            result.files[min(named)].append(file)
            continue
        possible = named.union(*([] if named else unsure[file].values()))
        result.doubtful.update(dict.fromkeys(possible, file))
        ids = listed(sorted(student.id for student in possible))
        reason = f"holds {ids}, which may be a week or a year" if ids else "holds no student's id or name"
        result.strays[file] = f"Its name {f'fits {ids}' if named else reason}. Rename it to the student's id."
    for own in result.files.values():  # a scan of the working may come with the table
        own[:] = [x for x in own if x.suffix.lower() in _TABLES] or own
    return result


def _words_of(path: Path, owners: _Owners) -> list[tuple[str, ...]]:
    """The words of each part of a path. Dates and the (2) of a copy are left out, unless they are part of a name."""
    parts = (*path.parts[:-1], path.stem)
    kept = (part if owners.is_exactly(part) else _NOBODYS.sub(" ", part) for part in parts)
    return [tuple(slug(part).split("-")) for part in kept]
