import csv
import io
import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import exprgrad as eg
from exprgrad.classroom.courses.roster import read_roster
from exprgrad.classroom.person_names import slug
from exprgrad.cli import main
from tests.classroom.sheets import PAPER, as_csv, baydin

VERSION_1 = Path(__file__).parent / "fixtures" / "assignment-1.json"  # Baydin's example, for student-01 and student-02
FORMULA = ["ln(x1) + x1*x2 - sin(x2)", "x1=2", "x2=5"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return path


def table(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text(encoding="utf-8-sig"))))


def test_from_roster_to_grades(capsys):
    write("roster.csv", "id,name\n" + "".join(f"s{n},Student {letter}\n" for n, letter in enumerate("ABCDEF", 1)))
    assert main(["assign", "roster.csv", "--exercise", "week 1", "--size", "5", "-o", "hw"]) == 0
    assert Path("hw/sheets/s1.pdf").read_bytes().startswith(b"%PDF") and len(list(Path("hw").glob("*/*"))) == 24
    keys = {n: eg.exercise("week 1", f"s{n}", size=5).worksheet().key().answers for n in range(1, 7)}
    assert {row["cell"]: float(row["answer"]) for row in table("hw/keys/s1.csv")} == keys[1]

    write("in/S1.csv", as_csv(keys[1]))
    write("in/Student B_8812_assignsubmission_file/answers.csv", as_csv(keys[2] | {"v0_bar": 999}))
    write("in/Student B_8812_assignsubmission_file/scan.pdf", "%PDF")
    write("in/s3.xlsx", "PK\x03\x04")
    for name in ("s4.csv", "s4 (1).csv", "homework.csv", ".DS_Store", "~$s1.xlsx"):
        write(f"in/{name}", as_csv(keys[4]))
    write("in/hw_s6_final.csv", as_csv(keys[6]))
    assert main(["grade", "hw", "in", "-o", "out"]) == 1
    rows = table("out/grades.csv")
    assert [(row["id"], row["points"], bool(row["problem"])) for row in rows] == [
        *[("s1", "12", False), ("s2", "11", False), ("s3", "", True), ("s4", "", True)],
        *[("s5", "", True), ("s6", "12", False), ("", "", True)],
    ]
    assert rows[1]["mistakes"] == "v0_bar: unknown" and rows[-1]["file"] == "homework.csv"
    assert sorted(os.listdir("out/feedback")) == ["s1.html", "s2.html", "s6.html"]
    assert "Marked 3 of 6" in capsys.readouterr().out


def test_names_stay_text_and_stay_in_the_folder(tmp_path):
    names = ["../../escape", "/etc/x", "..", "C:\\x", "CON", "=1+1", "@SUM(A1)", "007", "Zoë", "Zoe", "学生", "a\x07b"]
    handout = eg.assign(names, "deep/hw", trace=baydin(), format="html")
    for stem in handout.stems.values():
        write(f"deep/in/{stem}.csv", as_csv(PAPER))
    grades = eg.grade("deep/hw", "deep/in", "deep/out")
    grades.save("deep/out/grades.xlsx")
    folders = {file.parent.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()}
    assert folders == {f"deep/{x}" for x in ("hw", "hw/sheets", "hw/keys", "in", "out", "out/feedback")}
    assert [grades.marks[name].score for name in names] == [1] * 12
    assert [row["name"] for row in table("deep/out/grades.csv")][5:9] == ["'=1+1", "'@SUM(A1)", "007", "Zoë"]
    cells = openpyxl.load_workbook("deep/out/grades.xlsx").active["B"][6:9]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), ("@SUM(A1)", "s"), ("007", "s")]


def spelled(name):
    return unicodedata.normalize("NFC", name).split()


@given(st.lists(st.text(max_size=60).filter(spelled), min_size=1, max_size=4, unique_by=lambda x: tuple(spelled(x))))
@example(["Zoë", "Zoe", "ZOE", "../zoe", "con", "..", "/"])
def test_any_names_get_distinct_plain_files(names):
    stems = [student.stem for student in read_roster(names).students]
    assert len({stem.lower() for stem in stems}) == len(names)
    assert all(stem and slug(stem) == stem and not set(stem) & set("./\\: \0") for stem in stems)


@pytest.mark.parametrize("names", [["Zoë", "Zoe\u0308"], ["Student A", " Student  A"]])
def test_a_name_is_the_same_however_it_was_saved(names):
    with pytest.raises(eg.ExprgradError, match="2 times"):
        read_roster(names)


def test_a_name_that_the_locale_cannot_hold(monkeypatch):
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "ascii")
    with pytest.raises(eg.ExprgradError, match="PYTHONUTF8"):
        eg.assign(["s1", "学生"], "hw", trace=baydin(), format="text")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("files", "marked"),
    [
        (["lovelaceada_9911_8822_week-3.csv", "Turing, Alan.csv", "王小明.csv"], ["1", "2", "1005"]),
        (["Ada Lovelace_556677_assignsubmission_file_/homework 3.csv", "AlanTuring (3).csv"], ["1", "2"]),
        (["Week 3/1.csv", "Week 3/2 (1).csv"], ["1", "2"]),
        (["1005_attempt_2026-12-01-10-02-03.csv"], ["1005"]),
        (["week2_1.csv", "week2_3.csv"], ["1", "3"]),
        (["week 2 - 1.csv", "week 2 - 3.csv"], ["1", "3"]),
        (["answers (2).csv", "answers (3).csv", "homework 3.csv", "homework 3.xlsx", "winter 2026.csv"], []),
    ],
)
def test_a_stray_number_is_no_id(files, marked):
    roster = "id,first name,surname\n1,Ada,Lovelace\n2,Alan,Turing\n3,Grace,Hopper\n1005,小明,王\n2026,Student,A"
    eg.assign(write("roster.csv", roster), "hw", trace=baydin(), format="text")
    for file in files:
        write(f"in/{file}", as_csv(PAPER))
    grades = eg.grade("hw", "in", "out")
    assert list(grades.marks) == marked and len(grades.problems) == len(files) - len(marked)
    if not marked:
        assert "homework 3.xlsx may hold these answers" in table("out/grades.csv")[2]["problem"]


def test_a_name_that_no_font_has_is_reported():
    (note,) = eg.assign(["Zoë", "Student \U00030ede"], "hw", trace=baydin()).notes
    assert note.startswith("The PDFs of Student \U00030ede show boxes")


def test_a_name_inside_another():
    eg.assign(["student a", "student a b", "s1", "s10"], "hw", trace=baydin(), format="text")
    for name in ("hw-student-a-b", "s10_late", "s1 and student a"):
        write(f"in/{name}.csv", as_csv(PAPER))
    grades = eg.grade("hw", "in")
    assert (list(grades.marks), list(grades.problems)) == (["student a b", "s10"], ["s1 and student a.csv"])


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n11,Student A\n12,Student B\n",
        "Course list, spring;\n\nE-Mail;NAME;Student ID\na;Student A;11\n;;\nb;Student B;12\n",
        "First name,Last name,ID number\nStudent,A,11.0\nStudent,B,12.0\n",
        "\ufeffid\tname\r\n 11 \tStudent\xa0A\r\n12\t Student  B",
    ],
)
def test_rosters(text):
    assert read_roster(write("roster.csv", text)).students == [("11", "Student A", "11"), ("12", "Student B", "12")]


@pytest.mark.parametrize(
    "text",
    [
        "id,name\ns1,Student A\ns2,Sum\nTotal,2\n",
        "id,name\ns1,Student A\n,Subtotal: 1\ns2,Sum\nNumber of participants,2\n",
        "id;name;points\ns1;Student A;3\ns2;Sum;4\nMittelwert;;3,5\n",
        "Participants\ns1\ns2\n2 students\n",
        "id,name\ns1,Student A\ns2,Sum\n2,Total\nOverall average,\n",
    ],
)
def test_a_row_that_counts_the_others_is_no_student(text):
    roster = read_roster(write("roster.csv", text))
    assert [x.id for x in roster.students] == ["s1", "s2"] and "is no student" in roster.notes[0]


def test_a_student_may_be_called_like_such_a_row():
    text = "id,name\n17,Sum\n18,Count Basie\n19,Student 2\n"
    assert [x.id for x in read_roster(write("roster.csv", text)).students] == ["17", "18", "19"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_as_excel_and_notepad_save_them(encoding):
    names = ["Zoë", "José Peña", "Søren Müller"]
    Path("roster.csv").write_text("\r\n".join(["name", *names]), encoding=encoding)
    roster = read_roster("roster.csv")
    assert [x.name for x in roster.students] == names
    assert [note for note in roster.notes if "José Peña" in note] == roster.notes  # only a guess is pointed out
    assert len(roster.notes) == (encoding == "cp1252")


def test_rosters_of_names_alone():
    assert [x.id for x in read_roster(write("a.txt", "Student A\n\nStudent B\n")).students] == [
        "Student A",
        "Student B",
    ]
    assert [x.id for x in read_roster(write("b.csv", 'name\nA, Student\n"B, Student"')).students] == [
        "A, Student",
        "B, Student",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name\n", "lists 0 students"),
        ("name\nStudent A\nStudent  A\n", "2 times"),
        ("11,Student A\n12,Student B\n", "none is headed"),
        ("id,name\n11,Student A\n,Student B\n", "Student B"),
    ],
)
def test_bad_rosters(text, cause, capsys):
    assert main(["assign", write("roster.csv", text), "--exercise", "1", "-o", "hw"]) == 2
    assert cause in capsys.readouterr().err and not Path("hw").exists()


def test_late_students_may_join_but_sheets_are_never_replaced():
    eg.assign(["s1", "s2"], "hw", seed=1, format="text")
    sheet = Path("hw/sheets/s1.txt").read_bytes()
    eg.assign(["s3", "s1"], "hw", seed=1, format="text")
    before = Path("hw/assignment.json").read_text()
    assert {student["id"] for student in json.loads(before)["students"]} == {"s1", "s2", "s3"}
    for options in ({"seed": 2}, {"seed": 1, "contributions": True}):
        with pytest.raises(eg.ExprgradError, match="other sheets"):
            eg.assign(["s1"], "hw", format="text", **options)
    assert (Path("hw/assignment.json").read_text(), Path("hw/sheets/s1.txt").read_bytes()) == (before, sheet)


@pytest.mark.parametrize(
    "other",
    [
        ("a = w*x; L = a*0.1234567", {"constants": "x"}),
        ("a = w*x; L = a*0.1234567", {"grain": "line", "constants": "w"}),
        ("a = w*x; L = a*0.1234568", {}),
    ],
)
def test_other_constants_are_another_assignment(other):
    at = {"w": 2, "x": 3}
    eg.assign(["s1"], "hw", trace=eg.trace("a = w*x; L = a*0.1234567", at), format="text")
    with pytest.raises(eg.ExprgradError, match="other sheets"):
        eg.assign(["s1"], "hw", trace=eg.trace(other[0], at, **other[1]), format="text")


def test_students_with_the_same_exercise_are_pointed_out():
    roster = [f"s{n}" for n in range(40)]
    handout = eg.assign(roster, "hw", seed=1, size=3, inputs=1, operations="+ exp", format="text")
    one, other = handout.notes[0].replace(",", "").replace(" and", "").split()[:2]
    assert Path(f"hw/keys/{one}.csv").read_text().replace(one, other) == Path(f"hw/keys/{other}.csv").read_text()


def test_version_1_is_still_marked_and_needs_no_pytorch():
    write("in/student-02.csv", as_csv(PAPER | {"v0_bar": 2.284}))
    code = "import sys; sys.modules['torch'] = None; from exprgrad.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, "grade", VERSION_1, "in", "-o", "out"], check=True)
    assert [row["mistakes"] for row in table("out/grades.csv")] == ["", "v0_bar: sign"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1,\n', '"version": 3,\n', "newer exprgrad"),
        ('"file": "student-01"', '"file": "../student-01"', "damaged"),
        ('"file": "student-01"', '"file": "student-02"', "damaged"),
        ('"value": 10.0', '"value": 11.0', "damaged"),
        ("\n  ]\n}", "", "damaged"),
        ("exprgrad.assignment", "something else", "not an assignment"),
    ],
)
def test_changed_assignment_files(old, new, cause):
    write("in/student-01.csv", as_csv(PAPER))
    with pytest.raises(eg.ExprgradError, match=cause):
        eg.grade(write("assignment.json", VERSION_1.read_text().replace(old, new)), "in", "out")
    assert not Path("out").exists()


def test_keys_beside_the_answers_are_not_taken_for_them():
    eg.assign(["s1", "s2"], "hw", trace=baydin(), format="text")
    shutil.copy("hw/keys/s1.csv", "hw")
    for _ in range(2):
        grades = eg.grade("hw", "hw", "hw")
        assert (list(grades.marks), grades.absent, grades.problems) == (["s1"], ["s2"], {})


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    write("in/student-01.csv", as_csv(PAPER))
    eg.grade(VERSION_1, "in")
    assert "Marking" in terminal.getvalue() and "100%" in terminal.getvalue()


def test_one_sheet_from_the_command_line(capsys):
    assert main(["worksheet", *FORMULA, "--contributions", "-o", "sheet.md", "--key", "key.csv"]) == 0
    assert "v0_via_v3" in Path("sheet.md").read_text(encoding="utf-8")
    assert main(["mark", *FORMULA, "--contributions", "--answers", "key.csv"]) == 0
    assert "16 of 16" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["worksheet"], "--exercise SEED"),
        (["worksheet", *FORMULA, "--size", "5"], "Add --exercise"),
        (["worksheet", *FORMULA, "--exercise", "1"], "Leave out"),
        (["worksheet", *FORMULA, "-o", "a.md", "--key", "a.md"], "named twice"),
        (["worksheet", *FORMULA, "-o", "A.md", "--key", "a.md"], "named twice"),
        (["worksheet", *FORMULA, "-o", "a.md", "--key", "nowhere/a.md"], "no folder"),
        (["mark", *FORMULA, "--answers", "a.txt", "-o", "a.txt"], "named twice"),
        (["grade", str(VERSION_1), "answers.zip", "-o", "out"], "neither a folder nor a zip"),
        (["grade", str(VERSION_1), ".", "-o", "out"], "holds no answers"),
    ],
)
def test_bad_commands_write_nothing(words, cause, capsys):
    assert main(words) == 2
    assert cause in capsys.readouterr().err and os.listdir() == []
