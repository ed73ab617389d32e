"""A trace's figure in any of the three styles."""

from dataclasses import replace
from functools import cache

from exprgrad.core.errors import ExprgradError
from exprgrad.core.tangents import Tangents
from exprgrad.notation.symbols import Notation
from exprgrad.views.figures.circuit import circuit_scene
from exprgrad.views.figures.diagram import Diagram
from exprgrad.views.figures.graph import MOST_CARDS, Graph
from exprgrad.views.figures.network import network_scene
from exprgrad.views.figures.neurons import NoNetwork
from exprgrad.views.figures.readings import Readings
from exprgrad.views.figures.rows import best_wrapping, wrappings
from exprgrad.views.figures.scene import Scene
from exprgrad.views.figures.trace_diagram import TraceDiagram

_ROOM = (1150, 700)  # a wider figure is broken into rows
_WAY_ROUND = 'Draw a part of it in the style "cards", with graph(around="v1"), or read the table.'


def scene_in(style: str, readings: Readings) -> Scene:
    """The "circuit" or the "network"."""
    if style == "circuit":
        return circuit_scene(readings)
    try:
        return network_scene(readings)
    except NoNetwork as lack:
        fitting = "circuit" if all(isinstance(step.value, float) for step in readings.trace.steps) else "cards"
        raise ExprgradError(
            f'This trace cannot be drawn as a network: {lack}. The style "{fitting}" fits it '
            f"(--graph-style {fitting} on the command line)."
        ) from None


def styled_graph(style: str, notation: Notation, mode: str, tangents: Tangents | None, digits: int) -> Graph:
    """The "circuit" or the "network", with its title, legend and notes. What is no network is refused at once."""
    readings = Readings(notation, mode, tangents, digits)

    @cache
    def scene() -> Scene:
        return best_wrapping(list(wrappings(scene_in(style, readings))), _ROOM, least=1)

    def diagram() -> Diagram:
        cards = TraceDiagram(notation, mode, tangents).build(digits, "right")
        return replace(cards, legend=cards.legend[:2], way_round=_WAY_ROUND, drawing=scene)

    if style == "network" and len(notation.trace.steps) <= MOST_CARDS:
        scene()
    return Graph(diagram, len(notation.trace.steps), _WAY_ROUND)


def sheet_diagram(style: str, notation: Notation, digits: int) -> Diagram:
    """For a worksheet: no number, no title and no legend."""
    if style == "cards":
        diagram = TraceDiagram(notation, "structure").build(digits, "right")
    else:
        diagram = styled_graph(style, notation, "structure", None, digits)._diagram
    return replace(diagram, title=None, legend=())
