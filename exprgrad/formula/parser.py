"""The grammar of a whole formula: statements that name steps, of which the last is the output."""

from collections.abc import Iterable, Mapping
from itertools import takewhile

from exprgrad.core.errors import ExprgradError
from exprgrad.core.names import canonical, name_parts
from exprgrad.core.recording import Operand
from exprgrad.core.rules import INPUT
from exprgrad.formula.grammar.cursor import SEPARATORS, Reading
from exprgrad.formula.grammar.expressions import Expressions
from exprgrad.formula.grammar.indices import Indexed, indexed
from exprgrad.formula.grammar.names import Name
from exprgrad.formula.layout import prepare
from exprgrad.formula.parsed import ParsedFormula
from exprgrad.formula.preview import Preview
from exprgrad.formula.source import Source
from exprgrad.formula.words import Vocabulary

_UPDATES = {"+=": "plus", "-=": "minus", "*=": "multiply", "/=": "divide"}
_AFTER_A_TARGET = frozenset(["=", "(", "[", "^", "'"])
_LONGEST_HEADER = 200  # tokens


def parse(text: str, given: Iterable[str] = ()) -> ParsedFormula:
    """`given` are the names that have values. They decide, for one, whether xy is a product.

    With their values too, in a mapping, they decide whether u[k] is an index, and how far Σᵢ runs.
    """
    values = given if isinstance(given, Mapping) else dict.fromkeys(given)
    formula = ParsedFormula(Source(text, values))
    prepare(formula.source)
    statements = _Statements(formula, Vocabulary(formula, values), Preview(formula, values, parse))
    statements.run(statements.read())
    return formula


class _Statements(Expressions):
    def read(self) -> Reading:
        self.results = {}
        self.listed: list[str] = []  # inputs in the order of f(x, y)
        self.at += self.source.is_spreadsheet and self._skip_separators()
        tokens, formula = self.tokens, self.formula
        first = end = -1  # of the latest statement
        while self._skip_separators():
            if first >= 0:
                if tokens[self.at].kind in ("+", "-") and self.last.kind == "newline":
                    message = "This line is ambiguous: it may go on from the one before, or stand alone. "
                    raise self.error(message + "Join the two lines, or name this one: y = ...", self.at)
                if not formula.output_name:
                    message = (
                        "This statement has no name, so nothing can use it. Name it (q = ...), or join it to the next."
                    )
                    raise self.source.error(message, first, end)
            is_first, first = first < 0, self.at
            formula.output_name, formula.output = yield from self._statement()
            end = self.at
            if tokens[end].kind not in SEPARATORS:
                self._end_statement()
        if first < 0:
            raise ExprgradError('The formula is empty. Give one such as "ln(x1) + x1*x2 - sin(x2)".')
        if not is_first:
            self._check_output(first, end)
        order = [*self.listed, *formula.inputs, *self.words.given]
        formula.inputs = {name: self.words.input(name) for name in order}

    def _check_output(self, first: int, end: int) -> None:
        """A pasted fraction or a trailing "w = 2" must not silently take the place of the formula."""
        names = {self.name_at(at).key for at in range(first, end) if self.tokens[at].kind == "name"}
        earlier = self.words.assigned - {canonical(self.formula.output_name)}
        stands_alone = not earlier & {*names, *(token.key for token in self.tokens[first:end])}
        is_stray = self.tokens[first - 1].kind == "newline" and not self.formula.output_name
        if stands_alone and (not isinstance(self.formula.output, int) or (is_stray and not self.terms)):
            raise self.source.error(
                "The last statement is the output, but this one uses nothing from those before it. "
                "If it is part of the line before, join them. If it gives a value, move it to the front.",
                first,
                end,
            )

    def _skip_separators(self) -> bool:
        tokens = self.tokens
        while (kind := tokens[self.at].kind) in (";", "newline", ",", "."):
            if kind in (",", ".") and (self.last.kind != "newline" or self.last.text == "\n"):
                break  # only after $...$ is it the sentence's
            self.at += 1
        return kind != "end"

    def _end_statement(self) -> None:
        """A comma may come before the next assignment, and a pasted formula may end with its sentence's stop."""
        if self.next.kind in (",", "."):
            self.at += 1
            if self.next.kind in SEPARATORS or (self.last.kind == "," and self.starts_statement()):
                return
            self.at -= 1
        elif "quad" in self.next.gap and self.starts_statement():
            return
        raise self.unexpected()

    def starts_statement(self) -> bool:
        return self._target(self.at) is not None

    def _is_last(self) -> bool:
        at = self.at
        while self.tokens[at].kind in (";", "newline", ",", "."):
            at += 1
        return self.tokens[at].kind == "end"

    # The left side

    def _target(self, at: int) -> tuple[Name, int] | None:
        """The name in `name =` or `name(x, y) =`, and where the right side starts, if one of them stands here."""
        tokens = self.tokens
        if tokens[at].kind != "name" or tokens[at + 1].kind not in _AFTER_A_TARGET or tokens[at].library:
            return None
        name = self.name_at(at)
        end = name.end
        if tokens[end].kind in ("(", "["):
            inside = takewhile(lambda token: token.kind != "=", tokens[end : end + _LONGEST_HEADER])
            closing = self.closing(end) if tokens[end + 1].kind == "name" and len(list(inside)) < _LONGEST_HEADER else 0
            if not closing or tokens[closing + 1].kind != "=" or not self._parameters(end + 1, closing):
                return None
            if tokens[end].kind == "[" and self.words.is_variable(name.key):
                return None  # u[k] = ... would write to an entry
            end = closing + 1
        return (name, end + 1) if tokens[end].kind == "=" and not name.is_transposed else None

    def _parameters(self, at: int, closing: int) -> list[tuple[int, Name]]:
        """Each name in f(x, y) or p(y | x; θ), with its place. Empty if anything else stands there."""
        found = []
        while self.tokens[at].kind == "name":
            found.append((at, name := self.name_at(at)))
            if name.end == closing:
                return found
            if self.tokens[name.end].kind not in (",", ";", "|"):
                break
            at = name.end + 1
        return []

    def _header(self, name: Name, end: int) -> None:
        """f(x, y) = orders the inputs. A w in it may stand for w0, w1 and so on."""
        words = self.words
        for at, parameter in self._parameters(name.end + 1, end - 2):
            keys = [parameter.key]
            if not words.is_variable(parameter.key) and not words.respell(parameter.key):
                keys = [key for key in words.spellings if (name_parts(key) or "?")[0] == parameter.key]
                if not keys:
                    raise words.unknown(at, parameter.end)
            self.listed += [words.spellings[key] for key in keys if words.spellings[key] in words.given]

    # Statements

    def _statement(self) -> Reading:
        tokens, operations = self.tokens, self.formula.operations
        self.bar_before_operand = None
        start, made_before = self.at, len(operations)
        word = tokens[start]
        targets: list[tuple[str, str, list[str]]] = []  # the key, the name, and the arguments after it
        if tokens[start + 1].kind == "=" and word.key.isalnum():  # the usual case, with no closer look
            targets.append((word.key, word.text, []))
            self.at += 2
        elif (loop := self._loop_at(start)) is not None:
            return (yield from loop)
        while tokens[self.at + 1].kind in _AFTER_A_TARGET and (target := self._target(self.at)):
            name, self.at = target
            if self.at > name.end + 1:
                self._header(name, self.at)
            targets.append((name.key, name.text, [x.key or x.text for x in tokens[name.end : self.at - 1]]))

        if not targets and word.kind == "name" and tokens[(name := self.name_at(start)).end].kind in _UPDATES:
            if not self.words.is_variable(name.key):
                raise self.words.unknown(start, name.end)
            targets, self.at = [(name.key, name.text, [])], name.end + 1
            value = self.emit(_UPDATES[self.last.kind], [self.words.value(name.key), (yield from self.sum())], start)
        else:
            value = yield from self.sum()
            if tokens[self.at].kind == "newline" and self.source.is_latex:
                value = yield from self._continued(value, start)
        return self._assign(targets, value if type(value) is int else self.operand(value), made_before)

    def _continued(self, value: Operand, start: int) -> Reading:
        """In LaTeX, a line that starts with + or - goes on from the one before."""
        while True:
            at = self.at
            while self.tokens[at].kind == "newline":
                at += 1
            if at == self.at or (sign := self.tokens[at].kind) not in ("+", "-"):
                return value
            self.at = at
            while (sign := self.next.kind) in ("+", "-"):
                self.at += 1
                value = self.emit("plus" if sign == "+" else "minus", [value, (yield from self.product())], start)

    def _assign(
        self, targets: list[tuple[str, str, list[str]]], value: Operand, made_before: int
    ) -> tuple[str, Operand]:
        is_new = isinstance(value, int) and value >= made_before and self.formula.operations[value].rule is not INPUT
        may_be_input = not is_new and not self._is_last()
        output_name = ""
        for key, word, arguments in targets:
            name = self.words.assign(key, word, value, is_new, may_be_input)
            output_name = output_name or name
            if self.results or arguments:
                # Once x has changed, f(x) is no longer the result that has that name.
                self.results = {f: [] if key in old else old for f, old in self.results.items() if f != key}
                self.results |= {key: arguments} if arguments else {}
        return output_name, value

    # Statements with an index: yᵢ = γ x̂ᵢ + β for every entry, and hₜ = tanh(w hₜ₋₁ + u xₜ) for every t in turn

    def _indexed_target(self, at: int) -> tuple[Indexed, int] | None:
        target = self._target(at)
        if target is None or target[1] != target[0].end + 1 or (parts := name_parts(target[0].key)) is None:
            return None
        pattern = indexed(target[0].key, [letter for letter in parts[1] + parts[2] if letter.isalpha()])
        return (pattern, target[1]) if pattern and not self.words.is_variable(pattern.key) else None

    def _end_of_statement(self, start: int) -> int:
        for at in self.outermost(start):
            token = self.tokens[at]
            is_parted = token.kind == "," or (at > start and "quad" in token.gap and self._target(at))
            if token.kind in SEPARATORS or is_parted:
                return at
        return next(at for at in range(start, len(self.tokens)) if self.tokens[at].kind == "end")

    def _loop_at(self, start: int) -> Reading | None:
        if (target := self._indexed_target(start)) is None:
            return None
        pattern, body = target
        letters = [index.letter for index in pattern.indices]
        mentions, end = self.mentions(body, self._end_of_statement(body), letters)
        own = {x for at in range(body, end) if self.tokens[at].kind in "ΣΠ" for x in self.limits_at(at + 1).letters}
        mentions = [x for x in mentions if x.key not in self.words.spellings]
        is_open = (set(letters) | own | set(self.letters)).issuperset
        if not any(is_open(index.letter for index in x.indices) for x in mentions):
            return None
        if own & set(letters) and all(token.kind in "ΣΠ" for token in self.tokens[body : body + 1]):
            return None  # L_i = Σᵢ ... has no free index
        tensors = self._whole_operands(mentions, letters)
        is_shifted = any(x.offset for x in pattern.indices)
        if tensors is not None and not is_shifted and self.is_about_numbers(body, end, tensors, letters):
            return self._for_all_entries(pattern, body, tensors)
        return self._in_turn(start, letters, mentions)

    def _whole_operands(self, mentions: list[Indexed], letters: list[str]) -> Mapping[str, Operand] | None:
        """The tensors that can stand in for their entries. A layer, aⱼ = Σᵢ Wⱼᵢ xᵢ + bⱼ, has matrices besides."""
        if tensors := self.whole_tensors(mentions, letters):
            return tensors
        vectors = [x for x in mentions if len(x.indices) == 1]
        is_layer = len(letters) == 1 and all(self.tensor(x) is not None for x in mentions)
        if not is_layer or len(self.ranges(mentions, letters[0])) != 1 or self._names_entries():
            return None
        return (self.whole_tensors(vectors, letters) or None) if vectors else {}

    def _names_entries(self) -> bool:
        """Whether the text has both aⱼ and a₁. Such a formula needs a variable for each entry."""
        keys = (token.key for token in self.source.different_tokens if token.kind == "name")
        parts = [found for key in keys if (found := name_parts(key))]
        running = {base for base, below, _ in parts if below.isalpha()}
        return any(base in running and below.isdigit() for base, below, _ in parts)

    def _for_all_entries(self, target: Indexed, body: int, tensors: Mapping[str, Operand]) -> Reading:
        made_before, self.at = len(self.formula.operations), body
        self.row = target.indices[0].letter if len(target.indices) == 1 else ""
        with self.bound(tensors, is_entrywise=True):
            value = self.operand((yield self.sum()))
        self.row = ""
        return self._assign([(target.named([]), target.named([]), [])], value, made_before)

    def _in_turn(self, start: int, letters: list[str], mentions: list[Indexed]) -> Reading:
        """All statements with this index that follow one another are taken for each of its numbers."""
        targets: list[Indexed] = []
        self.at = start
        while (target := self._indexed_target(self.at)) and [x.letter for x in target[0].indices] == letters:
            targets.append(target[0])
            found, self.at = self.mentions(target[1], self._end_of_statement(target[1]), letters)
            mentions += found
            self.at += self.next.kind == ","
            self._skip_separators()
        inputs = [x for x in mentions if x.base not in {target.base for target in targets}]
        ranges = [self.ranges(inputs, letter) for letter in letters]
        if any(len(found) != 1 or not min(found) for found in ranges):
            self.at = self._end_of_statement(start)
            raise self.error("It is not clear how far the index runs. Write a statement for each number.", start)
        made: list[Operand] = []
        with self.running(letters, [min(found) for found in ranges], start) as (steps, used):
            for _ in steps:
                self.at = start
                for number, pattern in enumerate(targets):
                    if number:
                        self.at += self.next.kind == ","
                        self._skip_separators()
                    name, value = yield from self._one_turn(pattern, letters, used)
                made.append(value)
        own = {target.base: target.indices for target in targets}
        is_recurrent = any(x.base in own and x.indices != own[x.base] for x in mentions)
        if not self._is_last() or is_recurrent or len(made) == 1:
            return name, value
        if len(letters) > 1:
            raise self.error("The output cannot have two indices. Write it with whole matrices.", start)
        made_before, whole = len(self.formula.operations), targets[-1].named([])
        return self._assign([(whole, whole, [])], self.operand(list(made)), made_before)

    def _one_turn(self, target: Indexed, letters: list[str], used: dict[tuple[Operand, int], set[int]]) -> Reading:
        start, made_before = self.at, len(self.formula.operations)
        self.at = self.name_at(start).end + 1
        mentions, _ = self.mentions(self.at, self._end_of_statement(self.at), letters)
        with self.bound(self.entries(mentions, start, used), is_entrywise=False):
            value = self.operand((yield self.sum()))
        name = target.named([self.numbers_of[index.letter] + index.offset for index in target.indices])
        return self._assign([(name, name, [])], value, made_before)
