"""The calls as a graph, coloured by the size of their gradients."""

import math
from graphlib import TopologicalSorter

from exprgrad.views import theme
from exprgrad.views.figures.diagram import Card, Diagram, Entry, Link
from exprgrad.views.figures.graph import Graph
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, CallKey, DataFlow
from exprgrad.watching.reports.table import WORDS, spelled, when

_PALE, _STRONG = (255, 252, 247), (245, 158, 90)  # light enough for dark text


def _fill(share: float) -> str:
    return "#" + "".join(f"{round(a + (b - a) * share):02X}" for a, b in zip(_PALE, _STRONG, strict=True))


def graph(log: Log, quantity: str, direction: str) -> Graph:
    summary, notes = log.summaries[-1], list(log.notes)
    linked, links = log.linked or (summary, DataFlow([], []))
    if linked.calls != summary.calls:
        summary, notes = linked, ["The calls have changed since this step. The next recorded pass will show them."]
    by_call = ByCall(summary)
    norms = {call.key: by_call.norm(call, quantity) for call in by_call.flow}
    levels = [math.log10(norm) for norm in norms.values() if norm and math.isfinite(norm)]
    top = max(levels, default=0.0)
    span = max(top - min(levels, default=0.0), 2.0)  # so that an even gradient looks even

    cards: dict[CallKey | int, Card] = {}
    for at, call in enumerate(by_call.flow):
        norm = norms[call.key]
        if norm is None:
            colours = theme.STEP_CARD
        elif math.isfinite(norm):
            colours = _fill(1 - (top - math.log10(norm)) / span if norm else 0), theme.ADJOINT
        else:
            colours = "#FEE2E2", theme.ALARM
        entries = [Entry(call.kind, spelled(norm) or "none")]
        cards[call.key] = Card(f"call{at}", by_call.label(call), entries, colours, dashed=norm is None)
    for at, operation in enumerate(links.junctions):
        cards[at] = Card(f"junction{at}", operation)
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
            way_round="Choose fewer layers, such as the blocks alone, with layers= in watch(); or save it as .dot.",
        )
    )
