"""Writing to a terminal: within its width, in colour, and in ASCII if that is all it can show."""

import os
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from exprgrad.views.stdout import can_write, writable

if TYPE_CHECKING:
    from exprgrad.views.formats.text import StyledLine
    from exprgrad.views.tables.table import Table

_STYLES = {"rule": "dim", "value": "bright_blue", "adjoint": "dark_orange3", "bold": "bold"}
_SIGNS = "v̄₋₁ ẏ × − ∂ │ ↓"


def say(text: str, stream: TextIO | None = None) -> None:
    print(writable(text, stream), file=stream or sys.stdout)


def complain(text: str) -> None:
    say(text, sys.stderr)


def show(table: "Table", format: str = "text", ascii_only: bool = False) -> None:
    if format != "text":
        # These are meant for files and other programs, which expect UTF-8 whatever the terminal has.
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")
        print(table.to(format).rstrip("\n"))
        return

    from exprgrad.views.formats import text
    from exprgrad.views.tables.table import ROWS_ON_SCREEN

    on_screen = sys.stdout.isatty()
    width = max(shutil.get_terminal_size().columns, 20) if on_screen or "COLUMNS" in os.environ else None
    grid = table._grid.elided(ROWS_ON_SCREEN) if on_screen else table._grid
    show_lines(text.lines(grid, width, ascii_only or not has_signs()))


def has_signs() -> bool:
    return can_write(_SIGNS)


def show_lines(lines: "Sequence[StyledLine]") -> None:
    """In colour on a screen, and as plain text elsewhere."""
    from exprgrad.views.formats import text

    if not sys.stdout.isatty():
        say(text.joined(lines))
        return

    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    for line in lines:
        styled = Text.assemble(*((part, " ".join(_STYLES[name] for name in style.split())) for part, style in line))
        styled.rstrip()
        console.print(styled)
