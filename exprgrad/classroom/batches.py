"""What handing out and grading share: an output folder, and a progress bar."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from exprgrad.classroom.document import ENDINGS
from exprgrad.core.errors import ExprgradError, check_choice, import_extra

T = TypeVar("T")


def endings_of(formats: str | Iterable[str]) -> dict[str, str]:
    """Each file ending with its format. A format goes by its name or by its ending."""
    known = {name: ending for ending, format in ENDINGS.items() for name in (format, ending[1:])}
    names = list(formats) if isinstance(formats, Iterable) and not isinstance(formats, str) else [formats]
    for name in names or [None]:
        check_choice("format", name, known)
    if "pdf" in names:
        import_extra("typst", "pdf", "Writing PDF, unlike the format html,")
    return {known[name]: ENDINGS[known[name]] for name in names}


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ExprgradError(f"Cannot make the folder '{folder}': {error.strerror}. Choose another place.") from None


def tracked(items: Sequence[T], doing: str, progress: bool) -> Iterator[T]:
    """The items, with a bar on a terminal's standard error."""
    if not (progress and sys.stderr and sys.stderr.isatty()):
        yield from items
        return
    from rich.console import Console
    from rich.progress import track

    yield from track(items, doing, console=Console(stderr=True))
