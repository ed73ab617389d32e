"""The grammar of a call: f(a, b, dim=0), sin x, sin²x and x.sum()."""

from typing import Any

import numpy as np

from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import RESERVED, RULES, Rule
from exprgrad.core.values import frozen
from exprgrad.formula.grammar.brackets import WORDS, Brackets
from exprgrad.formula.grammar.cursor import Parsed, Reading
from exprgrad.formula.layout import CLOSERS
from exprgrad.formula.libraries import METHODS, as_in_library

_MAKERS = ("tensor", "array", "arange", "range", "len")
_LONGEST_RANGE = 1_000_000
_WITH_AXES = ("torch", "method", "np", "numpy", "jnp")  # where max(x, 0) names an axis
_AFTER_AN_ARGUMENT = frozenset(",)")


class _Number(float):
    """A literal on its way through a signature, which may take it as an operand or as a setting."""

    literal: Literal


class _Step:
    """A step on the same way. Its position must not pass for a number."""

    def __init__(self, position: int) -> None:
        self.position = position


class Calls(Brackets):
    def call(self, rule: Rule) -> Reading:
        """The name comes next."""
        name, tokens = self.at, self.tokens
        self.at += 1
        is_plain = rule.arity == 1 and not (rule.signature or tokens[name].library or self.source.is_spreadsheet)
        if is_plain and tokens[self.at].kind == "(" and not tokens[self.at].gap and tokens[name].text != "LOG":
            args, keywords = yield from self._arguments()
            if len(args) == 1 and type(args[0]) is int and not keywords:  # the usual call needs no signature
                return self.emit(rule.key, args, name)
            return self.apply(rule, name, name, args, keywords)
        exponent = (yield from self._exponent(rule, name)) if self.next.kind == "^" else None
        opening = self.at
        if self.next.kind in ("(", "{") or (self.next.kind == "[" and rule.elementwise and not self.next.is_command):
            if self.next.kind == "[":
                self.matlab_row(opening)
            value = self.apply(rule, name, name, *(yield from self._arguments()))
            if tokens[opening].kind == "{" and self.next.kind == "^":  # LaTeX shows no braces: this looks like sin x²
                yield self.after_bare_argument(name, opening + 1, self.at - 1)
            elif tokens[opening].gap.isspace() and self.next.text == "^" and not self.source.is_latex:
                self.note(name, "the function first, and then the power")
        else:
            value = self.apply(rule, name, name, [(yield self._bare_argument(name))], {})
        return value if exponent is None else self.emit("power", [value, exponent], name)

    def method(self, value: Parsed, start: int) -> Reading:
        """x.sum(0). The dot comes next."""
        name, self.at = self.at + 1, self.at + 2
        word = self.tokens[name].text
        rule = RULES.get(METHODS.get(word, "")) or self.words.function(self.tokens[name])
        if word in ("float", "double") and self.peek(1).kind == ")":  # every number is one already
            self.at += 2
            return value
        if rule is None:
            raise self.words.unknown(name)
        args, keywords = yield from self._arguments()
        at = min(len(args), rule.name == "where")  # x.where(test, y) is where(test, x, y)
        if rule.name == "where" and "condition" in keywords:
            return self.apply(rule, start, name, [], {"input": _passed(value), **keywords})
        return self.apply(rule, start, name, [*args[:at], value, *args[at:]], keywords)

    def other_call(self) -> Reading | None:
        """A word before a bracket that is no function: what makes a constant, or an operation that only rules use."""
        word = self.next.text
        if self.peek(1).kind != "(":
            return None
        if word in _MAKERS:
            return self._constant_tensor(word)
        return self._internal_call(RULES[word]) if word in RULES and not self.next.library else None

    def _constant_tensor(self, word: str) -> Reading:
        """tensor([1]) keeps its brackets, which by themselves would only group. len and range count."""
        name, self.at = self.at, self.at + 1
        args, keywords = yield from self._arguments()
        if len(args) != 1 or keywords or not isinstance(args[0], int | Literal | list) or isinstance(args[0], bool):
            raise self.error(f"{word} takes one operand here.", name)
        if args[0] == [] and word in ("tensor", "array"):
            return Literal(frozen(np.zeros(0)), (0,))
        value = self.operand(args[0], depth=1)
        if word in ("tensor", "array"):
            return value
        numbers = self.numbers(value)
        if word == "len" and np.ndim(numbers):
            return Literal(float(len(numbers)))
        if word == "len" or np.ndim(numbers) or numbers % 1 or not 0 < numbers <= _LONGEST_RANGE:
            raise self.error("len takes a vector or a matrix, and range a whole number from 1 to a million.", name)
        return Literal(frozen(np.arange(float(numbers))), (int(numbers),))

    def _internal_call(self, rule: Rule) -> Reading:
        """Operands by position and settings by keyword, as `t.formula` writes them."""
        name, self.at = self.at, self.at + 1
        args, keywords = yield from self._arguments(may_have_key=True)
        is_operand = (isinstance(arg, int | Literal | list) and not isinstance(arg, bool) for arg in args)
        has_computed_setting = any(isinstance(value, _Step | Literal) for value in keywords.values())
        if not args or has_computed_setting or not all(is_operand) or (rule.elementwise and len(args) != rule.arity):
            raise self.error(f"{rule.name} cannot be called like this.", name)
        return self.emit(rule.key, args, name, settings={key: _setting(x) for key, x in keywords.items()})

    def _exponent(self, rule: Rule, name: int) -> Reading:
        """The 2 of sin²x."""
        caret, self.at = self.at, self.at + 1
        negative = self.accept("-")
        exponent = self.operand((yield self.atom()))
        is_number = isinstance(exponent, Literal) and not exponent.shape
        is_derivative = self.tokens[caret + 1].kind == "{" and self.tokens[caret + 2].kind == "("  # sin^{(2)}
        if is_number and not negative and not is_derivative and self.numbers(exponent) > 0:
            return exponent
        inverse = {"exp": "ln", "ln": "exp"}.get(rule.name) or (f"arc{rule.name}" if f"a{rule.name}" in RULES else None)
        readings = [f"{rule.name}(x)^({self.text(caret + 1) if self.tokens[caret + 1].advance else '-1'})"]
        if inverse and is_number and abs(self.numbers(exponent)) == 1:
            readings = [f"{inverse}(x)", f"1/{rule.name}(x)"]
        raise self.ambiguous("it may be an inverse function or a power", name, readings)

    def _bare_argument(self, name: int) -> Reading:
        """One atom, provided that nothing follows which could belong to it."""
        first = self.at
        negative = self.accept("-")
        if not self.starts_factor() and self.next.kind not in ("|", "‖"):
            word = self.tokens[name].text
            raise self.source.error(f"{word} is a function and needs an argument, as in {word}(x).", name, name + 1)
        if self.is_subscript(self.at):
            raise self.words.unknown(self.at)
        value = yield self.postfix((yield self.atom()), first)
        yield self.after_bare_argument(name, first, self.at)
        return self.emit("negate", [value], first) if negative else value

    def _arguments(self, may_have_key: bool = False) -> Reading:
        closing = CLOSERS[self.take().kind]
        outer, self.open_bars, self.is_summand = (self.open_bars, self.is_summand), [], False
        args: list[Any] = []
        keywords: dict[str, Any] = {}
        tokens = self.tokens
        while tokens[self.at].kind != closing:
            if tokens[self.at + 1].kind == "=" and self.next.kind == "name":
                keyword, self.at = self.next.text, self.at + 2
                if keyword in keywords:
                    raise self.error(f"{keyword} is given twice.", self.at - 2)
                if may_have_key and keyword == "key" and self.next.kind == "[":
                    keywords[keyword] = yield from self.key(args)
                else:
                    keywords[keyword] = _passed((yield from self._argument(is_setting=True)))
            elif (lone := self.lone(_AFTER_AN_ARGUMENT)) is not None:
                args.append(lone)
            else:
                args.append((yield from self._argument(is_setting=False)))
            if not self.accept(","):
                break
        self.expect(closing)
        self.open_bars, self.is_summand = outer
        return args, keywords

    def _argument(self, is_setting: bool) -> Reading:
        """An expression, or what only a setting can be: a string, True, False, None or a tuple."""
        token = self.next
        if token.kind == "string":
            return self.take().text
        if token.kind == "name" and self.peek(1).kind in (",", ")") and not token.library:
            is_free = not self.words.is_variable(token.key) and self.words.constant(token) is None
            is_word = self.peek(-2).text in ("reduction", "mode", "padding") or token.text.isalpha()
            if is_free and (token.text in WORDS or (is_setting and is_word and len(token.text) > 2)):
                self.at += 1
                return WORDS.get(token.text, token.text)
        if token.kind == "(" and self._is_tuple():
            args, _ = yield self._arguments()
            return tuple(args)
        return (yield from self.item())

    def _is_tuple(self) -> bool:
        return self.peek(1).kind == ")" or any(self.tokens[at].kind == "," for at in self.outermost(self.at + 1))

    def apply(self, rule: Rule, start: int, name: int, args: list[Any], keywords: dict[str, Any]) -> Operand:
        """The call as PyTorch would take it, or the library that it names."""
        token = self.tokens[name]
        library = token.library or ("method" if name != start else "spreadsheet" if self.source.is_spreadsheet else "")
        if rule.name == "ln" and len(args) == 2:
            readings = ["ln(a)/ln(b) for the logarithm of a to the base b", "ln(b)/ln(a)", "log2(x)", "log10(x)"]
            raise self.ambiguous("systems disagree on which argument is the base", start, readings)
        if token.text == "LOG" and not library:
            self.note(start, "the natural logarithm. A spreadsheet's LOG is log10")
        if rule.name in ("max", "min") and token.text.lower() == rule.name:
            if len(args) > 1 and isinstance(args[1], Literal) and library in _WITH_AXES:
                if not (args[1].shape or self.shape(self.operand(args[0]))) or len(args) > 2:
                    readings = [f"{rule.name}(a, b) for two operands", f"{rule.name}(a, dim=0)"]
                    raise self.ambiguous("in numpy and PyTorch the number is an axis", start, readings)
                args, keywords = (
                    (args, keywords) if args[1].shape else (args[:1], {"dim": _passed(args[1]), **keywords})
                )
            while len(args) > 2 and not keywords:
                args = [self.apply(rule, start, name, args[:2], {}), *args[2:]]
        try:
            passed = list(map(_passed, args))
            rule = rule.for_call(passed, keywords)
            if library:
                passed, keywords = as_in_library(library, token.text, rule, passed, keywords)
            if rule.elementwise and not rule.signature and len(args) > rule.arity:
                raise TypeError(f"it takes {rule.arity} argument{'s' * (rule.arity > 1)}, and a comma parts arguments")
            operands, settings = rule.bind(passed, keywords)
            sign = f"{library}.{token.text}" + "()" * (len(args) == 1 and not keywords)
            return self.emit(rule.key, list(map(_received, operands)), start, sign, settings)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            reason = str(error).partition("() ")[2] or str(error)
            raise self.error(f"{token.text} cannot be called like this: {reason}.", start) from None

    def is_also_function(self) -> bool:
        """Whether the variable that comes next, before a bracket, has a function's name."""
        token = self.next
        return bool(self.words.function(token)) and (token.key in RESERVED or token.key.lower() in RESERVED)


def _passed(parsed: Any) -> Any:
    if isinstance(parsed, list | tuple):
        return type(parsed)(map(_passed, parsed))
    if type(parsed) is int:
        return _Step(parsed)
    if not isinstance(parsed, Literal) or parsed.shape:
        return parsed
    number = _Number(parsed.value)
    number.literal = parsed
    return number


def _received(operand: Any) -> Parsed:
    if isinstance(operand, list):
        return [_received(item) for item in operand]
    if isinstance(operand, _Step | _Number):
        return operand.position if isinstance(operand, _Step) else operand.literal
    if isinstance(operand, Literal):
        return operand
    if isinstance(operand, float) or type(operand) is int:  # a default of the signature's own
        return Literal(float(operand))
    raise TypeError("an operand must be a number, a name or an expression")


def _setting(passed: Any) -> Any:
    if isinstance(passed, list | tuple):
        return tuple(map(_setting, passed))
    return passed if not isinstance(passed, _Number) else int(passed) if passed.is_integer() else float(passed)
