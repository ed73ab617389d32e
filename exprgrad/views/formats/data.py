"""CSV and JSON: one record a row, at full precision."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from exprgrad.core.values import portable
from exprgrad.views.tables.grid import Record

About = Callable[[], Record]  # what JSON holds beside the rows: a title, notes
JSON_VERSION = 1


def as_spreadsheet_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" + text if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value and as_spreadsheet_text(value)
    return json.dumps(portable(value)) if isinstance(value, np.ndarray | list | tuple) else portable(value)


def as_csv(records: Iterable[Record]) -> str:
    rows = list(records)
    names = list(dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys))
    sheet = io.StringIO()
    writer = csv.writer(sheet, lineterminator="\n")
    writer.writerow(map(_csv_cell, names))
    writer.writerows([_csv_cell(row.get(name)) for name in names] for row in rows)
    return sheet.getvalue()


def as_json(records: Iterable[Record], about: Record) -> str:
    """One row to a line, so that the file stays readable and compares well."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    head = {"format": "exprgrad.table", "version": JSON_VERSION, **about}
    fields = "".join(f"  {encode(name)}: {encode(portable(value))},\n" for name, value in head.items())
    rows = ",\n".join("    " + encode({name: portable(value) for name, value in row.items()}) for row in records)
    return f'{{\n{fields}  "rows": [\n{rows}\n  ]\n}}'
