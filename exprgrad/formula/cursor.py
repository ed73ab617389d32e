"""The parser's place among the tokens, and the moves that all its parts share."""

from collections.abc import Generator, Sequence
from typing import Any

from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Operand
from exprgrad.core.rules import RULES
from exprgrad.core.terms import NO_SETTINGS, Settings
from exprgrad.formula.parsed import ParsedFormula
from exprgrad.formula.tokens import DEEPEST_NESTING, Token, tokenize, too_deep
from exprgrad.formula.words import Vocabulary

Parsed = Operand | list[Any]  # a list is what stood in square brackets: a group, a vector, or an argument
Reading = Generator[Any, Any, Any]

_FACTOR_STARTS = {"number", "name", "(", "[", "{", "frac", "sqrt", "√", "∞", "⟨|", "⟨‖"}
_FRAMES_PER_BRACKET = 10
_DEEPEST_LIST = 8


class Cursor:
    def __init__(self, program: ParsedFormula, words: Vocabulary) -> None:
        self.program, self.source, self.words = program, program.source, words
        self._ahead = tokenize(self.source, words.is_variable)[::-1]  # a stack, so that a word can be split in place
        self.next = self._ahead[-1]
        self.last = Token("newline", "", 0, 0)
        self.open_bars: list[str] = []
        self.operand_after_bar: Token | None = None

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
                raise too_deep(self.source, self.next)
        return value

    def peek(self, ahead: int) -> Token:
        return self._ahead[~ahead] if ahead < len(self._ahead) else self._ahead[0]

    def take(self) -> Token:
        self.last = self.next
        if len(self._ahead) > 1:
            self._ahead.pop()
            self.next = self._ahead[-1]
        return self.last

    def accept(self, kind: str) -> bool:
        return self.next.kind == kind and bool(self.take())

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            raise self.unexpected()

    def replace(self, ahead: int, tokens: Sequence[Token]) -> None:
        at = len(self._ahead) - 1 - ahead
        self._ahead[at : at + 1] = tokens[::-1]
        self.next = self._ahead[-1]

    def resolve(self, ahead: int, in_exponent: bool = False) -> None:
        """If that token is an unknown word, split it into known ones or refuse it."""
        token = self.peek(ahead)
        if token.kind == "name" and not self.words.knows(token):
            self.replace(ahead, self.words.split(token, self.peek(ahead + 1), in_exponent))

    def following_operand(self) -> Token:
        """The next token, on the next line if this one ended with an operator."""
        while self.next.kind == "newline":
            self.take()
        return self.next

    def starts_factor(self) -> bool:
        kind = self.next.kind
        return kind in _FACTOR_STARTS or (kind in ("|", "‖") and kind not in self.open_bars[-1:])

    def text(self, start: int, end: int | None = None) -> str:
        return self.source.between(start, self.last.end if end is None else end)

    def operand(self, parsed: Parsed, depth: int = 0) -> Operand:
        """Square brackets around one thing only group it, unless they are a row of a matrix."""
        if not isinstance(parsed, list):
            return parsed
        while not depth and len(parsed) == 1 and isinstance(parsed[0], list) and len(parsed[0]) == 1:
            parsed = parsed[0]
        if len(parsed) == 1 and not depth and not isinstance(parsed[0], list):
            return parsed[0]
        if depth > _DEEPEST_LIST:
            raise self.source.error(f"A typed tensor has at most {_DEEPEST_LIST} axes.", self.last.start, self.last.end)
        items = [self.operand(item, depth + 1) for item in parsed]
        return self.program.emit(RULES["stack"], items, self.last.start, self.last.end)

    def emit(
        self, name: str, operands: Sequence[Parsed], start: int, sign: str = "", settings: Settings = NO_SETTINGS
    ) -> Operand:
        flat: Any = list(map(self.operand, operands)) if list in map(type, operands) else operands
        return self.program.emit(RULES[name], flat, start, self.last.end, sign, settings)

    def ambiguous(self, why: str, start: int, readings: Sequence[str]) -> ExprgradError:
        return self.source.ambiguous(why, start, self.last.end, readings)

    def unexpected(self) -> ExprgradError:
        token, before, after = self.next, self.last, self.peek(1)
        if token.kind == "," and before.kind == after.kind == "number":
            left, right = before.text, after.text
            readings = [f"{left}.{right}", *[left + right] * (len(right) == 3), f"[{left}, {right}] for a vector"]
            return self.source.ambiguous("this may be a decimal comma", before.start, after.end, readings)
        hints = {
            ",": "A comma parts the arguments of a function, or the entries of a vector such as [x, y].",
            "=": "Only a name, or f(x, y), can stand on the left of =. Put ; between statements.",
            **dict.fromkeys(("<", ">", "<=", ">=", "==", "!="), "A comparison stands in brackets, or in where(...)."),
        }
        hint = hints.get(token.kind, "An operator or a closing bracket should come here.")
        return self.source.error(f"Unexpected {token.text.strip() or 'end'} here. {hint}", token.start, token.end)
