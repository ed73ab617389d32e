"""The grammar of Σ and Π: over all entries of a tensor, or with an index.

The sign covers the product that follows it, so Σ(u − v)² is a sum of squares, and Σᵢ wᵢ xᵢ + b adds b once.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import numpy as np

from exprgrad.core.names import canonical, name_parts
from exprgrad.core.recording import Operand
from exprgrad.formula.grammar.cursor import AFTER_A_TERM, Reading
from exprgrad.formula.grammar.indices import MOST_TERMS, Index, Indexed, Indices
from exprgrad.formula.layout import CLOSERS

_LOWER_LIMIT = re.compile(r"(?P<letters>[^\W\d_](?:,?[^\W\d_]){0,2})(?:=(?P<first>.+))?")
_LIMIT = re.compile(r"(?P<head>\d+|[^\W\d][^-+]*)(?P<offset>[-+]\d+)?")
_SUBSCRIPT_LETTER = re.compile("(?<=_)[a-z]|[ₐ-ₜᵢ-ᵥⱼ]")
Used = dict[tuple[Operand, int], set[int]]


class Limits(NamedTuple):
    letters: list[str]
    body: int  # where it starts
    first: str = ""
    last: str = ""


class MatrixProduct(NamedTuple):
    """Σᵢ Wⱼᵢ xᵢ, which is entry j of W x. What stands for xᵢ may be any function of such entries."""

    matrix: Operand
    is_transposed: bool  # as in Σᵢ Wᵢⱼ xᵢ
    vectors: dict[str, Operand]
    factor: int  # where the factor beside the matrix starts
    end: int


class Sums(Indices):
    row = ""  # the j of a statement aⱼ = ... that is being read for all its entries at once
    used: Used | None = None  # by the outermost sum and all inside it

    def big_operator(self) -> Reading:
        start = self.at
        name = "prod" if self.next.kind == "Π" else "sum"
        limits = self.limits_at(start + 1)
        self.at, end = limits.body, self.end_of_term(limits.body)
        if end == self.at:
            raise self.error("The sign needs something to follow it, as in Σ(x).", start)
        self._check_extent(start, end)
        if self.row and self.row not in self.letters and (found := self.matrix_product(start, self.row)):
            return (yield self._times_matrix(found, start))
        letters = limits.letters or self._letters_in(self.at, end)
        if not letters:
            return (yield self._over_all_entries(name, start))
        patterns, end = self.mentions(self.at, end, letters)
        ranges = [self._range(limits, patterns, letter, start, end) for letter in letters]
        tensors = self.whole_tensors(patterns, letters)
        sizes = np.shape(self.numbers(next(iter(tensors.values())))) if tensors else ()
        is_whole = sizes == tuple(map(len, ranges)) and all(numbers[0] in (0, 1) for numbers in ranges)
        after = len(self.tokens) - end  # a word may yet be split, which moves the end
        is_whole = is_whole and not any((tensor, 0) in (self.used or {}) for tensor in tensors.values())
        if is_whole and self.is_about_numbers(self.at, end, tensors, letters):
            with self.bound(tensors, is_entrywise=True):
                body = yield self.product()
            total = self.emit(name, [body], start)
        else:
            total = yield self._term_by_term("multiply" if name == "prod" else "plus", letters, ranges, patterns, start)
        if self.at != len(self.tokens) - after:
            raise self.error("It is not clear where this sum ends. Put what it covers in brackets.", start)
        return total

    def _over_all_entries(self, name: str, start: int) -> Reading:
        outer, self.is_summand = self.is_summand, True
        body = yield self.product()
        self.is_summand = outer
        if self.is_entrywise:
            raise self.error("A sum inside one with an index needs an index of its own.", start)
        return self.emit(name, [body], start)

    def matrix_product(self, at: int, row: str) -> MatrixProduct | None:
        """The sum that starts here, if it is a row of a matrix times a whole vector."""
        limits = self.limits_at(at + 1)
        if self.tokens[at].kind == "Π" or len(limits.letters) != 1 or (column := limits.letters[0]) == row:
            return None
        patterns, end = self.mentions(limits.body, self.end_of_term(limits.body), [row, column])
        both = {Index(row, 0), Index(column, 0)}
        entry = next((x for x in patterns if len(x.indices) == 2 and set(x.indices) == both), None)
        vectors = self.whole_tensors([x for x in patterns if x is not entry], [column])
        if not entry or not vectors or (matrix := self.tensor(entry)) is None or np.ndim(self.numbers(matrix)) != 2:
            return None
        numbers = self._range(limits, patterns, column, at, end)
        if self.ranges(patterns, column) != {tuple(range(1, len(numbers) + 1))} or numbers[0] not in (0, 1):
            return None
        first = self.name_at(limits.body) if self.tokens[limits.body].kind == "name" else None
        second = first.end + (self.tokens[first.end].kind in ("*", "·", "×")) if first else end
        if not first or self.tokens[second].kind not in ("name", "(", "frac"):
            return None
        found = MatrixProduct(matrix, entry.indices[0].letter == column, vectors, second, end)
        if first.key == entry.key:
            return found if self.is_about_numbers(second, end, vectors, [row, column]) else None
        is_last = self.tokens[second].kind == "name" and self.name_at(second)[::2] == (entry.key, end)
        return found._replace(factor=limits.body) if is_last and first.key in vectors else None

    def _times_matrix(self, found: MatrixProduct, start: int) -> Reading:
        is_alone = self.at == found.factor  # in xᵢ Wⱼᵢ
        self.at, after = found.factor, len(self.tokens) - found.end
        with self.bound(found.vectors, is_entrywise=True):
            vector = found.vectors[self.name_at(self.at).key] if is_alone else (yield self.product())
        self.at = len(self.tokens) - after
        matrix = self.emit("transpose", [found.matrix], start) if found.is_transposed else found.matrix
        return self.emit("matmul", [matrix, vector], start)

    def _term_by_term(
        self, name: str, letters: list[str], ranges: list[Sequence[int]], patterns: list[Indexed], start: int
    ) -> Reading:
        body, total = self.at, None
        with self.running(letters, ranges, start) as (steps, used):
            for _ in steps:
                self.at = body
                with self.bound(self.entries(patterns, start, used), is_entrywise=False):
                    term = self.operand((yield self.product()))
                total = term if total is None else self.emit(name, [total, term], start)
        return total

    @contextmanager
    def running(
        self, letters: Sequence[str], ranges: Sequence[Sequence[int]], start: int
    ) -> Iterator[tuple[Iterator[None], Used]]:
        """Gives the steps of a loop. In each, the letters have their next numbers."""
        outer = self.letters, self.numbers_of, self.firsts, self.used
        self.letters = (*self.letters, *letters)
        self.firsts = {**self.firsts, **{x: numbers[0] for x, numbers in zip(letters, ranges, strict=True)}}
        self.used = used = {} if self.used is None else self.used

        def steps() -> Iterator[None]:
            for numbers in product(*ranges):
                self.numbers_of = {**outer[1], **dict(zip(letters, numbers, strict=True))}
                yield

        yield steps(), used
        self.letters, self.numbers_of, self.firsts, self.used = outer
        if self.used is None:
            self.check_all_used(used, start)

    def is_call_of_sum(self) -> bool:
        """Σ(x) and Σ(X, dim=0) are calls, unless a power or a factor follows."""
        if self.peek(1).kind != "(":
            return False
        at, self.at = self.at, self.closing(self.at + 1) + 1
        is_lone = self.at == at + 4 and self.words.is_variable(self.tokens[at + 2].key)  # its brackets suggest a call
        if is_lone and self.next.kind == "^" and self.peek(1).text != "T" and self.peek(2).text != "T":
            name = self.text(at + 2, at + 3)
            raise self.ambiguous("it is not clear what the power covers", at, [f"sum({name})^...", f"sum({name}^...)"])
        goes_on = not is_lone and (self.next.kind == "^" or self.starts_factor())
        end, self.at = self.at, at
        has_settings = any(self.tokens[place].kind == "," for place in self.outermost(at + 2))
        return has_settings or not (goes_on or self._letters_in(at + 1, end))

    def limits_at(self, at: int) -> Limits:
        """_i, or _{i=1}^{n} in either order."""
        below = above = ""
        start = at
        while True:
            if not below and self.is_subscript(at):
                below, at = self.subscript_text(at), at + 1
            elif not above and self.tokens[at].kind == "^" and self.tokens[at + 1].kind in ("{", "(", "number", "name"):
                end = self.closing(at + 1) + 1 if self.tokens[at + 1].kind in "{(" else at + 2
                above, at = "".join(token.text for token in self.tokens[at + 1 : end]).strip("{}()"), end
            else:
                break
        match = _LOWER_LIMIT.fullmatch(below)
        if (below or above) and not match:
            message = "These limits cannot be read. Write them as in \\sum_i or \\sum_{i=1}^{3}."
            raise self.source.error(message, start - 1, at)
        return (
            Limits(list(match["letters"].replace(",", "")), at, match["first"] or "", above)
            if match
            else Limits([], at)
        )

    def end_of_term(self, start: int) -> int:
        """Where the product that starts here ends."""
        bars: list[str] = []
        at, follows_operand = start, False
        while True:
            token = self.tokens[at]
            kind = token.kind
            is_closing_bar = kind in ("|", "‖") and follows_operand and (bars or self.open_bars)[-1:] == [kind]
            is_stop = kind in ("&", "over", "=") or (kind == "." and self.tokens[at + 1].kind != "name")
            if kind in ("+", "-"):
                is_stop = follows_operand and not bars
            elif kind in AFTER_A_TERM or (is_closing_bar and not bars):
                is_stop = True
            if is_stop or (at > start and "quad" in token.gap):
                return at
            if kind in ("|", "‖"):
                bars = bars[:-1] if is_closing_bar else [*bars, kind]
            follows_operand = is_closing_bar or kind in CLOSERS or kind in ("name", "number", "'", "∞")
            at = (self.closing(at) if kind in CLOSERS else at) + 1

    def is_about_numbers(self, start: int, end: int, tensors: Mapping[str, Operand], letters: Sequence[str]) -> bool:
        """Whether all else in the stretch is a number or an elementwise operation."""
        at = start
        while at < end:
            token, name = self.tokens[at], self.name_at(at) if self.tokens[at].kind == "name" else None
            if token.kind in ("Σ", "Π") or token.key == "Σ":
                own, body = self.limits_at(at + 1)[:2]
                stop = self.end_of_term(body)
                free = [letter for letter in letters if letter not in own]
                patterns, _ = self.mentions(body, stop, free)
                if patterns and len(letters) == 1 and (found := self.matrix_product(at, letters[0])):
                    stop = found.end
                elif not own or patterns or any(x.key in free for x in self.tokens[at + 2 : stop]):
                    return False
                at = stop
            elif name:
                name = name if name.key in tensors or name.key in self.words.spellings else None
                key, at = (name.key, name.end) if name else (token.key, at + 1)
                if key in letters or (key not in tensors and not self._is_number_or_elementwise(key, at)):
                    return False
            elif token.kind in ("‖", "⟨‖", "⟨", "@", ".", "'") or (token.kind == self.tokens[at + 1].kind == "|"):
                return False
            else:
                at += 1
        return True

    def _is_number_or_elementwise(self, key: str, end: int) -> bool:
        if self.words.is_variable(key):
            return not np.shape(self.numbers(self.words.value(key)))
        rule = self.words.function(token := self.tokens[end - 1])
        is_pairwise = rule and rule.hands_over and self.tokens[end].kind in CLOSERS
        if is_pairwise and all(self.tokens[at].kind != "," for at in self.outermost(end + 1)):
            return False
        return bool(rule and rule.elementwise) or self.words.constant(token) is not None

    def _check_extent(self, start: int, end: int) -> None:
        """In 1/Σ x * y and ln Σ x / n, the sum may end before the sign."""
        before = self.tokens[start - 1]
        if before.kind == "/" or (before.kind == "name" and self.words.function(before)) or before.kind == "^":
            for at in self.outermost(self.at):
                if at < end and self.tokens[at].kind in ("*", "/", "·", "×"):
                    head, rest = self.text(start, at), self.text(at, end)
                    self.at = end
                    raise self.ambiguous(
                        "it is not clear where the sum ends", start, [f"({head}){rest}", f"({head}{rest})"]
                    )

    def _letters_in(self, start: int, end: int) -> list[str]:
        """The index of a sum that states none, as in Σ xᵢ."""
        unknown = (x for x in self.tokens[start:end] if x.kind == "name" and not self.words.knows(x))
        unknown = (x for x in unknown if not self.words.splits(x, lambda piece, _: self.is_factor(piece)))
        subscripts = {x for token in unknown for x in _SUBSCRIPT_LETTER.findall(token.text)}
        letters = sorted({unicodedata.normalize("NFKC", x) for x in subscripts} - set(self.letters))
        has_inner_sum = any(token.kind in ("Σ", "Π") for token in self.tokens[start:end])
        return letters if len(letters) == 1 and not has_inner_sum else []

    def _range(self, limits: Limits, patterns: list[Indexed], letter: str, start: int, end: int) -> Sequence[int]:
        first, last = self._limit(limits.first, start), self._limit(limits.last, start)
        if first is not None and last is not None:
            if not 0 <= last - first < (MOST_TERMS if not self.whole_tensors(patterns, limits.letters) else 2**62):
                raise self.source.error(f"A sum has from 1 to {MOST_TERMS:,} terms, which is the limit.", start, end)
            return range(first, last + 1)
        ranges = self.ranges(patterns, letter)
        if len(ranges) != 1 or not (numbers := next(iter(ranges))) or (limits.first and first is None):
            why = "the names with it have different numbers of entries" if len(ranges) > 1 else "no name shows that"
            message = f"It is not clear how far {letter} runs: {why}. Give limits, as in \\sum_{{{letter}=1}}^{{3}}."
            raise self.source.error(message, start, end)
        if first is None:
            return numbers
        # The upper limit has no value, as in Σᵢ₌₁ⁿ. It is the last there is.
        is_tensor = any(self.tensor(pattern) is not None for pattern in patterns)
        offset = int(re.sub(r"^[^-+]*", "", limits.last) or 0)
        if first == 0 and is_tensor and offset in (0, -1):
            offset = -1
        if first > numbers[-1] + offset:
            raise self.source.error("This sum has no terms.", start, end)
        return range(first, numbers[-1] + offset + 1)

    def _limit(self, text: str, start: int) -> int | None:
        """A number, or a name with one added. None if that name has no value."""
        if not text:
            return None
        if not (match := _LIMIT.fullmatch(text)):
            raise self.error("A limit is a whole number or a name, perhaps with a number added, as in n-1.", start)
        head, key = match["head"], canonical(match["head"])
        if not head.isdigit() and not self.words.is_variable(key):
            if name_parts(key) is None or len(text) > 12 or key in ("inf", "infty"):
                raise self.error(f"{text} cannot be a limit. Write a whole number.", start)
            return None
        number = int(head) if head.isdigit() else self.numbers(self.words.value(key))
        if np.ndim(number) or not np.isfinite(float(number)) or number % 1:
            raise self.error(f"The limit {head} must be a whole number.", start)
        return int(number) + int(match["offset"] or 0)
