"""From a course platform's roster and download to the file that it imports. The files are made up in its shapes."""

import csv
import json
import os
import zipfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import exprgrad as eg
from exprgrad.classroom.courses import uploads
from exprgrad.cli import main
from tests.classroom.sheets import PAPER, as_csv, baydin

FIXTURES = Path(__file__).parent / "fixtures"
RIGHT, ONE_WRONG = as_csv(PAPER), as_csv(PAPER | {"v0_bar": 2.284})
BLANK = as_csv(dict.fromkeys(PAPER, ""))
CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Week 3 (77),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,24.00,(read only)
"Doe, Jane",4521,103,jdoe,A,,
"Doe, Jane",103,4521,jdoe2,B,,
"Student, Test",9999,,0a1b2c,A,,
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assign(roster, encoding="utf-8", **options):
    Path("roster.csv").write_text(roster, encoding=encoding)
    return eg.assign("roster.csv", "hw", trace=baydin(), format="text", title="Week 3", **options)


def zipped(files, name="in.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return name


def points(files, **options):
    return {id: marks.points for id, marks in eg.grade("hw", zipped(files), "out", **options).marks.items()}


def rows(name):
    return list(csv.reader(Path("out", name).read_text(encoding="utf-8").splitlines()))


def signed(student):
    return baydin().worksheet(student=student).key().to("csv")


def test_canvas():
    assert list(assign(CANVAS).stems) == ["4521", "103"]
    files = {"doejane_LATE_4521_103_a.csv": RIGHT, "doejane_103_4521_a.csv": ONE_WRONG, "roebob_8_103_103.csv": RIGHT}
    assert points(files) == {"4521": 12, "103": 11}
    assert rows("canvas.csv") == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Week 3 (77)"],
        ["Points Possible", "", "", "", "", "24"],
        ["Doe, Jane", "4521", "103", "jdoe", "A", "24"],
        ["Doe, Jane", "103", "4521", "jdoe2", "B", "22"],
    ]


def test_canvas_in_another_language_and_with_a_hyphen():
    assign(CANVAS.replace("Points Possible", "Mögliche Punkte"))
    assert points({"doejane_103_1_a.csv": RIGHT, "roe-poebob_8_4521_a.csv": RIGHT}) == {"103": 12}
    assert rows("canvas.csv")[2][-1] == "24"


def test_a_university_number_is_never_given_to_canvas_as_its_own():
    assign("id,name\n103,Jane Doe\n4521,Bob Roe\n")
    assert points({"doejane_4521_1_a.csv": RIGHT, "4521.csv": ONE_WRONG}) == {"103": 12, "4521": 11}
    assert [row[1:3] for row in rows("canvas.csv")[2:]] == [["4521", "103"], ["", "4521"]]


def test_moodle():
    head = "First name,Last name,ID number,Institution,Department,Email address,Last downloaded from this course\n"
    assign(head + "Jane,Doe,,,,j@example.org,1\nBob,Roe,103,,,b@example.org,1\nAl,Poe,,,,a@example.org,1\n")
    files = {"Jane Doe_103_assignsubmission_file/a.csv": ONE_WRONG, "Eve Moe_5_assignsubmission_file_/a.csv": RIGHT}
    assert points(files) == {"j@example.org": 11}
    assert rows("moodle.csv") == [["Email address", "Week 3"], ["j@example.org", "11"]]


@pytest.mark.parametrize(
    ("head", "prefix"),
    [
        ("Identifier,Full name,Grade,Maximum Grade,Last modified (grade)", "Participant "),
        ("ID,Vollständiger Name,Bewertung,Bestwertung,Zuletzt geändert (Bewertung)", "Teilnehmer/in"),
    ],
)
def test_moodles_worksheet_tells_namesakes_apart(head, prefix):
    assign(f'{head}\n{prefix}7,Jane Doe,,"6,00",-\n{prefix}8,Jane Doe,,"6,00",-\n')
    assert points({"Jane Doe_8_assignsubmission_file_a.csv": ONE_WRONG}) == {f"{prefix}8": 11}
    ((*row, modified),) = rows("moodle-worksheet.csv")[1:]
    assert row == [f"{prefix}8", "Jane Doe", "5.5"]
    assert abs(datetime.now(timezone.utc) - datetime.fromisoformat(modified)) < timedelta(hours=1)  # or it is skipped


@pytest.mark.parametrize("folder", ["Teilnehmerin_8", "Teilnehmer/in_8", "Teilnehmer in_8"])
def test_blind_marking_on_a_german_moodle(folder):
    assign("id,name\ns1,Jane Doe\n")
    assert points({f"{folder}_assignsubmission_file/a.csv": signed("Jane Doe (s1)")}) == {"s1": 12}
    head, row = rows("moodle-worksheet.csv")
    assert head == ["ID", "Vollständiger Name", "Bewertung", "Zuletzt geändert (Bewertung)"]
    assert row[:3] == ["Teilnehmer/in8", "Jane Doe", "12"]


def test_a_german_gradebook_gets_a_german_worksheet():
    assign("Vorname,Nachname,E-Mail-Adresse,Zuletzt aus diesem Kurs geladen\nJane,Doe,j@example.org,1\n")
    points({"Jane Doe_8_assignsubmission_file/a.csv": RIGHT})
    assert [row[0] for row in rows("moodle-worksheet.csv")] == ["ID", "Teilnehmer/in8"]


def test_a_worksheet_for_blind_marking_has_no_names():
    assign("Identifier,Status,Grade,Maximum Grade,Last modified (grade)\nParticipant 7,,,6.00,-\n")
    assert points({"Participant_7_assignsubmission_file/a.csv": RIGHT}) == {"Participant 7": 12}
    assert rows("moodle-worksheet.csv")[1][2] == "6"


GROUPS = """Identifier,Full name,Username,Group,Grade,Last modified (grade)
Participant 7,Jane Doe,jdoe,Team A,,-
Participant 8,Bob Roe,broe,Team A,,-
Participant 9,Al Poe,apoe,Team B,,-
"""


@pytest.mark.parametrize("content", [RIGHT, signed("Bob Roe"), signed("Jane and Bob")], ids=range(3))
@pytest.mark.parametrize(
    "files",
    [
        ["Team A_9_assignsubmission_file/a.csv"],  # 9 is the group's id, and not Al's number
        ["Team A-Jane Doe_7_assignsubmission_file/a.csv", "Team A-Bob Roe_8_assignsubmission_file/a.csv"],
        ["teama_4521_1_a.csv"],
        ["Week 3_Team A_attempt_2026-03-01-10-02-03_a.csv"],
    ],
)
def test_a_groups_file_counts_for_its_members(files, content):
    assign(GROUPS)
    assert points(dict.fromkeys(files, content)) == {"jdoe": 12, "broe": 12}


def test_a_groups_file_does_not_replace_a_members_own():
    assign(GROUPS)
    eg.grade("hw", zipped({"jdoe.csv": RIGHT}), "out")
    grades = eg.grade("hw", zipped({"Team A_3_assignsubmission_file/a.csv": as_csv(PAPER | {"v0_bar": 9})}), "out")
    assert {id: marks.points for id, marks in grades.marks.items()} == {"jdoe": 12, "broe": 11}


def test_a_groups_file_counts_for_nobody_else():
    assign(GROUPS)
    assert points({"Team C_9_assignsubmission_file/a.csv": RIGHT}) == {}
    assert points({"Team A_3_assignsubmission_file/a.csv": signed("Al Poe")}) == {}


@pytest.mark.parametrize("is_stamped", [True, False])
def test_a_group_may_answer_any_members_sheet(is_stamped):
    Path("roster.csv").write_text("Name,SID,Email\nJane Doe,1,j@x\nBob Roe,2,b@x\nAl Poe,3,a@x\n")
    eg.assign("roster.csv", "hw", seed=1, format="text", contributions=True)
    index = "submission_2:\n  :submitters:\n  - :email: j@x\n  - :email: b@x\n"
    key = Path("hw/keys/bob-roe.csv").read_text().partition("\n" * (not is_stamped) or "\0")
    files = {"submission_metadata.yml": index, "submission_2/a.csv": key[2] or key[0]}
    for download in (files, {"al-poe.csv": Path("hw/keys/al-poe.csv").read_text()}):
        grades = eg.grade("hw", zipped(download), "out")
    assert [marks.score for marks in grades.marks.values()] == [1, 1, 1]


def test_perfect_sheets_of_different_sizes_get_the_same_points():
    ids = [f"s{n}" for n in range(8)]
    eg.assign(ids, "hw", seed=1, format="text", contributions=True)
    files = {f"{id}.csv": Path(f"hw/keys/{id}.csv").read_text() for id in ids}
    assert len(set(points(files, platform="gradescope").values())) > 1
    assert len({json.loads(file.read_text())["score"] for file in Path("out/gradescope").iterdir()}) == 1


def test_the_advice_on_a_stranger_in_moodles_folder_works():
    assign("id,name\ns1,Jane Doe\n")
    (advice,) = eg.grade("hw", zipped({"Jane Moe_5_assignsubmission_file/a.csv": RIGHT})).problems.values()
    assert "Move it out of any folder" in advice and points({"s1.csv": RIGHT}) == {"s1": 12}


@pytest.mark.parametrize(
    ("typed", "full"),
    [
        ("1,000", "1000"),
        ("1,000.00", "1000"),
        ("1.000,00", "1000"),
        ("1 000", "1000"),
        ("6,00", "6"),
        ("2.125", "2.12"),
    ],
)
def test_points_possible(typed, full):
    assign(CANVAS.replace("24.00", f'"{typed}"'))
    points({"4521.csv": RIGHT})
    assert rows("canvas.csv")[2][-1] == full


def test_blackboard_with_a_new_export_for_an_old_roster():
    assign("name\nJane Doe\nBob Roe\n")
    column = "HW [Total Pts: 6 Score] |123456"
    export = f"Last Name\tFirst Name\tUsername\tStudent ID\t{column}\nDoe\tJane\tj_doe\t\t\nRoe\tBob\tdoe\t\t\n"
    Path("gc.xls").write_text(export, encoding="utf-16")
    start = "Week_3_j_doe_attempt_2026-03-01-10-02-03"
    zipped({f"{start}_a.csv": ONE_WRONG, f"{start}.txt": "Name: Jane Doe (j_doe)"})
    assert main(["grade", "hw", "in.zip", "-o", "out", "--roster", "gc.xls", "--column", "hw"]) == 0
    assert rows("blackboard.csv") == [["Last Name", "First Name", "Username", column], ["Doe", "Jane", "j_doe", "5.5"]]


def test_gradescope():
    roster = "Name,SID,Email,Role\nJane Doe,007,j@example.org,Student\nBob Roe,2,b@example.org,Student\nT,,t@x,TA\n"
    assert list(assign(roster).stems) == ["Jane Doe", "Bob Roe"]
    index = "submission_2:\n  :submitters:\n  - :name: J\n    :sid: '007'\n  :created_at: 2026-03-01 10:00:00.0 Z\n"
    assert points({"e/submission_metadata.yml": index, "e/submission_2/a.csv": ONE_WRONG}) == {"Jane Doe": 11}
    assert points({"007.csv": RIGHT}) == {"Jane Doe": 12}

    Path("autograder/submission").mkdir(parents=True)
    Path("autograder/submission_metadata.json").write_text('{"users": [{"email": "b@example.org", "id": 7}]}')
    for content, score in ((ONE_WRONG, 11), (signed("Jane Doe"), 0), (BLANK, 0)):
        Path("autograder/submission/a.csv").write_text(content)
        eg.grade("hw", "autograder/submission", "autograder/results", platform="gradescope")
        results = json.loads(Path("autograder/results/results.json").read_text())
        assert results["score"] == score == sum(test["score"] for test in results.get("tests", ()))
        assert results["visibility"] == ("after_published" if score else "visible")


@pytest.mark.parametrize(
    ("file", "content", "owner"),
    [
        ("Siobhan OBrien.csv", RIGHT, "s1"),
        ("Lukasz Dang.csv", RIGHT, "s2"),
        ("李明作业.csv", RIGHT, "s3"),
        ("Mueller, Juergen.csv", RIGHT, "s6"),
        ("Ann Lee hw3.csv", RIGHT, "s4"),
        ("Mary Ann Lee.csv", RIGHT, None),
        ("李明华.csv", RIGHT, None),
        ("answers.csv", signed("Ann Lee (s4)"), "s4"),
        ("Participant_5_assignsubmission_file/a.csv", signed("lee, ann"), "s4"),
        ("s1.csv", signed("Siobhan"), "s1"),
        ("s1.csv", signed("Ann Lee (s4)"), None),
        ("s1.csv", signed("Nobody Here"), None),
        ("Eve Moe_5_assignsubmission_file/a.csv", signed("Ann Lee (s4)"), None),
        ("Ann Lee_5_assignsubmission_file/s1.csv", RIGHT, None),
        ("s1.csv", eg.trace("x*z", {"x": 2, "z": 3}).worksheet().key().to("csv"), None),
    ],
    ids=lambda part: str(part)[:20],
)
def test_whose_file_it_is(file, content, owner):
    names = ["Siobhán O'Brien", "Łukasz Đặng", "李明", "Ann Lee", "Mary Ann Lee Park", "Jürgen Müller"]
    assign("id,name\n" + "".join(f"s{n},{name}\n" for n, name in enumerate(names, 1)))
    grades = eg.grade("hw", zipped({file: content}))
    assert (list(grades.marks), list(grades.problems)) == (([owner], []) if owner else ([], [file]))


def test_an_sid_may_be_missing():
    assert list(assign("Name,SID\nJane Doe,\nBob Roe,4\n").stems) == ["Jane Doe", "Bob Roe"]


def test_namesakes_go_by_their_sid():
    assert list(assign("Name,SID,Email\nJane Doe,5,a@x\nJane Doe,6,b@x\n").stems) == ["5", "6"]


def test_a_blank_file_scores_0_and_is_pointed_out():
    assign("id\ns1\ns2\n")
    grades = eg.grade("hw", zipped({"s1.csv": BLANK, "s2.csv": Path("hw/sheets/s2.csv").read_text()}), "out")
    assert [grades.marks[id].score for id in ("s1", "s2")] == [0, 0] and list(grades.problems) == ["s2.csv"]
    assert str(grades).count("is blank") == 2 and all("is blank" in row[-1] for row in rows("grades.csv")[1:])
    assert "is blank" in Path("out/feedback/s1.html").read_text(encoding="utf-8")


def test_every_csv_has_a_stamp():
    assign("id,name\ns1,Zoë\n")
    for part in ("sheets", "keys"):
        header = Path("hw", part, "s1.csv").read_text(encoding="utf-8").splitlines()[0]
        assert header == "cell,answer,sheet: 2-9675-007c,student: Zoë (s1)"


def test_a_file_with_no_stamp_that_fits_another_sheet_is_pointed_out():
    assign("id\ns1\n")
    (note,) = eg.grade("hw", zipped({"s1.csv": as_csv(eg.exercise(1).worksheet().key().answers)})).notes
    assert note.startswith("Check s1.csv")


def test_a_roster_in_another_encoding_is_asked_about():
    with pytest.raises(eg.ExprgradError, match="Èâàí"):
        assign("id,name\n1,Иван\n", "cp1251")
    eg.assign("roster.csv", "hw", trace=baydin(), format="text", encoding="cp1251")
    assert "Иван" in Path("hw/sheets/1.txt").read_text(encoding="utf-8")


def test_archives_are_read_in_place_and_within_limits(monkeypatch):
    assign("id\ns1\ns2\ns3\ns4\n")
    inner = Path(zipped({"a.csv": RIGHT}, "inner.zip")).read_bytes()
    files = {"../../s1.csv": RIGHT, "/x/s2.zip": inner, "s3.csv": "0" * 6_000_000, "s4.zip": "PK", "__MACOSX/._a": ""}
    grades = eg.grade("hw", zipped(files), "out")
    assert (list(grades.marks), list(grades.problems)) == (["s1", "s2"], ["s3.csv", "s4.zip"])
    assert sorted(os.listdir()) == ["hw", "in.zip", "inner.zip", "out", "roster.csv"]
    for limit, most, cause in (("MOST_ARCHIVE_BYTES", 10**6, "comes to more"), ("MOST_FILES", 4, "more than 4")):
        monkeypatch.setattr(uploads, limit, most)
        with pytest.raises(eg.ExprgradError, match=cause):
            eg.grade("hw", "in.zip", "never")
    assert not Path("never").exists()


def test_the_page_on_the_class():
    assign("id\ns1\ns2\ns3\n")
    points({"s1.csv": RIGHT, "s2.csv": ONE_WRONG, "s3.csv": ONE_WRONG}, format="text")
    page = " ".join(Path("out/summary.txt").read_text(encoding="utf-8").split())
    assert all(part in page for part in ("100% 1", "90 to 99% 2", "sign 2 2", "v0_bar", "2 of 3 67%"))


def test_version_2_and_its_answer_file_are_still_marked():
    files = {"doejane_4521_1_a.csv": (FIXTURES / "answers-2.csv").read_bytes()}
    assert eg.grade(FIXTURES / "assignment-2.json", zipped(files), "out").marks["4521"].score == 1
    assert rows("canvas.csv")[2] == ["Doe, Jane", "4521", "103", "jdoe", "A", "24"]


def test_late_students_join_an_assignment_of_version_1():
    Path("hw").mkdir()
    Path("hw/assignment.json").write_bytes((FIXTURES / "assignment-1.json").read_bytes())
    assert list(assign("Name,SID,Email\nstudent-01,5,a@x\nstudent-03,6,b@x\n").stems) == ["student-01", "student-03"]
    assert "significant" not in Path("hw/sheets/student-03.txt").read_text(encoding="utf-8")
    assert points({"5.csv": RIGHT, "student-02.csv": ONE_WRONG}) == {"student-01": 12, "student-02": 11}
