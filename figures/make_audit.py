"""The figure of docs/audit.md, from the engine on that page."""

import re
from pathlib import Path

import exprgrad as eg
from exprgrad.auditor.oracle import traced
from exprgrad.auditor.reports.comparisons import graph


def make(folder: Path) -> None:
    page = (folder.parent / "docs" / "audit.md").read_text(encoding="utf-8")
    names: dict = {}
    exec(re.search(r'"""\\\n(.*?)"""', page, re.DOTALL)[1], names)
    (finding,) = eg.audit(names["Value"]).findings
    graph(finding, finding.comparison, traced(eg.trace, finding.formula, finding.at)).save(
        folder / "audit-overwrite.png"
    )


if __name__ == "__main__":
    make(Path(__file__).parent)
