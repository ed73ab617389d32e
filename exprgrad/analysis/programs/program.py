"""The backward pass as a program that users hold: as Python, and as a graph beside the forward one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from html import escape

from exprgrad.analysis.programs.gradient_trace import gradient_trace
from exprgrad.analysis.programs.python_source import python_source
from exprgrad.core.errors import check_choice, check_count
from exprgrad.core.files import FilePath, format_of, write_file
from exprgrad.core.terms import Number, equation
from exprgrad.core.trace import Step
from exprgrad.notation.numbers import MOST_DIGITS
from exprgrad.notation.symbols import Notation
from exprgrad.views import theme
from exprgrad.views.figures.diagram import Card, Entry, Link
from exprgrad.views.figures.graph import Graph
from exprgrad.views.figures.trace_diagram import TraceDiagram
from exprgrad.views.stdout import writable

_BACKWARD_CARD = ("#FDF0E9", theme.ADJOINT)


class Program:
    """A trace's forward pass and backward pass, as one program. It prints as Python."""

    def __init__(self, notation: Notation, inputs: Sequence[Step]) -> None:
        self._notation, self._inputs = notation, inputs

    @cached_property
    def source(self) -> str:
        """A module that needs only numpy. Its `value_and_grad` returns the value, and a dict of adjoints."""
        return python_source(self._notation.trace, self._inputs)

    def save(self, path: FilePath) -> None:
        """Write the source to a .py file."""
        format_of(path, {".py": "python"}, "a program")
        write_file(path, self.source)

    def graph(self, *, digits: int = 3, direction: str = "right") -> Graph:
        """The forward graph, and beside it the operations that `derivative` adds to it."""
        check_count("digits", digits, 0, MOST_DIGITS)
        check_choice("direction", direction, ("right", "down"))
        forward = TraceDiagram(self._notation, "primal").build(digits, direction)
        both = gradient_trace(self._notation, self._inputs)
        notation = Notation(both)
        diagram = TraceDiagram(notation, "primal").build(digits, direction)
        original = {card.id: card for card in forward.cards}

        def restyled(step: Step, card: Card) -> Card:
            value = Number(step.value)
            names = [name for name, at, _ in both.outputs if at == step.position]
            results = [Entry(name, value, theme.ADJOINT) for name in names]
            if card.id in original:
                return original[card.id]._replace(entries=[*original[card.id].entries, *results])
            symbol = notation.symbols[step.position]
            title = equation(symbol, notation.operation(step))
            return Card(card.id, title, results or [Entry(symbol, value, theme.ADJOINT)], _BACKWARD_CARD, card.border)

        def relinked(link: Link) -> Link:
            if link.target in original:
                return link
            return link._replace(line=theme.ADJOINT, dashed=link.source in original)

        legend = [("forward pass", theme.VALUE), ("backward pass (dashed: it reads a forward value)", theme.ADJOINT)]
        cards, links = list(map(restyled, both.steps, diagram.cards)), list(map(relinked, diagram.links))
        advice = "Save it as .dot, or read the program's source."
        return Graph(replace(forward, cards=cards, links=links, legend=legend, way_round=advice))

    def __str__(self) -> str:
        return writable(self.source)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.source)}</pre>"
