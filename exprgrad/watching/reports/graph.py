"""The calls as a graph, coloured by the size of their gradients."""

import math
from graphlib import TopologicalSorter

from exprgrad.views import theme
from exprgrad.views.figures.diagram import Card, Diagram, Entry, Link
from exprgrad.views.figures.graph import Graph
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, Vertex
from exprgrad.watching.passes.topology import Topology
from exprgrad.watching.reports.labels import short_labels
from exprgrad.watching.reports.quantities import WORDS, spelled, when

_PALE, _STRONG = (255, 252, 247), (245, 158, 90)  # light enough for dark text


def _fill(share: float) -> str:
    return "#" + "".join(f"{round(a + (b - a) * share):02X}" for a, b in zip(_PALE, _STRONG, strict=True))


def graph(log: Log, quantity: str, direction: str) -> Graph:
    summary, notes = log.summaries[-1], list(log.notes)
    linked, links = log.flow()
    if linked.calls != summary.calls:
        summary, notes = linked, ["The calls have changed since this step. The next recorded pass will show them."]
    by_call = ByCall(summary)
    norms = {call.key: by_call.norm(call, quantity) for call in by_call.flow}
    levels = [math.log10(norm) for norm in norms.values() if norm and math.isfinite(norm)]
    top = max(levels, default=0.0)
    span = max(top - min(levels, default=0.0), 2.0)  # so that an even gradient looks even

    cards: dict[Vertex, Card] = {}
    labels = short_labels([by_call.label(call) for call in by_call.flow])
    for at, call in enumerate(by_call.flow):
        norm = norms[call.key]
        if norm is None:
            colours = theme.STEP_CARD
        elif math.isfinite(norm):
            colours = _fill(1 - (top - math.log10(norm)) / span if norm else 0), theme.ADJOINT
        else:
            colours = "#FEE2E2", theme.ALARM
        entries = [Entry(call.kind, spelled(norm) or "none")]
        cards[call.key] = Card(f"call{at}", labels[at], entries, colours, dashed=norm is None)
    topology = Topology(summary, links)
    for vertex in reversed(topology.order):  # a junction that feeds no call is part of the loss
        if isinstance(vertex, int) and any(user in cards for user in topology.users[vertex]):
            cards[vertex] = Card(f"junction{vertex}", links.junctions[vertex])
    pairs = [(source, target) for source, target in links.pairs if source in cards and target in cards]
    sorter = TopologicalSorter(dict.fromkeys(cards, ()))
    for source, target in pairs:
        sorter.add(target, source)
    return Graph(
        Diagram(
            f"{WORDS[quantity].capitalize()} norms {when(log, summary.step)}",
            [cards[key] for key in sorter.static_order()],
            [Link(f"link{at}", cards[source].id, cards[target].id) for at, (source, target) in enumerate(pairs)],
            legend=[("the stronger the colour, the larger the norm (log scale)", theme.ADJOINT)],
            notes=notes,
            direction=direction,
            way_round="Show fewer levels of the model with depth=, or save it as .dot.",
        )
    )
