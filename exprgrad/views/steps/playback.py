"""A script as the player in assets/player.js reads it, and the parts of any page that plays one."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from string import Template
from typing import Any

import numpy as np

from exprgrad.core.errors import shape_text
from exprgrad.core.terms import Number
from exprgrad.core.values import portable
from exprgrad.notation.rounding import as_shown
from exprgrad.views import theme
from exprgrad.views.figures.scene import TYPE, Scene
from exprgrad.views.figures.scripts import PictureSpeller
from exprgrad.views.formats import html
from exprgrad.views.steps.choice import Choice
from exprgrad.views.steps.hand_results import HandResults
from exprgrad.views.steps.narration import Question, in_words
from exprgrad.views.steps.script import Script

MOST_STEPS = 200
MOST_USES = 400
PLAYER = ("answers.js", "panes.js", "player.js")
_ON_A_PHONE = 320
_BESIDE_THE_TABLE, _ABOVE_THE_TABLE = (480, 560), (990, 420)  # the graph's room in a window of 1024 by 768


def scene_for_a_page(choice: Choice, is_alone: bool = False, least_type: float = 16) -> Scene:
    least = least_type / TYPE
    if choice.styles[0] == "cards" and not is_alone:
        unbroken = (scene for scene in choice.layouts("cards") if not scene.turns)
        scene = max(unbroken, key=lambda scene: scene.zoom_in(_BESIDE_THE_TABLE))
        if scene.zoom_in(_BESIDE_THE_TABLE) >= least:
            return scene
    return choice.best(_ABOVE_THE_TABLE, least)


def stage_markup(graph: str = "", table: str = "") -> str:
    return Template(html.asset("stage.html")).substitute(graph=graph, table=table)


def theme_variables() -> str:
    colours = {"value": theme.VALUE, "adjoint": theme.ADJOINT, "tangent": theme.TANGENT, "line": theme.LINE}
    return "".join(f"--{name}:{colour};" for name, colour in colours.items()) + f"--font:{theme.FONT}"


def embedded(data: Any) -> str:
    """JSON for a <script>, which no name can end."""
    return json.dumps(data, ensure_ascii=False, allow_nan=False).replace("<", "\\u003c")


class Playback:
    def __init__(self, script: Script, scene: Scene) -> None:
        self._script, self._scene, self._speller = script, scene, PictureSpeller(script.digits)

    @cached_property
    def scenes(self) -> Sequence[Scene]:
        return [self._scene, *(aside(_ON_A_PHONE) for aside in self._script.asides)]

    def moments(self) -> Iterator[dict[str, Any]]:
        scenes = self.scenes
        frames = [scene.frames() for scene in scenes]
        for moment in self._script.moments:
            at = 0 if moment.aside is None else 1 + moment.aside
            lit = scenes[at].lit(moment.cards, moment.links)
            yield {
                "tone": moment.tone,
                "sentence": in_words(moment.sentence, self._speller),
                "questions": list(map(self._question, moment.questions)),
                "panel": moment.panel,
                "rows": list(moment.rows),
                "scene": at,
                "lit": lit,
                "wanted": [list(map(round, frame)) for frame in scenes[at].wanted(lit, frames[at])],
            }

    def panels(self) -> list[dict[str, list[int]]]:
        script = self._script
        return [
            {
                "columns": list(span),
                "optional": [at for at, column in zip(span, panel.columns, strict=True) if column.optional],
                "times": [script.row_times.get((number, row), 0) for row in range(script.grid.row_count)],
            }
            for number, (panel, span) in enumerate(script.grid.spans())
        ]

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
            "asks": in_words(asks, self._speller) + (f" (Give{order}.)" if len(entries) > 1 else ""),
            "answer": self._speller(Number(answer)),
            "accepted": portable(accepted),
            "slacks": portable(slacks),
        }
