"""A diagram in Graphviz's DOT language."""

import re
import textwrap
from collections import defaultdict
from html import escape

import graphviz
import numpy as np

from exprgrad.core.terms import Number
from exprgrad.notation.numbers import written_out
from exprgrad.notation.speller import Speller
from exprgrad.views import theme
from exprgrad.views.figures.diagram import Card, Diagram, Entry, Link
from exprgrad.views.tables.grid import Cell

_LONGEST_TEXT = 160  # Graphviz cannot read very long labels, and nor can people
_TITLE_WIDTH = 90
_TURNED_ARROWS = {"←": "↑", "→": "↓"}


def source(diagram: Diagram) -> str:
    labels = _Labels(diagram)
    font = {"fontname": theme.FONT, "fontcolor": theme.INK}
    rightwards = diagram.direction == "right"
    dot = graphviz.Digraph(
        "exprgrad",
        graph_attr={
            **font,
            "rankdir": "LR" if rightwards else "TB",
            "nodesep": "0.3",
            "ranksep": "0.3" if any(link.label for link in diagram.links) else "0.5",
            "pad": "0.25",
            "fontsize": "11",
            "labelloc": "t",
            "ordering": ordering_of(diagram),
            "label": labels.banner(),
        },
        node_attr={**font, "shape": "box", "margin": "0.08,0.05", "fontsize": "13", "height": "0.4"},
        edge_attr={**font, "color": theme.LINE, "arrowsize": "0.7", "fontsize": "11"},
    )
    spine = spine_of(diagram)
    for card in diagram.cards:
        fill, border = card.colours
        style = "rounded,filled,dashed" if card.dashed else "rounded,filled"
        look = {"fillcolor": fill, "color": border, "style": style, "penwidth": f"{card.border:g}"}
        look |= {"group": "spine"} if card.id in spine else {}
        dot.node(card.id, labels.card(card), id=card.id, tooltip=" ", **look)
    pin_columns(dot, diagram)
    for link in diagram.links:
        look = {"penwidth": f"{link.thickness:.2f}", "style": "dashed" if link.dashed else "solid"}
        look |= {} if link.line == theme.LINE else {"color": link.line}
        dot.edge(link.source, link.target, labels.link(link), id=link.id, tooltip=" ", **look)
    return dot.source


def ordering_of(diagram: Diagram) -> str:
    """Where nothing is shared, keeping each card's operands in order costs no crossing."""
    return "in" if len({link.source for link in diagram.links}) == len(diagram.links) else ""


def pin_columns(dot: graphviz.Digraph, diagram: Diagram) -> None:
    columns = defaultdict(list)
    for card in diagram.cards:
        columns[card.column].append(card.id)
    for column, ids in columns.items():
        if column is not None and len(ids) > 1:
            with dot.subgraph(graph_attr={"rank": "same"}) as together:
                for card_id in ids:
                    together.node(card_id)


def spine_of(diagram: Diagram) -> set[str]:
    """The cards of a longest path. Graphviz keeps them in a straight line, so that the graph does not drift."""
    sources = defaultdict(list)
    for link in diagram.links:
        sources[link.target].append(link.source)
    depth: dict[str, int] = {}
    for card in diagram.cards:
        depth[card.id] = 1 + max((depth.get(source, 0) for source in sources[card.id]), default=0)
    path = [max(depth, key=depth.__getitem__)] if depth else []
    while path and sources[path[-1]] and len(path) < len(depth):
        path.append(max(reversed(sources[path[-1]]), key=depth.__getitem__))
    return set(path[:-1] if len(path) > 2 else ())  # the first card is left free to sit between its consumers


def _title_lines(title: str) -> list[str]:
    """A long title breaks between its statements where it can."""
    lines = [""]
    for part in re.split(r"(?<=;)(?= )|(?=  at )", title):
        if len(lines[-1] + part) > _TITLE_WIDTH:
            lines.append("")
        lines[-1] += part
    return [piece for line in lines for piece in textwrap.wrap(line.strip(), _TITLE_WIDTH)]


def _escaped(text: str) -> str:
    # Graphviz expands \N and \G even in HTML labels, and a "]" can end an XML section.
    return escape(text).replace("\\", "\\\\").replace("]", "&#93;") if text.strip() else " "


def _table(rows: str, padding: int, more: str = "") -> str:
    return f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="{padding}"{more}>{rows}</TABLE>'


def _font(text: str, colour: str, size: int | None = None) -> str:
    points = f' POINT-SIZE="{size}"' if size else ""
    return f'<FONT COLOR="{colour}"{points}>{text}</FONT>'


class _Labels:
    """HTML-like labels. Each symbol is one run of Unicode, which Graphviz sets better than <SUB> tags."""

    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self.speller = Speller(diagram.digits)

    def spell(self, cell: Cell) -> str:
        return "" if cell is None else self.speller.words(cell) if isinstance(cell, str) else self.speller(cell)

    def text(self, cell: Cell) -> str:
        text = self.spell(cell)
        return _escaped(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")

    def content(self, cell: Cell, colour: str) -> str:
        """Text, or a small matrix as a table between two brackets."""
        if isinstance(cell, Number) and isinstance(cell.value, np.ndarray):
            rows = written_out(cell.value)
            if rows and rows[0]:
                entry = '<TD ALIGN="RIGHT">{}</TD>'.format
                lines = ("".join(entry(_font(self.text(Number(x)), colour, 11)) for x in row) for row in rows)
                body = "".join(f"<TR>{line}</TR>" for line in lines)
                # Spare width is shared among columns. Spanning many, the numbers take it and not the brackets.
                numbers = f'<TD COLSPAN="20">{_table(body, 3)}</TD>'
                left, right = (
                    f'<TD BORDER="1" SIDES="{sides}" COLOR="{colour}" WIDTH="4"></TD>' for sides in ("LTB", "RTB")
                )
                return _table(f"<TR>{left}{numbers}{right}</TR>", 0)
            return _font(self.text(cell), colour, 11)
        return _font(self.text(cell), colour)

    def entry(self, entry: Entry) -> str:
        if entry.small:
            remark = _font(self.text(entry.content), entry.colour, 10)
            return f'<TR><TD COLSPAN="2" ALIGN="RIGHT">{remark}</TD></TR>'
        name, content = _font(self.text(entry.name), entry.colour), self.content(entry.content, entry.colour)
        return f'<TR><TD ALIGN="LEFT">{name}</TD><TD ALIGN="RIGHT">{content}</TD></TR>'

    def card(self, card: Card) -> str:
        text = self.text(card.heading)
        if card.badge:
            text = _table(
                f"<TR><TD>{text}</TD><TD>{_font('&#160;&#160;' + self.text(card.badge), theme.MUTED, 10)}</TD></TR>", 0
            )
        heading = f'<TR><TD COLSPAN="2" WIDTH="{104 if card.entries else 40}">{text}</TD></TR>'
        entries = "<HR/>" + "".join(map(self.entry, card.entries)) if card.entries else ""
        frame = f' COLOR="{theme.HAIRLINE}"'
        return f"<{_table(heading + entries, 3, frame)}>"

    def link(self, link: Link) -> str | None:
        if link.label is None:
            return None
        arrow = link.arrow if self.diagram.direction == "right" else _TURNED_ARROWS.get(link.arrow, link.arrow)
        cells = f"<TD>{self.content(link.label, link.colour)}</TD>"
        if cells.startswith("<TD><FONT"):
            cells = f"<TD>{_font(f'{arrow} {self.text(link.label)}'.strip(), link.colour)}</TD>"
        elif arrow:
            cells = f"<TD>{_font(arrow, link.colour)}</TD>{cells}"
        return f"<{_table(f'<TR>{cells}</TR>', 4)}>"

    def banner(self) -> str:
        """The title, the legend and the notes."""
        diagram = self.diagram
        lines = _title_lines(self.spell(diagram.title)[:1000])
        rows = [_font(_escaped(line), theme.INK, 19) for line in lines]
        if diagram.legend:
            turn = str.maketrans(_TURNED_ARROWS if diagram.direction == "down" else {})
            items = (_font(self.text(item).translate(turn), colour) for item, colour in diagram.legend)
            rows.append("&#160;&#160;&#160;&#160;&#160;&#160;&#160;&#160;".join(items))
        for note in diagram.notes:
            wrapped = textwrap.wrap(self.spell(f"Note: {note}")[:1000], 110)
            rows.append(_font("<BR/>".join(map(_escaped, wrapped)), theme.MUTED))
        if not rows:
            return ""
        body = "".join(f"<TR><TD>{row}</TD></TR>" for row in rows) + '<TR><TD HEIGHT="8"></TD></TR>'
        return f"<{_table(body, 4)}>"
