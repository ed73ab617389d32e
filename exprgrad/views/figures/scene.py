"""A diagram as boxes, arrows and text at fixed places, for the formats that set their own type.

A scene may change over time. Room is kept for all that a card will ever show, so nothing has to move.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from exprgrad.core.terms import Number, phrase
from exprgrad.notation.numbers import written_out
from exprgrad.notation.speller import Speller
from exprgrad.views import theme
from exprgrad.views.figures.diagram import Card, Diagram, Entry, Link
from exprgrad.views.figures.layout import Point, Size, place
from exprgrad.views.tables.grid import Cell

History = Sequence[tuple[int, Cell]]  # each content, with the time at which it takes over
Changes = Mapping[tuple[str, int], History]  # by a card's id and an entry's position; a link's label is entry 0

TURNED_ARROWS = str.maketrans("←→", "↑↓")
CORNER = 8
_LARGE, _MEDIUM, _SMALL = 13, 12, 10  # type sizes
_LINE = 1.45  # the height of a line, in type sizes
_PADDING = 8
_HEADING = 24
_LONGEST_TEXT = 70
_EXPONENT = re.compile(r"\de−?\d")  # 1e−9 may be set as 1 × 10⁻⁹
_WIDTHS = {  # in type sizes, of a broad typeface, so that any other fits too
    **dict.fromkeys(" .,:;|iIjl'", 0.32),
    **dict.fromkeys("()[]/-ftr₀₁₂₃₄₅₆₇₈₉⁰¹²³⁴⁵⁶⁷⁸⁹ᵀ", 0.41),
    **dict.fromkeys("=+−×<>≤≥≠⊙←↑w^#&", 0.84),
    **dict.fromkeys("mMW@%…∞", 1.0),
}


class Text(NamedTuple):
    at: Point  # on the baseline
    align: str  # "left", "center" or "right"
    cell: Cell
    size: float
    colour: str
    room: float  # the width that it must keep within


class Stroke(NamedTuple):
    points: Sequence[Point]
    colour: str


class Layer(NamedTuple):
    """What shows from one time until just before another."""

    marks: Sequence[Text | Stroke]
    since: int = 0
    until: int | None = None


class Box(NamedTuple):
    card: Card
    corner: Point  # top left
    size: Size


class Arrow(NamedTuple):
    link: Link
    curve: Sequence[Point]  # a start, then three points for each Bézier curve
    head: Sequence[Point]


class Scene:
    def __init__(self, diagram: Diagram, changes: Changes | None = None) -> None:
        self.diagram, self._changes = diagram, changes or {}
        self._speller = Speller(diagram.digits)
        labelled = [link for link in diagram.links if link.label is not None]
        sizes = {card.id: self._card_size(card) for card in diagram.cards}
        sizes |= {link.id: self._label_size(link) for link in labelled}
        self.size, centres, routes = place(diagram, sizes)

        self.arrows = [_arrow(link, routes[link.id]) for link in diagram.links]
        self.boxes: list[Box] = []
        self.layers: list[Layer] = []
        for card in diagram.cards:
            (x, y), (width, height) = centres[card.id], sizes[card.id]
            self.boxes.append(Box(card, (x - width / 2, y - height / 2), (width, height)))
            self.layers += self._card_layers(self.boxes[-1])
        for link in labelled:
            (x, y), (width, height) = centres[link.id], sizes[link.id]
            for since, until, cell in self._spans(link.id, 0, self._label(link)):
                marks = self._content(cell, (x, y), "center", _MEDIUM, link.colour, width)
                self.layers.append(Layer(marks, since, until))

    # Sizes

    def _spell(self, cell: Cell) -> str:
        return "" if cell is None else self._speller.words(cell) if isinstance(cell, str) else self._speller(cell)

    def _width(self, cell: Cell, size: float) -> float:
        text = self._spell(cell)[:_LONGEST_TEXT]
        return size * (sum(map(_character_width, text)) + len(_EXPONENT.findall(text)))

    def _columns(self, rows: list[list[Number]]) -> list[float]:
        return [max(self._width(x, _SMALL) for x in column) + 7 for column in zip(*rows, strict=True)]

    def _content_size(self, cell: Cell, size: float) -> Size:
        if rows := _matrix(cell):
            return sum(self._columns(rows)) + 2, len(rows) * _SMALL * _LINE + 7
        return self._width(cell, _SMALL if _is_array(cell) else size), size * _LINE

    def _spans(self, owner: str, entry: int, final: Cell) -> Iterator[tuple[int, int | None, Cell]]:
        history = self._changes.get((owner, entry), [(0, final)])
        for (since, cell), until in zip_longest(history, [time for time, _ in history[1:]]):
            yield since, until, final if cell is None else cell

    def _entry_size(self, card: Card, at: int, entry: Entry) -> Size:
        cells = [cell for _, _, cell in self._spans(card.id, at, entry.content)]
        widths, heights = zip(*(self._content_size(x, _SMALL if entry.small else _LARGE) for x in cells), strict=True)
        return max(widths) + (self._width(entry.name, _LARGE) + 12 if entry.name else 0), max(heights)

    def _badge_width(self, card: Card) -> float:
        return self._width(card.badge, _SMALL) + 8 if card.badge else 0

    def _card_size(self, card: Card) -> Size:
        entries = [self._entry_size(card, at, entry) for at, entry in enumerate(card.entries)]
        heading = self._width(card.heading, _LARGE) + self._badge_width(card)
        width = max(heading, 84 if entries else 24, *(width for width, _ in entries))
        return width + 2 * _PADDING, _HEADING + sum(height for _, height in entries) + (7 if entries else 2)

    def _label(self, link: Link) -> Cell:
        arrow = link.arrow.translate(TURNED_ARROWS) if self.diagram.direction == "down" else link.arrow
        return phrase(f"{arrow} ", link.label) if arrow and link.label and not _matrix(link.label) else link.label

    def _label_size(self, link: Link) -> Size:
        width, height = self._content_size(self._label(link), _MEDIUM)
        return width + 8, height

    # Marks

    def _text(self, cell: Cell, middle: Point, align: str, size: float, colour: str, room: float) -> Text:
        text = self._spell(cell)
        shown = cell if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
        return Text((middle[0], middle[1] + 0.34 * size), align, shown, size, colour, room)

    def _content(self, cell: Cell, at: Point, align: str, size: float, colour: str, room: float) -> list[Text | Stroke]:
        """Text, or a small matrix between two brackets."""
        rows = _matrix(cell)
        if not rows:
            return [self._text(cell, at, align, _SMALL if _is_array(cell) else size, colour, room)]
        width, height = self._content_size(cell, size)
        left, top = at[0] - (width if align == "right" else width / 2), at[1] - height / 2 + 2
        bottom, columns = top + height - 4, self._columns(rows)
        marks: list[Text | Stroke] = [
            Stroke([(x + serif, top), (x, top), (x, bottom), (x + serif, bottom)], colour)
            for x, serif in ((left, 3), (left + width, -3))
        ]
        for down, row in enumerate(rows):
            for across, number in enumerate(row):
                middle = left + sum(columns[: across + 1]) - 2, top + 1.5 + (down + 0.5) * _SMALL * _LINE
                marks.append(self._text(number, middle, "right", _SMALL, colour, columns[across] - 4))
        return marks

    def _card_layers(self, box: Box) -> Iterator[Layer]:
        card, (x, y), (width, _) = box
        left, right, badge = x + _PADDING, x + width - _PADDING, self._badge_width(card)
        middle, room = y + _HEADING / 2 + 1, right - left
        fixed: list[Text | Stroke] = [
            self._text(card.heading, (x + (width - badge) / 2, middle), "center", _LARGE, theme.INK, room - badge + 6)
        ]
        if card.badge:
            fixed.append(self._text(card.badge, (right, middle + 1), "right", _SMALL, theme.MUTED, badge))
        if card.entries:
            fixed.append(Stroke([(left - 2, y + _HEADING), (right + 2, y + _HEADING)], card.colours[1]))
        y += _HEADING + 3
        for at, entry in enumerate(card.entries):
            height = self._entry_size(card, at, entry)[1]
            middle, y = y + height / 2, y + height
            taken = self._width(entry.name, _LARGE) + 6 if entry.name else 0
            if entry.name:
                fixed.append(self._text(entry.name, (left, middle), "left", _LARGE, entry.colour, taken))
            size = _SMALL if entry.small else _LARGE
            for since, until, cell in self._spans(card.id, at, entry.content):
                yield Layer(
                    self._content(cell, (right, middle), "right", size, entry.colour, room - taken), since, until
                )
        yield Layer(fixed)


def _character_width(char: str) -> float:
    if unicodedata.combining(char):
        return 0
    return _WIDTHS.get(char) or (
        1.0 if unicodedata.east_asian_width(char) in "WF" else 0.74 if char.isupper() else 0.64
    )


def _is_array(cell: Cell) -> bool:
    return isinstance(cell, Number) and isinstance(cell.value, np.ndarray)


def _matrix(cell: Cell) -> list[list[Number]] | None:
    rows = written_out(cell.value) if isinstance(cell, Number) and isinstance(cell.value, np.ndarray) else None
    return [[Number(float(x)) for x in row] for row in rows] if rows and rows[0] else None


def _arrow(link: Link, route: Sequence[Point]) -> Arrow:
    *curve, tip = route
    x, y = curve[-1]
    along = tip[0] - x, tip[1] - y
    spread = (2.2 + 0.6 * link.thickness) / (math.hypot(*along) or 1)
    wings = [(x + side * along[1] * spread, y - side * along[0] * spread) for side in (1, -1)]
    return Arrow(link, curve, [tip, *wings])


class OneLine(Speller):
    """Mixed into a speller, it keeps fractions and matrices as low as the line that a scene gives them."""

    derivative_level = Speller.derivative_level

    def derivative(self, of: str, by: str) -> str:
        return f"{self.mark('∂')}{of}{self.infix('/')}{self.mark('∂')}{by}"

    def matrix(self, rows: list[list[str]]) -> str:
        return Speller.matrix(self, rows)
