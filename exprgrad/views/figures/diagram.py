"""What a graph is made of, before it is laid out: cards, and links between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exprgrad.core.terms import phrase
from exprgrad.views import theme
from exprgrad.views.figures.scene import Scene
from exprgrad.views.tables.grid import Cell

TURNED_ARROWS = str.maketrans("←→", "↑↓")  # for a graph that runs down


class Entry(NamedTuple):
    """A line of a card: a name on the left and its number, or small matrix, on the right."""

    name: Cell
    content: Cell
    colour: str = theme.INK
    small: bool = False  # a remark on the line above, across the whole card


class Card(NamedTuple):
    id: str  # also its id in SVG: letters, digits and underscores
    heading: Cell
    entries: Sequence[Entry] = ()
    colours: tuple[str, str] = theme.STEP_CARD  # the fill and the border
    border: float = 1.0
    dashed: bool = False
    column: int | None = None  # cards with the same column line up
    badge: str = ""  # in small type after the heading, such as a shape


def without_heading(card: Card) -> list[Entry]:
    """The lines of an input's card whose heading would only repeat its name. Each becomes an equation."""
    return [entry._replace(name=phrase(entry.name, " =")) if entry.name else entry for entry in card.entries]


class Link(NamedTuple):
    id: str
    source: str
    target: str
    label: Cell = None
    colour: str = theme.ADJOINT  # of the label
    thickness: float = 1.2
    dashed: bool = False
    arrow: str = ""  # before the label: the way that its number travels
    line: str = theme.LINE  # the colour of the link itself


@dataclass(frozen=True)
class Diagram:
    """Cards come in an order in which every link points forward."""

    title: Cell
    cards: Sequence[Card]
    links: Sequence[Link]
    legend: Sequence[tuple[Cell, str]] = ()  # each item with its colour
    notes: Sequence[str] = ()
    digits: int = 3
    direction: str = "right"  # or "down"
    way_round: str = ""  # what to do about a graph that is too large to lay out
    drawing: Callable[[], Scene] | None = None  # in another style, which then stands in place of the cards
