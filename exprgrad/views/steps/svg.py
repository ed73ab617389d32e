"""A scene as SVG for a page. The style sheet turns each --colour into one that suits light or dark."""

from collections.abc import Iterator, Sequence
from html import escape

from exprgrad.notation.speller import Speller
from exprgrad.views.figures.layout import Point
from exprgrad.views.figures.scene import CORNER, Scene, Stroke, Text

_ANCHORS = {"left": "start", "center": "middle", "right": "end"}


def write(scene: Scene) -> str:
    width, height = scene.size
    opening = f'<svg viewBox="0 0 {width:.1f} {height:.1f}" role="img" aria-label="The computational graph">'
    return "\n".join([opening, *_elements(scene), "</svg>"])


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _elements(scene: Scene) -> Iterator[str]:
    for link, curve, head in scene.arrows:
        yield (
            f'<g id="{link.id}" class="link{" dashed" * link.dashed}" '
            f'data-from="{link.source}" data-to="{link.target}">'
            f'<path d="M{_points(curve[:1])}C{_points(curve[1:])}"/><polygon points="{_points(head)}"/></g>'
        )
    for card, (x, y), (width, height) in scene.boxes:
        yield (
            f'<rect id="{card.id}" class="card" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" '
            f'rx="{CORNER}" stroke-width="{card.border:g}" '
            f'style="--fill:{card.colours[0]};--colour:{card.colours[1]}"/>'
        )
    speller = Speller(scene.diagram.digits)
    for marks, since, until in scene.layers:
        passing = "" if until is None else f' data-until="{until}" class="unseen"'
        yield f'<g data-since="{since}"{passing}>{"".join(_mark(speller, mark) for mark in marks)}</g>'


def _mark(speller: Speller, mark: Text | Stroke) -> str:
    if isinstance(mark, Stroke):
        return f'<polyline points="{_points(mark.points)}" style="--colour:{mark.colour}"/>'
    text = speller.words(mark.cell or "") if isinstance(mark.cell, str | None) else speller(mark.cell)
    return (
        f'<text x="{mark.at[0]:.1f}" y="{mark.at[1]:.1f}" text-anchor="{_ANCHORS[mark.align]}" '
        f'font-size="{mark.size:g}" style="--colour:{mark.colour}">{escape(text)}</text>'
    )
