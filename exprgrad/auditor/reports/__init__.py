"""Findings, as text, HTML and Gradescope's results."""
