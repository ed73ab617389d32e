"""The sheet, its key and the feedback in Chromium, on a phone's screen."""

import shutil

import pytest

import exprgrad as eg
from tests.classroom.sheets import PAPER, baydin, found

CUT_OFF = """() => [...document.querySelectorAll("td, math, input, textarea, button")].filter((element) =>
    element.getBoundingClientRect().right > innerWidth || (element.value && (
        element.scrollWidth > element.clientWidth + 1 || element.scrollHeight > element.clientHeight + 1))
).map((element) => element.value || element.textContent)"""


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium") or pytest.skip("needs Chromium"))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page in a new tab, always from the same path."""
    context, faults = browser.new_context(viewport={"width": 390, "height": 800}), []

    def opened(document):
        document.save(tmp_path / "sheet.html")
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto((tmp_path / "sheet.html").as_uri())
        return page

    yield opened
    context.close()
    assert not faults


def box(page, cell):
    return page.get_by_label(cell, exact=True)


def saved(page, folder):
    with page.expect_download() as download:
        page.click(".eg-save")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def test_work_outlasts_the_tab_until_it_is_cleared(visit):
    page = visit(sheet := baydin().worksheet(student="s1"))
    box(page, "v1").fill("0.69")
    page.close()
    assert box(visit(eg.trace("x*x", {"x": 3}).worksheet(student="s1")), "v1").input_value() == ""
    assert box(visit(baydin().worksheet(student="s2")), "v1").input_value() == ""
    page = visit(sheet)
    assert box(page, "v1").input_value() == "0.69"
    page.click(".eg-kept .eg-clear")
    assert box(page, "v1").input_value() == "" and page.evaluate("localStorage.length") == 0


def test_a_saved_file_is_signed_and_marked_and_loads_back(visit, tmp_path):
    page = visit(sheet := baydin().worksheet())
    answers = PAPER | {"v3": "−0,959", "v1": "=LN(2)", "v0_bar": "two"}
    for cell, answer in answers.items():
        box(page, cell).fill(str(answer))
    page.click(".eg-save")
    assert "Type your name" in page.inner_text(".eg-status")
    page.get_by_label("Name or id").fill('Doe, "Zoë"')
    page.click(".eg-save")
    assert "v0_bar cannot be read" in page.inner_text(".eg-status")
    box(page, "v0_bar").fill("2")
    file = saved(page, tmp_path)
    assert found(sheet, file) == [("v0_bar", "overwrite")] and 'Doe, "Zoë"' in str(sheet.mark(file))

    page.click(".eg-controls .eg-clear")
    page.set_input_files("[type=file]", file)
    page.get_by_text("Loaded 12 of 12").wait_for()
    assert [box(page, cell).input_value() for cell in ("v1", "v3")] == ["=LN(2)", "−0,959"]
    page = visit(eg.trace("x*x", {"x": 3}).worksheet())
    page.set_input_files("[type=file]", file)
    page.get_by_text("answers another sheet").wait_for()
    assert box(page, "v1").input_value() == ""


def test_the_page_finds_unreadable_what_the_marker_does(visit):
    formulas = ["1/v-1", "1/v_(-1)", "v₋₁^-1", "sech^2(x1)", "1 if x1>0 else 0", "x1>0", "2x1", "1/v2", "1/(x1", "ln"]
    vectors = ["(1, 2)", "1 2", "[0,5; 1]", "2*[1, 2]", "[cos(1), max(1, 2)]", "[1, 2, 3]", "1", "[a, b]"]
    tensors = eg.trace("sum(W x)", {"W": [[1, 2], [0, 1]], "x": [3, 4]}).worksheet()
    for sheet, cell, forms in [
        (baydin().worksheet(formulas=True), "dv1/dv-1", formulas),
        (tensors, "v1", vectors),
        (tensors, "v-1_bar", ["[1 2; 3 4]", "[[1, 2], [3, 4]]", "1 2 3 4", "[[1, 2], [3]]"]),
    ]:
        page = visit(sheet)
        for typed in forms:
            box(page, cell).fill(typed)
            box(page, cell).blur()
            is_unreadable = (cell, "unreadable") in found(sheet, {cell: typed})
            assert (box(page, cell).get_attribute("aria-invalid") == "true") == is_unreadable, typed


def test_nothing_is_cut_off_on_a_phone(visit):
    sheet = eg.exercise("week 3", "s1", size=9).worksheet(formulas=True, contributions=True)
    marks = sheet.mark(sheet.key().answers | {"v1": 99, sheet.cells[10]: "exp(1)/3"})
    for document in (sheet, sheet.key(), marks):
        assert visit(document).evaluate(CUT_OFF) == []
    page = visit(eg.trace("sum(tanh(x))", {"x": [1, 2, 3]}).worksheet())
    box(page, "v1").fill("[-0.761594155, -0.964027580, -0.995054753]")
    assert page.evaluate(CUT_OFF) == []
