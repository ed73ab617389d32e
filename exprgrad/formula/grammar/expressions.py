"""The grammar of an expression. Each method below reads one line of it:

    sum      product {(+ | -) product}
    product  factor {[* | / | @] factor}
    factor   {+ | -} atom postfix [^ factor]
    postfix  {.T | ' | .method(...) | [index]}
    atom     number | name | call | (...) | [...] | |...| | \\frac | \\sqrt | √ | Σ

A parser generator fits badly here. What a word means depends on which names have values, and a
form with two readings must be refused with both spelled out, not resolved by a precedence.

The methods are generators. `yield from` is a call to a line further down. `yield self.sum()` goes back up, so
`run` makes that call on a stack of its own, and deep brackets cannot overflow Python's.
"""

import math
from abc import abstractmethod
from dataclasses import replace

from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import RESERVED, RULES
from exprgrad.formula.grammar.cursor import AFTER_A_TERM, Parsed, Reading
from exprgrad.formula.grammar.sums import Sums
from exprgrad.formula.words import E

_PRODUCTS = {**dict.fromkeys(("*", "·", "×", "⊙", ".*"), "multiply"), "/": "divide", "@": "matmul"}
_AFTER_A_FACTOR = AFTER_A_TERM | set(_PRODUCTS)
_POSTFIXES = frozenset([".", "'", "[", "^"])
_PYTHON_LISTS = "entry by entry, where Python would join or repeat lists"


class Expressions(Sums):
    results: dict[str, list[str]]  # f(x, y) = ... names a result: the keys of its arguments, by its own

    def sum(self) -> Reading:
        tokens, start = self.tokens, self.at
        total, name = None, ""
        while True:
            first = self.at
            term = self.lone(_AFTER_A_FACTOR)
            if term is None:
                term = yield from self.factor()
            if tokens[self.at].kind not in AFTER_A_TERM:
                term = yield from self.product(term, first)
            if type(term) is list and type(total) is list and name == "plus" and len(term) > 1 and len(total) > 1:
                self.note(start, _PYTHON_LISTS)
            total = term if total is None else self.emit(name, (total, term), start)
            kind = tokens[self.at].kind
            if kind != "+" and kind != "-":
                return total
            name = "plus" if kind == "+" else "minus"
            self.at += 1

    def product(self, left: Parsed | None = None, start: int = 0) -> Reading:
        """`left` is the first factor, if that has been read, from `start`."""
        tokens = self.tokens
        if left is None:
            start = self.at
            left = yield from self.factor()
        latest, previous, slash = left, start, None  # the latest factor, its start, and the / before it if it divides
        open_sum = None  # where a call Σ(...) among the factors starts
        while (kind := tokens[self.at].kind) not in AFTER_A_TERM:
            if tokens[previous].kind == "Σ" or (tokens[previous].kind == "-" and tokens[previous + 1].kind == "Σ"):
                open_sum = previous + (tokens[previous].kind == "-")
            if kind in _PRODUCTS:
                sign = tokens[self.at]
                slash = self.at if kind == "/" else None
                self.at += 1
                first = self.at
                right = self.lone(_AFTER_A_FACTOR)
                if right is None:
                    right = yield from self.factor()
                if type(left) is list or type(right) is list:
                    self._note_python_list(left, right, start, first)
                if open_sum is not None:
                    self._check_factor_after_sum(right, open_sum)
                left = self.emit(_PRODUCTS[kind], (left, right), start, sign.text if kind in "*/" else kind)
            elif self.starts_factor() and not ("quad" in tokens[self.at].gap and self.starts_statement()):
                first = self.at
                self.before_juxtaposition(start)
                right = yield from self.factor()
                if slash is not None:
                    self.after_divisor(start, slash, first)
                if open_sum is not None:
                    self._check_factor_after_sum(right, open_sum)
                self.after_juxtaposition(latest, right, previous, first)
                left, slash = self.emit("multiply", (left, right), start, "Σ" if self.is_summand else " "), None
            else:
                break
            latest, previous = right, first
        return left

    @abstractmethod
    def starts_statement(self) -> bool: ...

    def _note_python_list(self, left: Parsed, right: Parsed, start: int, first: int) -> None:
        for items, number in ((left, right), (right, left)):
            is_whole = isinstance(number, Literal) and not number.shape and number.value % 1 == 0
            if isinstance(items, list) and len(items) > 1 and is_whole and self.tokens[first - 1].text == "*":
                self.note(start, _PYTHON_LISTS)

    def _check_factor_after_sum(self, factor: Parsed, sign: int) -> None:
        """Σ(u)*2 is the same wherever the sum ends, and Σ(u)*v is not."""
        if self.shape(self.operand(factor)):
            end = self.closing(sign + 1) + 1
            total, rest = self.text(sign + 1, end), " " * self.tokens[end].spaced + self.text(end)
            raise self.ambiguous(
                "it is not clear where the sum ends", sign, [f"sum{total}{rest}", f"sum({total}{rest})"]
            )

    def factor(self) -> Reading:
        tokens, first = self.tokens, self.at
        while tokens[self.at].kind in ("+", "-", "newline"):  # a line that ends with a sign goes on
            self.at += 1
        start = self.at
        value = yield from self.atom()
        if tokens[self.at].kind in _POSTFIXES:
            value = yield from self.postfix(value, start)
        if tokens[self.at].kind == "^":
            value = yield from self._power(value, start, first)
        for sign in range(start - 1, first - 1, -1):
            value = self.emit("negate", (value,), sign) if tokens[sign].kind == "-" else value
        return value

    def _power(self, base: Parsed, start: int, first_sign: int) -> Reading:
        caret, self.at = self.at, self.at + 1
        exponent = self.lone(AFTER_A_TERM)
        if exponent is None:
            if self.next.kind == "{" and self.tokens[self.closing(self.at) + 1].kind != "^":
                exponent = yield self.group()  # LaTeX's braces end it
            else:
                exponent = yield self.factor()
                yield from self.after_exponent(base, start, caret)
        if self.source.is_spreadsheet and self.tokens[start - 1].kind == "-" and first_sign < start:
            base_text, power = self.text(start, caret), self.text(caret)
            readings = [f"-({base_text}{power})", f"(-{base_text}){power}"]
            raise self.ambiguous("a spreadsheet takes the minus before the power", start - 1, readings)
        if base is E:
            return self.emit("exp", (exponent,), start, self.tokens[caret].text)
        sign = self.tokens[caret].text + "{" * (self.tokens[caret + 1].kind == "{")
        return self.emit("power", (base, exponent), start, sign)

    def postfix(self, value: Parsed, start: int) -> Reading:
        while True:
            token, word = self.next, self.peek(1)
            if token.kind == "^" and (length := self._transpose_length()):
                self.at += length
                value = self.emit("transpose", [value], start, "^T")
            elif token.kind == "'" and not token.spaced:
                self.at += 1
                if not self.shape(value := self.operand(value)) or self.next.kind == "(":
                    raise self.error("Write the function itself, not its derivative, and x^T for a transpose.", start)
                if not self.source.is_matlab:
                    self.note(start, "a transpose")
                value = self.emit("transpose", [value], start, "^T")
            elif token.kind == "[" and self.at_index(value):
                operands = [self.operand(value)]
                self._check_not_pair(operands[0], start)
                key = yield self.key(operands)
                value = self.emit("index", operands, start, settings={"key": key})
            elif token.kind != "." or word.kind != "name":
                return value
            elif word.text in ("T", "mT"):
                self.at += 2
                value = self.emit("transpose", [value], start, "." + word.text)
            elif self.peek(2).kind == "(":
                value = yield self.method(value, start)
            elif word.text == "values" and self._is_pair(value):
                self.at += 2
            elif word.text == "shape" and self.peek(2).kind == "[":
                self.at += 2
                value = self._size(value, (yield self.key([0])), start)
            else:
                return value

    def _is_pair(self, value: Parsed) -> bool:
        """In PyTorch, X.max(1) gives the values and their places."""
        made = self.formula.operations[value] if isinstance(value, int) else None
        is_extreme = made and made.rule.name in ("max_entry", "min_entry") and "dim" in made.settings
        return bool(made and is_extreme and made.end == self.at and made.sign.startswith(("torch.", "method.")))

    def _check_not_pair(self, value: Operand, start: int) -> None:
        if self._is_pair(value):
            readings = [f"{self.text(start)}.values", "max(X, dim=1)[0] for the first of them"]
            raise self.ambiguous("with [0] after it, PyTorch means all the values and numpy the first", start, readings)

    def _size(self, value: Parsed, key: tuple[object, ...], start: int) -> Literal:
        shape = self.shape(self.operand(value))
        if len(key) != 1 or not isinstance(key[0], int) or not -len(shape) <= key[0] < len(shape):
            raise self.error(f"This shape has {len(shape)} axes, and takes the number of one.", start)
        return Literal(float(shape[key[0]]))

    def _transpose_length(self) -> int:
        """The tokens of ^T or ^{T}, unless T is a variable."""
        is_braced = self.peek(1).kind == "{" and self.peek(3).kind == "}"
        letter = self.peek(1 + is_braced)
        if letter.kind != "name" or not letter.text.startswith("T") or self.next.text != "^":
            return 0
        if not is_braced and letter.text != "T" and not self.words.knows(letter):
            self.resolve(self.at + 1, after_caret=True)
            letter = self.peek(1)
        if letter.text != "T" or (self.words.is_variable("T") and not letter.is_command):
            return 0
        return 4 if is_braced else 2

    def atom(self) -> Reading:
        start, token = self.at, self.tokens[self.at]
        kind = token.kind
        if kind == "name":
            reading = self._name()
            return reading if isinstance(reading, int | Literal) else (yield from reading)
        if kind == "number":
            self.at += 1
            return token.literal or self._number()
        if kind == "(":
            return (yield from self.group())
        if kind == "{":
            return (yield from self._braces())
        if kind == "[":
            return (yield self.square())
        if kind in ("|", "‖", "⟨|", "⟨‖"):
            return (yield from self.bars())
        if kind in ("Σ", "Π"):
            return (yield self.call(RULES["sum"]) if kind == "Σ" and self.is_call_of_sum() else self.big_operator())
        if kind == "√":
            return (yield self.call(RULES["sqrt"]))
        if kind in ("cases", "⟨"):
            return (yield self.cases() if kind == "cases" else self.inner_product())
        self.at += 1
        if kind == "frac":
            self.leibniz_fraction(start)
            return self.emit("divide", [(yield self._latex_argument()), (yield self._latex_argument())], start)
        if kind == "sqrt":
            degree = (yield self.square()) if self.next.kind == "[" else None
            value = yield self._latex_argument()
            if degree is None:
                return self.emit("sqrt", [value], start)
            return self.emit("power", [value, self.emit("divide", [Literal(1.0), degree], start)], start)
        if kind == "∞":
            return Literal(math.inf)
        found = "the formula ends" if kind == "end" else f"there is {token.text.strip() or 'a new line'}"
        raise self.error(f"A number, a name or a bracket should come here, but {found}.", start)

    def _name(self) -> Operand | Reading:
        """A variable's or a constant's value, or the reading of a call."""
        words, token, after = self.words, self.tokens[self.at], self.tokens[self.at + 1]
        if after.kind in ("^", "'"):
            if (value := self.scripted_variable()) is not None:
                return value
            self.move_subscript(self.at)
            token = self.next
        if words.is_variable(token.key):
            return self._variable()
        if token.key in ("Σ", "Π") or (token.key in ("sum", "prod") and self.is_subscript(self.at + 1)):
            self.tokens[self.at] = replace(token, kind="Σ" if token.key in ("Σ", "sum") else "Π")
            return self.atom()
        rule = words.function(token)
        is_reserved = token.key in RESERVED and token.key not in ("mv", "mm")
        if rule and (after.kind == "(" or is_reserved or not self._splits_instead()):
            return self.call(rule)
        if constant := words.constant(token):
            self.at += 3 if (after.kind, self.peek(2).kind) == ("(", ")") else 1  # a spreadsheet's PI()
            return constant
        if not rule and (reading := self.other_call()):
            return reading
        if not rule:
            self.resolve(self.at)
        return self.atom()

    def _splits_instead(self) -> bool:
        """A word such as std is a product where it can be one and has no bracket after it."""
        token = self.next
        self.resolve(self.at, must=False)
        return self.next is not token

    def _variable(self) -> Operand:
        start, token = self.at, self.next
        if self.peek(1).kind == "(" and token.key in self.results:
            end = self.closing(start + 1) + 1
            is_same = [x.key or x.text for x in self.tokens[start + 1 : end]] == self.results[token.key]
            if not is_same:
                word = token.text
                message = f"{word}(...) = only names a result, so it cannot be called. Write {word} for that result."
                raise self.source.error(message, start, start + 2)
            self.at = end - 1
        elif self.peek(1).kind == "(" and self.is_also_function():
            rule, self.at = self.words.function(token), start + 1
            assert rule
            function = rule.name if rule.name != token.text else f"torch.{rule.name}"
            readings = [f"{token.text}*(...)", f"{function}(...)"]
            raise self.ambiguous("it is both a variable and a function", start, readings)
        self.at += 1
        return self.words.value(token.key)

    def _braces(self) -> Reading:
        """LaTeX does not show braces, so {a + b} c looks like a + bc."""
        opening, before = self.at, self.last.kind
        value = yield from self.group()
        is_factor = before in ("name", "number", ")", "*", "·", "×", "-") or self.next.kind in ("^", "name", "(", "·")
        if self.source.is_latex and is_factor and before != "^":
            kinds = {self.tokens[at].kind for at in self.outermost(opening + 1)}
            if kinds & {"+", "-"} and "over" not in kinds:
                self.note(opening, "if in brackets, which LaTeX does not show")
        return value

    def _number(self) -> Literal:
        """One with an exponent, or with very many digits."""
        start, text = self.at - 1, self.last.text
        value = float(text)
        mantissa, letter, exponent = text.replace("E", "e").partition("e")
        letter = letter and text[len(mantissa)]
        if letter and exponent[0] in "+-" and self.words.is_variable(letter):
            readings = [f"{mantissa}*10^({exponent})", f"{mantissa}*{letter} {exponent[0]} {exponent[1:]}"]
            raise self.ambiguous(f"{letter} is a variable here", start, readings)
        if math.isinf(value) or (value == 0 and mantissa.strip("0._")):
            raise self.error("This number is outside the range of float64, 1e-308 to 1e308.", start)
        return Literal(value)

    def _latex_argument(self) -> Reading:
        """What is in braces, or else a single digit or name, as in \\frac12."""
        token = self.next
        if token.kind == "{":
            return (yield from self.group())
        if token.kind == "number" and len(token.text) > 1:
            if not token.text.isdigit():
                raise self.error(f"Put braces around this number: {{{token.text}}}.", self.at)
            rest = len(token.text) - 1
            digit = replace(token, text=token.text[0], size=1, advance=token.advance - rest, literal=None)
            others = replace(digit, text=token.text[1:], gap="", spaced=False, size=rest, advance=rest)
            self.tokens[self.at : self.at + 1] = digit, others
        return (yield from self.atom())
