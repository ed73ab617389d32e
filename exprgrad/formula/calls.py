"""The grammar of a call: f(a, b, dim=0), sin x, sin²x and x.sum()."""

from abc import ABC, abstractmethod
from typing import Any

from exprgrad.core.names import canonical
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import RULES, Rule
from exprgrad.formula.cursor import Cursor, Parsed, Reading
from exprgrad.formula.tokens import CLOSERS, Token

_SETTING_WORDS = {"True": True, "False": False, "None": None, "mean": "mean", "sum": "sum", "none": "none"}


class _Number(float):
    """A literal on its way through a signature, which may take it as an operand or as a setting."""

    literal: Literal


class _Step:
    """A step on the same way. Its position must not pass for a number."""

    def __init__(self, position: int) -> None:
        self.position = position


class Calls(Cursor, ABC):
    @abstractmethod
    def comparison(self) -> Reading: ...

    @abstractmethod
    def power(self) -> Reading: ...

    @abstractmethod
    def signed(self) -> Reading: ...

    @abstractmethod
    def atom(self) -> Reading: ...

    def called(self, name: Token) -> Rule | None:
        """The function that the name just taken calls, or None if it is a value."""
        rule = self.words.function(name)
        if name.library or not self.words.is_variable(name.text):
            return rule
        if self.next.kind == "(" and canonical(name.text) in self.words.defined_as_functions:
            message = (
                f"{name.text}(...) = only names a result, so it cannot be called. Write {name.text} for that result."
            )
            raise self.source.error(message, name.start, self.next.end)
        if self.next.kind == "(" and rule:
            function = rule.name if rule.name != name.text else f"torch.{rule.name}"
            raise self.ambiguous(
                "it is both a variable and a function", name.start, [f"{name.text}*(...)", f"{function}(...)"]
            )
        return None

    def call(self, rule: Rule, name: Token) -> Reading:
        exponent = (yield self._exponent(rule, name)) if self.next.kind == "^" else None
        if self.next.kind in ("(", "[", "{") and not (self.next.kind == "[" and not rule.elementwise):
            opening = self.next
            value = self._apply(rule, name, *(yield self._arguments()))
            if opening.kind == "{" and self.next.kind == "^":  # LaTeX shows no braces, so this looks like sin x²
                yield self._refuse_run_on(name, opening.end, self.last.start)
        else:
            value = self._apply(rule, name, [(yield self._bare_argument(name))], {})
        return value if exponent is None else self.emit("power", [value, exponent], name.start)

    def method(self, value: Parsed, start: int) -> Reading:
        self.take()
        name = self.take()
        if (rule := self.words.function(name)) is None:
            raise self.words.unknown(name, self.next, [])
        args, keywords = yield self._arguments()
        return self._apply(rule, name._replace(start=start, library=True), [value, *args], keywords)

    def _exponent(self, rule: Rule, name: Token) -> Reading:
        """The 2 of sin²x."""
        caret = self.take()
        negative = self.accept("-")
        exponent = self.operand((yield self.atom()))
        if not negative and isinstance(exponent, Literal) and not exponent.shape and exponent.value > 0:
            return exponent
        inverse = {"exp": "ln", "ln": "exp"}.get(rule.name) or (f"arc{rule.name}" if f"a{rule.name}" in RULES else None)
        readings = [f"{rule.name}(x)^({self.text(caret.end) if caret.end < self.last.end else '-1'})"]
        if inverse and isinstance(exponent, Literal) and not exponent.shape and abs(exponent.value) == 1:
            readings = [f"{inverse}(x)", f"1/{rule.name}(x)"]
        raise self.ambiguous("it may be an inverse function or a power", name.start, readings)

    def _bare_argument(self, name: Token) -> Reading:
        """One atom, provided that nothing follows which could belong to it."""
        first = self.next
        negative = self.accept("-")
        if not self.starts_factor() and self.next.kind not in ("|", "‖"):
            message = f"{name.text} is a function and needs an argument, as in {name.text}(x)."
            raise self.source.error(message, name.start, name.end)
        value = yield self.atom()
        after = self.peek(1)
        # Nobody reads sin x · cos x as sin(x · cos x).
        function_follows = after.kind == "√" or (after.kind == "name" and self.words.function(after))
        is_times = self.next.kind in ("*", "·", "×", "⊙", "@")
        if self.next.kind in ("^", "/") or self.starts_factor() or (is_times and not function_follows):
            yield self._refuse_run_on(name, first.start, self.last.end)
        return self.emit("negate", [value], first.start) if negative else value

    def _refuse_run_on(self, name: Token, start: int, end: int) -> Reading:
        function, argument = self.text(name.start, start).rstrip("{"), self.text(start, end)
        sign = "*" if self.starts_factor() else self.take().kind
        first = self.next
        sign = "" if first.start == self.last.start else sign  # a superscript is its own sign
        yield self.signed()
        rest = self.text(first.start)
        readings = [f"{function}({argument}){sign}{rest}", f"{function}({argument}{sign}{rest})"]
        raise self.ambiguous("it is not clear where the argument ends", name.start, readings)

    def _arguments(self) -> Reading:
        closing = CLOSERS[self.take().kind]
        outer_bars, self.open_bars = self.open_bars, []
        args, keywords = [], {}
        while self.next.kind != closing:
            if self.next.kind == "name" and self.peek(1).kind == "=":
                keyword = self.take().text
                self.take()
                is_word = self.next.kind == "string" or (
                    self.next.text in _SETTING_WORDS and self.peek(1).kind in (",", closing)
                )
                keywords[keyword] = (
                    _SETTING_WORDS.get(self.take().text, "") if is_word else _passed((yield self.comparison()))
                )
            else:
                args.append((yield self.comparison()))
            if not self.accept(","):
                break
        self.expect(closing)
        self.open_bars = outer_bars
        return args, keywords

    def _apply(self, rule: Rule, name: Token, args: list[Parsed], keywords: dict[str, Any]) -> Operand:
        if rule.name == "ln" and len(args) == 2:
            readings = ["ln(a)/ln(b) for the logarithm of a to the base b", "ln(b)/ln(a)", "log2(x)", "log10(x)"]
            raise self.ambiguous("systems disagree on which argument is the base", name.start, readings)
        if rule.name in ("max", "min") and not keywords:
            is_axis = len(args) == 2 and isinstance(args[1], Literal) and name.text.lower() == rule.name
            if is_axis and name.library:
                readings = [f"{rule.name}(a, b) for two operands", "a Python function for an axis"]
                raise self.ambiguous("in numpy and PyTorch the number is an axis", name.start, readings)
            while len(args) > 2:
                args = [self.emit(rule.name, args[:2], name.start), *args[2:]]
        rule = rule.for_call(args, keywords)
        try:
            if rule.elementwise and not rule.signature and len(args) > rule.arity:
                raise TypeError(f"it takes {rule.arity} argument{'s' * (rule.arity > 1)}, and a comma parts arguments")
            operands, settings = rule.bind([_passed(arg) for arg in args], keywords)
            return self.emit(rule.key, [_received(operand) for operand in operands], name.start, settings=settings)
        except (TypeError, RecursionError) as error:
            reason = str(error).partition("() ")[2] or str(error)
            raise self.source.error(
                f"{name.text} cannot be called like this: {reason}.", name.start, self.last.end
            ) from None


def _passed(parsed: Parsed) -> Any:
    if isinstance(parsed, list):
        return [_passed(item) for item in parsed]
    if isinstance(parsed, int):
        return _Step(parsed)
    if parsed.shape:
        return parsed
    number = _Number(parsed.value)
    number.literal = parsed
    return number


def _received(operand: Any) -> Parsed:
    if isinstance(operand, list):
        return [_received(item) for item in operand]
    if isinstance(operand, _Step | _Number):
        return operand.position if isinstance(operand, _Step) else operand.literal
    if isinstance(operand, float | Literal):
        return Literal(operand) if isinstance(operand, float) else operand
    raise TypeError("an operand must be a number, a name or an expression")
