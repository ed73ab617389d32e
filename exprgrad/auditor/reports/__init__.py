"""Findings, as text, HTML and Gradescope's results."""

REPORT_ENDINGS = {".html": "html", ".txt": "text"}
