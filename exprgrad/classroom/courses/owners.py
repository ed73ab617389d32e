"""Whom on a roster a name, a number or a file's path means."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from exprgrad.classroom.courses.roster import Roster, Student
from exprgrad.classroom.courses.roster_tables import Account
from exprgrad.classroom.person_names import is_same_person, is_unspaced, slug, spellings, words_of

Words = tuple[str, ...]

_NOBODYS = re.compile(r"\(\d\d?\)|(?<!\d)20\d\d(?:[-_. ]\d\d){2,5}(?!\d)|^submission_\d+$")
_MOST_WORDS = 60


class Mention(NamedTuple):
    start: int
    end: int
    students: set[Student]
    runs_on: bool  # into a further word of a name, so that it may be part of somebody else's


class Owners:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._as_listed: dict[str, set[Student]] = defaultdict(set)
        self._ids: dict[Words, set[Student]] = defaultdict(set)
        self._names: dict[Words, set[Student]] = defaultdict(set)
        self._respelled: dict[str, set[Student]] = defaultdict(set)
        self._accounts: dict[str, dict[str, set[Student]]] = defaultdict(lambda: defaultdict(set))
        for student in roster.students:
            account = roster.accounts.get(student.id, {})
            for text in (student.id, student.name, student.heading):
                self._as_listed[text].add(student)
            for id in filter(None, (student.id, *(account.get(kind) for kind in ("number", "login", "email")))):
                self._ids[words_of(id)].add(student)
            self._names[words_of(student.name)].add(student)
            for spelling in spellings(student.name) | {"".join(words_of(student.id))}:
                self._respelled[spelling].add(student)
            for kind, text in account.items():
                self._accounts[kind][_key(kind, text)].add(student)
        self._stems = {student.stem: {student} for student in roster.students}
        self._name_words = {word for words in self._names for word in words if not word.isdigit()}

    def exactly(self, text: str) -> set[Student]:
        """Those whose id or name is the whole text."""
        return self._as_listed.get(text) or self._stems.get(slug(text)) or self._of(words_of(text))

    def named(self, name: str) -> set[Student]:
        words = words_of(name)
        by_name = self._names.get(words) or self._respelled.get("".join(words), set())
        return ({x for x in by_name if x.name == name} or by_name) if words else set()

    def _of(self, words: Words) -> set[Student]:
        if not words:
            return set()
        found = self._stems.get("-".join(words)) or self._ids.get(words, set()) | self._names.get(words, set())
        return found or (set() if "".join(words).isdigit() else self._respelled.get("".join(words), set()))

    def signing(self, text: str) -> set[Student]:
        """Those whom a student means by what they wrote in the field for their name."""
        if found := self.exactly(text):
            return found
        if (id := re.search(r"\((.+)\)$", text)) and (found := {x for x in self.exactly(id[1]) if x.id == id[1]}):
            return found
        groups = [x.students for x in self.mentions(words_of(text)[:_MOST_WORDS]) if not x.runs_on]
        return set.intersection(*groups) if groups else set()

    def behind(self, name: str, account: Account) -> set[Student]:
        """Those whom a platform means. Its number counts only against the roster's column of the same meaning."""
        by_name = self.named(name)
        for kind, text in account.items():
            for key in _usernames(text.lower()) if kind == "login" else [_key(kind, text)]:
                if found := self._accounts[kind].get(key) or self._by_plain_id(kind, key):
                    if kind != "participant" or not name:
                        return found
                    # The number may be a group's, or that of another assignment's worksheet.
                    return {x for x in found if is_same_person(name, x.name) or _is_blind(x)} or by_name
        if "canvas" in account and self._accounts["canvas"]:
            return {x for x in by_name if "canvas" not in self._roster.accounts.get(x.id, {})}
        return {x for x in by_name if x.id == account.get("canvas")} or by_name

    def group(self, name: str, account: Account) -> set[Student]:
        """The members, if the platform has named a file for a group of the roster's and not for a student."""
        groups = self._accounts["group"]
        if "login" in account:
            names = [] if self.behind(name, account) else list(_usernames(account["login"]))
        else:  # an older Moodle gives each member a copy, as from Group A-Jane Doe
            names = [] if self.named(name) else [name, *(name[: x.start()] for x in re.finditer("-", name))]
        return next((groups[key] for x in names if (key := _key("group", x)) and key in groups), set())

    def _by_plain_id(self, kind: str, key: str) -> set[Student]:
        """A roster may have usernames, addresses or university numbers under the heading id."""
        if not key or kind not in ("login", "email", "number") or self._accounts[kind]:
            return set()
        addressed = (x for email, xs in self._accounts["email"].items() if email.partition("@")[0] == key for x in xs)
        return {x for x in self._ids.get(words_of(key), ()) if x.id.lower() == key} or set(addressed)

    def words_in(self, part: str) -> Words:
        """Of a part of a path. Dates and the (2) of a copy are left out, unless they are part of a name."""
        return words_of(part if part in self._as_listed else _NOBODYS.sub(" ", part))[:_MOST_WORDS]

    def mentions(self, words: Words) -> list[Mention]:
        """Where the words name somebody. "ann" inside "ann-marie" names nobody else."""
        found = [(a, b) for a, b in combinations(range(len(words) + 1), 2) if self._of(words[a:b])]
        spans = [(a, b) for a, b in found if not any(c <= a and b <= d and (c, d) != (a, b) for c, d in found)]
        free = [word if not any(a <= at < b for a, b in spans) else "" for at, word in enumerate(words)]
        return [
            Mention(a, b, self._of(words[a:b]), words[a] in self._name_words and self._runs_on(free[:a], free[b:]))
            for a, b in spans
        ]

    def _runs_on(self, before: Sequence[str], after: Sequence[str]) -> bool:
        """Ann Lee runs on in Mary Ann Lee, if Mary is in anyone's name. 李明 runs on in 李明华, but not in 李明作业."""
        for word, *beyond in (side for side in (before[::-1], after) if side):
            if is_unspaced(word) and not (beyond and is_unspaced(beyond[0])):
                return True
            if len(word) > 1 and word in self._name_words:
                return True
        return False


def _key(kind: str, text: str) -> str:
    if kind == "group":
        return "".join(words_of(text))
    return re.sub(r"\D", "", text) if kind == "participant" else text.lower()


def _is_blind(student: Student) -> bool:
    """A worksheet for blind marking has Participant 7 for a name."""
    return student.name == student.id and student.id[-1].isdigit()


def _usernames(head: str) -> Iterator[str]:
    """What may be the username in week_3_j_doe, the longest first."""
    parts = head.split("_")
    return ("_".join(parts[start:]) for start in range(len(parts)))
