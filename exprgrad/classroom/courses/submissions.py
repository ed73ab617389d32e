"""Whose answers each file holds, by its path and by its stamp. Where those leave a doubt, it is nobody's."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from exprgrad.classroom.courses.owners import Owners
from exprgrad.classroom.courses.roster import Roster, Student
from exprgrad.classroom.courses.roster_tables import Account
from exprgrad.classroom.courses.senders import Sender
from exprgrad.classroom.courses.uploads import Upload
from exprgrad.classroom.marking.answer_files import stamp_in
from exprgrad.classroom.person_names import is_same_person
from exprgrad.classroom.spreadsheets import readings
from exprgrad.core.errors import ExprgradError, listed

_COMMON_NUMBER = re.compile(r"\d\d?|20\d\d")  # as likely a week or a year as an id
_RENAME = "Rename it to the student's id."
_GROUPS = "If that is a group, give --roster a list that has a column Group."
_MOVE = "Move it out of any folder that the platform made, and name it by the student's id alone."


class Submissions(NamedTuple):
    files: dict[Student, list[Upload]]
    strays: dict[Upload, str]  # why each other file is nobody's
    doubtful: dict[Student, Upload]  # a stray that may be this student's
    accounts: dict[str, Account]  # by id: what the platform's file names tell of a student
    groups: dict[Upload, list[Student]]  # the members, for each file that a group handed in


class _Clue(NamedTuple):
    """What a file's path says."""

    named: set[Student]
    possible: set[Student]  # whom it may mean, where it surely names nobody
    doubt: str  # why that is not enough
    stranger: str = ""  # the platform's name for a sender who is not on the roster


def sort_by_student(uploads: Sequence[Upload], senders: Mapping[Upload, Sender], roster: Roster) -> Submissions:
    owners, result = Owners(roster), Submissions(defaultdict(list), {}, {}, {}, {})
    uploads = [x for x in uploads if not (x in senders and senders[x].is_receipt)]
    clues = _by_path({x: PurePosixPath(senders[x].own_name) if x in senders else x.path for x in uploads}, owners)
    for upload in uploads:
        sender, signed = senders.get(upload), _signature(upload)
        clue = _by_sender(sender, clues[upload], owners, bool(signed)) if sender else clues[upload]
        signers, members = owners.signing(signed) if signed else set(), _members(sender, owners)
        if members and (not signers or signers & members):
            result.groups[upload] = sorted(members)
            for author in members & (signers or clues[upload].named):
                result.files[author].append(upload)
            continue
        owner = _owner(clue._replace(named=members, stranger="") if members else clue, signed, signers)
        if isinstance(owner, Student):
            result.files[owner].append(upload)
            if sender and len(sender.people) == 1:
                result.accounts[owner.id] = _learnt(sender, owner)
        else:
            result.strays[upload] = owner.doubt
            result.doubtful.update(dict.fromkeys(owner.possible, upload))
    has_own = {student for student, own in result.files.items() if any(x.is_table for x in own)}
    for upload, group in result.groups.items():
        for member in (x for x in group if x not in has_own and upload not in result.files[x]):
            result.files[member].append(upload)
    for own in result.files.values():  # a scan of the working may come with the table
        own[:] = [x for x in own if x.is_table] or own
        if len(own) > 1 and all(x in result.groups for x in own):  # each member may have a copy
            with suppress(ExprgradError):
                own[:] = {x.table().data: x for x in own}.values()
    return result


def _members(sender: Sender | None, owners: Owners) -> set[Student]:
    """Empty unless it is from a group. Gradescope lists the members. Other platforms name the group."""
    if sender and len(sender.people) > 1:
        return set().union(*(owners.behind(*person) for person in sender.people))
    return owners.group(*sender.people[0]) if sender and sender.people else set()


def _signature(upload: Upload) -> str:
    """The name in the file's stamp. One whose letters a spreadsheet has lost says nothing."""
    if upload.is_table or upload.path.suffix.lower() in (".txt", ""):
        with suppress(ExprgradError):
            if stamp := stamp_in(readings(upload.table())):
                return stamp.student if "(" in stamp.student or not re.search(r"[?\ufffd]", stamp.student) else ""
    return ""


def _owner(clue: _Clue, signed: str, signers: set[Student]) -> Student | _Clue:
    """The one student whom all that is known points to, or else the doubt."""
    if not signed:
        return min(clue.named) if len(clue.named) == 1 else clue._replace(possible=clue.named | clue.possible)
    # Jane, signed on Jane Doe's upload, agrees with it.
    agreed = clue.named & signers if signers else {x for x in clue.named if is_same_person(signed, x.heading)}
    if not clue.named:
        agreed = {x for x in signers if not clue.stranger or is_same_person(clue.stranger, x.name)}
    if len(agreed) == 1:
        return min(agreed)
    if clue.stranger:
        doubt = f"Its content says {signed!r}, but {clue.doubt}"
    elif clue.named and not agreed:
        says = _ids(clue.named)
        doubt = f"Its name says {says}, but its content says {signed!r}. Find out whose it is, and correct the other."
    else:
        doubt = f"Its content says {signed!r}, which fits {_ids(signers) or 'nobody on the roster'}. Correct that."
    return clue._replace(possible=clue.named | clue.possible | signers, doubt=doubt)


def _ids(students: set[Student]) -> str:
    return listed(sorted(student.id for student in students))


def _by_sender(sender: Sender, by_own_name: _Clue, owners: Owners, is_signed: bool) -> _Clue:
    sent = set().union(*(owners.behind(name, account) for name, account in sender.people))
    platform = sender.platform.title()
    if sent:
        other = owners.exactly(PurePosixPath(sender.own_name).stem) & by_own_name.named
        if other and not other & sent and not is_signed:
            return _Clue(
                set(), sent | other, f"{platform} has it from {_ids(sent)}, but it is named for {_ids(other)}."
            )
        return _Clue(sent & by_own_name.named or sent, set(), f"{platform}'s name for it fits {_ids(sent)}. {_MOVE}")
    strangers = [name or account.get("login") or account.get("email") for name, account in sender.people]
    if stranger := listed(filter(None, strangers)):
        doubt = f"{platform} has it from {stranger}, who is not on the roster under that name. {_MOVE} {_GROUPS}"
        return _Clue(set(), by_own_name.named, doubt, stranger)
    return by_own_name  # blind marking


def _learnt(sender: Sender, owner: Student) -> Account:
    account = {kind: text for kind, text in sender.people[0][1].items() if text}
    if "login" in account:  # the assignment's title stands before it
        is_id = account["login"].lower().endswith(owner.id.lower())
        account["login"] = owner.id if is_id else account["login"].rpartition("_")[2]
    return account


def _by_path(paths: Mapping[Upload, PurePosixPath], owners: Owners) -> dict[Upload, _Clue]:
    sure: dict[Upload, list[set[Student]]] = defaultdict(list)
    unsure: dict[Upload, dict[object, set[Student]]] = defaultdict(dict)  # by the rest of the path
    partly: dict[Upload, set[Student]] = defaultdict(set)
    for upload, path in paths.items():
        texts = (*path.parts[:-1], path.stem)
        parts = list(map(owners.words_in, texts))
        for depth, words in enumerate(parts):
            for start, end, students, runs_on in owners.mentions(words):
                if runs_on:
                    partly[upload] |= students
                elif _COMMON_NUMBER.fullmatch("-".join(words[start:end])) and len(words) > 1:
                    rest = (*parts[:depth], words[:start], words[end:], *parts[depth + 1 :])
                    unsure[upload][rest] = students
                else:
                    sure[upload].append(owners.exactly(texts[depth]) or students)
    # In hw_3.csv, 3 may be the week. It is an id if hw_4.csv lies beside it.
    alike = Counter(rest for rest, _ in {(rest, min(who)) for found in unsure.values() for rest, who in found.items()})

    clues = {}
    for upload in paths:
        groups = sure[upload] or [who for rest, who in unsure[upload].items() if alike[rest] > 1]
        named = (set.intersection(*groups) or set.union(*groups)) if groups else set()
        possible = set() if named else partly[upload].union(*unsure[upload].values())
        if named:
            reason = f"fits {_ids(named)}"
        elif partly[upload]:
            reason = f"holds that of {_ids(partly[upload])}, but as part of a longer one"
        else:
            reason = f"holds {_ids(possible)}, which may be a week or a year" if possible else "is no student's"
        clues[upload] = _Clue(named, possible, f"Its name {reason}. {_RENAME}")
    return clues
