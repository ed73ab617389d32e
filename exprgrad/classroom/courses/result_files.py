"""What a folder of results holds: feedback, the grade table, the page on the class, and the platform's files."""

from collections.abc import Collection

from exprgrad.classroom.courses import gradescope
from exprgrad.classroom.courses.assignment import Assignment
from exprgrad.classroom.courses.batches import writing
from exprgrad.classroom.courses.grade_files import FILE_NAMES, grade_column, grade_files
from exprgrad.classroom.courses.grades import Grades
from exprgrad.classroom.courses.results import FILE_NAME, Results
from exprgrad.core.errors import listed
from exprgrad.core.folders import Folder
from exprgrad.views import DOCUMENT_ENDINGS

OWN_FILES = (
    *("feedback", "grades.csv", "grades.xlsx", "gradescope", "results.json", FILE_NAME, *FILE_NAMES),
    *(f"summary{ending}" for ending in DOCUMENT_ENDINGS),
)


def write_results(
    folder: Folder, assignment: Assignment, results: Results, earlier: Results, grades: Grades, endings: Collection[str]
) -> None:
    """Each kind of file that an earlier run wrote is brought up to date too, so that none contradicts another."""
    formats = {x: format for x, format in DOCUMENT_ENDINGS.items() if x in endings or folder.wrote(f"summary{x}")}
    before = {entry.id: entry.marks for entry in earlier.entries}
    folder.write(FILE_NAME, results.dumps(assignment.title))
    for platform in results.platforms:
        grades.notes += _write_for_platform(folder, platform, assignment, results)
    folder.write("grades.csv", grades._file("csv"))
    if ".xlsx" in endings or folder.wrote("grades.xlsx"):
        folder.write("grades.xlsx", grades._file("xlsx"))
    with writing(folder) as write:
        for ending, format in formats.items():
            write(f"summary{ending}", grades._document, format, False)
            for student in (x for x in assignment.roster.students if x.id in grades.marks):
                marks = grades.marks[student.id]
                # The teacher may have written on it, and that stands for as long as the marks do.
                write(
                    f"feedback/{student.stem}{ending}", marks._document, format, marks._is_like(before.get(student.id))
                )


def _write_for_platform(folder: Folder, platform: str, assignment: Assignment, results: Results) -> list[str]:
    """The notes that say what to do with each file."""
    roster, marked = assignment.roster, {x.id: x for x in results.entries if x.id and x.marks}
    column = grade_column(roster.gradebook, platform, results.column or assignment.title, results.out_of)
    column = column._replace(out_of=column.out_of or assignment.most_cells)
    if platform == "gradescope":
        for student in (x for x in roster.students if x.id in marked):
            folder.write(f"gradescope/{student.stem}.json", gradescope.results(marked[student.id], column.out_of))
        return ["gradescope/: Each student's results.json. Gradescope takes grades only from an autograder."]
    notes = []
    for file in grade_files(platform, roster, marked, column):
        folder.write(file.name, file.text)
        notes.append(f"{file.name}: {file.advice}")
        if file.left_out:
            cure = "Give the platform's list with --roster."
            notes[-1] += f" It leaves out {listed(file.left_out)}, whose key is not known. {cure}"
    return notes
