"""The graph that users hold: one diagram, in any format."""

from base64 import b64encode
from collections.abc import Callable
from functools import cached_property
from html import escape

from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath, format_of, write_file
from exprgrad.views import GRAPH_ENDINGS
from exprgrad.views.figures import dot, graphviz_runner, pinned_dot, svg, tikz
from exprgrad.views.figures.banner import with_banner
from exprgrad.views.figures.diagram import Diagram
from exprgrad.views.formats.html import asset

MOST_CARDS = 400
MOST_CROSSINGS = 2000  # columns crossed by all links together: the layout's time grows fastest with this


class Graph:
    """A graph that displays in a notebook, and saves as .dot, .svg, .png, .pdf, or for TikZ as .tex or .tikz."""

    def __init__(self, diagram: Diagram | Callable[[], Diagram], cards: int = 0, way_round: str = "") -> None:
        """A diagram may be made when first needed. Its number of `cards` then allows a refusal without making it."""
        self._make = diagram if callable(diagram) else lambda: diagram
        self._cards = cards or len(self._diagram.cards)
        self._way_round = way_round or self._diagram.way_round

    @cached_property
    def _diagram(self) -> Diagram:
        return self._make()

    @cached_property
    def source(self) -> str:
        """The graph in Graphviz's DOT language. For cards there is no limit on its size."""
        if self._diagram.drawing:
            self._check_size()
            return pinned_dot.of_scene(with_banner(self._diagram))
        return dot.source(self._diagram)

    def save(self, path: FilePath) -> None:
        """Write the graph to a file, in the format that its name asks for."""
        write_file(path, self._file(format_of(path, GRAPH_ENDINGS, "a graph")))

    def _file(self, format: str) -> str | bytes:
        if format == "dot":
            return self.source
        self._check_size()
        if format in ("latex", "tikz"):
            return (tikz.document if format == "latex" else tikz.write)(self._diagram)
        if not self._diagram.drawing:
            return graphviz_runner.draw(pinned_dot.of_cards(self._diagram), format)
        if format == "svg":
            return svg.document(with_banner(self._diagram)).encode()
        return graphviz_runner.draw(self.source, format)

    def _svg(self) -> bytes:
        picture = self._file("svg")
        assert isinstance(picture, bytes)
        return picture

    def _check_size(self) -> None:
        if self._cards > MOST_CARDS:
            excess = f"it has {self._cards:,} boxes, and the limit is {MOST_CARDS}"
        else:
            cards, links = self._diagram.cards, self._diagram.links
            order = {card.id: at for at, card in enumerate(cards)}
            column = dict.fromkeys(order, 0)
            for link in sorted(links, key=lambda link: order[link.target]):
                column[link.target] = max(column[link.target], column[link.source] + 1)
            crossings = sum(column[link.target] - column[link.source] for link in links)
            if crossings <= MOST_CROSSINGS:
                return
            excess = f"its arrows cross {crossings:,} columns in all, and the limit is {MOST_CROSSINGS:,}"
        advice = self._way_round or "Save it as .dot, which has no limit."
        raise ExprgradError(f"The graph is too large to lay out: {excess}. {advice}")

    def __repr__(self) -> str:
        return f"<Graph of {self._cards:,} boxes: save() it as .svg, .png, .pdf, .tex or .dot>"

    def _repr_svg_(self) -> str | None:
        try:
            return self._svg().decode()
        except ExprgradError:
            return None

    def _repr_html_(self) -> str:
        try:
            return notebook_picture(self._svg(), "computational graph")
        except ExprgradError as refusal:
            return f"<p>{escape(str(refusal))}</p>"


def notebook_picture(picture: bytes, description: str) -> str:
    """As an image, an SVG shrinks to the notebook's width, keeps its ids to itself, and survives a sanitiser."""
    return (
        f'<style>{asset("notebook.css")}</style><img class="exprgrad-figure" alt="{description}" '
        f'style="max-width:100%" src="data:image/svg+xml;base64,{b64encode(picture).decode()}">'
    )
