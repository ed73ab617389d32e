"""What a word in a formula means: a variable, a function, a constant, or several variables run together."""

import math
import re
from collections.abc import Iterable

from exprgrad.core.errors import ExprgradError, listed, suggestion
from exprgrad.core.names import canonical
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import INPUT, RULES, Rule
from exprgrad.core.terms import PI, Symbol
from exprgrad.formula.parsed import ParsedFormula
from exprgrad.formula.tokens import Token

E = Literal(math.e, written=Symbol("e"))
_CONSTANTS = {"e": E, "π": Literal(math.pi, written=PI), "inf": Literal(math.inf), "nan": Literal(math.nan)}
_CONSTANTS |= {"PI": _CONSTANTS["π"], "NaN": _CONSTANTS["nan"], "Inf": _CONSTANTS["inf"]}
_LONGEST_SPLIT = 60
_ADVICE = {
    r"_[^_]*|\d+": "A subscript goes right after a variable, as in x_1^2. The only norm is the Euclidean ||x||.",
    r"sum_.*|Σ_.*|prod.*": "Write the terms out, or use sum(x) of a vector.",
    r"log_?(\d+|_\w+)": "For another base b, write ln(x)/ln(b).",
    "In": "Did you mean ln, with a small L?",
    "over": "Write \\frac{a}{b}.",
    "pm|mp": "Trace each sign by itself.",
    "begin": "Write cases as where(x > 0, a, b), and a matrix as [[1, 2], [3, 4]].",
}


def functions() -> dict[str, Rule]:
    """Every name by which a formula may call an operation."""
    typed = [rule for rule in RULES.values() if rule.typed]
    others = {name: rule for rule in typed for name in (rule.torch, *rule.aliases) if name}
    return others | {rule.name: rule for rule in typed}


class Vocabulary:
    """The names that a formula may use, as its statements go by."""

    def __init__(self, program: ParsedFormula, given: Iterable[str]) -> None:
        self.program, self.source = program, program.source
        self.spellings: dict[str, str] = {}  # of each variable, by its canonical name
        self.values: dict[str, Operand] = {}
        self.defined_as_functions: set[str] = set()
        self.reads = 0  # of names that statements have assigned
        self._functions = {canonical(name): rule for name, rule in functions().items()}
        for name in given:
            if not isinstance(name, str) or not name.strip():
                raise ExprgradError(f"The names in at must be text, such as 'x', not {name!r}.")
            if (other := self.spellings.setdefault(canonical(name), name)) != name:
                raise ExprgradError(f"{other} and {name} are one variable. Give it one value.")
        self.given = list(self.spellings.values())

    def is_variable(self, word: str) -> bool:
        return canonical(word) in self.spellings

    def knows(self, token: Token) -> bool:
        key = canonical(token.text)
        return (key in self.spellings and not token.library) or key in _CONSTANTS or bool(self.function(token))

    def function(self, token: Token) -> Rule | None:
        key = canonical(token.text)
        return self._functions.get(key) or (self._functions.get(key.lower()) if len(key) > 1 else None)

    def input(self, name: str) -> int:
        """An input joins the program where it first appears."""
        if name not in self.program.inputs:
            self.program.inputs[name] = self.program.emit(INPUT, (), 0, 0)  # type: ignore[assignment]
        return self.program.inputs[name]

    def value(self, token: Token) -> Operand | None:
        key = canonical(token.text)
        if key in self.spellings and not token.library:
            self.reads += key in self.values
            return self.values[key] if key in self.values else self.input(self.spellings[key])
        return _CONSTANTS.get(key)

    def assign(self, word: str, value: Operand, is_new: bool, is_last: bool) -> str:
        """Bind a name. It labels the step if its statement made that, and is else a further name for it."""
        key = canonical(word)
        is_first = key not in self.spellings
        name = self.spellings.setdefault(key, word)
        self.program.aliases.pop(name, None)
        if isinstance(value, Literal) and is_first and not self.given and not is_last:
            self.program.defaults[name] = value  # x = 2 in the text, where no values came with it
            value = self.input(name)
        elif isinstance(value, int) and is_new and not self.program.operations[value].label:
            self.program.operations[value].label = name
        elif isinstance(value, int):
            self.program.aliases[name] = value
        self.values[key] = value
        return name

    def split(self, token: Token, after: Token, in_exponent: bool) -> list[Token]:
        """xy as x and y, if that is the only way to make it of known names."""
        word = token.text

        def is_factor(start: int, stop: int) -> bool:
            piece = word[start:stop]
            is_exponential = piece == "e" and stop == len(word) and after.kind == "^"
            return (
                self.is_variable(piece)
                or piece == "π"
                or is_exponential
                or (in_exponent and (start, piece) == (0, "T"))
            )

        # ways[i] holds up to two ways to make word[:i], which is enough to know of an ambiguity.
        ways: list[list[list[str]]] = [[[]]]
        for stop in range(1, len(word) + 1 if len(word) <= _LONGEST_SPLIT else 0):
            starts = (start for start in range(stop) if ways[start] and is_factor(start, stop))
            ways.append([[*way, word[start:stop]] for start in starts for way in ways[start]][:2])
        found = ways[-1] if len(ways) > 1 and not token.library else []
        if not found or after.kind == "(":
            raise self.unknown(token, after, found)
        if len(found) > 1:
            readings = ["*".join(way) for way in found]
            raise self.source.ambiguous("it splits into names in more than one way", token.start, token.end, readings)
        tokens: list[Token] = []
        start = token.start
        verbatim = self.source.text[token.start : token.end] == word
        for piece in found[0]:
            place = (start, start + len(piece)) if verbatim else (token.start, token.end)
            tokens.append(Token("name", piece, *place, token.spaced and not tokens))
            start += len(piece)
        return tokens

    def unknown(self, token: Token, after: Token, splits: list[list[str]]) -> ExprgradError:
        word, typed = token.text, self.source.between(token.start, token.end)
        is_command = typed.startswith("\\") or after.kind == "(" or not word.isalpha()
        advice = next((advice for pattern, advice in _ADVICE.items() if re.fullmatch(pattern, canonical(word))), None)
        if advice and is_command:
            return self.source.error(f"{typed} cannot be read here. {advice}", token.start, token.end)
        # A short word with no bracket after it is more likely a variable than a misspelt function.
        could_be_called = after.kind == "(" or len(word) > 3 or typed.startswith("\\")
        guess = suggestion(word, [*self.spellings.values(), *(self._functions if could_be_called else ())])
        for name in sorted(self._functions, key=len):
            if word.endswith(name) and self.is_variable(word[: -len(name)]):
                guess = f" Did you mean {word[: -len(name)]}*{name}?"
            if word.startswith(name) and self.is_variable(word[len(name) :]):
                guess = f" Did you mean {name}({word[len(name) :]})?"
        if splits:
            guess = f" For a product, write {'*'.join(splits[0])}*(...)."
        if (power := re.fullmatch(r"(.+?)([0-9]+)", word)) and self.is_variable(power[1]):
            guess = f" For a power, write {power[1]}^{power[2]}."
        if after.kind == "(" or token.library or (typed.startswith("\\") and word.isascii() and len(word) > 1):
            guess = guess or f" The functions are {listed(sorted(r.name for r in RULES.values() if r.typed), most=80)}."
            message = f"{typed} is not a known function.{guess}"
        else:
            message = f"{typed} has no value. Give it one, as in {word}=2 (in Python, at={{{word!r}: 2}}).{guess}"
        return self.source.error(message, token.start, token.end)
