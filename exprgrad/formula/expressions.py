"""The grammar of an expression. Each method below reads one line of it:

    comparison  sum [(< | <= | > | >= | == | !=) sum]
    sum         product {(+ | -) product}
    product     signed {[* | / | @] signed}
    signed      {+ | -} power
    power       atom {.T | .method(...) | [index]} [^ signed]
    atom        number | name | call | (...) | [...] | |...| | \\frac | \\sqrt | √

A parser generator fits badly here. What a word means depends on which names have values, and a
form with two readings must be refused with both spelled out, not resolved by a precedence.

The methods are generators: `yield self.sum()` is a call that `run` makes on its own stack, so that
deep brackets cannot overflow Python's.
"""

import math
from typing import Any

from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import RULES
from exprgrad.formula.calls import Calls
from exprgrad.formula.cursor import Reading
from exprgrad.formula.tokens import CLOSERS, Token
from exprgrad.formula.words import E

_COMPARISONS = {
    ">": "greater",
    ">=": "greater_equal",
    "<": "less",
    "<=": "less_equal",
    "==": "equal",
    "!=": "not_equal",
}
_PRODUCTS = {"*": "multiply", "·": "multiply", "×": "multiply", "⊙": "multiply", "/": "divide", "@": "matmul"}
_AFTER_A_TERM = frozenset(["+", "-", ")", ",", ";", "newline", "end"])
_AFTER_A_FACTOR = _AFTER_A_TERM | {"*", "/"}
_INDEX_KINDS = {"number", "-", ":", ",", "..."}


class Expressions(Calls):
    def comparison(self) -> Reading:
        start = self.next.start
        left = yield self.sum()
        if self.next.kind in _COMPARISONS:
            name = _COMPARISONS[self.take().kind]
            left = self.emit(name, [left, (yield self.sum())], start)
        return left

    def sum(self) -> Reading:
        start = self.next.start
        left = self._lone_name(_AFTER_A_TERM)
        if left is None:
            left = yield self.product()
        while self.next.kind in ("+", "-"):
            name = "plus" if self.take().kind == "+" else "minus"
            right = self._lone_name(_AFTER_A_TERM)
            left = self.emit(name, [left, (yield self.product()) if right is None else right], start)
        return left

    def product(self) -> Reading:
        start = self.next.start
        left = self._lone_name(_AFTER_A_FACTOR)
        if left is None:
            left = yield self.signed()
        divisor = None  # the sign and the first token of the latest factor, if that divides
        while True:
            if self.next.kind in _PRODUCTS:
                sign = self.take()
                divisor = (sign, self.following_operand()) if sign.kind == "/" else None
                right = self._lone_name(_AFTER_A_FACTOR)
                right = (yield self.signed()) if right is None else right
                left = self.emit(_PRODUCTS[sign.kind], [left, right], start, sign.kind)
            elif self.starts_factor():
                first, before = self.next, self.last
                self._check_neighbours(start)
                right = yield self.power()
                if divisor:
                    top, bottom = self.text(start, divisor[0].start), self.text(divisor[1].start, before.end)
                    rest = self.text(first.start)
                    readings = [f"({top}/{bottom})*{rest}", f"{top}/({bottom}*{rest})"]
                    raise self.ambiguous("it is not clear where the divisor ends", start, readings)
                if first.kind == "frac" and before.kind == "number" and isinstance(right, Literal):
                    whole, part = before.text, self.text(first.start)
                    raise self.ambiguous(
                        "it may be a mixed number", before.start, [f"{whole} + {part}", f"{whole}*{part}"]
                    )
                left = self.emit("multiply", [left, right], start, "[" if first.kind == "[" else " ")
            else:
                return left

    def _lone_name(self, followers: frozenset[str]) -> Operand | None:
        """A variable to which nothing is attached, without the way down through the grammar."""
        token = self.next
        is_lone = token.kind == "name" and self.peek(1).kind in followers and not token.library
        return self.words.value(self.take()) if is_lone and self.words.is_variable(token.text) else None

    def _check_neighbours(self, start: int) -> None:
        """Refuse the products without a sign that are more likely something else."""
        token, before = self.next, self.last
        if token.kind == "number":
            left, number = self.text(start), self.take().text
            if before.kind == "}":
                raise self.ambiguous(
                    "a number follows with no sign", start, [f"{left}*{number}", "the sign that is missing"]
                )
            if before.kind == "number":
                raise self.ambiguous("two numbers stand side by side", start, [f"{left}*{number}", "them as one"])
            raise self.ambiguous(
                "a pasted formula may have lost a superscript", start, [f"{left}^{number}", f"{left}*{number}"]
            )
        is_bracketed_number = (token.kind, self.peek(1).kind, self.peek(2).kind) == ("(", "number", ")")
        if is_bracketed_number and token.spaced and self.peek(3).kind in ("end", "newline", ";"):
            left, number = self.text(start), [self.take() for _ in range(3)][1].text
            raise self.ambiguous("this may be an equation's number", start, [left, f"{left}*{number}"])
        if before.kind == "|" and token.kind != "|":
            self.operand_after_bar = before
        if token.kind == "|" and self.operand_after_bar:
            message = "These bars are ambiguous. Write abs(a)*b*abs(c) if they follow one another, or abs(a*abs(b)*c)."
            raise self.source.error(message, self.operand_after_bar.start, token.end)

    def signed(self) -> Reading:
        signs = []
        while self.following_operand().kind in ("+", "-"):
            signs.append(self.take())
        value = yield self.power()
        for sign in reversed(signs):
            value = self.emit("negate", [value], sign.start) if sign.kind == "-" else value
        return value

    def power(self) -> Reading:
        start = self.following_operand().start
        value = yield self.atom()
        while True:
            if self._at_transpose():
                value = self.emit("transpose", [value], start)
            elif self.next.kind == "." and self.peek(1).kind == "name" and self.peek(2).kind == "(":
                value = yield self.method(value, start)
            elif self._at_index():
                value = self.emit("index", [value], start, settings={"key": self._index()})
            else:
                break
        if self.next.kind != "^":
            return value
        base, caret = self.text(start), self.take()
        exponent = yield self.signed()
        if self.starts_factor() and not self.next.spaced and self.last.kind in ("number", "name"):
            head, first = self.text(caret.end), self.next
            yield self.power()
            readings = [f"{base}^({head})*{self.text(first.start)}", f"{base}^({head}*{self.text(first.start)})"]
            raise self.ambiguous("it is not clear where the exponent ends", start, readings)
        return (
            self.emit("exp", [exponent], start)
            if value is E
            else self.emit("power", [value, exponent], start, caret.text)
        )

    def _at_transpose(self) -> bool:
        """Take x.T, x^T or x^{T}, unless T is a variable."""
        if self.next.kind not in (".", "^"):
            return False
        braced = self.peek(1).kind == "{" and self.peek(3).kind == "}"
        if self.next.kind == "^" and not braced and self.peek(1).text.startswith("T"):
            self.resolve(1, in_exponent=True)
        letter = self.peek(2 if braced else 1)
        is_variable = self.words.is_variable("T") and self.next.kind == "^" and self.source.text[letter.start] == "T"
        if letter[:2] != ("name", "T") or is_variable:
            return False
        for _ in range(4 if braced else 2):
            self.take()
        return True

    def _at_index(self) -> bool:
        """x[0] and x[1:, 0] are indices, but x[y + 1] is a product."""
        if self.next.kind != "[" or self.next.spaced or self.last.kind == "number":
            return False
        ahead = 1
        while self.peek(ahead).kind in _INDEX_KINDS:
            ahead += 1
        return ahead > 1 and self.peek(ahead).kind == "]"

    def _index(self) -> tuple[Any, ...]:
        opening, text = self.take(), ""
        while (token := self.take()).kind != "]":
            text += token.text + " " * (token.kind == "number")
        key: list[Any] = []
        try:
            for part in text.split(","):
                bounds = [... if bound == "..." else int(bound) if bound else None for bound in part.split(":")]
                if (
                    bounds == [None]
                    or (len(bounds) > 1 and ... in bounds)
                    or any(abs(x) > 1e15 for x in bounds if isinstance(x, int))
                ):
                    raise ValueError
                key.append(bounds[0] if len(bounds) == 1 else slice(*bounds))
        except (ValueError, TypeError):
            message = "An index is made of whole numbers and slices, as in x[0] or W[1:, 0]. For a product, add *."
            raise self.source.error(message, opening.start, token.end) from None
        return tuple(key)

    def atom(self) -> Reading:
        self.resolve(0)
        token = self.take()
        if token.kind == "number":
            return self._number(token)
        if token.kind == "name":
            if rule := self.called(token):
                return (yield self.call(rule, token))
            return self.words.value(token)
        if token.kind in ("(", "{", "["):
            return (yield self._bracketed(token))
        if token.kind in ("|", "‖", "⟨|", "⟨‖"):
            return (yield self._bars(token))
        if token.kind == "frac":
            return self.emit("divide", [(yield self._latex_argument()), (yield self._latex_argument())], token.start)
        if token.kind == "sqrt":
            degree = (yield self._bracketed(self.take())) if self.next.kind == "[" else None
            value = yield self._latex_argument()
            if degree is None:
                return self.emit("sqrt", [value], token.start)
            return self.emit("power", [value, self.emit("divide", [Literal(1.0), degree], token.start)], token.start)
        if token.kind == "√":
            return (yield self.call(RULES["sqrt"], token))
        if token.kind == "∞":
            return Literal(math.inf)
        found = "the formula ends" if token.kind == "end" else f"there is {token.text.strip() or 'a new line'}"
        raise self.source.error(f"A number, a name or a bracket should come here, but {found}.", token.start, token.end)

    def _number(self, token: Token) -> Literal:
        value = float(token.text)
        mantissa, letter, exponent = token.text.replace("E", "e").partition("e")
        letter = letter and token.text[len(mantissa)]
        if letter and exponent[0] in "+-" and self.words.is_variable(letter):
            readings = [f"{mantissa}*10^({exponent})", f"{mantissa}*{letter} {exponent[0]} {exponent[1:]}"]
            raise self.ambiguous(f"{letter} is a variable here", token.start, readings)
        if math.isinf(value) or (value == 0 and mantissa.strip("0._")):
            raise self.source.error(
                "This number is outside the range of float64, 1e-308 to 1e308.", token.start, token.end
            )
        return Literal(value)

    def _latex_argument(self) -> Reading:
        """What is in braces, or else a single digit or name, as in \\frac12."""
        token = self.next
        if token.kind == "number" and len(token.text) > 1:
            if not token.text.isdigit():
                raise self.source.error(f"Put braces around this number: {{{token.text}}}.", token.start, token.end)
            first, rest = (
                token._replace(text=token.text[0], end=token.start + 1),
                token._replace(text=token.text[1:], start=token.start + 1),
            )
            self.replace(0, [first, rest])
        return (yield self.atom())

    def _bracketed(self, opening: Token) -> Reading:
        """A group, or in square brackets, a list."""
        outer_bars, self.open_bars = self.open_bars, []
        items = [(yield self.comparison())]
        while opening.kind == "[" and self.accept(",") and self.next.kind != "]":
            items.append((yield self.comparison()))
        self.expect(CLOSERS[opening.kind])
        self.open_bars = outer_bars
        return items if opening.kind == "[" else items[0]

    def _bars(self, opening: Token) -> Reading:
        closing = CLOSERS.get(opening.kind, opening.kind)
        doubled = opening.kind == self.next.kind == "|" and not self.next.spaced
        self.open_bars.append(closing)
        value = yield self.sum()
        inner = self.last
        if self.next.kind in ("end", "newline", ";", ")", "]", "}"):
            raise self.source.error(
                "This bar is never closed. Add the other, or write abs(...).", opening.start, opening.end
            )
        self.expect(closing)
        self.open_bars.pop()
        if (
            doubled
            and inner.kind == "|"
            and isinstance(value, int)
            and self.program.places[value][0] == opening.end
            and (made := self.program.operations[value]).rule.name == "abs"
        ):
            made.rule = RULES["norm"]  # ||x||
            return value
        return self.emit("norm" if "‖" in closing else "abs", [value], opening.start)
