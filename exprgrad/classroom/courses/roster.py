"""The list of a class, as a teacher types it or a course platform exports it."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from exprgrad.classroom.courses.roster_tables import Account, Gradebook, read_table
from exprgrad.classroom.exercises.generator import key_of
from exprgrad.classroom.person_names import slug
from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath

MOST_STUDENTS = 5000
_SURE = ("canvas", "email", "login", "number")  # what no two students share
_LONGEST_NAME = 200
_LONGEST_STEM = 40
_RESERVED = re.compile(r"con|prn|aux|nul|com\d|lpt\d")  # devices on Windows


class Student(NamedTuple):
    id: str  # what the exercise is drawn for: the roster's id, or else the name
    name: str
    stem: str  # of the student's files

    @property
    def heading(self) -> str:
        return self.name if self.name == self.id else f"{self.name} ({self.id})"


@dataclass(frozen=True)
class Roster:
    students: list[Student]
    accounts: dict[str, Account] = field(default_factory=dict)  # by id: what else each student goes by
    gradebook: Gradebook = field(default_factory=Gradebook)
    notes: list[str] = field(default_factory=list)

    def as_known_to(self, earlier: "Roster") -> "Roster":
        """With the ids of an earlier roster, for the students whom an id, an account or a name shows to be on it."""
        old, new = earlier._identifiers(), self._identifiers()
        listed_before = {x.id for x in earlier.students}
        # Where names are the ids, a late student may have the id of a namesake. They get another.
        namesakes = [x.id for x in self.students if x.id == x.name and self._differs(x.id, earlier, x.id)]
        ids = {id: next(self.accounts[id][x] for x in _SURE if x in self.accounts[id]) for id in namesakes}
        taken = {x.id for x in self.students} & listed_before - set(namesakes)
        for identifier, id in new.items():
            known = old.get(identifier)
            if known and id not in taken and known not in taken and not self._differs(id, earlier, known):
                ids[id] = known
                taken |= {id, known}
        students = [x._replace(id=ids.get(x.id, x.id)) for x in self.students]
        accounts = {ids.get(id, id): account for id, account in self.accounts.items()}
        return Roster(students, accounts, self.gradebook, self.notes)

    def _identifiers(self) -> dict[tuple[str, str], str]:
        """What only one student has, the surest first."""
        found = [((kind, x[kind]), id) for kind in _SURE for id, x in self.accounts.items() if kind in x]
        found += [(("name", slug(x.name)), x.id) for x in self.students]
        counts = Counter(identifier for identifier, _ in found)
        return {identifier: id for identifier, id in found if counts[identifier] == 1}

    def _differs(self, id: str, other: "Roster", other_id: str) -> bool:
        """Whether two entries have different numbers or addresses, and so are namesakes at most."""
        one, two = self._sure_of(id), other._sure_of(other_id)
        shared = [one[kind] == two[kind] for kind in (*_SURE, "id") if kind in one and kind in two]
        return bool(shared) and not any(shared) and one.get("participant", "") != two.get("participant")

    def _sure_of(self, id: str) -> Account:
        account = self.accounts.get(id, {})
        is_bare_id = id not in account.values() and any(x.id == id != x.name for x in self.students)
        return account | ({"id": id, "number": account.get("number", id)} if is_bare_id else {})

    def updated(self, newer: "Roster") -> "Roster":
        """These students, with all that a newer roster says of them and of the gradebook."""
        newer = newer.as_known_to(self)
        return replace(self.knowing(newer.accounts, newer.gradebook), notes=newer.notes)

    def knowing(self, accounts: dict[str, Account], gradebook: Gradebook) -> "Roster":
        merged = {x.id: self.accounts.get(x.id, {}) | accounts.get(x.id, {}) for x in self.students}
        known = gradebook if gradebook.platform else self.gradebook
        return Roster(self.students, {id: x for id, x in merged.items() if x}, known)


def read_roster(roster: FilePath | Iterable[str | int], encoding: str | None = None) -> Roster:
    if isinstance(roster, str | os.PathLike):
        (listed, gradebook, notes), what = read_table(roster, encoding), f"'{roster}'"
    elif isinstance(roster, Iterable):
        listed = [(name, name, {}) for entry in roster if (name := key_of("student", entry))]
        gradebook, notes, what = Gradebook(), [], "The roster"
    else:
        raise ExprgradError(f"The roster must be a file's name or a list of names, not {roster!r}.")
    ids, names = [key_of("id", x[0]) for x in listed], [key_of("name", x[1]) for x in listed]
    if not 0 < len(ids) <= MOST_STUDENTS:
        raise ExprgradError(f"{what} lists {len(ids):,} students. It must list from 1 to {MOST_STUDENTS:,}.")
    if long := next((text for text in (*ids, *names) if len(text) > _LONGEST_NAME), None):
        raise ExprgradError(f"{what} has a name of more than {_LONGEST_NAME} characters: {long[:40]!r}…")
    id, count = Counter(ids).most_common(1)[0]
    if count > 1:
        raise ExprgradError(f"{what} lists {id!r} {count} times. Remove the repeat, or add a column id that differs.")
    accounts = {id: account for id, (_, _, account) in zip(ids, listed, strict=True) if account}
    return Roster(list(map(Student, ids, names, _stems(ids))), accounts, gradebook, notes)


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
