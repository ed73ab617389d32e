"""Where Graphviz puts a diagram's cards and links, given their sizes. Lengths are points, and y runs down."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import graphviz

from exprgrad.views.figures import graphviz_runner
from exprgrad.views.figures.diagram import Diagram
from exprgrad.views.figures.dot import ordering_of, pin_columns, spine_of
from exprgrad.views.figures.geometry import Point, Route, Size, flattened

_POINTS_PER_INCH = 72
_MANY_CARDS = 60


class Places(NamedTuple):
    centres: Mapping[str, Point]  # of each card, and of each link's label
    routes: Mapping[str, Route]  # each ends with its arrow's tip


def spacings(diagram: Diagram) -> tuple[float, ...]:
    """In inches. A small graph is laid out again with more room for as long as a label is left without a place."""
    return (0, 0.25, 0.6, 1.0) if len(diagram.cards) <= _MANY_CARDS else (0,)


def place(diagram: Diagram, sizes: Mapping[str, Size], spacing: float) -> Places:
    """`sizes` has every card's id, and the id of each link that needs room for a label."""
    return places_in(json.loads(graphviz_runner.run(_skeleton(diagram, sizes, spacing), "json0")))


def point_of(text: str) -> Point:
    x, y = map(float, text.split(",")[-2:])
    return x, -y


def places_in(laid_out: Mapping[str, Any]) -> Places:
    """From Graphviz's JSON."""
    centres = {node["name"]: point_of(node["pos"]) for node in laid_out.get("objects", ()) if "pos" in node}
    routes = {}
    for edge in laid_out.get("edges", ()):
        tip, *curve = map(point_of, edge["pos"].split())
        routes[edge["id"]] = [*flattened(curve), tip]
        if "lp" in edge:
            centres[edge["id"]] = point_of(edge["lp"])
    return Places(centres, routes)


def _skeleton(diagram: Diagram, sizes: Mapping[str, Size], spacing: float) -> str:
    """The diagram with empty boxes for text, so that the layout depends on no font."""
    dot = graphviz.Digraph(
        graph_attr={
            "rankdir": "LR" if diagram.direction == "right" else "TB",
            "ordering": ordering_of(diagram),
            "nslimit": "5" if len(diagram.cards) > _MANY_CARDS else None,  # the last straightening takes the longest
            "nodesep": str(0.2 + spacing),
            "ranksep": str(0.2 + spacing if any(link.id in sizes for link in diagram.links) else 0.45),
        },
        node_attr={"shape": "box", "style": "rounded", "fixedsize": "true", "label": ""},
        edge_attr={"arrowsize": "0.7"},
    )
    spine = spine_of(diagram)
    for card in diagram.cards:
        width, height = (f"{length / _POINTS_PER_INCH:.3f}" for length in sizes[card.id])
        dot.node(card.id, width=width, height=height, group="spine" if card.id in spine else None)
    pin_columns(dot, diagram)
    for link in diagram.links:
        label = None
        if link.id in sizes:
            cell = '<TD WIDTH="{:.0f}" HEIGHT="{:.0f}"></TD>'.format(*sizes[link.id])
            label = f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0"><TR>{cell}</TR></TABLE>>'
        dot.edge(link.source, link.target, label, id=link.id)
    return dot.source
