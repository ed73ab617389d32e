"""A class of 300 from the command line, each way, and the marker against simulated students.

    python benchmarks/classroom.py [--students 300] [--exercises 200] [--seed benchmark]

Each time includes starting Python. Beside it stands the same sheet compiled by pdflatex, if that is installed.
"""

import argparse
import csv
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import exprgrad as eg
from tests.classroom import proof
from tests.classroom.students import HABITS, IDLERS, Student


def timed(*command: str | Path, folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = os.times()
    return time.perf_counter() - start, sum(after[2:4]) - sum(before[2:4])


def answer(ids: list[str], seed: str, folder: Path) -> None:
    """Every student makes a mistake if their sheet allows it, which is the most work for the marker."""
    folder.mkdir()
    for number, id in enumerate(ids):
        trace = eg.exercise(seed, id)
        try:
            answers = Student(trace, HABITS[number % len(HABITS)], seed=number).answers()
        except (ArithmeticError, ValueError):
            answers = Student(trace).answers()
        with open(folder / f"{id}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("cell", "answer"), *answers.items()])


def speed(students: int, seed: str, folder: Path) -> None:
    ids = [f"student-{number:03}" for number in range(students)]
    (folder / "roster.csv").write_text("\n".join(["id", *ids]))
    answer(ids, seed, folder / "answers")
    runs = {
        "assign, PDF sheets and keys": ["assign", "roster.csv", "--exercise", seed, "-o", "homework"],
        "grade, HTML feedback": ["grade", "homework", "answers", "-o", "marked"],
        "grade, PDF feedback": ["grade", "homework", "answers", "-o", "marked-pdf", "--format", "pdf"],
    }
    times = {name: timed(sys.executable, "-m", "exprgrad", *words, folder=folder) for name, words in runs.items()}
    assert len(list(folder.glob("homework/*/*.pdf"))) == 2 * len(list(folder.glob("marked/feedback/*"))) == 2 * students
    for name, (clock, cpu) in times.items():
        print(f"{name:<30}{clock:6.1f} s   ({cpu:.1f} s of CPU, {students} students)")

    if shutil.which("pdflatex"):
        sheet = eg.exercise(seed, ids[0]).worksheet()
        sheet.save(folder / "sheet.tex")
        sheet.key().save(folder / "key.tex")
        pair = sum(
            statistics.median(timed("pdflatex", "-interaction=batchmode", name, folder=folder)[1] for _ in range(3))
            for name in ("sheet.tex", "key.tex")
        )
        ratio = times["assign, PDF sheets and keys"][1] / (pair * students)
        print(f"pdflatex takes {pair:.2f} s of CPU for one sheet and key. All of assign takes {ratio:.2f} times that.")


def accuracy(count: int, seed: str) -> None:
    sheets, columns = proof.exercises(count, seed), ("named", "unknown", "misnamed", "unseen")
    results = {habit: proof.naming(sheets, habit) for habit in HABITS}
    results["all"] = sum(list(results.values())[1:], results[HABITS[0]])
    print(f"\n{'mistake':<18}{'students':>9}{''.join(f'{column:>10}' for column in columns)}")
    for habit, outcomes in results.items():
        shares = "".join(f"{outcomes[column] / max(outcomes.total(), 1):10.1%}" for column in columns)
        print(f"{habit:<18}{outcomes.total():9}{shares}")
    alarms, correct = proof.false_alarms(sheets, decimals=(2, 3, 4))
    print(f"\nCells marked wrong on {correct:,} correct sheets: {len(alarms)}")
    print(f"One arbitrary slip, carried on: {dict(proof.slips(sheets))}")
    print(f"\n{'student':<26}{'score':>8}{'on the key':>12}")
    print(f"{'one habit':<26}{proof.habitual_score(sheets):8.1%}")
    for idler in IDLERS:
        print("{:<26}{:8.1%}{:12.1%}".format(idler, *proof.idling(sheets, idler)))


def rounding(count: int, seed: str) -> None:
    sheets = proof.cancelling(count, seed)
    print(f"\nWhere numbers cancel\n{'honest rounding':<18}{'sheets':>8}{'cells lost':>12}")
    for style in proof.ROUNDING_STYLES:
        alarms, marked = proof.honest_rounding(sheets, style)
        print(f"{style:<18}{marked:8}{len(alarms):12}")
    print(f"\n{'full marks with an adjoint':<28}{''.join(f'{name:>12}' for name in proof.SPOILERS)}")
    for decimals in (2, 3, 4, 6):
        results = (proof.spoiled(sheets, decimals, factor) for factor in proof.SPOILERS.values())
        print(f"{f'at {decimals} decimals':<28}{''.join(f'{len(passed)} of {n}'.rjust(12) for passed, n in results)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--students", type=int, default=300, help="0 skips the timing")
    parser.add_argument("--exercises", type=int, default=200, help="0 skips the simulation")
    parser.add_argument("--seed", default="benchmark")
    arguments = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    if arguments.students:
        with tempfile.TemporaryDirectory() as folder:
            speed(arguments.students, arguments.seed, Path(folder))
    if arguments.exercises:
        accuracy(arguments.exercises, arguments.seed)
        rounding(arguments.exercises // 2, arguments.seed)


if __name__ == "__main__":
    main()
