"""A script as data for the Typst functions in assets/slides.typ, which draw any one moment of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain

from exprgrad.notation.speller import Speller
from exprgrad.views import theme
from exprgrad.views.figures.layout import Point
from exprgrad.views.figures.scene import CORNER, OneLine, Scene, Stroke, Text
from exprgrad.views.formats import pdf
from exprgrad.views.formats.html import asset
from exprgrad.views.formats.typst_math import TypstSpeller, string
from exprgrad.views.steps.narration import NEW_LINE, Sentence, in_words
from exprgrad.views.steps.script import PRIMAL, Moment, Script
from exprgrad.views.tables.grid import Grid, Row

_TONES = {"value": theme.VALUE, "adjoint": theme.ADJOINT, "tangent": theme.TANGENT, "note": theme.MUTED}
_LONGEST_TEXT = 600


class _Speller(OneLine, TypstSpeller):
    pass


def write(script: Script, show: str, direction: str | None) -> str:
    """Markup that defines slides(times)."""
    speller = _Speller(script.digits)
    graphs = _array(_graph(scene, speller) for scene in ([] if show == "table" else script.scenes(direction)))
    table = "none" if show == "graph" else _table(script, whole=show == "table")
    moments = _array(_moment(moment, speller) for moment in script.moments)
    title = _running_text([script.title or ""], speller)
    return f"{asset('slides.typ')}\n#let slides = deck.with({title}, {graphs}, {table}, {moments})\n"


def _array(items: Iterable[object]) -> str:
    return "(" + "".join(f"{item},\n" for item in items) + ")"


def _colour(code: str) -> str:
    return f'rgb("{code}")'


def _points(points: Sequence[Point]) -> str:
    return "(" + "".join(f"({x:.2f}pt, {y:.2f}pt)," for x, y in points) + ")"


def _running_text(sentence: Sentence, speller: TypstSpeller) -> str:
    plain = in_words(sentence, Speller(speller.digits))
    if len(plain) > _LONGEST_TEXT:
        return string(plain[: _LONGEST_TEXT - 1].replace(NEW_LINE, " ") + "…")
    parts = ("#linebreak();" if part == NEW_LINE else pdf.wrapping(speller, part) for part in sentence)
    return f"[{''.join(parts)}]"


def _moment(moment: Moment, speller: TypstSpeller) -> str:
    lit = _array(map(string, [*moment.cards, *moment.links]))
    return (
        f"(sentence: {_running_text(moment.sentence, speller)}, colour: {_colour(_TONES[moment.tone])}, "
        f"panel: {moment.panel}, rows: {_array(moment.rows)}, lit: {lit})"
    )


def _graph(scene: Scene, speller: TypstSpeller) -> str:
    def mark(mark: Text | Stroke) -> str:
        if isinstance(mark, Stroke):
            return f"(points: {_points(mark.points)}, colour: {_colour(mark.colour)})"
        return (
            f"(x: {mark.at[0]:.2f}pt, y: {mark.at[1]:.2f}pt, side: {mark.align}, room: {mark.room:.2f}pt, "
            f"size: {mark.size}pt, colour: {_colour(mark.colour)}, body: [{pdf.cell_markup(speller, mark.cell)}])"
        )

    arrows = (
        f'(id: "{link.id}", curve: {_points(curve)}, head: {_points(head)}, dashed: {str(link.dashed).lower()})'
        for link, curve, head in scene.arrows
    )
    boxes = (
        f'(id: "{card.id}", frame: {_points([corner, size])}, fill: {_colour(card.colours[0])}, '
        f"stroke: {card.border}pt + {_colour(card.colours[1])})"
        for card, corner, size in scene.boxes
    )
    layers = (
        f"(since: {since}, until: {'calc.inf' if until is None else until}, marks: {_array(map(mark, marks))})"
        for marks, since, until in scene.layers
    )
    return (
        f"(width: {scene.size[0]:.2f}pt, height: {scene.size[1]:.2f}pt, corner: {CORNER}pt, "
        f"line: {_colour(theme.LINE)}, arrows: {_array(arrows)}, boxes: {_array(boxes)}, layers: {_array(layers)})"
    )


def _compact(grid: Grid) -> Grid:
    """The grid without its optional columns. What such a cell alone says of its row moves into the next."""

    def moved(row: Row) -> Row:
        cells = list(row.cells)
        for at, column in enumerate(grid.columns):
            if column.optional and column.joined:
                cells[at + 1] = cells[at + 1] or cells[at]
        return Row(cells, row.bold)

    whole = replace(grid, sections=[list(map(moved, section)) for section in grid.sections])
    return whole.only(lambda _, column: not column.optional)


def _table(script: Script, whole: bool) -> str:
    """Beside a graph there is no room for the working, which the sentence gives."""
    grid, speller = script.grid if whole else _compact(script.grid), TypstSpeller(script.digits)
    panels = [number for number, (_, span) in enumerate(grid.spans()) for _ in span]
    colours = [_TONES["value" if panel == PRIMAL else script.moments[-1].tone] for panel in panels]

    def cells(number: int, row: Row) -> Iterator[str]:
        for at, (cell, column) in enumerate(zip(row.cells, grid.columns, strict=True)):
            is_program = panels[at] == PRIMAL and at < 2  # the formulas stand from the start
            since = 0 if is_program else script.row_times.get((panels[at], number), 0)
            markup = pdf.cell_markup(speller, cell, at in row.bold, colours[at] if column.tone else "")
            yield f"(since: {since}, body: [{markup}])"

    columns = (f"(right: {c.align == 'right'}, joined: {c.joined})".lower() for c in grid.columns)
    heads = (
        f"(title: {string(f'{panel.title} {panel.arrow}')}, shaded: {str(panel.shaded).lower()}, "
        f"start: {span.start}, stop: {span.stop})"
        for panel, span in grid.spans()
    )
    rows = (_array(cells(number, row)) for number, row in enumerate(chain.from_iterable(grid.sections)))
    rules = accumulate(map(len, grid.sections[:-1]), initial=0)
    return f"(columns: {_array(columns)}, panels: {_array(heads)}, rows: {_array(rows)}, rules: {_array(rules)})"
