"""Terms as one would type them: for saved formulas, CSV, and terminals that have only ASCII."""

import unicodedata

from exprgrad.core.names import GREEK, printable
from exprgrad.core.terms import CALL, Apply, Form, Symbol, Term
from exprgrad.notation.speller import ATOM, Speller

_TYPED = {"−": "-", "×": "*", "⊙": "*", "≥": ">=", "≤": "<=", "≠": "!=", "∞": "inf"}
_IN_ASCII = str.maketrans(
    {
        **_TYPED,
        **{letter: name for name, letter in GREEK.items()},
        **{
            "Σ": "sum",
            "∂": "d",
            "√": "sqrt",
            "ᵀ": "^T",
            "‖": "||",
            "′": "'",
            "…": "...",
            "·": "*",
            "₋": "_-",
        },
        **{
            "→": "->",
            "←": "<-",
            "↓": "v",
            "↑": "^",
            "─": "-",
            "━": "=",
            "│": "|",
            "┼": "+",
            "–": "-",
            "—": "-",
        },
        **{"\u0304": "_bar", "\u0307": "_dot", "²": "^2", "³": "^3", "⁻": "^-"},
    }
)


def in_ascii(text: str) -> str:
    """The nearest ASCII to any text. What has none becomes an escape such as \\u5b57."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFD", text).translate(_IN_ASCII))
    return unicodedata.normalize("NFC", text).encode("ascii", "backslashreplace").decode()


class PlainSpeller(Speller):
    """ln(x1) + x1*x2. The formula parser reads this back."""

    bare_arguments = False

    def symbol(self, symbol: Symbol) -> str:
        base = "pi" if symbol.base == "π" else printable(symbol.base)
        subscript = symbol.subscript if symbol.subscript.isdigit() else symbol.subscript and f"_{symbol.subscript}"
        return base + subscript + (symbol.accent and f"_{symbol.accent}")

    def number(self, mantissa: str, exponent: str) -> str:
        return super().number(_TYPED.get(mantissa, mantissa), exponent)

    def function(self, name: str, short: str) -> str:
        return printable(name)

    def infix(self, sign: str) -> str:
        return " @ " if sign == "@" else "*" if sign in "×⊙" else super().infix(_TYPED.get(sign, sign))

    def mark(self, sign: str) -> str:
        return _TYPED.get(sign, sign)

    def raised(self, base: str, exponent: Term) -> str:
        return f"{base}^{self.nested(exponent, ATOM)}"

    def transposed(self, base: str) -> str:
        return base + ".T"

    def derivative(self, of: str, by: str) -> str:
        return f"d{of}/d{by}"

    def condition(self, term: Term) -> str:
        if isinstance(term, Apply) and term.op == "equal":
            return " == ".join(map(self, term.args))
        return super().condition(term)

    def _comparison(self, term: Apply, form: Form, first: bool, last: bool) -> str:
        return f"({self.condition(term)})"

    def _beside(self, term: Apply, form: Form, first: bool, last: bool) -> str:
        return " ".join(map(self, term.args))

    def _root(self, term: Apply, form: Form, first: bool, last: bool) -> str:
        return self._call(term, CALL, first, last)

    _bars = _outer = _root


class AsciiSpeller(PlainSpeller):
    def __call__(self, term: Term) -> str:
        return in_ascii(super().__call__(term))
