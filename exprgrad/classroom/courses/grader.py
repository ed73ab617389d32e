"""The grader: a download of answers in, and grades, feedback and a file for the course platform out."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from exprgrad.classroom.courses import gradescope
from exprgrad.classroom.courses.assignment import Assignment
from exprgrad.classroom.courses.batches import check_file_names, tracked
from exprgrad.classroom.courses.grades import Grades
from exprgrad.classroom.courses.result_files import OWN_FILES, write_results
from exprgrad.classroom.courses.results import Entry, Results, earlier_results
from exprgrad.classroom.courses.roster import Roster, Student
from exprgrad.classroom.courses.senders import senders_of
from exprgrad.classroom.courses.submissions import Submissions, sort_by_student
from exprgrad.classroom.courses.uploads import Upload, uploads_in
from exprgrad.classroom.marking.answer_files import collect, stamp_in
from exprgrad.classroom.marking.marks import Marks
from exprgrad.classroom.spreadsheets import readings
from exprgrad.core.errors import ExprgradError, listed
from exprgrad.core.folders import filling

_NO_FILE = "No answers were found."


class GradeRequest(NamedTuple):
    """Where the grades are to go."""

    folder: Path | None
    endings: Collection[str]  # of the pages, and .xlsx for the grade table as a workbook too
    platform: str | None  # None leaves it to the roster, or else to the download
    roster: Roster | None  # a new export from the platform
    column: str | None
    out_of: float | None


def grade_class(
    assignment: Assignment, answers: Path, ignored: Sequence[Path], request: GradeRequest, progress: bool
) -> Grades:
    with filling(request.folder) if request.folder else nullcontext() as folder:
        earlier = earlier_results(folder, assignment) if folder else Results()
        roster = assignment.roster.knowing(earlier.accounts, earlier.gradebook)
        roster = roster.updated(request.roster) if request.roster else roster
        if folder:
            check_file_names(student.stem for student in roster.students)
            ignored = [*ignored, *(folder.path / name for name in OWN_FILES)]

        autograder = gradescope.sender_in_autograder(answers) if request.platform == "gradescope" else None
        with uploads_in(answers, ignored) as uploads:
            if not uploads and not autograder:
                raise ExprgradError(
                    f"'{answers}' holds no answers. Give the folder with the students' CSV or xlsx files."
                )
            if autograder:
                senders = {x: autograder._replace(own_name=str(x.path)) for x in uploads}
            else:
                senders = senders_of(uploads) | gradescope.senders_in_export(uploads)
            submissions = sort_by_student(uploads, senders, roster)
            fresh = _entries(assignment, submissions, answers.resolve().name, progress)
        seen = {senders[x].platform for files in submissions.files.values() for x in files if x in senders}
        platform = request.platform or roster.gradebook.platform or (min(seen) if len(seen) == 1 else "")

        roster = _with_accounts(roster, submissions)
        is_rescaled = request.out_of not in (None, earlier.out_of) or bool(request.roster)
        entries, remarks = _added(earlier.entries, fresh, is_rescaled)
        results = Results(
            entries,
            list(dict.fromkeys([*earlier.platforms, *([platform] if platform and not autograder else [])])),
            request.column or earlier.column,
            request.out_of or earlier.out_of,
            roster.accounts,
            roster.gradebook if roster.gradebook != assignment.roster.gradebook else earlier.gradebook,
        )
        grades = Grades(assignment.title, roster.students, entries, {x.file for x in fresh})
        if not assignment.options.significant and any(x._has_tiny_keys for x in grades.marks.values()):
            remarks.append("These sheets asked for two decimals only, so 0 counts for any number below 0.005.")
        grades.notes += [*remarks, *roster.notes]
        if folder:
            write_results(folder, replace(assignment, roster=roster), results, earlier, grades, request.endings)
            if autograder:
                folder.write("results.json", gradescope.verdict(fresh, results.out_of or assignment.most_cells))
    if folder and folder.kept:
        grades.notes.append(f"These were edited, and stay as they are: {listed(folder.kept)}.")
    return grades


def _entries(assignment: Assignment, submissions: Submissions, download: str, progress: bool) -> list[Entry]:
    entries, now = [], _now()
    for student in tracked(assignment.roster.students, "Marking", progress):
        if files := submissions.files.get(student):
            entry = _entry(assignment, student, files, submissions.groups.get(files[0], []))
            entries.append(entry._replace(download=download, time=now))
        else:
            stray = submissions.doubtful.get(student)
            problem = f"{stray.path} may hold these answers. See its own row." if stray else _NO_FILE
            entries.append(Entry(student.id, "", problem, download))
    return entries + [Entry(None, str(x.path), problem, download) for x, problem in submissions.strays.items()]


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _entry(assignment: Assignment, student: Student, files: Sequence[Upload], group: Sequence[Student]) -> Entry:
    unmarked = Entry(student.id, "; ".join(str(x.path) for x in files), "")
    if len(files) > 1:
        return unmarked._replace(problem=f"{student.id} has {len(files)} files. Keep the one that counts.")
    try:
        marks, owner = _mark(assignment, student, files[0], group)
    except ExprgradError as error:
        reason = str(error).replace(f"'{files[0].path}'", "the file")
        return unmarked._replace(problem=reason[0].upper() + reason[1:])
    except Exception as error:  # whatever one file does, the rest of the class is still marked
        return unmarked._replace(problem=f"Marking failed ({error!r}). Mark it yourself, and please report this.")
    if marks._is_blank:
        marks.notes.insert(0, marks._doubt)
    return unmarked._replace(problem=marks._doubt, marks=marks, sheet_of=owner, is_groups=len(group) > 1)


def _mark(assignment: Assignment, student: Student, file: Upload, group: Sequence[Student]) -> tuple[Marks, str]:
    """The marks, and whose sheet they are for. A group may answer any one member's: the stamp or the answers tell."""
    owners = {assignment.questions(x.id).code: x.id for x in [*group, student]}
    if len(owners) > 1 and (stamp := stamp_in(readings(file.table()))):
        owners = {stamp.sheet: owners.get(stamp.sheet, student.id)}
    sheets = [(assignment.worksheet(student, id), id) for id in owners.values()]
    marked = [(sheet._mark(collect(file.table(), sheet._questions)), id) for sheet, id in sheets]
    return max(marked, key=lambda found: found[0].score)


def _added(earlier: Sequence[Entry], fresh: Sequence[Entry], is_rescaled: bool) -> tuple[list[Entry], list[str]]:
    """Both runs' entries, and what the teacher should know of that. Only new work takes the place of a mark."""
    before, download = {x.id: x for x in earlier if x.id is not None}, fresh[0].download
    entries, remarks, kept = [], [], []
    for new in fresh:
        old = before.get(new.id) if new.id is not None else None
        if old and old.marks and not new.has_work and (old.has_work or not new.marks):
            entries.append(old._replace(time=_now()) if is_rescaled else old)
            kept.append(old.id)
            if new.file:
                entries.append(Entry(None, new.file, f"{new.problem} The earlier mark for {old.id} stays.", download))
        elif old and old.has_work and _outranks(old, new):
            entries.append(old._replace(time=_now()) if is_rescaled else old)
            remarks.append(f"{new.id} keeps the mark for {old.download}/{old.file}, which replaces {new.file}.")
        elif old and old.marks and new.marks:
            replaced = [x for x in (*old.replaced, old.signature) if x != new.signature]
            time = old.time if new.marks._is_like(old.marks) and not is_rescaled else new.time
            entries.append(new._replace(time=time, replaced=replaced))
            if new.marks.points != old.marks.points:
                was = f"{old.marks.points} points for {old.download}/{old.file}"
                remarks.append(f"{new.id} had {was}, and now has {new.marks.points} for {download}/{new.file}.")
        else:
            entries.append(old if old and old.file and not new.file and old.download != download else new)
    files = {x.file for x in fresh}
    remarks += _maybe_renamed([x for x in earlier if x.download == download and x.file not in files], fresh, before)
    entries += [x for x in earlier if x.id is None and x.download != download and x.file not in files]
    return entries, remarks + ([f"The marks of {listed(kept)} are from an earlier run."] if kept else [])


def _outranks(old: Entry, new: Entry) -> bool:
    """An earlier download is being graded again, or a group's file has come after a member's own."""
    return (new.download != old.download and new.signature in old.replaced) or new.is_groups > old.is_groups


def _maybe_renamed(gone: Sequence[Entry], fresh: Sequence[Entry], before: dict[str, Entry]) -> list[str]:
    """Two students may well give the same answers, so only the teacher can tell."""
    arrivals = [x for x in fresh if x.has_work and (x.id not in before or before[x.id].file != x.file)]
    return [
        f"{new.file} has the same answers as {old.file}, which is gone and still counts for {old.id}. "
        "If it is one file that was renamed, grade into a new folder."
        for old in gone
        for new in arrivals
        if old.has_work and old.id != new.id and old._replace(file=new.file).signature == new.signature
    ]


def _with_accounts(roster: Roster, submissions: Submissions) -> Roster:
    """A download knows keys that a roster may lack. Only its participant numbers are surely this assignment's."""
    accounts = dict(roster.accounts)
    for id, learnt in submissions.accounts.items():
        listed_as = accounts.get(id, {})
        accounts[id] = learnt | listed_as
        if "participant" in learnt and "participant" in listed_as:
            number = re.sub(r"\D", "", learnt["participant"])
            accounts[id]["participant"] = re.sub(r"\d+$", number, listed_as["participant"])
    return replace(roster, accounts=accounts)
