"""The marker against simulated students. The tests hold it to its bounds, and the benchmark prints its numbers."""

import random
from collections import Counter
from contextlib import suppress
from functools import cache

import exprgrad as eg
from tests.classroom.students import HABITS, IDLERS, Student

# Between them, these give every habit its chances.
RECIPES = (
    {},
    {"size": 8},
    {"size": 5, "inputs": 1, "operations": ["plus", "multiply", "minus", "sqrt", "log10", "cos"]},
    {"size": 7, "operations": ["plus", "minus", "multiply", "max", "relu", "sigmoid"]},
)
STYLES = ("cells", "everything", "display")


@cache
def exercises(count=200, seed="proof"):
    traces = (eg.exercise(seed, f"student-{n}", **RECIPES[n % len(RECIPES)]) for n in range(count))
    return [(trace, trace.worksheet()) for trace in traces]


def naming(sheets, habit):
    """How often the habit is "named" in every wrong cell, is left "unknown", is "misnamed", or goes "unseen"."""
    outcomes = Counter()
    for number, (trace, sheet) in enumerate(sheets):
        student = Student(trace, habit, (2, 3, 2, None, 4)[number % 5], STYLES[number % 3], seed=number)
        if student.places:
            with suppress(ArithmeticError, ValueError):
                answers = student.answers()
                if answers != Student(trace, None, student.decimals, student.style).answers():
                    kinds = {mistake.kind for mistake in sheet.mark(answers).mistakes}
                    outcomes[outcome(kinds, habit)] += 1
    return outcomes


def outcome(kinds, habit):
    if kinds - {habit, "unknown"}:
        return "misnamed"
    return "unknown" if "unknown" in kinds else "named" if kinds else "unseen"


def false_alarms(sheets, decimals=(2, 3)):
    """The mistakes found on correct sheets, and the number of such sheets."""
    students = [(Student(t, None, d, style), sheet) for t, sheet in sheets for d in decimals for style in STYLES]
    return [x for student, sheet in students for x in sheet.mark(student.answers()).mistakes], len(students)


def slips(sheets):
    """What comes of one arbitrary slip that is then carried on: "unknown" in that cell alone is the right outcome."""
    outcomes, draw = Counter(), random.Random(0)
    for number, (trace, sheet) in enumerate(sheets):
        student = Student(trace, None, 2 + number % 2, STYLES[number % 3])
        cell = draw.choice(sheet.cells)
        student.slip = cell, draw.choice([-1, 1]) * draw.uniform(0.3, 3) * max(1, abs(sheet.key().answers[cell]) / 5)
        with suppress(ArithmeticError, ValueError):
            mistakes = sheet.mark(student.answers()).mistakes
            if [mistake.cell for mistake in mistakes] != [cell]:
                outcomes["other cells"] += 1
            else:
                outcomes["guessed" if mistakes[0].kind in HABITS else "unknown"] += 1
    return outcomes


def idling(sheets, idler):
    """The mean score, and the share of cells in which the answer is the key to two decimals."""
    draw, points, on_key, cells = random.Random(0), 0, 0, 0
    for _, sheet in sheets:
        key = sheet.key().answers
        answers = IDLERS[idler](key, draw)
        points += sheet.mark(answers).points
        on_key += sum(abs(answers[cell] - key[cell]) < 0.01 for cell in key)
        cells += len(key)
    return points / cells, on_key / cells


def habitual_score(sheets):
    """The mean score of students who work the whole sheet, each with one habit."""
    scores = []
    for number, (trace, sheet) in enumerate(sheets):
        if (student := Student(trace, HABITS[number % len(HABITS)], seed=number)).places:
            with suppress(ArithmeticError, ValueError):
                scores.append(sheet.mark(student.answers()).score)
    return sum(scores) / len(scores)
