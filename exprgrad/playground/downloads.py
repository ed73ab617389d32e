"""The files that the page offers. Each is text, which the browser saves."""

from dataclasses import replace

from exprgrad.core.errors import check_choice
from exprgrad.playground.inputs import field_value
from exprgrad.playground.stage import style_of
from exprgrad.playground.sweep import Sweep
from exprgrad.views.figures import svg
from exprgrad.views.figures.banner import with_banner
from exprgrad.views.figures.cards import card_scene

FILES = ("figure.svg", "figure.tex", "table.tex", "steps.html")


def download(name: str, sweep: Sweep) -> str:
    check_choice("file", name, FILES)
    trace, state, style = sweep.trace, sweep.state, style_of(sweep)
    if name == "table.tex":
        return str(trace.table(sweep.mode, wrt=sweep.wrt, digits=state.digits)._file("latex"))
    if name == "steps.html":
        rate = field_value("rate", state.rate) if state.task == "descend" else None
        return trace.stepper(
            sweep.mode, wrt=sweep.wrt, digits=state.digits, style=style, rate=rate, windows=sweep.has_windows
        )._page
    graph = trace.graph(sweep.mode, wrt=sweep.wrt, digits=state.digits, style=style)
    if name == "figure.tex":
        return str(graph._file("latex"))
    # Graphviz would set the text of cards by its fonts, and in a browser it has none.
    diagram = graph._diagram
    return svg.document(
        with_banner(diagram if diagram.drawing else replace(diagram, drawing=lambda: card_scene(diagram)))
    )
