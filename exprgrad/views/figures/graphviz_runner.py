"""Running Graphviz: the copy bundled with pygraphviz if it loads, or else the system's `dot`."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, suppress
from functools import cache
from io import StringIO
from types import ModuleType
from typing import Any

import graphviz

from exprgrad.core.errors import ExprgradError
from exprgrad.views import theme

_ONE_AT_A_TIME = threading.Lock()  # Graphviz keeps its state in globals
_DOTS_PER_INCH = 144
_LARGEST_PNG = (120, 36)  # in inches, along the graph's direction and across it; a larger picture is scaled down

in_browser: Callable[[str, str], str] | None = None  # Graphviz's wasm build, which the playground's worker puts here


@cache
def _load_fonts_quietly(pygraphviz: ModuleType) -> None:
    """At its first layout, the bundled font library prints harmless complaints about a newer system's settings."""
    with ExitStack() as undo:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:  # a program with windows may have no stderr
            stderr = os.dup(2)
            undo.callback(os.close, stderr)
            undo.callback(os.dup2, stderr, 2)
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string="digraph { a }").draw(format="plain", prog="dot")


def _read(pygraphviz: ModuleType, source: str) -> Any:
    """Graphviz reads only from a file. Where the system allows, that is one in memory."""
    if not hasattr(os, "memfd_create"):
        return pygraphviz.AGraph(string=source)
    with open(os.memfd_create("graph"), "w+b") as file:
        file.write(source.encode())
        file.seek(0)
        (graph := pygraphviz.AGraph()).read(file)
    return graph


def run(source: str, format: str) -> bytes:
    """Lay out DOT source and write it in one of Graphviz's formats."""
    if in_browser:
        return in_browser(source, format).encode()
    try:
        import pygraphviz
    except (ImportError, OSError) as missing:
        try:
            return graphviz.pipe("dot", format, source.encode(), quiet=True)
        except graphviz.ExecutableNotFound:
            raise ExprgradError(
                f"Drawing needs Graphviz, but pygraphviz did not load ({missing}) and there is no `dot` program. "
                "Install Graphviz with `apt install graphviz`, `brew install graphviz` or "
                "`winget install graphviz`. Saving as .dot works without it."
            ) from None
        except graphviz.CalledProcessError as error:
            raise ExprgradError(f"Graphviz's `dot` could not draw the graph: {error.stderr!r}") from None
    with _ONE_AT_A_TIME:
        _load_fonts_quietly(pygraphviz)
        with ExitStack() as stack:
            graph = stack.enter_context(_read(pygraphviz, source))  # freeing it is a call of Graphviz too
            if len(graph) > 1000:  # it would print that the layout may be slow, but so large a graph has one already
                stack.enter_context(redirect_stderr(StringIO()))
            return graph.draw(format=format, prog="dot")


@cache
def has_fonts() -> bool:
    """With no font, Graphviz silently draws each letter as the same box, so that i is as wide as W."""
    probe = 'digraph {{ a [shape=plain, fontname="{}", label="{}"] }}'
    narrow, wide = (run(probe.format(theme.FONT, letter * 8), "plain").split()[2] for letter in "iW")
    return narrow != wide


def draw(source: str, format: str) -> bytes:
    """The picture as "svg", "png" or "pdf"."""
    if format != "svg" and not has_fonts():
        raise ExprgradError(
            f"No fonts are installed, so the text of a {format.upper()} would be empty boxes. "
            "Install one, as with `apt install fonts-dejavu-core`, or save as .svg."
        )
    if format == "png":
        width, height = _LARGEST_PNG if "rankdir=TB" not in source else _LARGEST_PNG[::-1]
        source = source.replace("{", f'{{\n\tgraph [dpi={_DOTS_PER_INCH} size="{width},{height}"]', 1)
    return run(source, format)
