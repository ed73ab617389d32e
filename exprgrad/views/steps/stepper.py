"""The step-through page that users hold."""

import json
from collections.abc import Iterator
from functools import cached_property
from html import escape
from string import Template
from typing import Any

import numpy as np

from exprgrad.core.errors import ExprgradError, shape_text
from exprgrad.core.files import FilePath, format_of, write_file
from exprgrad.core.terms import Number
from exprgrad.core.values import portable
from exprgrad.notation.rounding import as_shown
from exprgrad.notation.speller import Speller
from exprgrad.views import theme
from exprgrad.views.figures import svg
from exprgrad.views.figures.graph import notebook_picture
from exprgrad.views.figures.scene import TYPE, Scene
from exprgrad.views.formats import html
from exprgrad.views.steps import PAGE_ENDINGS
from exprgrad.views.steps.choice import Choice
from exprgrad.views.steps.hand_results import HandResults
from exprgrad.views.steps.narration import NEW_LINE, Question, Sentence, in_words
from exprgrad.views.steps.script import Script
from exprgrad.views.steps.titles import titles

MOST_STEPS = 200
MOST_USES = 400
_ON_A_PHONE = 320
_LEAST_ZOOM = 16 / TYPE
_BESIDE_THE_TABLE, _ABOVE_THE_TABLE = (480, 560), (990, 420)  # the graph's room in a window of 1024 by 768


class Stepper:
    """A page that steps through a sweep. It displays in a notebook, and saves as one HTML file."""

    def __init__(self, script: Script, quiz: bool, show: str, style: str | None, direction: str | None) -> None:
        self._script, self._quiz, self._show, self._choice = script, quiz, show, Choice(script, style, direction)
        self._speller = Speller(script.digits)

    @property
    def sentences(self) -> list[str]:
        """What the page says at each step."""
        return [self._spell(moment.sentence).replace(NEW_LINE, " ") for moment in self._script.moments]

    def save(self, path: FilePath) -> None:
        """Write the page to an .html file, which needs no other file and no network."""
        format_of(path, PAGE_ENDINGS, "a step-through page")
        write_file(path, self._page)

    def _spell(self, sentence: Sentence) -> str:
        return in_words(sentence, self._speller)

    @cached_property
    def _by_hand(self) -> HandResults:
        script = self._script
        return HandResults(script.notation, script.tangents.values if script.tangents else None, script.digits)

    def _question(self, question: Question) -> dict[str, Any]:
        asks, answer, by_hand = question
        entries = [float(entry) for entry in np.ravel(answer)]
        accepted = [entries, [as_shown(entry, self._script.digits) for entry in entries]]
        if by_hand is not None and np.isfinite(by_hand) and np.all(np.isfinite(answer)):
            accepted.append([float(by_hand)])
        slacks = [[0.0] for _ in accepted]
        for result in self._by_hand.of(answer) if np.all(np.isfinite(answer)) else ():
            accepted.append(np.ravel(result.value).tolist())
            slacks.append(np.broadcast_to(result.slack, np.shape(result.value)).ravel().tolist())
        order = f" {shape_text(np.shape(answer))}, row by row" if np.ndim(answer) > 1 else f" {len(entries)} entries"
        return {
            "asks": self._spell(asks) + (f" (Give{order}.)" if len(entries) > 1 else ""),
            "answer": self._speller(Number(answer)),
            "accepted": portable(accepted),
            "slacks": portable(slacks),
        }

    @cached_property
    def _scene(self) -> Scene:
        choice = self._choice
        if choice.styles[0] == "cards" and self._show != "graph":
            unbroken = (scene for scene in choice.layouts("cards") if not scene.turns)
            scene = max(unbroken, key=lambda scene: scene.zoom_in(_BESIDE_THE_TABLE))
            if scene.zoom_in(_BESIDE_THE_TABLE) >= _LEAST_ZOOM:
                return scene
        return choice.best(_ABOVE_THE_TABLE, _LEAST_ZOOM)

    @cached_property
    def _scenes(self) -> list[Scene]:
        return [self._scene, *(aside(_ON_A_PHONE) for aside in self._script.asides)]

    def _moments(self) -> Iterator[dict[str, Any]]:
        scenes = self._scenes
        frames = [scene.frames() for scene in scenes]
        for moment in self._script.moments:
            at = 0 if moment.aside is None else 1 + moment.aside
            lit = scenes[at].lit(moment.cards, moment.links)
            yield {
                "tone": moment.tone,
                "sentence": self._spell(moment.sentence),
                "questions": list(map(self._question, moment.questions)),
                "panel": moment.panel,
                "rows": list(moment.rows),
                "scene": at,
                "lit": lit,
                "wanted": [list(map(round, frame)) for frame in scenes[at].wanted(lit, frames[at])],
            }

    def _data(self) -> str:
        script = self._script
        panels = [
            {
                "columns": list(span),
                "optional": [at for at, column in zip(span, panel.columns, strict=True) if column.optional],
                "times": [script.row_times.get((number, row), 0) for row in range(script.grid.row_count)],
            }
            for number, (panel, span) in enumerate(script.grid.spans())
        ]
        data = {"quiz": self._quiz, "view": self._show, "moments": list(self._moments()), "panels": panels}
        text = json.dumps(data, ensure_ascii=False, allow_nan=False)
        return text.replace("<", "\\u003c")  # no name can end the script

    @cached_property
    def _page(self) -> str:
        script = self._script
        parts = (self._spell([part]) for part in next(titles(script.notation, script.title)))
        colours = {"value": theme.VALUE, "adjoint": theme.ADJOINT, "tangent": theme.TANGENT, "line": theme.LINE}
        return Template(html.asset("stepper.html")).substitute(
            title=escape(self._spell([script.title or ""])),
            heading="".join(f"<span>{escape(part)}</span>" for part in parts),
            mode="forward" if script.tangents else "reverse",
            theme="".join(f"--{name}:{colour};" for name, colour in colours.items()) + f"--font:{theme.FONT}",
            style=html.asset("stepper.css"),
            graph="".join(map(svg.on_a_page, self._scenes)),
            table=html.write(script.grid),
            data=self._data(),
            script="".join(map(html.asset, ("answers.js", "panes.js", "stepper.js"))),
        )

    def __len__(self) -> int:
        return len(self._script.moments)

    def __repr__(self) -> str:
        return f"<Stepper of {len(self)} steps: save() it as .html, or display it in a notebook>"

    def _repr_html_(self) -> str:
        """In a frame of its own, the page shares no keys, ids or styles with the notebook or another page."""
        try:
            page = escape(self._page).replace("$", "&#36;")
        except ExprgradError as refusal:
            return f"<p>{escape(str(refusal))}</p>"
        end = notebook_picture(svg.document(self._scene).encode(), "the graph at the end of the sweep")
        return (
            '<div><iframe class="exprgrad-stepper" title="The sweep, step by step" sandbox="allow-scripts" '
            'allow="fullscreen *" style="width:100%;height:700px;box-sizing:border-box;'
            f'border:1px solid {theme.LINE}66" '
            f'srcdoc="{page}"></iframe><div class="exprgrad-stand-in"><p>This is the last of {len(self)} steps. '
            f"To go through them, trust the notebook or run this cell again.</p>{end}</div></div>"
        )
