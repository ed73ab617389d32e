"""No command destroys what it did not just make, and a second run adds to the first."""

import csv
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exprgrad as eg
from exprgrad.cli import main
from exprgrad.core.folders import LEDGER
from tests.classroom.sheets import PAPER, as_csv, baydin

FIXTURES = Path(__file__).parent / "fixtures"
RIGHT, ONE_WRONG, BLANK = as_csv(PAPER), as_csv(PAPER | {"v0_bar": 2.284}), as_csv(dict.fromkeys(PAPER, ""))
ROSTER = "id,name\ns1,Student A\ns2,Student B\ns3,Student C\n"


@pytest.fixture(autouse=True)
def a_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("roster.csv").write_text(ROSTER)
    assign()


def assign(roster="roster.csv", folder="hw", **options):
    return eg.assign(roster, folder, **{"trace": baydin(), "format": "text"} | options)


def grade(download, files, folder="out", **options):
    Path(download).mkdir(exist_ok=True)
    for name, content in files.items():
        Path(download, f"{name}.csv").write_text(content)
    return eg.grade("hw", download, folder, **{"format": "text"} | options)


def table(name="out/grades.csv"):
    return list(csv.reader(Path(name).read_text(encoding="utf-8-sig").splitlines()))


def points(folder="out"):
    return [row[2] for row in table(f"{folder}/grades.csv")[1:] if row[0]]


def everything(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def refusal(run):
    before = everything()
    with pytest.raises(eg.ExprgradError) as caught:
        run()
    assert everything() == before
    return str(caught.value)


def test_late_work_is_added():
    grade("on-time", {"s1": ONE_WRONG, "s3": "%PDF", "whose": RIGHT}, platform="canvas", out_of=24, xlsx=True)
    shutil.rmtree("on-time")
    grades = grade("late", {"s2": RIGHT}, format="markdown")
    assert points() == ["11", "12", ""] and grades.marks["s1"].mistakes[0].kind == "sign"
    assert [row[-1] for row in table("out/canvas.csv")[1:]] == ["24", "22", "24"]
    assert sorted(os.listdir("out/feedback")) == ["s1.md", "s1.txt", "s2.md", "s2.txt"]
    assert "Marked 2 of 3" in Path("out/summary.txt").read_text(encoding="utf-8")
    # What was wrong earlier is still listed, but is not this run's problem.
    assert (grades.problems, grades.absent) == ({}, []) and "on-time/whose.csv" in str(grades)
    assert [row[6] for row in table()[3:]] == ["s3.csv", "whose.csv"]


def test_only_new_work_replaces_a_mark():
    grade("first", {"s1": ONE_WRONG, "s2": RIGHT, "s3": RIGHT})
    grades = grade("second", {"s1": RIGHT, "s2": BLANK, "s3": "%PDF"})
    assert points() == ["12", "12", "12"] and list(grades.problems) == ["s2.csv", "s3.csv"]
    assert "s1 had 11 points for first/s1.csv, and now has 12" in str(grades)


def test_work_that_was_replaced_does_not_come_back():
    grade("first", {"s1": ONE_WRONG})
    grade("late", {"s1": RIGHT})
    assert "s1 keeps the mark for late/s1.csv" in str(grade("first", {"s2": RIGHT}))
    assert points() == ["12", "12", ""]
    grade("later", {"s1": ONE_WRONG})
    assert points() == ["11", "12", ""]


def test_a_file_that_moves_to_another_student_is_pointed_out():
    assert "renamed" not in str(grade("in", {"s1": RIGHT, "s3": RIGHT})) + str(grade("in", {}))
    os.rename("in/s1.csv", "in/s2.csv")
    assert "s2.csv has the same answers as s1.csv, which is gone and still counts for s1" in str(grade("in", {}))


@pytest.mark.parametrize(
    ("head", "first", "namesake"),
    [
        ("Identifier,Full name,Email,Grade,Modified (grade)", "Participant 1,A Lee,a@x", "Participant 9,A Lee,b@x"),
        ("Name,SID,Email", "Ann Lee,71,a@x", "Ann Lee,79,b@x"),
    ],
)
def test_a_late_namesake_is_another_student(head, first, namesake):
    def students(row):
        Path("late.csv").write_text(f"{head}\n{row}\n")
        assign("late.csv", "names")
        return len(list(Path("names/sheets").glob("*.csv")))

    assert [students(x) for x in (first, namesake, namesake, first, first.replace("@x", "@y"))] == [1, 2, 2, 2, 2]
    assert '"b@x"' in Path("names/assignment.json").read_text() and '"a@y"' in Path("names/assignment.json").read_text()


def test_a_file_that_was_renamed_is_no_longer_listed():
    grade("in", {"whose": RIGHT})
    os.rename("in/whose.csv", "in/s1.csv")
    assert grade("in", {}).problems == {} and len(table()) == 4


@settings(max_examples=15)
@given(
    st.lists(
        st.dictionaries(st.sampled_from(["s1", "s2", "s3"]), st.sampled_from([RIGHT, ONE_WRONG]), min_size=1),
        min_size=1,
        max_size=3,
    )
)
def test_several_runs_give_what_one_would(runs):
    for folder in ("out", "once", "all", "in"):
        shutil.rmtree(folder, ignore_errors=True)
    for files in runs:
        shutil.rmtree("in", ignore_errors=True)
        grade("in", files, platform="canvas")
    grade("all", {id: content for files in runs for id, content in files.items()}, "once", platform="canvas")
    for name in ("grades.csv", "canvas.csv", *(f"feedback/{x}" for x in os.listdir("once/feedback"))):
        assert Path("out", name).read_bytes() == Path("once", name).read_bytes()


def test_comments_on_feedback_stay_for_as_long_as_the_marks_do():
    grade("on-time", {"s1": ONE_WRONG})
    Path("out/feedback/s1.txt").write_text("Well tried.")
    for download, files in (("late", {"s2": RIGHT}), ("on-time", {})):
        assert "feedback/s1.txt" in grade(download, files).notes[-1]
    grade("again", {"s1": RIGHT}, None)
    assert "feedback/s1.txt" in refusal(lambda: grade("again", {}))
    assert Path("out/feedback/s1.txt").read_text() == "Well tried."


@pytest.mark.parametrize("name", ["grades.csv", "canvas.csv", "summary.txt"])
@pytest.mark.parametrize("change", ["edited", "read-only", "linked"])
def test_results_that_were_changed_are_not_replaced(name, change):
    grade("on-time", {"s1": RIGHT}, platform="canvas")
    grade("late", {"s2": RIGHT}, None)
    file = Path("out", name)
    if change == "edited":
        file.write_text(file.read_text(encoding="utf-8") + "a bonus point", encoding="utf-8")
    elif change == "linked":
        file.symlink_to(file.rename("moved").resolve())
    else:
        file.chmod(0o444)
    assert f"its own {name}" in refusal(lambda: grade("late", {}))
    file.rename("out/mine")
    grade("late", {})
    assert points() == ["12", "12", ""]


@pytest.mark.parametrize("name", ["grades.csv", "feedback/s1.txt", "marks.json"])
def test_a_teachers_own_files_are_not_replaced(name):
    grade("in", {"s1": RIGHT}, None)
    Path("out/feedback").mkdir(parents=True)
    Path("out", name).write_text(ROSTER)
    assert name in refusal(lambda: grade("in", {}, roster=f"out/{name}"))


def test_grades_are_not_replaced_when_their_record_is_gone():
    grade("on-time", {"s1": RIGHT})
    grade("late", {"s2": RIGHT}, None)
    os.remove("out/marks.json")
    assert "would be lost" in refusal(lambda: grade("late", {}))


@pytest.mark.parametrize("other", [{"title": "Resit"}, {"contributions": True}, {"trace": None, "seed": 1}])
def test_two_assignments_do_not_share_their_results(other):
    grade("in", {"s1": RIGHT})
    assign(folder="other", **other)
    assert "another assignment" in refusal(lambda: eg.grade("other", "in", "out"))


@pytest.mark.parametrize("fault", [PermissionError(13, "Permission denied"), KeyboardInterrupt()])
@pytest.mark.parametrize("name", ["marks.json", "grades.csv", "s2.txt"])
def test_a_run_that_fails_half_way_leaves_the_old_results_whole(name, fault, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).name == name:  # as on Windows, with the file open in Excel
            raise fault
        real(source, target)

    grade("on-time", {"s1": RIGHT})
    grade("late", {"s1": ONE_WRONG, "s2": RIGHT}, None)
    before = everything()
    with monkeypatch.context() as patch, pytest.raises((eg.ExprgradError, KeyboardInterrupt)):
        patch.setattr(os, "replace", replace)
        grade("late", {})
    assert everything() == before
    grade("late", {})
    assert points() == ["11", "12", ""]


def test_assigning_again_keeps_what_was_filled_in():
    Path("hw/sheets/s1.csv").write_text(RIGHT)
    os.remove("hw/sheets/s2.txt")
    handout = assign(["s1", "s2", "s4"])
    assert Path("hw/sheets/s1.csv").read_text() == RIGHT
    assert Path("hw/sheets/s2.txt").exists() and Path("hw/sheets/s4.csv").exists()
    assert "sheets/s1.csv" in handout.notes[-1]


def test_late_students_join_a_folder_that_has_no_ledger():
    os.remove(f"hw/{LEDGER}")
    Path("hw/sheets/s1.txt").write_text("as an earlier release set it")
    assign(["s1", "s4"])
    assert Path("hw/sheets/s1.txt").read_text() == "as an earlier release set it" and Path("hw/keys/s4.txt").exists()


def test_a_strange_file_is_not_handed_out_as_a_sheet():
    Path("hw/sheets/s4.txt").write_text("last week's")
    assert "sheets/s4.txt" in refusal(lambda: assign(["s4"]))


def test_the_title_stays_when_late_students_join():
    assign(title="Week 3")
    assign(["s4"])
    assert Path("hw/sheets/s4.txt").read_text(encoding="utf-8").startswith("Week 3")


def test_the_worksheet_command_does_not_blank_a_filled_sheet(capsys):
    words = ["worksheet", "--exercise", "1", "--formulas", "-o", "sheet.csv", "--key", "key.csv"]
    assert main(words) == main(words) == 0
    shutil.copy("key.csv", "sheet.csv")
    assert main(words) == 2 and "has been filled in" in capsys.readouterr().err
    assert Path("sheet.csv").read_text() == Path("key.csv").read_text()
    for output in (["-o", "roster.csv"], ["--key", "roster.csv"], ["--key", "sheet.csv"]):
        assert main(["worksheet", "--exercise", "2", *output]) == 2
    assert Path("roster.csv").read_text() == ROSTER


def test_a_read_only_file_is_never_written():
    Path("sheet.md").write_text("mine")
    Path("sheet.md").chmod(0o444)
    assert "read-only" in refusal(lambda: baydin().worksheet().save("sheet.md"))


def test_results_of_version_1_are_added_to():
    shutil.copytree(FIXTURES / "results-1", "out")
    Path("late").mkdir()
    Path("late/s2.csv").write_text(RIGHT)
    grades = eg.grade("hw", "late", "out", format="text")
    assert points() == ["11", "12", ""] and grades.marks["s1"].mistakes[0].expected == pytest.approx(1.716, abs=1e-3)
