"""A trace's graph with some paths lit, or of a graph that is too large, those paths alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from exprgrad.analysis.paths.search import Route
from exprgrad.core.terms import Number, partial, phrase
from exprgrad.notation.symbols import Notation
from exprgrad.views import theme
from exprgrad.views.figures.diagram import Card, Link
from exprgrad.views.figures.graph import Graph
from exprgrad.views.figures.trace_diagram import TraceDiagram, card_id, link_id

_MOST_STEPS_WHOLE = 40  # beyond this, the rest of the graph hides the paths
_MOST_STEPS = 60
_KEPT_AT_EACH_END = 5
_UNLIT_CARD = ("#FFFFFF", theme.HAIRLINE)
_GAP = "gap"


def path_graph(
    notation: Notation,
    routes: Sequence[Route],
    partials: Mapping[tuple[int, int], float],
    whole: bool | None,
    notes: Sequence[str],
    digits: int,
    direction: str,
) -> Graph:
    trace = notation.trace
    uses = {(use.consumer_position, use.slot): use for route in routes for use in route.uses}
    lit = {use.position for use in uses.values()} | {route.output.position for route in routes}
    whole = len(trace.steps) <= _MOST_STEPS_WHOLE if whole is None else whole
    on_paths = sorted(lit)
    hidden = set() if whole or len(lit) <= _MOST_STEPS else set(on_paths[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END])
    diagram = TraceDiagram(notation, "reverse", shown=None if whole else lit - hidden).build(digits, direction)

    strongest = {(use.consumer_position, use.slot) for route in routes[:1] for use in route.uses}
    lit_links: dict[str, Link] = {}
    for key, use in uses.items():
        source, target = (_GAP if at in hidden else card_id(at) for at in (use.position, use.consumer_position))
        link = Link(link_id(*key), source, target, thickness=3.2 if key in strongest else 1.6, line=theme.ADJOINT)
        if _GAP not in (source, target):
            slope = partial(notation.symbols[use.consumer_position], notation.symbols[use.position])
            factor = Number(partials[key]) if key in partials else slope
            label = phrase("× (", factor, ")") if partials.get(key, 0) < 0 else phrase("× ", factor)
            lit_links[link.id] = link._replace(label=label)
        elif source != target:
            lit_links.setdefault(source + target, link)
    unlit = [link for link in diagram.links if whole and link.id not in lit_links]
    links = [*lit_links.values(), *(link._replace(label=None, thickness=0.8, line=theme.HAIRLINE) for link in unlit)]

    lit_cards = set(map(card_id, lit))
    cards = [card._replace(dashed=False) if card.id in lit_cards else _faded(card) for card in diagram.cards]
    if hidden:
        cards.insert(_KEPT_AT_EACH_END, Card(_GAP, f"{len(hidden):,} more steps", colours=_UNLIT_CARD, dashed=True))
    if not whole:
        notes = [*notes, f"These paths pass {len(lit):,} of the {len(trace.steps):,} steps. The others are left out."]
    legend = [*diagram.legend[:2], ("×  partial (thick: the strongest path)", theme.ADJOINT)]
    advice = "Draw only the paths, with graph(whole=False), list fewer of them, or save it as .dot."
    return Graph(replace(diagram, cards=cards, links=links, legend=legend, notes=notes, way_round=advice))


def _faded(card: Card) -> Card:
    return card._replace(colours=_UNLIT_CARD, entries=[entry._replace(colour=theme.LINE) for entry in card.entries])
