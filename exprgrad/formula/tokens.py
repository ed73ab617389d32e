"""Cutting a formula into tokens. Unicode and LaTeX end here: the parser sees only their plain forms."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from exprgrad.core.errors import ExprgradError
from exprgrad.core.names import GREEK, SUPERSCRIPTS, canonical, symbol_of
from exprgrad.formula.source import Source

MOST_CHARACTERS = 1_000_000
DEEPEST_NESTING = 1_000


class Token(NamedTuple):
    kind: str  # "number", "name", "string", "newline", "end", or the sign itself
    text: str
    start: int
    end: int
    spaced: bool = False  # whether something parts it from the token before
    library: bool = False  # a name after np., torch. and the like


CLOSERS = {"(": ")", "[": "]", "{": "}", "⟨|": "|⟩", "⟨‖": "‖⟩"}
_CLOSING = set(CLOSERS.values())
_LOOK_ALIKES = str.maketrans(
    {
        **dict.fromkeys("−–—‐‑‒﹣", "-"),
        **dict.fromkeys("∗⁎⋆", "*"),
        **dict.fromkeys("⋅∙•", "·"),
        **dict.fromkeys("÷∕⁄", "/"),
        **dict.fromkeys("\u2061\u2062", " "),  # MathML's invisible "apply" and "times"
        **dict.fromkeys("\r\u2028\u2029\x85", "\n"),
        **{"✕": "×", "⨯": "×", "∣": "|", "∥": "‖", "ˆ": "^", "∑": "Σ", "ℯ": "e", "ⅇ": "e", "⊤": "T"},
    }
)
_RAISED = {small: char for char, small in SUPERSCRIPTS.items()}
_FRACTIONS = "½⅓⅔¼¾⅕⅛"
_LETTER = rf"[^\W{''.join(_RAISED)}{_FRACTIONS}]"
_SUBSCRIPT = r"_\{\s*(?:\\(?:mathrm|text)\{\w+\}|[\w\\]+(?:\s*[-+,]\s*\w+)*)\s*\}"
_TAIL = rf"(?:{_SUBSCRIPT}|{_LETTER}|[\u0300-\u036f])*"
_LIBRARIES = (
    "torch.nn.functional|torch.special|torch.linalg|np.linalg|torch|numpy|np|jnp|math|Math|F|sympy|sp|exprgrad|eg"
)
_TOKEN = re.compile(
    "|".join(
        [
            r"(?P<space>[^\S\n]+|\#[^\n]*|[$&~`]|\\[,;:! ()\[\]]|\\\n|\\(?:q?quad|displaystyle|nonumber)\b"
            r"|\\(?:begin|end)\{(?:equation|align|aligned|gather|split)\*?\}|\\(?:label|tag\*?)\{[^{}]*\})",
            r"(?P<newline>\n|\\\\)",
            r"(?P<number>(?:[0-9]+(?:_[0-9]{3})*(?:\.[0-9]+|\.(?!\.|[A-Za-z_]+\(|T\b))?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)",
            rf"(?P<raised>[{''.join(_RAISED)}]+)",
            rf"(?P<fraction>[{_FRACTIONS}])",
            rf"(?P<library>(?:{_LIBRARIES.replace('.', '[.]')})[.](?!T\b))?(?P<name>(?!\d){_LETTER}{_TAIL})",
            r"(?P<bar>\\(?P<side>left|right|[bB]igg?[lr])\s*(?P<fence>\||\\\||\\[lr]?[vV]ert\b))",
            r"(?P<size>\\(?:left|right|[bB]igg?[lr]?)(?![A-Za-z]))",
            r"\\(?P<style>operatorname|mathrm|mathit|mathbf|mathsf|mathcal|boldsymbol|bm|text|vec|hat|tilde|bar)"
            rf"(?:\s*\{{\s*(?P<styled>\\?[^\W\d]\w*)\s*\}}|\s+(?P<single>[A-Za-z]))(?P<lowered>{_SUBSCRIPT}|_\w)?",
            rf"\\(?P<command>[A-Za-z]+|[{{}}|])(?P<subscript>{_SUBSCRIPT}|_[0-9]+|_[A-Za-z])?",
            r"""(?P<string>"\w*"|'\w*')""",
            r"(?P<sign>\*\*|\.\.\.|:=|[-+*/]=|[<>=!]=|[-+*/^@·×⊙()\[\]{}|‖,;:=<>≤≥≠√∞.])",
        ]
    )
)
_PLAIN = re.compile(r"( *)([A-Za-z][A-Za-z0-9]*(?=[ -\-/:-@^\n]|$)|[();,]|[-+/=](?!=)|\*(?![*=]))")
_SCRIPTS = re.compile(
    r"(?:\^\s*(?:\{(?:[^{}]|\{[^{}]*\})+\}|\([^()]+\)|\[[^][]+\]|[0-9]+|[A-Za-z])|["
    + "".join(SUPERSCRIPTS.values())
    + "]+)"
    rf"(?:{_SUBSCRIPT}|_[^\W_]+|[₀-₉]+)?(?P<assigned>(?=[ &]*:?=(?!=)))?"
)
_new = tuple.__new__  # Token(...) in half the time
_SIGNS = {"**": "^", ":=": "=", "≤": "<=", "≥": ">=", "≠": "!="}
_COMMANDS = {
    **{"cdot": "·", "times": "×", "ast": "*", "div": "/", "odot": "⊙", "{": "(", "}": ")", "|": "‖", "infty": "∞"},
    **{"lvert": "⟨|", "rvert": "|⟩", "vert": "|", "lVert": "⟨‖", "rVert": "‖⟩", "Vert": "‖", "coloneqq": "="},
    **{"le": "<=", "leq": "<=", "ge": ">=", "geq": ">=", "ne": "!=", "neq": "!=", "lt": "<", "gt": ">"},
    **dict.fromkeys(("frac", "dfrac", "tfrac"), "frac"),
    "sqrt": "sqrt",
}
_ACCENTS = {"hat": "\u0302", "tilde": "\u0303", "bar": "\u0304"}
_HINTS = {
    "%": " There is no remainder operation; a percentage is written as 5/100.",
    "!": " There is no factorial.",
    "°": " Angles are in radians: write 30*pi/180 for 30°.",
    "∛": " Write x^(1/3).",
    "∜": " Write x^(1/4).",
    "±": " Trace each sign by itself.",
    "'": " Write the function itself, not its derivative, and x^T for a transpose.",
}


def _normalised(text: str) -> tuple[str, list[int] | range]:
    """The text with look-alikes replaced and invisible characters dropped, and where each character was."""
    text = text.translate(_LOOK_ALIKES)
    if text.isascii():
        return text, range(len(text) + 1)
    chars, places = [], []
    for place, char in enumerate(text):
        if unicodedata.category(char) != "Cf":
            # NFKC makes 𝑥 an x, but it would also make x² an x2.
            styled = "\U0001d400" <= char <= "\U0001d7ff" or "！" <= char <= "～" or char in "ℎµϵϕϑϱℓ"
            chars.append(unicodedata.normalize("NFKC", char)[0] if styled else char)
            places.append(place)
    return "".join(chars), [*places, len(text)]


def _greek(command: str) -> str:
    return GREEK.get(command.removeprefix("var"), command)


def _subscript(text: str | None) -> str:
    """_{1} as _1."""
    if text and re.search("[-+,]", text):
        return text
    return re.sub(r"\\(?:mathrm|text)|[{}\s]|\\([A-Za-z]+)", lambda match: _greek(match[1] or ""), text or "")


def _read(match: re.Match[str]) -> Iterator[tuple[str, str]]:
    """The kind and the text of each token in one match."""
    text = match[0]
    if match["name"]:
        yield "name", unicodedata.normalize("NFC", _subscript(match["name"]) if "{" in text else match["name"])
    elif match["sign"]:
        yield _SIGNS.get(text, text), text
    elif match["raised"]:
        inner = re.findall(r"[0-9]+|.", "".join(map(_RAISED.__getitem__, text)))
        kinds = ("number" if part.isdigit() else "name" if part.isalpha() else part for part in inner)
        yield from [("^", "^"), ("{", "{"), *zip(kinds, inner, strict=True), ("}", "}")]
    elif match["fraction"]:
        top, bottom = unicodedata.normalize("NFKC", text).split("⁄")
        yield from [("frac", text), ("number", top), ("number", bottom)]
    elif match["bar"]:
        bar = "‖" if match["fence"] == "\\|" or "V" in match["fence"] else "|"
        yield f"⟨{bar}" if match["side"][-1] == "l" or match["side"] == "left" else f"{bar}⟩", text
    elif match["style"]:
        name = _subscript(match["styled"] or match["single"]) + _ACCENTS.get(match["style"], "")
        yield "name", unicodedata.normalize("NFC", name) + _subscript(match["lowered"])
    elif match["command"] in _COMMANDS and not match["subscript"]:
        yield _COMMANDS[match["command"]], text
    elif match["command"]:
        name = "T" if match["command"] in ("top", "intercal") else _greek(match["command"])
        yield "name", name + _subscript(match["subscript"])
    elif match["number"] or match["string"] or match["newline"]:
        yield "number" if match["number"] else "string" if match["string"] else "newline", text.strip("\"'")


def tokenize(source: Source, is_given: Callable[[str], bool]) -> list[Token]:
    """Brackets are checked here, so that a missing one is reported as that and not as its consequences."""
    if len(source.text) > MOST_CHARACTERS:
        raise ExprgradError(
            f"The formula has {len(source.text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Build an expression of this size from nodes, or trace a Python function."
        )
    text, places = _normalised(source.text)
    tokens: list[Token] = []
    opened: list[Token] = []
    at, spaced = 0, False
    assigned: set[str] = set()
    while at < len(text):
        if tokens and tokens[-1].kind == "name" and not spaced and (scripts := _SCRIPTS.match(text, at)):
            name = canonical(tokens[-1].text + scripts[0])
            is_target = scripts["assigned"] is not None and not opened
            if symbol_of(name).superscript and (is_target or name in assigned or is_given(name)):
                assigned.add(name)
                at = scripts.end()
                tokens[-1] = tokens[-1]._replace(text=name, end=places[at - 1] + 1)
                spaced = True
                continue
        if plain := _PLAIN.match(text, at):  # most tokens need none of the care below
            begun, at = plain.span(2)
            word = plain[2]
            kind = "name" if word[0] > "@" else word
            token = _new(Token, (kind, word, places[begun], places[at - 1] + 1, spaced or bool(plain[1]), False))
            if kind in "()":
                _match_bracket(source, token, opened)
            tokens.append(token)
            spaced = False
            continue
        match = _TOKEN.match(text, at)
        if match is None:
            hint = _HINTS.get(text[at], " Write what it stands for with + - * / ^ and functions.")
            message = f"The character {text[at]!r} has no meaning in a formula.{hint}"
            raise source.error(message, places[at], places[at] + 1)
        begun, at, group = at, match.end(), match.lastgroup
        if group == "space":
            spaced = True
            continue
        start, end = places[begun], places[at - 1] + 1
        if group == "raised" and not _is_plain_exponent(match[0], text[at : at + 2]):
            raise source.error(
                "This superscript is unclear. Write it with ^ and brackets, as in e^(-x^2) or x^(2/3).", start, end
            )
        spaced = spaced or text[begun] == "\\"
        for kind, content in _read(match):
            token = Token(kind, content, start, end, spaced, bool(match["library"]))
            if kind in CLOSERS or kind in _CLOSING:
                _match_bracket(source, token, opened)
            if kind != "newline" or not opened:
                tokens.append(token)
            spaced = kind == "newline"
    if opened:
        raise source.error(
            f"This bracket is never closed. Add its {CLOSERS[opened[-1].kind].rstrip('⟩')}", *opened[-1][2:4]
        )
    return [*tokens, Token("end", "", len(source.text), len(source.text))]


def _is_plain_exponent(raised: str, after: str) -> bool:
    """Superscripts have no second level, as in ⁻ˣ², and no slash, as in ¹/²."""
    plain = "".join(map(_RAISED.__getitem__, raised))
    goes_on = len(after) == 2 and after[0] == "/" and after[1] in _RAISED
    return not goes_on and not re.search(r"[A-Za-z)][0-9]|[-+]$", plain)


def _match_bracket(source: Source, token: Token, opened: list[Token]) -> None:
    if token.kind in CLOSERS:
        opened.append(token)
        if len(opened) > DEEPEST_NESTING:
            raise too_deep(source, token)
    else:
        if not opened:
            raise source.error(
                "This bracket closes nothing. Remove it, or add the one that opens.", token.start, token.end
            )
        if (wanted := CLOSERS[opened.pop().kind]) != token.kind:
            raise source.error(f"The open bracket needs {wanted.rstrip('⟩')} here.", token.start, token.end)


def too_deep(source: Source, token: Token) -> ExprgradError:
    message = (
        f"The formula is nested too deeply: the limit is {DEEPEST_NESTING:,}. Name its parts, as in q = ...; y = q*q."
    )
    return source.error(message, token.start, token.end)
