"""The slides that users hold."""

from base64 import b64encode
from functools import cached_property
from html import escape
from pathlib import Path

from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath, as_path, check_writable, format_of, write_files
from exprgrad.views.formats import pdf
from exprgrad.views.steps import SLIDE_ENDINGS, deck
from exprgrad.views.steps.choice import Choice
from exprgrad.views.steps.script import Script

MOST_STEPS = 120
MOST_USES = 200
_PIXELS_PER_INCH = 144  # 1920 by 1080


class Slides:
    """One slide for each step of a sweep. They save as one PDF, or as numbered SVG or PNG frames."""

    def __init__(self, script: Script, show: str | None, style: str | None, direction: str | None) -> None:
        self._script, self._show, self._choice = script, show, Choice(script, style, direction)

    def save(self, path: FilePath) -> list[Path]:
        """Write the slides, and return the files' paths. "f.png" gives f-01.png, f-02.png and so on."""
        files = self._files(path)
        write_files(files)
        return list(files)

    def _paths(self, path: FilePath) -> list[Path]:
        target = as_path(path)
        if format_of(path, SLIDE_ENDINGS, "slides") == "pdf":
            return [target]
        places = max(len(str(len(self))), 2)  # so that the names sort
        return [target.with_stem(f"{target.stem}-{number:0{places}}") for number in range(1, len(self) + 1)]

    def _files(self, path: FilePath) -> dict[Path, bytes]:
        """All is checked and typeset before anything is written."""
        paths = self._paths(path)
        for name in paths:
            check_writable(name)
        return dict(zip(paths, self._typeset(format_of(path, SLIDE_ENDINGS, "slides"), range(len(self))), strict=True))

    @cached_property
    def _deck(self) -> str:
        return deck.write(self._script, self._show, self._choice)

    def _typeset(self, format: str, times: range) -> list[bytes]:
        source = pdf.document(f"{self._deck}#slides(range({times.start}, {times.stop}))", self._script.title)
        made = pdf.typeset(source, format, ppi=_PIXELS_PER_INCH, pdf_tags=False)
        return made if isinstance(made, list) else [made]

    def __len__(self) -> int:
        return len(self._script.moments)

    def __repr__(self) -> str:
        return f"<{len(self)} slides: save() them as .pdf, .svg or .png>"

    def _repr_html_(self) -> str:
        """The last slide, which has every number."""
        try:
            picture = b64encode(self._typeset("png", range(len(self))[-1:])[0]).decode()
        except ExprgradError as refusal:
            return f"<p>{escape(str(refusal))}</p>"
        return (
            f'<img alt="the last of {len(self)} slides" style="max-width:100%" src="data:image/png;base64,{picture}">'
        )
