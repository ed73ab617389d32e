"""Who sent a file, by the name that a course platform gave it. Each platform means something else by its numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from exprgrad.classroom.courses.roster_tables import Account
from exprgrad.classroom.courses.uploads import Upload


class Sender(NamedTuple):
    platform: str
    people: Sequence[tuple[str, Account]]  # each with a name, which may be "". None is named in blind marking.
    own_name: str = ""  # of the file, as the student had it
    is_receipt: bool = False  # the platform's own note on a submission


# Jane Doe_103_assignsubmission_file/answers.csv: 103 is her number in this one assignment.
# A group's has the group's name and id in their place.
_MOODLE = re.compile(r"(?:.*/)?(?P<name>[^/]*)_(?P<number>\d+)_assignsubmission_(?P<kind>[a-z]+)_?/?(?P<own>.*)")
_MOODLE_BLIND = re.compile(r"(?:^|/)(?:Participante?|(?P<german>Teilnehmer)[/_ *:-]?(?:[iI]n(?:nen)?)?)$")
# Week 3_jdoe_attempt_2026-03-01-10-02-03_answers.csv: the title and the username may both hold underscores.
_BLACKBOARD = re.compile(r"(?:.*/)?(?P<head>[^/]*)_attempt_\d{4}(?:-\d\d){5}(?P<own>.*)")
# doejane_LATE_4521_880011_answers.csv: 4521 is Canvas's id for her, and 880011 for the file.
_CANVAS = re.compile(
    r"(?:.*/)?(?P<name>(?:[^\W_A-Z]|-)*)_(?:LATE_|late_)?(?P<id>\d+)_(?:\d+_(?P<own>.+)|(?:text|link)\.html)"
)
_CANVAS_BLIND = re.compile(r"(?:.*/)?(?:LATE_)?anon_[A-Za-z0-9]{5}_\d+_(?P<own>.+)")


def senders_of(uploads: Sequence[Upload]) -> dict[Upload, Sender]:
    canvas = {upload: match for upload in uploads if (match := _CANVAS.fullmatch(str(upload.path)))}
    # In hw_1005_20260301_final.csv, hw is nobody's name: most files begin with it, whatever their number.
    people = {(match["name"], match["id"]) for match in canvas.values()}
    titles = {name for name, n in Counter(name for name, _ in people).items() if n > max(2, len(people) / 2) and name}
    senders = {}
    for upload in uploads:
        path = str(upload.path)
        if match := _MOODLE.fullmatch(path):
            blind = _MOODLE_BLIND.search(path[: match.end("name")])
            word = "Teilnehmer/in" if blind and blind["german"] else ""  # as the grading worksheet will need it
            person = ("" if blind else match["name"], {"participant": word + match["number"]})
            senders[upload] = Sender("moodle", [person], match["own"])
        elif match := _BLACKBOARD.fullmatch(path):
            person = ("", {"login": match["head"]})
            senders[upload] = Sender("blackboard", [person], match["own"].lstrip("_"), match["own"] == ".txt")
        elif match := _CANVAS_BLIND.fullmatch(path):
            senders[upload] = Sender("canvas", [], match["own"])
        elif (match := canvas.get(upload)) and match["name"] not in titles:
            senders[upload] = Sender("canvas", [(match["name"], {"canvas": match["id"]})], match["own"] or "")
    return senders
