"""The figure, the table and what is said of them. A page that has the layout already gets only the numbers."""

import os
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from exprgrad.api.trace import Trace
from exprgrad.core.errors import ExprgradError
from exprgrad.core.terms import Filled
from exprgrad.notation.speller import Speller
from exprgrad.notation.statements import heading
from exprgrad.playground.figure import FigureView, Outgrown, SteadyFigure
from exprgrad.playground.inputs import field_value
from exprgrad.playground.link import State
from exprgrad.views.figures import svg
from exprgrad.views.figures.banner import title_parts
from exprgrad.views.figures.readings import DERIVATIVE
from exprgrad.views.figures.trace_diagram import card_id, link_id
from exprgrad.views.formats import html
from exprgrad.views.steps.narration import Narrator, in_words
from exprgrad.views.steps.playback import MOST_STEPS, MOST_USES, Playback
from exprgrad.views.steps.script import Script, check_size
from exprgrad.views.steps.window_scene import small_windows
from exprgrad.views.tables.grid import Grid, Row
from exprgrad.views.tables.trace_tables import TraceTables

_MOST_LAYOUTS = 8
_MOST_PATHS = 4


class Sweep:
    """A trace, in the mode and with the digits that the page asks for."""

    def __init__(self, trace: Trace, state: State) -> None:
        check_size(trace._data, MOST_STEPS, MOST_USES, "the playground")
        self.trace, self.state, self.notation = trace, state, trace._shown(state.digits)
        followed = next((step for step in trace._data.parameters if step.label == state.wrt), None)
        self.wrt: dict[str, Any] | None = None
        if followed and state.task != "descend":
            first_entry = np.eye(1, np.size(followed.value)).reshape(followed.shape)
            self.wrt = {state.wrt: field_value("along", state.along) if state.along and followed.shape else first_entry}
        self.mode = "forward" if self.wrt else "reverse"
        self.tangents = trace._tangents(self.wrt) if self.wrt else None

    @cached_property
    def has_windows(self) -> bool:
        return not self.wrt and any(small_windows(self.notation, use) for use in self.notation.trace.sweep)

    @cached_property
    def script(self) -> Script:
        return Script(self.notation, self.tangents, self.state.digits, by_windows=self.has_windows)

    @cached_property
    def grid(self) -> Grid:
        tables = TraceTables(self.notation, False, self.state.digits)
        return tables.forward(self.tangents) if self.tangents else tables.reverse()

    def cells(self) -> list[str]:
        speller = html.speller_for(False, self.state.digits)
        return [html.cell_html(speller, cell) for rows in self.grid.sections for row in rows for cell in row.cells]

    @property
    def structure(self) -> Hashable:
        """All that a figure depends on, apart from its numbers."""
        state, notation, trace = self.state, self.notation, self.notation.trace
        operations = (trace.by_operation or trace).steps
        steps = [(x.op, x.shape, x.is_constant, len(x.uses), x.settings and repr(x.settings)) for x in operations]
        rules = []
        if any(step.shape for step in operations):  # then links have rules, which change on a kink
            for use in trace.sweep:
                pattern, slots = notation.pullback(use), notation.pullback_slots(trace.steps[use.consumer_position])
                rules.append(pattern and notation.speller(Filled(pattern, slots)))
            rules += [str(len(small_windows(notation, use))) for use in trace.sweep if not self.wrt]
        options = state.formula, state.seed, state.grain, state.names, state.style, state.digits, self.mode
        return options, tuple(step.label for step in trace.inputs), repr(steps), tuple(rules)

    def summary(self) -> str:
        say, speller = Narrator(self.notation, self.state.digits), Speller(self.state.digits)
        speeches = say.outputs(), say.derivatives(self.tangents) if self.tangents else say.gradient()
        result = " ".join(in_words(speech.sentence, speller) for speech in speeches).replace(
            "/∂", "/\u2060∂"
        )  # unbroken
        return "\n".join([result, *(f"Note: {note}" for note in self.grid.notes)])


class Layout:
    """What stays as it is for as long as the trace keeps its structure."""

    def __init__(self, sweep: Sweep, earlier: "Layout | None") -> None:
        self.id = os.urandom(6).hex()
        self._first = sweep
        self.figure: SteadyFigure = SteadyFigure(
            sweep.script, sweep.state.style, earlier.figure.places if earlier else ()
        )
        self.cells = sweep.cells()
        self._views: dict[bool, FigureView] = {}
        self._frames = self.figure.scene.frames()
        # A row of the derivatives' panel belongs to a use, or in forward mode to a step.
        moments = [x for x in sweep.script.moments if x.panel == DERIVATIVE and len(x.rows) == 1]
        self._rows = {x: moment.rows[0] for moment in moments for x in moment.links}

    def view(self, is_played: bool) -> FigureView:
        if is_played not in self._views:
            self._views[is_played] = self.figure.view(is_played)
        return self._views[is_played]

    def fixed_parts(self, is_played: bool) -> dict[str, Any]:
        sweep, scene = self._first, self.figure.scene
        notation, speller = sweep.notation, html.speller_for(False)
        panels = Playback(sweep.script, scene).panels()
        for panel in () if is_played else panels:
            panel["times"] = [0] * len(panel["times"])
        steps = notation.trace.steps
        owners = {
            x: step.name
            for cues in (scene.quiet_cues, scene.cues)
            for step in steps
            for x in cues.get(card_id(step.position), ())
        }
        statements = title_parts(heading(notation, with_point=False))[0]
        return {
            "heading": "<wbr>".join(html.cell_html(speller, part) for part in statements),
            "graph": self.view(is_played).markup,
            "table": html.write(sweep.script.grid),
            "panels": panels,
            "mode": sweep.mode,
            "owners": owners,
            "rowOwners": {sweep.script.first_rows[step.position]: step.name for step in steps},
            "steps": [[step.name, notation.sentence([step.position])] for step in steps if not step.is_constant],
        }

    def moment(self, sweep: Sweep, sentence: str) -> dict[str, Any]:
        """The finished sweep, with the paths of the selected step lit."""
        scene, trace, tone = self.figure.scene, sweep.notation.trace, "note"
        cards, links = [], []
        if sweep.state.task == "explore" and sweep.state.select in sweep.trace:
            reached = trace.downstream([trace.find(sweep.state.select).position])
            cards = list(map(card_id, sorted(reached)))
            links = [link_id(use.consumer_position, use.slot) for use in trace.sweep if use.position in reached]
            sentence, tone = _paths(sweep), "tangent" if sweep.tangents else "adjoint"
        lit = scene.lit(cards, links)
        return {
            "tone": tone,
            "sentence": sentence or sweep.summary(),
            "questions": [],
            "panel": DERIVATIVE,
            "rows": sorted({self._rows[link] for link in links if link in self._rows}),
            "scene": 0,
            "lit": lit,
            "wanted": [list(map(round, frame)) for frame in scene.wanted(lit[:1], self._frames)],
        }


def _paths(sweep: Sweep) -> str:
    try:
        grid = sweep.trace.paths(sweep.state.select, most=_MOST_PATHS, digits=sweep.state.digits)._grid
    except ExprgradError as refusal:
        return str(refusal)
    speller = Speller(sweep.state.digits)
    (paths, (total,)), (count, *caveats) = grid.sections, grid.notes

    def line(row: Row) -> str:
        _, path, factors, product = row.cells
        return in_words([part for part in (path, factors and ": ", factors, " ", product) if part], speller)

    adding = f" Their {line(total)}." if len(paths) > 1 else ""
    return "\n".join([count.partition(" Only the")[0] + adding, *map(line, paths), *caveats])


_layouts: OrderedDict[Hashable, Layout] = OrderedDict()


def stage(sweep: Sweep, showing: str, sentence: str = "") -> dict[str, Any]:
    """`showing` is the id of the stage that the page has."""
    is_played, key = sweep.state.task == "step", sweep.structure
    layout, texts = _layouts.pop(key, None), None
    with suppress(Outgrown):
        texts = layout and layout.view(is_played).texts(sweep.notation, sweep.tangents, must_fit=True)
    if layout is None or texts is None:
        layout = Layout(sweep, layout)
        texts = layout.view(is_played).texts(sweep.notation, sweep.tangents, must_fit=False)
    _layouts[key] = layout
    if len(_layouts) > _MOST_LAYOUTS:
        _layouts.popitem(last=False)

    changed = enumerate(zip(sweep.cells(), layout.cells, strict=True))
    answer: dict[str, Any] = {
        "id": layout.id + "-played" * is_played,
        "notice": layout.figure.notice,
        "texts": texts,
        "cells": {at: cell for at, (cell, first) in changed if cell != first},
    }
    if is_played:
        playback = Playback(sweep.script, layout.figure.scene)
        answer |= {"moments": list(playback.moments()), "asides": "".join(map(svg.on_a_page, playback.scenes[1:]))}
    else:
        answer["moments"] = [layout.moment(sweep, sentence)]
    return answer if answer["id"] == showing else answer | {"fixed": layout.fixed_parts(is_played)}


def style_of(sweep: Sweep) -> str:
    """The style that the page shows."""
    return (_layouts.get(sweep.structure) or Layout(sweep, None)).figure.scene.style
