"""An exercise for each student, and a whole class's sheets and grades."""

from collections.abc import Iterable

from exprgrad.api.trace import Trace
from exprgrad.classroom.courses import assignment as assignment_file
from exprgrad.classroom.courses.batches import endings_of, tracked
from exprgrad.classroom.courses.grades import Grades, grade_folder
from exprgrad.classroom.courses.handout import Handout, hand_out
from exprgrad.classroom.courses.roster import read_roster
from exprgrad.classroom.exercises.generator import Recipe, generate, key_of, recipe
from exprgrad.classroom.worksheet import TITLE, sheet_options
from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath, as_path


def exercise(
    seed: int | str, name: str = "", *, size: int = 6, inputs: int = 2, operations: Iterable[str] | None = None
) -> Trace:
    """A problem to work by hand. The same arguments give the same problem on any machine and in any release.

    seed        names the homework, as in "week 3"
    name        the student's id or name
    size        the number of steps, from inputs + 2 to 12
    inputs      1, 2 or 3
    operations  those to choose from, such as ["plus", "multiply", "sigmoid"]
    """
    return _traced(seed, name, recipe(size, inputs, operations))


def _traced(seed: int | str, name: str, wanted: Recipe) -> Trace:
    from exprgrad.api.front_ends import trace  # not at the top, so that grading never waits for PyTorch

    return trace(*generate(seed, name, wanted))


def assign(
    roster: FilePath | Iterable[str],
    folder: FilePath,
    *,
    seed: int | str | None = None,
    size: int = 6,
    inputs: int = 2,
    operations: Iterable[str] | None = None,
    trace: Trace | None = None,
    format: str | Iterable[str] = "pdf",
    title: str = TITLE,
    formulas: bool = False,
    contributions: bool = False,
    hints: bool = False,
    given: Iterable[str] = (),
    progress: bool = True,
) -> Handout:
    """Write a sheet and a key for each student, and the assignment file that `grade` reads.

    With a `seed` each student gets an `exercise` of their own. With a `trace` all get that one.
    """
    wanted, options = recipe(size, inputs, operations), sheet_options(formulas, contributions, hints, given)
    if (seed is None) == (trace is None):
        raise ExprgradError("Give either a seed, for a different exercise for each student, or one trace for them all.")
    if trace is not None and not isinstance(trace, Trace):
        raise ExprgradError("trace must be what exprgrad.trace returns.")
    if trace is not None and wanted != recipe(6, 2, None):
        raise ExprgradError("size, inputs and operations shape generated exercises. With your own, leave them out.")
    students, endings, place = read_roster(roster), endings_of(format), as_path(folder)
    if trace is None:
        key = key_of("seed", seed)
        traces = {x: _traced(key, x.id, wanted)._data for x in tracked(students, "Choosing exercises", progress)}
    else:
        traces = dict.fromkeys(students, trace._data)
    return hand_out(assignment_file.Assignment(title, options, traces), place, endings, progress)


def grade(
    assignment: FilePath,
    answers: FilePath,
    folder: FilePath | None = None,
    *,
    format: str | Iterable[str] = "html",
    progress: bool = True,
) -> Grades:
    """Mark a folder of answers. `folder` gets grades.csv and each student's feedback; with None nothing is written.

    `assignment` is the folder that `assign` wrote, or the assignment file in it.
    """
    endings, file = endings_of(format), assignment_file.file_in(assignment)
    ignored = [file, file.parent / "sheets", file.parent / "keys"]  # answers may be collected beside them
    output = None if folder is None else as_path(folder)
    return grade_folder(assignment_file.load(file), as_path(answers), output, ignored, endings, progress)
