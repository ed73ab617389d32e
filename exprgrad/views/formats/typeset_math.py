"""What LaTeX, Typst and MathML have in common: they stack accents and fractions, which plain text cannot."""

from abc import ABC, abstractmethod

from exprgrad.core.names import accented
from exprgrad.core.terms import Symbol
from exprgrad.notation.speller import APPLIED, PRODUCT, Speller


class TypesetSpeller(Speller, ABC):
    exponent_level = PRODUCT  # 1.5 × 10⁻⁷
    derivative_level = APPLIED  # a fraction needs no brackets

    def symbol(self, symbol: Symbol) -> str:
        letters, accents = accented(symbol)
        text = self.letters(letters)
        for accent in accents:
            text = self.with_accent(text, accent)
        below = symbol.subscript and self.script(symbol.subscript, "_")
        above = symbol.superscript and self.script(symbol.superscript, "^")
        return self.with_scripts(text, below, above) if below or above else text

    @abstractmethod
    def letters(self, text: str) -> str:
        """One letter in italics, or a word upright."""

    @abstractmethod
    def with_accent(self, base: str, accent: str) -> str:
        """`accent` is "bar", "dot", "hat" or "tilde"."""

    @abstractmethod
    def with_scripts(self, base: str, below: str, above: str) -> str:
        """Either script may be empty."""
