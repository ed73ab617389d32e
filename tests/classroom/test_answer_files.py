import datetime
import sys

import openpyxl
import pytest

import exprgrad as eg
from tests.classroom.sheets import PAPER, as_csv, baydin, found

ANSWERS = PAPER | {"v0_bar": 2.284}
VERDICT = [("v0_bar", "sign")]
PLAIN = as_csv(ANSWERS)
GERMAN = as_csv(ANSWERS, ";").replace(".", ",")
FILES = {
    "plain": PLAIN.encode(),
    "Excel's UTF-8": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": as_csv(ANSWERS, "\t").replace("-0", "−0").encode("utf-16"),
    "semicolons and decimal commas": GERMAN.encode(),
    "a title": ("Übung 3, Blatt 1;\n;\n" + GERMAN).encode("cp1252"),
    "a declared delimiter": ("sep=;\n" + GERMAN).encode(),
    "capitals": PLAIN.upper().encode(),
    "empty rows and columns": "".join(f",{line},,\n,,,\n\n" for line in PLAIN.splitlines()).encode(),
    "no header": PLAIN.partition("\n")[2].encode(),
    "another language": GERMAN.replace("cell;answer", "Zelle;Antwort").encode(),
    "unquoted decimal commas": PLAIN.replace(".", ",").encode(),
    "opened where lists take semicolons": b"cell,answer;\n" + GERMAN.partition("\n")[2].replace(";", ",;").encode(),
    "the same, typed into the first column": PLAIN.replace(".", ",").replace("\n", ";\n").encode(),
    "the same, in quotes": "".join(f'"{line}"\n' for line in PLAIN.replace(".", ",").splitlines()).encode(),
    "columns swapped": ("Answer,Working,Cell\n" + "".join(f"{x},no,{cell}\n" for cell, x in ANSWERS.items())).encode(),
    "one column further right": PLAIN.replace(",", ",,").replace("cell,,", "cell,").encode(),
    "in one row": f"{','.join(ANSWERS)}\n{','.join(map(str, ANSWERS.values()))}\n".encode(),
    "in one row, with headings": f"cell,{','.join(ANSWERS)}\nanswer,{','.join(map(str, ANSWERS.values()))}".encode(),
    "pairs in one row": ",".join(PLAIN.splitlines()[1:]).encode(),
    "typed across": as_csv(dict.fromkeys(ANSWERS, "") | {"v1": ",".join(map(str, ANSWERS.values()))}).encode(),
    "a stamp": PLAIN.replace("answer", "answer,sheet: 2-9675-007c,student: Zoë").encode(),
    "a stray quote": ('"Homework\n' + PLAIN).encode(),
    "an answer on two lines": PLAIN.replace(",0.693", ',"ln 2\n= 0.693"').encode(),
    "Ctrl-Z at the end": PLAIN.encode() + b"\x1a",
    "a Markdown table": "".join(f"| {line.replace(',', ' | ')} |\n" for line in PLAIN.splitlines()).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_text_files(name, tmp_path):
    (path := tmp_path / "answers.csv").write_bytes(FILES[name])
    marks = baydin().worksheet().mark(path)
    assert ([(x.cell, x.kind) for x in marks.mistakes], marks.notes) == (VERDICT, [])


def workbook(path, answers):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Homework 3"], [], [None, "Cell", "ANSWER"], *([None, *pair] for pair in answers.items())]:
        sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(tmp_path):
    typed = ANSWERS | {"v1": "=LN(2)", "v3": "−0,959", "v-1_bar": "11/2"}
    assert found(baydin().worksheet(), workbook(tmp_path / "answers.xlsx", typed)) == VERDICT


def test_a_workbook_with_each_line_in_its_first_column(tmp_path):
    book = openpyxl.Workbook()
    for row in [["cell,answer"], *([f"{cell},", answer] for cell, answer in ANSWERS.items())]:
        book.active.append(row)
    book.save(tmp_path / "answers.xlsx")
    assert found(baydin().worksheet(), tmp_path / "answers.xlsx") == VERDICT


def test_a_fraction_that_became_a_date(tmp_path):
    path = workbook(tmp_path / "answers.xlsx", PAPER | {"v-1_bar": datetime.datetime(2026, 11, 2)})
    (mistake,) = baydin().worksheet().mark(path).mistakes
    assert (mistake.cell, mistake.kind) == ("v-1_bar", "unreadable") and "date" in mistake.message


def test_a_repeated_row(tmp_path):
    (path := tmp_path / "answers.csv").write_text(as_csv(PAPER) + "v3,0.5\n")
    assert found(baydin().worksheet(), path) == [("v3", "repeated")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "names no cell"),
        (b"cell,answer,sheet: 2-0000-0000\nq,1\n", "another sheet"),
        (PLAIN.replace("answer", "answer,sheet: 3-9675-007c").encode(), "newer exprgrad"),
        (b"%PDF-1.7", "is a PDF"),
        (b"\xd0\xcf\x11\xe0\xa1", "Office file"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"v1,1\n" * 30_000, "20,000 rows"),
        (b"x" * 5_000_001, "5 MB"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_files_that_are_no_answers(content, cause, tmp_path):
    (path := tmp_path / "answers.csv").write_bytes(content)
    with pytest.raises(eg.ExprgradError, match=cause):
        baydin().worksheet().mark(path)


def test_a_workbook_without_the_extra(tmp_path, monkeypatch):
    path = workbook(tmp_path / "answers.xlsx", PAPER)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(eg.ExprgradError, match=r"\[xlsx\]"):
        baydin().worksheet().mark(path)


def test_a_formula_that_a_spreadsheet_takes_for_its_own(tmp_path):
    sheet = eg.trace("sin(x)^2", {"x": 1}).worksheet(formulas=True)
    assert sheet.to("csv").splitlines()[0].split(",")[ord("V") - ord("A")] == "v1"  # so =2*v1 shows an error
    assert found(sheet, workbook(tmp_path / "a.xlsx", sheet.key().answers | {"dv2/dv1": "=2*V1"})) == []
    rows, key = [line.split(",") for line in sheet.to("csv").splitlines()], sheet.key().answers
    filled = [rows[0], *([row[0], str(key[row[0]]) * (row[0] != "v1"), *row[2:]] for row in rows[1:])]
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, filled)))
    assert found(sheet, tmp_path / "a.csv") == [("v1", "missing")]


def test_another_students_file(tmp_path):
    baydin().worksheet(student="Student A (s1)").key().save(tmp_path / "a.csv")
    own, other = (baydin().worksheet(student=id).mark(tmp_path / "a.csv") for id in ("s1", "s2"))
    assert (own.score, own.notes, other.score) == (1, [], 1)
    assert "is from 'Student A" in other.notes[0] and "is from 'Student A" in str(other)


def test_a_name_that_excel_has_garbled(tmp_path):
    text = baydin().worksheet(student="Zoë").key().to("csv")
    (tmp_path / "a.csv").write_text(text.encode().decode("cp1252"), encoding="utf-8-sig")
    assert baydin().worksheet(student="Zoë").mark(tmp_path / "a.csv").notes == []


def test_a_blank_file_is_marked_with_a_note(tmp_path):
    (path := tmp_path / "answers.csv").write_text(as_csv(dict.fromkeys(PAPER, "")))
    marks = baydin().worksheet().mark(path)
    assert marks.score == 0 and "is blank" in marks.notes[0] and "is blank" in str(marks)


@pytest.mark.parametrize("other", [{"at": {"x1": 2, "x2": 4}}, {"constants": "x2"}, {"grain": "line"}])
def test_a_file_for_another_sheet_is_refused(other, tmp_path):
    trace = eg.trace("ln(x1) + x1*x2 - sin(x2)", **{"at": {"x1": 2, "x2": 5}} | other)
    trace.worksheet().key().save(tmp_path / "a.csv")
    with pytest.raises(eg.ExprgradError, match="answers another sheet"):
        baydin().worksheet().mark(tmp_path / "a.csv")
