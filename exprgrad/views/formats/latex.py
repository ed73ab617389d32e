"""LaTeX tables, using only packages that every installation has."""

from collections.abc import Iterator

from exprgrad.views.formats import text
from exprgrad.views.formats.latex_math import LatexSpeller, escape
from exprgrad.views.grid import Cell, Grid, Row

PACKAGES = r"\usepackage{amsmath,graphicx,longtable,colortbl}"
_ROWS_ON_A_PAGE = 32
_SHADE = r">{\columncolor[gray]{0.93}[\tabcolsep]}"


def document(body: str, packages: str = PACKAGES) -> str:
    """A file that compiles by itself, and that another document can also take in with \\input."""
    return "\n".join(
        [
            r"% Compile this file as it is, or \input it after " + packages + ".",
            r"\expandafter\ifx\csname @nodocument\endcsname\relax\def\exprgradend{}\else",
            r"\documentclass{article}" + packages + r"\usepackage[margin=2cm]{geometry}\pagestyle{empty}",
            r"\def\exprgradend{\end{document}}\def\exprgradbegin{\begin{document}}\expandafter\exprgradbegin\fi",
            body,
            r"\exprgradend",
            "",
        ]
    )


def write(grid: Grid) -> str:
    speller = LatexSpeller(grid.digits)
    lines = ["% Needs " + PACKAGES + ".", r"\begingroup\renewcommand{\arraystretch}{1.3}"]
    if grid.title:
        lines.append(rf"\begin{{center}}{_cell(speller, grid.title)}\end{{center}}\nopagebreak")
    if grid.row_count <= _ROWS_ON_A_PAGE:
        lines += [r"\sbox0{%", *_tabular(speller, grid, "tabular"), "}"]
        lines.append(
            r"\begin{center}\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\end{center}"
        )
    else:
        # A table that breaks across pages cannot be scaled, so its panels go one below another.
        for panel in grid.stacked():
            lines += [_type_size(panel), *_tabular(speller, panel, "longtable")]
    lines += [rf"\par\noindent{{\small Note: {escape(note)}\par}}" for note in grid.notes]
    return "\n".join([*lines, r"\endgroup"])


def _type_size(grid: Grid) -> str:
    """A size at which the table should fit the width of an article, judged by a sample of it as text."""
    characters = max(map(text.width_of, text.write(grid.elided(120)).split("\nNote: ")[0].splitlines()))
    sizes = ((75, r"\small"), (90, r"\footnotesize"), (110, r"\scriptsize"))
    return next((size for most, size in sizes if characters <= most), r"\tiny")


def _cell(speller: LatexSpeller, cell: Cell, bold: bool = False) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str):
        return rf"\textbf{{{escape(cell)}}}" if bold else f"{{{escape(cell)}}}"
    return rf"{{\boldmath${speller(cell)}$}}" if bold else f"${speller(cell)}$"


def _tabular(speller: LatexSpeller, grid: Grid, environment: str) -> Iterator[str]:
    def line(row: Row) -> str:
        return " & ".join([_cell(speller, cell, at in row.bold) for at, cell in enumerate(row.cells)]) + r" \\"

    layout, titles = "", []
    for panel in grid.panels:
        shade = _SHADE if panel.shaded else ""
        for column in panel.columns:
            layout += ("@{}" if column.joined else "") + shade + column.align[0]
        title = escape(f"{panel.title} {panel.arrow}".strip())
        titles.append(rf"\multicolumn{{{len(panel.columns)}}}{{{shade}l}}{{\textbf{{{title}}}}}")
    # The shading of a joined column must not reach back over the text before it.
    layout = layout.replace("@{}" + _SHADE, r"@{}>{\columncolor[gray]{0.93}[0pt][\tabcolsep]}")

    yield rf"\begin{{{environment}}}{{{layout}}}\hline"
    if any(panel.title for panel in grid.panels):
        yield " & ".join(titles) + r" \\ \hline"
    if any(headings := [column.heading for column in grid.columns]):
        yield line(Row(headings, range(len(headings)))) + r" \hline"
    if environment == "longtable":
        yield r"\endhead"
    for section in filter(None, grid.sections):
        yield from map(line, section)
        yield r"\hline"
    yield rf"\end{{{environment}}}%"
