"""The step-through page that users hold."""

import json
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
from exprgrad.views.formats import html
from exprgrad.views.steps import PAGE_ENDINGS, svg
from exprgrad.views.steps.hand_results import HandResults
from exprgrad.views.steps.narration import NEW_LINE, Question, Sentence, in_words
from exprgrad.views.steps.script import Script

MOST_STEPS = 200
MOST_USES = 400
_PANE_SHAPE = 1.1  # the width of the graph's pane over its height, on most screens


class Stepper:
    """A page that steps through a sweep. It displays in a notebook, and saves as one HTML file."""

    def __init__(self, script: Script, quiz: bool, direction: str | None) -> None:
        self._script, self._quiz, self._direction = script, quiz, direction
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

    def _data(self) -> str:
        script = self._script
        moments = [
            moment._asdict()
            | {"sentence": self._spell(moment.sentence), "questions": list(map(self._question, moment.questions))}
            for moment in script.moments
        ]
        panels = [
            {
                "columns": list(span),
                "optional": [at for at, column in zip(span, panel.columns, strict=True) if column.optional],
                "times": [script.row_times.get((number, row), 0) for row in range(script.grid.row_count)],
            }
            for number, (panel, span) in enumerate(script.grid.spans())
        ]
        data = {"quiz": self._quiz, "moments": moments, "panels": panels}
        text = json.dumps(data, ensure_ascii=False, allow_nan=False)
        return text.replace("<", "\\u003c")  # no name can end the script

    @cached_property
    def _page(self) -> str:
        script = self._script
        scene = min(script.scenes(self._direction), key=lambda scene: max(scene.size[0] / _PANE_SHAPE, scene.size[1]))
        colours = {"value": theme.VALUE, "adjoint": theme.ADJOINT, "tangent": theme.TANGENT, "line": theme.LINE}
        return Template(html.asset("stepper.html")).substitute(
            title=escape(self._spell([script.title or ""])),
            mode="forward" if script.moments[-1].tone == "tangent" else "reverse",
            theme="".join(f"--{name}:{colour};" for name, colour in colours.items()) + f"--font:{theme.FONT}",
            style=html.asset("stepper.css"),
            graph=svg.write(scene),
            table=html.write(script.grid),
            data=self._data(),
            script=html.asset("answers.js") + html.asset("stepper.js"),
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
        return (
            '<div><iframe title="The sweep, step by step" sandbox="allow-scripts" allow="fullscreen *" '
            f'style="width:100%;height:620px;border:1px solid {theme.HAIRLINE};box-sizing:border-box" '
            f'srcdoc="{page}"></iframe></div>'
        )
