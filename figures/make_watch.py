"""The figures of tutorials/07-vanishing-gradients.ipynb, drawn by that notebook's own code."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

TUTORIAL = Path(__file__).parents[1] / "tutorials" / "07-vanishing-gradients.ipynb"


def make(folder: Path) -> None:
    names: dict[str, Any] = {}
    with contextlib.redirect_stdout(io.StringIO()):
        for cell in json.loads(TUTORIAL.read_text(encoding="utf-8"))["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), names)
    figures = {
        "vanishing": names["stuck"].plot(),
        "vanishing-heatmap": names["stuck"].plot("heatmap"),
        "histograms": names["one_pass"].plot("histogram"),
        "cured": names["flow"],
        "cured-heatmap": names["over_time"],
        "graph": names["one_block"].graph(),
    }
    for name, figure in figures.items():
        figure.save(folder / f"watch-{name}.png")


if __name__ == "__main__":
    make(Path(__file__).parent)
