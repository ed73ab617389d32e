"""The parser's place among the tokens, and the moves that all its parts share."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import RULES
from exprgrad.core.terms import NO_SETTINGS, Settings, Shape
from exprgrad.core.values import shaped
from exprgrad.formula.layout import CLOSERS, CLOSING, DEEPEST_NESTING, too_deep
from exprgrad.formula.parsed import MOST_AXES, ParsedFormula
from exprgrad.formula.preview import Preview
from exprgrad.formula.tokens import Token
from exprgrad.formula.words import Vocabulary

Parsed = Operand | list[Any]  # a list is what stood in square brackets: a group, a vector, or an argument
Reading = Generator[Any, Any, Any]

COMPARISONS = {
    **{">": "greater", ">=": "greater_equal", "<": "less", "<=": "less_equal"},
    **{"==": "equal", "!=": "not_equal"},
}
SEPARATORS = frozenset([";", "newline", "end"])
AFTER_A_TERM = SEPARATORS | CLOSING | {"+", "-", ",", ":", *COMPARISONS}
_FACTOR_STARTS = {"number", "name", "frac", "sqrt", "√", "∞", "Σ", "Π", *CLOSERS}
_FRAMES_PER_BRACKET = 4


class Cursor(ABC):
    def __init__(self, formula: ParsedFormula, words: Vocabulary, preview: Preview) -> None:
        self.formula, self.source, self.words = formula, formula.source, words
        self.tokens = self.source.tokens
        self.at = 0
        self.open_bars: list[str] = []
        self.squares: dict[int, list[Any]] = {}  # the items in each pair of square brackets, by its place
        self.bar_before_operand: int | None = None
        self.is_entrywise = False  # in a sum such as Σᵢ xᵢ yᵢ, where whole vectors stand in for their entries
        self.is_summand = False  # in Σ x y
        self._preview = preview

    # The parts of the grammar that call one another

    @abstractmethod
    def sum(self) -> Reading: ...

    @abstractmethod
    def product(self, left: Parsed | None = None, start: int = 0) -> Reading: ...

    @abstractmethod
    def factor(self) -> Reading: ...

    @abstractmethod
    def atom(self) -> Reading: ...

    @abstractmethod
    def postfix(self, value: Parsed, start: int) -> Reading: ...

    def run(self, reading: Reading) -> Any:
        stack, value = [reading], None
        while stack:
            try:
                stack.append(stack[-1].send(value))
                value = None
            except StopIteration as finished:
                stack.pop()
                value = finished.value
            if len(stack) > _FRAMES_PER_BRACKET * DEEPEST_NESTING:
                raise too_deep(self.source, self.at)
        return value

    # Tokens

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    @property
    def last(self) -> Token:
        return self.tokens[self.at - 1]

    def peek(self, ahead: int) -> Token:
        return self.tokens[self.at + ahead]

    def take(self) -> Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, kind: str) -> bool:
        found = self.tokens[self.at].kind == kind
        self.at += found
        return found

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            raise self.unexpected()

    def starts_factor(self) -> bool:
        kind = self.tokens[self.at].kind
        return kind in _FACTOR_STARTS or (kind in ("|", "‖") and kind not in self.open_bars[-1:])

    def remove(self, at: int) -> None:
        """Take out a token that has been read ahead of its turn."""
        token = self.tokens.pop(at)
        before = self.tokens[at - 1]
        self.tokens[at - 1] = replace(before, advance=before.advance + token.advance, size=before.size + token.advance)

    def closing(self, opening: int) -> int:
        """The place of the bracket that closes this one."""
        depth, at = 1, opening
        while depth:
            at += 1
            depth += (self.tokens[at].kind in CLOSERS) - (self.tokens[at].kind in CLOSING)
        return at

    def outermost(self, start: int) -> Iterator[int]:
        """The places from `start` to the end of its bracket, without what stands in further brackets."""
        at = start
        while (kind := self.tokens[at].kind) not in CLOSING and kind != "end":
            yield at
            at = (self.closing(at) if kind in CLOSERS else at) + 1

    # Operands

    def lone(self, followers: frozenset[str] = AFTER_A_TERM) -> Operand | None:
        """A number or a variable to which nothing is attached, without the way down through the grammar."""
        token = self.tokens[self.at]
        value = token.literal or self.words.values.get(token.key)
        if value is None or self.tokens[self.at + 1].kind not in followers:
            return None
        self.at += 1
        return value

    def operand(self, parsed: Parsed, depth: int = 0) -> Operand:
        """Square brackets around one thing only group it, unless they are a row of a matrix."""
        if isinstance(parsed, tuple):
            raise self.error("Numbers in round brackets serve only as a setting. A vector is [1, 2].", self.at - 1)
        if not isinstance(parsed, list):
            return parsed
        while not depth and len(parsed) == 1 and isinstance(parsed[0], list) and len(parsed[0]) == 1:
            parsed = parsed[0]
        if len(parsed) == 1 and not depth and not isinstance(parsed[0], list):
            return self.operand(parsed[0])
        if depth > MOST_AXES or not parsed:
            raise self.error(f"A typed tensor has at least one entry, and at most {MOST_AXES} axes.", self.at - 1)
        items = [self.operand(item, depth + 1) for item in parsed]
        return self.formula.emit(RULES["stack"], items, *self._place_of(parsed, depth), "[")

    def _place_of(self, items: list[Any], depth: int) -> tuple[int, int]:
        """The square brackets that held these items, for a message."""
        opening = None if depth else next((at for at, x in reversed(self.squares.items()) if x is items), None)
        return (self.at - 1, self.at) if opening is None else (opening, self.closing(opening) + 1)

    def emit(
        self, name: str, operands: Sequence[Any], start: int, sign: str = "", settings: Settings = NO_SETTINGS
    ) -> Operand:
        for operand in operands:
            if type(operand) is not int and type(operand) is not Literal:
                operands = list(map(self.operand, operands))
                break
        return self.formula.emit(RULES[name], operands, start, self.at, "" if self.is_entrywise else sign, settings)

    def numbers(self, operand: Operand) -> Any:
        """An operand's value. Asking runs what has been read so far, so only rare forms do."""
        return shaped(operand.value, operand.shape) if isinstance(operand, Literal) else self._preview.value(operand)

    def shape(self, operand: Operand) -> Shape:
        return () if self.is_entrywise else getattr(self.numbers(operand), "shape", ())

    def is_mask(self, operand: Operand) -> bool:
        """Whether it comes from a comparison, or was given as True and False."""
        return isinstance(operand, int) and self._preview.is_mask(operand)

    # Messages

    def text(self, start: int, end: int | None = None) -> str:
        return self.source.between(start, self.at if end is None else end)

    def error(self, message: str, start: int) -> ExprgradError:
        return self.source.error(message, start, max(self.at, start + 1))

    def ambiguous(self, why: str, start: int, readings: Sequence[str]) -> ExprgradError:
        return self.source.ambiguous(why, start, self.at, readings)

    def note(self, start: int, reading: str, end: int | None = None) -> None:
        """Say how a form was read, where others would read it differently. Once is enough."""
        if reading not in self.formula.notes:
            self.formula.notes[reading] = f"{self.text(start, end)} is read as {reading}."

    def unexpected(self) -> ExprgradError:
        token, before, after = self.next, self.last, self.peek(1)
        if token.kind == "," and before.kind == after.kind == "number":
            left, right = before.text, after.text
            readings = [f"{left}.{right}", *[left + right] * (len(right) == 3), f"[{left}, {right}] for a vector"]
            return self.source.ambiguous("this may be a decimal comma", self.at - 1, self.at + 2, readings)
        hints = {
            ",": "A comma parts the arguments of a function, or the entries of a vector such as [x, y].",
            "=": "Only a name, or f(x, y), can stand on the left of =. Put ; between statements.",
            "over": "Write \\frac{a}{b}.",
            **dict.fromkeys(COMPARISONS, "One comparison stands in brackets, or in where(...)."),
        }
        hint = hints.get(token.kind, "An operator or a closing bracket should come here.")
        return self.error(f"Unexpected {token.text.strip() or 'end'} here. {hint}", self.at)
