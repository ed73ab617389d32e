"""Running Graphviz: the copy bundled with pygraphviz if it loads, or else the system's `dot`."""

import re
from functools import cache

import graphviz

from exprgrad.core.errors import ExprgradError
from exprgrad.views import theme

_DOTS_PER_INCH = 144
_MOST_PIXELS = 40e6
_LONGEST_SIDE = 30_000  # Cairo cannot draw a longer one


def run(source: str, format: str) -> bytes:
    """Lay out DOT source and write it in one of Graphviz's formats."""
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
    return pygraphviz.AGraph(string=source).draw(format=format, prog="dot")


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
        width, height = map(float, run(source, "plain").split(maxsplit=4)[2:4])  # in inches
        fitting = min(_LONGEST_SIDE / (max(width, height) + 1), (_MOST_PIXELS / (width * height + 1)) ** 0.5)
        source = re.sub(r"\{", f"{{\n\tgraph [dpi={int(min(_DOTS_PER_INCH, fitting))}]", source, count=1)
    return run(source, format)
