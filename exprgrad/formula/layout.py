"""Brackets, and the signs that only lay a formula out: new lines, $, & and ~.

Such a sign is taken out only where it can mean nothing else. In Python, & and ~ are operators.
"""

from dataclasses import replace

from exprgrad.core.errors import ExprgradError
from exprgrad.formula.source import Source
from exprgrad.formula.tokens import END, Token

DEEPEST_NESTING = 1_000
CLOSERS = {"(": ")", "[": "]", "{": "}", "⟨|": "|⟩", "⟨‖": "‖⟩", "⟨": "⟩", "cases": "end cases"}
CLOSING = frozenset(CLOSERS.values())
_BRACKETS = CLOSING | set(CLOSERS)
_LAYOUT = {"newline", "edge", "&", "~", "style"}
_LOOKAHEAD = 8  # tokens that the parser may look at beyond the last
_NO_LOGIC = "There are no logical operators. A comparison is 1 or 0, so write (a > 0)*(b > 0), or 1 - (a > 0)."


def prepare(source: Source) -> None:
    """Brackets are checked first, so that a missing one is reported as that and not as its consequences."""
    source.tokens += [END] * _LOOKAHEAD
    if "bad" in source.kinds:
        at = next(at for at, token in enumerate(source.tokens) if token.kind == "bad")
        raise source.error(source.tokens[at].text, at, at + 1)
    _check_brackets(source)
    if source.kinds & _LAYOUT:
        source.tokens[:] = _without_layout(source)


def too_deep(source: Source, at: int) -> ExprgradError:
    limit = f"the limit is {DEEPEST_NESTING:,}"
    return source.error(
        f"The formula is nested too deeply: {limit}. Name its parts, as in q = ...; y = q*q.", at, at + 1
    )


def _check_brackets(source: Source) -> None:
    tokens, opened = source.tokens, []
    for at in [at for at, token in enumerate(tokens) if token.kind in _BRACKETS]:
        if tokens[at].kind in CLOSERS:
            opened.append(at)
            if len(opened) > DEEPEST_NESTING:
                raise too_deep(source, at)
        elif not opened:
            raise source.error("This bracket closes nothing. Remove it, or add the one that opens.", at, at + 1)
        elif CLOSERS[(opening := tokens[opened.pop()]).kind] != tokens[at].kind:
            raise source.error(f"The open bracket needs {_closer(opening)} here.", at, at + 1)
    if opened:
        at = opened[-1]
        raise source.error(f"This bracket is never closed. Add its {_closer(tokens[at])}", at, at + 1)


def _closer(opening: Token) -> str:
    is_environment = opening.text.startswith("\\begin")
    return opening.text.replace("begin", "end") if is_environment else CLOSERS[opening.kind][0]


def _without_layout(source: Source) -> list[Token]:
    kept: list[Token] = []
    opened: list[Token] = []
    skipped: list[Token] = []
    is_wrapped = False  # in Wikipedia's {\displaystyle ...}
    for at, token in enumerate(source.tokens):
        kind: str | None = token.kind
        if kind in _LAYOUT:
            kind = _role(source, at, kept[-1].kind if kept else "newline", opened[-1] if opened else None)
        elif kind in CLOSERS:
            starts_statement = not opened and (not kept or kept[-1].kind in ("newline", ";", ","))
            if kind == "{" and source.tokens[at + 1].kind == "style" and starts_statement and not is_wrapped:
                kind, is_wrapped = "newline", True
            else:
                opened.append(token)
        elif kind in CLOSING:
            if opened:
                opened.pop()
            else:
                kind, is_wrapped = "newline", False
        if kind is None:
            skipped.append(token)
            continue
        if skipped:
            gap = "".join(x.gap + (x.text if x.kind == "newline" else " ") for x in skipped) + token.gap
            token = replace(token, gap=gap, spaced=True, advance=token.advance + sum(x.advance for x in skipped))
            skipped = []
        kept.append(token if kind == token.kind else replace(token, kind=kind))
    return kept


def _role(source: Source, at: int, before: str, bracket: Token | None) -> str | None:
    """The kind that a sign of layout has here, or None if it is only a space."""
    token, after = source.tokens[at], source.tokens[at + 1]
    in_table = bracket is not None and bracket.text.startswith("\\begin")
    if token.kind == "style":
        return None
    if token.kind == "newline":
        if bracket and not token.is_command and "%" in token.text and not source.is_latex:
            raise source.error("There is no remainder operation, and a comment starts with #.", at, at + 1)
        return ";" if in_table and token.is_command else None if bracket else "newline"
    if token.kind == "edge":
        if bracket and "{" not in token.text:
            raise source.error(f"{token.text} begins or ends a formula, so it cannot stand in brackets.", at, at + 1)
        return None if bracket else "newline"
    if token.kind == "~":
        if source.is_latex and (before not in ("(", ",", "*") or after.kind not in ("(", "name")):
            return None
    elif in_table:
        return "&" if bracket and bracket.kind == "cases" else ","
    elif source.is_latex:
        if before in ("newline", "=") or after.kind == "=" or (bracket and source.tokens[at - 1].kind == "newline"):
            return None
        if not bracket:
            return ";"  # between two columns of equations
    elif after.kind == "=" and not bracket and all(x.key != source.tokens[at - 1].key for x in source.tokens[: at - 1]):
        return None
    raise source.error(f"{token.text} cannot be read here. {_NO_LOGIC}", at, at + 1)
