"""Scores the audit on an engine with a planted bug."""

import ast
from typing import NamedTuple

import exprgrad as eg
from tests.audit.engines import NAMES, STYLES, module_of


class Score(NamedTuple):
    found: bool
    named: bool  # the first finding has the planted kind, in the planted operation
    once: bool  # and there is no other
    placed: bool  # its line lies in the function that holds the planted one


def score(style, bug):
    source = STYLES[style](bug)
    report = eg.audit(module_of(source))
    if report.ok:
        return Score(False, False, False, False), report
    first = report.findings[0]
    named = first.kind == bug.kind and (not bug.operation or first.operation == NAMES.get(bug.operation, bug.operation))
    planted = [at for at, line in enumerate(source.splitlines(), 1) if line.endswith("# planted")]
    spans = [range(f.lineno, f.end_lineno + 1) for f in ast.walk(ast.parse(source)) if isinstance(f, ast.FunctionDef)]
    placed = any(first.line in span and line in span for span in spans for line in planted)
    return Score(True, named, len(report.findings) == 1, placed), report
