"""Rows of a CSV or xlsx file, as spreadsheets really save them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from exprgrad.core.errors import ExprgradError, import_extra
from exprgrad.core.files import FilePath, decode, read_bytes

Rows = list[list[Any]]

MOST_BYTES = 5_000_000
MOST_ROWS = 20_000
_MOST_COLUMNS = 500
_MOST_SHEETS = 10
_DELIMITERS = ",;\t|"
# Excel's line that names the delimiter, a Markdown fence, and a quote that never closes and would swallow the rest
_NO_ROWS = re.compile(r'\A"?sep=.*|^```.*|(?<![^,;\t\n])"(?=[^",;\t\n][^"]*\Z)', re.IGNORECASE | re.MULTILINE)
_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old or a password-protected Office file",
    b"%PDF": "a PDF",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"{\\rtf": "formatted text",
    b"<!DOCTYPE html": "a web page",
}


class TableFile(NamedTuple):
    name: str  # for messages
    data: bytes  # the first MOST_BYTES + 1 are enough


def open_table(path: FilePath) -> TableFile:
    return TableFile(str(path), read_bytes(path, MOST_BYTES + 1))


def readings(file: TableFile, encoding: str | None = None, as_typed: bool = False) -> list[Rows]:
    """Each way to read the file as a table: one for each sheet of a workbook, or for each delimiter of a text.

    A title or a decimal comma misleads csv.Sniffer and its like. The caller knows what to look for.
    With `as_typed`, a workbook's formulas come as their text, and not as their results.
    """
    path, data = file
    if len(data) > MOST_BYTES:
        raise ExprgradError(f"'{path}' is larger than {MOST_BYTES // 10**6} MB. Save just the table, as CSV.")
    for start, kind in _OTHER_KINDS.items():
        if data.startswith(start):
            raise ExprgradError(f"'{path}' is {kind}. Save the table as CSV or xlsx.")
    if data.startswith(b"PK\x03\x04"):
        tables = _sheets(data, path, as_typed)
    else:
        text = _NO_ROWS.sub("", decode(data, f"'{path}'", encoding))
        tables = [_split(text, mark, path) for mark in [mark for mark in _DELIMITERS if mark in text] or ","]
    if any(len(rows) > MOST_ROWS for rows in tables):
        raise ExprgradError(f"'{path}' has more than {MOST_ROWS:,} rows. Save just the table.")
    return [[row for row in map(_trimmed, rows) if row] for rows in tables]


def text_of(entry: object) -> str:
    """A cell as text on one line. A workbook keeps the id 1234 as a number."""
    if isinstance(entry, float) and entry.is_integer():
        entry = int(entry)
    return "" if entry is None else " ".join(re.sub("[\0\u200b\ufeff]", "", str(entry)).split())


def for_excel(text: str) -> str:
    """CSV with a byte order mark where it needs one, or Excel garbles the accents."""
    return text if text.isascii() else "\ufeff" + text


def heading_of(entry: object) -> str:
    """A cell reduced to its letters and digits, to compare with a column's name."""
    return re.sub(r"[\W_]", "", text_of(entry).casefold())


def _trimmed(row: Sequence[Any]) -> list[Any]:
    entries = [text_of(entry) if entry is None or isinstance(entry, str) else entry for entry in row]
    while entries and entries[-1] == "":
        entries.pop()
    return entries


def _split(text: str, delimiter: str, path: str) -> Rows:
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return list(islice(filter(any, rows), MOST_ROWS + 1))
    except csv.Error as error:
        raise ExprgradError(f"'{path}' is not a table: {error}. Save it as CSV or xlsx.") from None


def _sheets(data: bytes, path: str, as_typed: bool) -> list[Rows]:
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading the workbook '{path}'")

    def load(data_only: bool) -> Iterator[Rows]:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
        shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in shown[:_MOST_SHEETS]:
            sheet.reset_dimensions()  # some programs state a wrong size
            yield [list(row[:_MOST_COLUMNS]) for row in islice(sheet.iter_rows(values_only=True), MOST_ROWS)]

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > 10 * MOST_BYTES:
            raise ExprgradError(f"'{path}' unpacks to more than {MOST_BYTES // 10**5} MB. Save just the table.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles, which do not matter here
            typed = list(load(data_only=False))
            if as_typed or not any(str(entry).startswith("=") for rows in typed for row in rows for entry in row):
                return typed
            # A formula counts by its result, or by its text if no program has worked it out yet.
            return [
                [
                    [text if result is None else result for text, result in zip(*pair, strict=True)]
                    for pair in zip(*sheet, strict=True)
                ]
                for sheet in zip(typed, load(data_only=True), strict=True)
            ]
    except ExprgradError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise ExprgradError(
            f"'{path}' is damaged, or is not an xlsx workbook ({type(error).__name__}). Save it as CSV or xlsx."
        ) from None
