"""The grammar of a whole formula: statements that name steps, of which the last is the output."""

from collections.abc import Iterable

from exprgrad.core.errors import ExprgradError
from exprgrad.core.names import canonical
from exprgrad.core.recording import Operand
from exprgrad.core.rules import INPUT
from exprgrad.formula.expressions import Expressions
from exprgrad.formula.parsed import ParsedFormula
from exprgrad.formula.source import Source
from exprgrad.formula.tokens import Token
from exprgrad.formula.words import Vocabulary

_UPDATES = {"+=": "plus", "-=": "minus", "*=": "multiply", "/=": "divide"}
_SEPARATORS = (";", "newline")


def parse(text: str, given: Iterable[str] = ()) -> ParsedFormula:
    """`given` are the names that have values. They decide, for one, whether xy is a product."""
    program = ParsedFormula(Source(text))
    _Statements(program, Vocabulary(program, given)).read()
    return program


class _Statements(Expressions):
    def read(self) -> None:
        self.listed: list[str] = []  # inputs in the order of f(x, y)
        unnamed: Token | None = None
        count = 0
        while self._skip_separators():
            first, on_new_line = self.next, self.last.kind == "newline"
            if count and first.kind in ("+", "-") and on_new_line:
                message = "This line is ambiguous: it may go on from the one before, or stand alone. "
                raise self.source.error(
                    message + "Join the two lines, or name this one: y = ...", first.start, first.end
                )
            if unnamed:
                message = (
                    "This statement has no name, so nothing can use it. Name it (q = ...), or join it to the next."
                )
                raise self.source.error(message, unnamed.start, unnamed.end)
            reads = self.words.reads
            self.program.output_name, self.program.output = self._statement()
            unnamed = None if self.program.output_name else first._replace(end=self.last.end)
            if count and self.words.reads == reads and self._is_last():
                self._check_lone_output(first, on_new_line)
            count += 1
            self._end_statement()
        if not count:
            raise ExprgradError('The formula is empty. Give one such as "ln(x1) + x1*x2 - sin(x2)".')
        order = [*self.listed, *self.program.inputs, *self.words.given]
        self.program.inputs = {name: self.words.input(name) for name in order}

    def _check_lone_output(self, first: Token, on_new_line: bool) -> None:
        """A pasted fraction or a trailing "w = 2" must not silently take the place of the formula."""
        is_number = not isinstance(self.program.output, int)
        if is_number or (on_new_line and not self.program.output_name):
            raise self.source.error(
                "The last statement is the output, but this one uses nothing from those before it. "
                "If it is part of the line before, join them. If it gives a value, move it to the front.",
                first.start,
                self.last.end,
            )

    def _skip_separators(self) -> bool:
        while self.next.kind in _SEPARATORS:
            self.take()
        return self.next.kind != "end"

    def _end_statement(self) -> None:
        """A comma may come before the next assignment, and a pasted formula may end with its sentence's stop."""
        if self.next.kind in _SEPARATORS:
            return
        at_line_end = self.peek(1).kind in (*_SEPARATORS, "end")
        if self.next.kind in (",", ".") and (at_line_end or (self.next.kind == "," and self._target_length(1))):
            self.take()
        elif self.next.kind != "end":
            raise self.unexpected()

    def _target_length(self, ahead: int = 0) -> int:
        """The number of tokens in `name =` or `name(x, y) =`, if one of them stands there."""
        if self.peek(ahead).kind != "name":
            return 0
        at = ahead + 1
        if self.peek(at).kind == "(":
            while self.peek(at + 1).kind == "name" and self.peek(at + 2).kind in (",", ";"):
                at += 2
            if (self.peek(at + 1).kind, self.peek(at + 2).kind) != ("name", ")"):
                return 0
            at += 3
        return at - ahead + 1 if self.peek(at).kind == "=" else 0

    def _statement(self) -> tuple[str, Operand]:
        self.operand_after_bar = None
        start, made_before = self.next.start, len(self.program.operations)
        targets, functions = [], []
        while length := self._target_length():
            name, *rest = [self.take() for _ in range(length)]
            targets.append(name)
            functions += [canonical(name.text)] * (length > 2)
            for parameter in rest[1:-2:2]:
                if not self.words.is_variable(parameter.text):
                    raise self.words.unknown(parameter, rest[-1], [])
                spelling = self.words.spellings[canonical(parameter.text)]
                self.listed += [spelling] * (spelling in self.words.given)

        if not targets and self.next.kind == "name" and self.peek(1).kind in _UPDATES:
            targets, update = [self.take()], _UPDATES[self.take().kind]
            if not self.words.is_variable(targets[0].text):
                raise self.words.unknown(targets[0], self.last, [])
            value = self.emit(update, [self.words.value(targets[0]), self.run(self.sum())], start)  # type: ignore[list-item]
        else:
            value = self.operand(self.run(self.sum()))

        self.words.defined_as_functions.update(functions)
        is_new = isinstance(value, int) and value >= made_before and self.program.operations[value].rule is not INPUT
        is_last = not is_new and self._is_last()
        names = [self.words.assign(target.text, value, is_new, is_last) for target in targets]
        return names[0] if names else "", value

    def _is_last(self) -> bool:
        ahead = 0
        while self.peek(ahead).kind in (*_SEPARATORS, ",", "."):
            ahead += 1
        return self.peek(ahead).kind == "end"
