"""Tables and graphs. A view reads plain data and never imports torch."""

GRAPH_ENDINGS = {
    ".svg": "svg",
    ".png": "png",
    ".pdf": "pdf",
    ".dot": "dot",
    ".gv": "dot",
    ".tex": "latex",
    ".tikz": "tikz",
}
PLOT_ENDINGS = {".png": "png", ".svg": "svg", ".pdf": "pdf"}
