"""A formula's text, and errors that point into it."""

import unicodedata
from collections.abc import Sequence

from exprgrad.core.errors import ExprgradError
from exprgrad.core.names import printable

_CONTEXT = 36  # characters shown on each side of the place


class Source:
    def __init__(self, text: str) -> None:
        self.text = text

    def error(self, message: str, start: int, end: int) -> ExprgradError:
        """The message, then the line, with carets under the place."""
        line_start = self.text.rfind("\n", 0, start) + 1
        line_end = self.text.find("\n", start) % (len(self.text) + 1)
        end = max(min(end, line_end, start + 2 * _CONTEXT), start)
        first, last = max(line_start, start - _CONTEXT), min(line_end, end + _CONTEXT)
        before = "…" * (first > line_start) + _shown(self.text[first:start])
        place, after = _shown(self.text[start:end]), _shown(self.text[end:last]) + "…" * (last < line_end)
        if "\n" in self.text.strip():
            message = f"Line {self.text.count(chr(10), 0, start) + 1}: {message}"
        return ExprgradError(
            f"{message}\n    {before}{place}{after}\n    {' ' * _width(before)}{'^' * max(_width(place), 1)}"
        )

    def ambiguous(self, why: str, start: int, end: int, readings: Sequence[str]) -> ExprgradError:
        return self.error(f"{self.between(start, end)} is ambiguous: {why}. Write {' or '.join(readings)}.", start, end)

    def between(self, start: int, end: int) -> str:
        text = " ".join(self.text[start:end].split())
        return printable(text if len(text) <= 80 else f"{text[:38]} … {text[-38:]}")


def _shown(text: str) -> str:
    return printable("".join(char for char in text.replace("\t", " ") if unicodedata.category(char) != "Cf"))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
