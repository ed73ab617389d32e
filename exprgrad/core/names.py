"""Users' names: which spellings are one name, and how a name is set as a symbol."""

import re
import unicodedata
from functools import lru_cache

from exprgrad.core.terms import Symbol

GREEK = dict(
    zip(
        (  # noqa: SIM905
            "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
            "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
        ).split(),
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        strict=True,
    )
)
_SUBSCRIPTED = re.compile(r"([^\W\d_]+)(?:_?(\d+)|_([^\W_]+))?")
_SUBSCRIPT_LETTERS = re.compile("[ₐ-ₜᵢ-ᵥⱼ]+")


def symbol_of(name: str) -> Symbol:
    """x1 and x_1 are x₁, and beta is β. Any other text stays as it is."""
    match = _SUBSCRIPTED.fullmatch(name)
    if match is None:
        return Symbol(name)
    base, digits, letters = match.groups()
    base = GREEK.get(base, base)
    if len(base) > 1 and not digits:
        return Symbol(name)  # learning_rate has no subscript
    return Symbol(base, digits or letters or "")


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """One spelling for all that mean the same name: x₁, x_1, x_{1}, 𝑥1 and x1 give x1."""
    if name.isascii() and (len(name) == 1 or name[1:].isdigit()) and name[0].isalpha():
        return name
    plain = _SUBSCRIPT_LETTERS.sub(r"_\g<0>", name.strip())
    plain = re.sub(r"[\\{}$\u200b-\u200d\ufeff]", "", unicodedata.normalize("NFKC", plain))
    symbol = symbol_of(plain.replace("−", "-"))
    separator = "_" if symbol.subscript and not symbol.subscript.isdigit() else ""
    return symbol.base + separator + symbol.subscript


def printable(text: str) -> str:
    """Text on one line, with control characters shown as escapes so that they control nothing."""
    if text.isprintable():
        return text
    kept = ("Zs", "Cn")  # other spaces, and characters newer than this Python
    return "".join(
        char if char.isprintable() or (unicodedata.category(char) in kept and ord(char) < 0xFDD0) else ascii(char)[1:-1]
        for char in text
    )
