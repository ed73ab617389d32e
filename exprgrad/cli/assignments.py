"""NAME=VALUE on the command line."""

import re
from collections.abc import Sequence
from typing import Any

from exprgrad.core.errors import ExprgradError

_PLAIN, _IN_BRACES = r"[^\s,;=()\[\]{}]", r"\{(?:[^{}=]|\{[^{}=]*\})*\}"
_BRACKETED_SCRIPT = r"(?<=[_^])(?:\([^()=]*\)|\[[^][=]*\])"
_ASSIGNMENT = re.compile(rf"(?:^|[\s,;]+)((?:{_PLAIN}|{_IN_BRACES}|{_BRACKETED_SCRIPT})+)\s*=")


def read_values(words: Sequence[str]) -> dict[str, Any]:
    """x=2 y=3, however the shell has cut it: "x = 2", "x=2, y=3" and "x=[1, 2]" all work."""
    stray, *parts = _ASSIGNMENT.split(" ".join(words).strip())
    if stray:
        raise ExprgradError(f"{stray!r} is not NAME=VALUE. If it is part of the formula, put all of that in quotes.")
    from exprgrad.formula.values import read_value

    values = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if name in values:
            raise ExprgradError(f"{name} is given two values. Keep one.")
        values[name] = read_value(text.rstrip(",;"), f"The value of {name}")
    return values
