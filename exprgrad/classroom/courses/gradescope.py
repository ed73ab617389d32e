"""Gradescope's own files: the two that say who submitted, and the results that an autograder gives back."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from exprgrad.classroom.courses.results import Entry
from exprgrad.classroom.courses.roster_tables import Account
from exprgrad.classroom.courses.senders import Sender
from exprgrad.classroom.courses.uploads import Upload
from exprgrad.classroom.marking.marker import CREDITED
from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import read_bytes

_EXPORT_INDEX, _AUTOGRADER_INDEX = "submission_metadata.yml", "submission_metadata.json"
_MOST_BYTES = 100_000_000
_FOLDER = re.compile(r"submission_\d+")


def senders_in_export(uploads: Sequence[Upload]) -> dict[Upload, Sender]:
    """An export has a folder submission_N for each, where N is no student's number, and an index beside those."""
    senders, indexes = {}, {x.path.parent: x for x in uploads if x.path.name == _EXPORT_INDEX}
    read: dict[Upload, Any] = {}
    for upload in uploads:
        # The outermost counts, so that nobody's own files can pass for an index.
        folder = next((x for x in reversed(upload.path.parents) if _FOLDER.fullmatch(x.name)), None)
        if folder and (index := indexes.get(folder.parent)):
            if index not in read:
                read[index], senders[index] = _read_index(index), Sender("gradescope", [], is_receipt=True)
            entry = read[index].get(folder.name)
            people = _people(entry.get(":submitters") if isinstance(entry, dict) else None, ":")
            senders[upload] = Sender("gradescope", people, str(upload.path.relative_to(folder)))
    return senders


def _read_index(index: Upload) -> dict[str, Any]:
    import yaml

    try:
        # This loader makes nothing but text, lists and dicts, so the id 007 stays as it is.
        content = yaml.load(index.read(_MOST_BYTES), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise ExprgradError(f"'{index.path}' is damaged, so nothing says whose each folder is. Export it again.")
    return content


def sender_in_autograder(submission: Path) -> Sender | None:
    """An autograder is given one submission, with a note beside its folder."""
    index = submission.resolve().parent / _AUTOGRADER_INDEX
    if not index.is_file():
        return None
    try:
        return Sender("gradescope", _people(json.loads(read_bytes(index))["users"], ""))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ExprgradError(f"'{index}' is damaged: it must list the users who submitted.") from None


def _people(entries: object, prefix: str) -> list[tuple[str, Account]]:
    def text(entry: dict[str, Any], key: str) -> str:
        return str(entry[prefix + key]) if isinstance(entry.get(prefix + key), str | int) else ""

    people = [x for x in entries if isinstance(x, dict)] if isinstance(entries, list) else []
    return [(text(x, "name"), {"email": text(x, "email"), "number": text(x, "sid")}) for x in people]


def verdict(entries: Sequence[Entry], out_of: float) -> str:
    """An autograder's results.json. A problem shows at once, so that the student hears of it while there is time."""
    if worked := [entry for entry in entries if entry.has_work]:
        return results(worked[0], out_of)
    problems = " ".join(dict.fromkeys(f"{x.file}: {x.problem}" for x in entries if x.file)) or "No answers were found."
    return json.dumps({"score": 0, "output": f"Nothing was marked. {problems}", "visibility": "visible"}, indent=2)


def results(entry: Entry, out_of: float | None) -> str:
    """Feedback gives right values, so it waits until grades are published."""
    marks = entry.marks
    assert marks and out_of
    each = out_of / marks.total
    tests = [
        {
            "name": verdict.cell,
            "number": str(number),
            "max_score": round(each, 4),
            "score": round(each, 4) * (verdict.kind in CREDITED),
            "output": verdict.sentence,
            "status": "passed" if verdict.kind in CREDITED else "failed",
            "visibility": "after_published",
        }
        for number, verdict in enumerate(marks._verdicts, 1)
    ]
    content = {"score": round(each * marks.points, 2), "output": "Your answers were received and marked."}
    content |= {"visibility": "after_published", "stdout_visibility": "hidden", "test_output_format": "text"}
    return json.dumps(content | {"tests": tests}, indent=2)
