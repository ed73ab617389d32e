"""The grader: a download of answers in, and grades, feedback and a file for the course platform out."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from exprgrad.classroom.courses import gradescope
from exprgrad.classroom.courses.assignment import Assignment
from exprgrad.classroom.courses.batches import check_file_names, make_folder, tracked, writing
from exprgrad.classroom.courses.grade_files import FILE_NAMES, GradeColumn, grade_column, grade_files
from exprgrad.classroom.courses.grades import Grades
from exprgrad.classroom.courses.roster import Roster, Student
from exprgrad.classroom.courses.senders import senders_of
from exprgrad.classroom.courses.submissions import Submissions, sort_by_student
from exprgrad.classroom.courses.uploads import Upload, uploads_in
from exprgrad.classroom.marking.answer_files import collect
from exprgrad.classroom.marking.marks import Marks
from exprgrad.core.errors import ExprgradError, listed
from exprgrad.core.files import write_file
from exprgrad.views import DOCUMENT_ENDINGS

_NO_FILE = "No answers were found."
_OWN_FILES = ("feedback", "grades.csv", "grades.xlsx", "gradescope", "results.json", *FILE_NAMES)


class GradeRequest(NamedTuple):
    """Where the grades are to go."""

    folder: Path | None
    endings: Mapping[str, str]  # of the pages
    platform: str | None  # None leaves it to the roster, or else to the download
    column: str | None
    out_of: float | None


def grade_class(
    assignment: Assignment, answers: Path, ignored: Sequence[Path], request: GradeRequest, progress: bool
) -> Grades:
    folder, roster = request.folder, assignment.roster
    own = [folder / name for name in (*_OWN_FILES, *(f"summary{x}" for x in DOCUMENT_ENDINGS))] if folder else []
    autograder = gradescope.sender_in_autograder(answers) if request.platform == "gradescope" else None
    with uploads_in(answers, [*ignored, *own]) as uploads:
        if not uploads and not autograder:
            raise ExprgradError(f"'{answers}' holds no answers. Give the folder with the students' CSV or xlsx files.")
        if autograder:
            senders = {x: autograder._replace(own_name=str(x.path)) for x in uploads}
        else:
            senders = senders_of(uploads) | gradescope.senders_in_export(uploads)
        submissions = sort_by_student(uploads, senders, roster)
        seen = {senders[x].platform for files in submissions.files.values() for x in files if x in senders}
        platform = request.platform or roster.gradebook.platform or (min(seen) if len(seen) == 1 else "")
        column = grade_column(roster.gradebook, platform, request.column or assignment.title, request.out_of)
        if folder:
            check_file_names(student.stem for student in roster.students)
            make_folder(folder / "feedback")
        grades = _marked(assignment, submissions, request, progress)
    grades.notes += roster.notes
    if folder:
        if autograder:
            _write_results(folder / "results.json", grades, column)
        elif platform:
            grades.notes += _write_grade_files(folder, platform, _with_accounts(roster, submissions), grades, column)
        grades.save(folder / "grades.csv")
        for ending in DOCUMENT_ENDINGS:
            if ending in request.endings or (folder / f"summary{ending}").exists():
                grades.save(folder / f"summary{ending}")
    return grades


def _marked(assignment: Assignment, submissions: Submissions, request: GradeRequest, progress: bool) -> Grades:
    grades = Grades(assignment.title)
    with writing() as write:
        for student in tracked(assignment.roster.students, "Marking", progress):
            handed_in = submissions.files.get(student, [])
            marks, problem = _mark(assignment, student, handed_in)
            if not handed_in and (stray := submissions.doubtful.get(student)):
                problem = f"{stray.path} may hold these answers. See its own row."
            grades._add(student, "; ".join(str(x.path) for x in handed_in), marks, problem)
            for ending, format in DOCUMENT_ENDINGS.items() if request.folder else ():
                path = Path(request.folder or "", "feedback", student.stem + ending)
                if marks and (ending in request.endings or path.exists()):
                    write(path, marks._document, format)
                elif not marks:
                    with suppress(OSError):
                        path.unlink()  # feedback from an earlier run would contradict the table
    for upload, problem in submissions.strays.items():
        grades._add(None, str(upload.path), None, problem)
    if not assignment.options.significant and any(x._has_tiny_keys for x in grades.marks.values()):
        grades.notes.append("These sheets asked for two decimals only, so 0 counts for any number below 0.005.")
    return grades


def _mark(assignment: Assignment, student: Student, files: Sequence[Upload]) -> tuple[Marks | None, str]:
    """The marks, and what is wrong or doubtful about the file."""
    if len(files) != 1:
        return None, f"{student.id} has {len(files)} files. Keep the one that counts." if files else _NO_FILE
    try:
        sheet = assignment.worksheet(student)
        answers = collect(files[0].table(), sheet._questions)
        if objection := sheet._other_sheet(answers):
            return None, f"{objection} Ask for the right file."
        marks = sheet._mark(answers)
    except ExprgradError as error:
        reason = str(error).replace(f"'{files[0].path}'", "the file")
        return None, reason[0].upper() + reason[1:]
    except Exception as error:  # whatever one file does, the rest of the class is still marked
        return None, f"Marking failed ({error!r}). Mark it yourself, and please report this."
    if marks._is_blank:
        marks.notes.insert(0, marks._doubt)
    return marks, marks._doubt


def _with_accounts(roster: Roster, submissions: Submissions) -> Roster:
    """A download knows keys that a roster may lack. Only its participant numbers are surely this assignment's."""
    accounts = dict(roster.accounts)
    for id, learnt in submissions.accounts.items():
        listed_as = accounts.get(id, {})
        accounts[id] = learnt | listed_as
        if "participant" in learnt and "participant" in listed_as:
            accounts[id]["participant"] = re.sub(r"\d+$", learnt["participant"], listed_as["participant"])
    return replace(roster, accounts=accounts)


def _write_grade_files(folder: Path, platform: str, roster: Roster, grades: Grades, column: GradeColumn) -> list[str]:
    """The notes that say what to do with each file."""
    for stale in [
        *(folder / x for x in FILE_NAMES),
        *(folder / "gradescope" / f"{x.stem}.json" for x in roster.students),
    ]:
        if stale.relative_to(folder).parts[0].startswith(platform):
            with suppress(OSError):
                stale.unlink()
    if platform == "gradescope":
        make_folder(folder / platform)
        for student in (x for x in roster.students if x.id in grades.marks):
            text = gradescope.results(grades.marks[student.id], "", column.out_of)
            write_file(folder / platform / f"{student.stem}.json", text)
        return ["gradescope/: Each student's results.json. Gradescope takes grades only from an autograder."]
    notes = []
    for file in grade_files(platform, roster, grades.marks, column):
        write_file(folder / file.name, file.text)
        cure = f"It leaves out {listed(file.left_out)}, whose key is not known. Give the platform's list with --roster."
        notes.append(f"{file.name}: {file.advice}" + f" {cure}" * bool(file.left_out))
    return notes


def _write_results(path: Path, grades: Grades, column: GradeColumn) -> None:
    marks = next(iter(grades.marks.values()), None)
    problems = " ".join(f"{file}: {problem}" for file, problem in grades.problems.items())
    if marks and marks._is_blank:  # the student should hear of it while there is time
        problems, marks = marks._doubt, None
    write_file(path, gradescope.results(marks, problems or _NO_FILE, column.out_of))
