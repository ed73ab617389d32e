"""A student's answers, from a mapping or a file, sorted by cell."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from exprgrad.classroom.marking.typed_answers import is_blank
from exprgrad.classroom.sheets.cells import Questions
from exprgrad.classroom.spreadsheets import Rows, heading_of, readings, text_of
from exprgrad.core.errors import ExprgradError, listed, suggestion
from exprgrad.core.files import FilePath

Pairs = list[tuple[str, Any]]

_CELL_HEADINGS = ("cell", "cells", "cellid")
_ANSWER_HEADINGS = ("answer", "answers", "youranswer", "myanswer", "value")


class Answers(NamedTuple):
    by_cell: Mapping[str, list[Any]]  # more than one where a cell is repeated
    notes: list[str]


def collect(source: FilePath | Mapping[str, Any], questions: Questions) -> Answers:
    if isinstance(source, str | os.PathLike):
        pairs, what = _read(source, questions), f"'{source}'"
    elif hasattr(source, "items"):
        pairs, what = [(text_of(name), answer) for name, answer in source.items()], "The mapping"
    else:
        raise ExprgradError('Answers must be a file\'s name or a dict such as {"v1": 0.69, "v1_bar": 1}.')
    by_cell: dict[str, list[Any]] = defaultdict(list)
    strays = []
    for name, answer in pairs:
        if (id := questions.find(name)) is not None:
            by_cell[id] += [] if is_blank(answer) else [answer]
        elif name and not is_blank(answer):
            strays.append(name[:40])
    if not by_cell and (pairs or not hasattr(source, "items")):
        raise ExprgradError(
            f"{what} names no cell of this sheet. It needs the columns cell and answer, "
            f"with a row for each of {listed(cell.id for cell in questions.asked)}."
        )
    notes = [
        f"{name!r} is no cell of this sheet, and was left out.{suggestion(name, questions.by_id)}"
        for name in strays[:10]
    ]
    if len(strays) > 10:
        notes.append(f"{len(strays) - 10:,} more rows name no cell of this sheet.")
    return Answers(by_cell, notes)


def _read(path: FilePath, questions: Questions) -> Pairs:
    def answered(pairs: Pairs) -> tuple[int, int]:
        known = [answer for name, answer in pairs if questions.find(name)]
        return sum(not is_blank(answer) for answer in known), len(known)

    possible = [rows for rows in readings(path) if not _is_miscut(rows)]
    tables = [list(_pairs(rows, questions)) for rows in possible]
    if not any(answered(pairs)[0] for pairs in tables):
        tables += [list(_pairs(list(map(_unpacked, rows)), questions)) for rows in possible]
    filled = [pairs for pairs in tables if answered(pairs)[0]]
    best = max(tables, key=answered, default=[])
    # Answers may stand on several sheets, or in lines with different delimiters.
    return best + [pair for pairs in filled if pairs is not best for pair in pairs if questions.find(pair[0])]


def _is_miscut(rows: Rows) -> bool:
    """Cut at commas, the line v1,;0,693 would give the answer ;0. Its real delimiter is left hanging on an entry."""
    hanging = sum(any(isinstance(x, str) and ";" in (x[:1], x[-1:]) for x in row[1:]) for row in rows)
    return hanging > len(rows) / 2


def _unpacked(row: list[Any]) -> list[Any]:
    """A spreadsheet that expects another delimiter puts each whole line in its first column: "v1," or "v1,0.69"."""
    if not isinstance(row[0], str):
        return row
    return [*filter(None, map(str.strip, re.split("[,;]", row[0], maxsplit=1))), *row[1:]]


def _pairs(rows: Rows, questions: Questions) -> Iterator[tuple[str, Any]]:
    for start, header in enumerate(rows):
        headings = list(map(heading_of, header))
        cell_at, answer_at = (
            next((headings.index(name) for name in names if name in headings), None)
            for names in (_CELL_HEADINGS, _ANSWER_HEADINGS)
        )
        if cell_at is not None and answer_at is not None:
            for row in rows[start + 1 :]:
                if cell_at < len(row) and row != header:
                    yield text_of(row[cell_at]), _answer(row, answer_at, is_last=answer_at == len(header) - 1)
            return
    # With no header that we know, an answer stands right after its cell's id.
    for row in rows:
        at = next((at for at, entry in enumerate(row) if isinstance(entry, str) and questions.find(entry)), None)
        if at is not None:
            yield row[at], _answer(row, at + 1, is_last=True)


def _answer(row: list[Any], at: int, is_last: bool) -> Any:
    """In a file typed by hand, the comma of 0,693 or of [1, 2] has split the answer in two."""
    rest = row[at:] or [""]
    if is_last and len(rest) > 1 and all(isinstance(part, str) for part in rest):
        if re.fullmatch(r"[-+−–]?\d+", rest[0]) and rest[1].isdigit():
            return ",".join(rest[:2])
        if sum(map(rest[0].count, "[(")) > sum(map(rest[0].count, "])")):
            return ",".join(rest)
    return rest[0]
