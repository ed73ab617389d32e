"""Names with an index, such as yᵢ, h_{t-1}, W_{ij} and x^{(i)}, and what each stands for as its index runs.

yᵢ is an entry of the tensor y, or else one of the variables y₁, y₂, ...
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from exprgrad.core.names import canonical, name_parts
from exprgrad.core.recording import Literal, Operand
from exprgrad.formula.grammar.calls import Calls

_SLOT = re.compile(r"([^\W\d_])([-+]\d+)?")
MOST_TERMS = 20_000  # that are written out one by one, in a whole formula


class Index(NamedTuple):
    letter: str
    offset: int  # the -1 of t-1


class Indexed(NamedTuple):
    """A name as a pattern: W^{(l)}_{ij} has the base W, the frame "({})", and the indices l, i and j."""

    key: str
    base: str
    frame: str  # the superscript, with {} where its index is
    above: tuple[Index, ...]
    below: tuple[Index, ...]
    subscript: str  # where that holds no index

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.above + self.below

    def named(self, numbers: Sequence[object], comma: str = "") -> str:
        """The name with its first indices filled in, and the rest left off."""
        above, below = numbers[: len(self.above)], numbers[len(self.above) :]
        superscript = self.frame.format(*above) if len(above) == len(self.above) else ""
        subscript = self.subscript or comma.join(map(str, below))
        return canonical(self.base + (subscript and f"_{{{subscript}}}") + (superscript and f"^{{{superscript}}}"))


def indexed(key: str, letters: Sequence[str]) -> Indexed | None:
    """The pattern of a name that has one of these letters as an index."""
    if (parts := name_parts(key)) is None:
        return None
    base, subscript, superscript = parts
    slots = subscript.split(",") if re.search("[-+,]", subscript) else list(subscript) if len(subscript) <= 3 else [""]
    below = _indices(slots) if any(slot[:1] in letters for slot in slots if slot) else ()
    inner = superscript.strip("()[]")
    above = _indices([inner]) if inner[:1] in letters else ()
    frame = superscript.replace(inner, "{}") if above else superscript
    return Indexed(key, base, frame, above, below, "" if below else subscript) if above or below else None


def _indices(slots: Sequence[str]) -> tuple[Index, ...]:
    matches = [match for slot in slots if (match := _SLOT.fullmatch(slot))]
    return tuple(Index(x[1], int(x[2] or 0)) for x in matches) if len(matches) == len(slots) else ()


class Indices(Calls):
    """Finds the names with an index in a stretch of tokens, and gives them values while that stretch is read."""

    letters: tuple[str, ...] = ()  # the indices that are running
    numbers_of: Mapping[str, int] = {}  # those that have a number now
    firsts: Mapping[str, int] = {}  # the number that each started from
    terms = 0

    def is_factor(self, piece: str) -> bool:
        pattern = indexed(canonical(piece), self.letters) if self.letters else None
        return super().is_factor(piece) or piece in self.letters or bool(pattern and self.is_known(pattern))

    def mentions(self, start: int, end: int, letters: Sequence[str]) -> tuple[list[Indexed], int]:
        """The names with one of these indices, and where the stretch ends once its words are split."""
        outer, self.letters = self.letters, (*self.letters, *letters)
        found: dict[str, Indexed] = {}
        at, after = start, len(self.tokens) - end
        while at < len(self.tokens) - after:
            token = self.tokens[at]
            if token.kind == "name" and not token.library and not self.is_subscript(at):
                if pattern := self._pattern_at(at):
                    if any(index.letter in letters for index in pattern.indices):
                        found[pattern.key] = pattern
                elif not self.words.knows(token) and token.key not in self.letters:
                    self.resolve(at, self.tokens[at - 1].kind == "^", must=False)
                    if self.tokens[at] is not token:
                        continue
            at += 1
        self.letters = outer
        return list(found.values()), at

    def _pattern_at(self, at: int) -> Indexed | None:
        name = self.scripted(at)
        pattern = name and indexed(name.key, self.letters)
        if pattern and self.is_known(pattern) and (not pattern.above or pattern.frame != "{}" or self.family(pattern)):
            return pattern
        if self.tokens[at + 1].kind == "^":
            self.move_subscript(at)
        pattern = indexed(self.tokens[at].key, self.letters)
        return pattern if pattern and self.is_known(pattern) else None

    def is_known(self, pattern: Indexed) -> bool:
        return bool(self.family(pattern) or self.tensor(pattern) is not None)

    def family(self, pattern: Indexed) -> list[tuple[int, ...]]:
        """The numbers in the names of all variables that fit: (1,) and (2,) for o₁ and o₂."""
        for count in dict.fromkeys((len(pattern.indices), len(pattern.above) or len(pattern.indices))):
            for comma in ("", ","):
                marks = [str(987 - slot) for slot in range(count)]
                digits = r"(\d)" if count - len(pattern.above) > 1 and not comma else r"(\d+)"
                written = re.escape(pattern.named(marks, comma))
                order = sorted(range(count), key=lambda slot: written.index(marks[slot]))
                form = re.compile(re.sub("|".join(marks), lambda _: digits, written))  # noqa: B023
                matches = [match for key in self.words.spellings if (match := form.fullmatch(key))]
                if matches:
                    return [tuple(int(match[1 + order.index(slot)]) for slot in range(count)) for match in matches]
        return []

    def tensor(self, pattern: Indexed) -> Operand | None:
        """The tensor whose entries or rows it names. One that was given as x_i serves for x."""
        for key in (pattern.named([]), pattern.key):
            if key in self.words.spellings and np.ndim(self.numbers(self.words.value(key))) >= len(pattern.indices):
                return self.words.value(key)
        return None

    def ranges(self, patterns: Sequence[Indexed], letter: str) -> set[tuple[int, ...]]:
        """The numbers that each name allows for this index. A tensor's are from 1."""
        found = set()
        for pattern in patterns:
            for slot in (slot for slot, index in enumerate(pattern.indices) if index == (letter, 0)):
                if (tensor := self.tensor(pattern)) is not None:
                    found.add(tuple(range(1, 1 + np.shape(self.numbers(tensor))[slot])))
                elif slot < len((family := self.family(pattern))[0]):
                    found.add(tuple(sorted({numbers[slot] for numbers in family})))
                else:
                    shape = np.shape(self.numbers(self.words.value(pattern.named(family[0]))))
                    found.add(tuple(range(1, 1 + (*shape, 0, 0, 0)[slot - len(family[0])])))
        return found

    def whole_tensors(self, patterns: Sequence[Indexed], letters: Sequence[str]) -> dict[str, Operand]:
        """If all names are like uᵢ, with tensors of one shape, those tensors can stand in for their entries."""
        plain = tuple(Index(letter, 0) for letter in letters)
        tensors = {x.key: tensor for x in patterns if x.indices == plain and (tensor := self.tensor(x)) is not None}
        shapes = {np.shape(self.numbers(tensor)) for tensor in tensors.values()}
        is_alike = len(tensors) == len(patterns) and [len(shape) for shape in shapes] == [len(letters)]
        return tensors if is_alike else {}

    @contextmanager
    def bound(self, values: Mapping[str, Operand], is_entrywise: bool) -> Iterator[None]:
        known, outer = self.words.values, (self.is_entrywise, self.is_summand, self.words.has_superscripts)
        hidden = {key: known[key] for key in values if key in known}
        known.update(values)
        self.is_entrywise, self.is_summand = is_entrywise, False
        self.words.has_superscripts |= any("^" in key for key in values)
        yield
        for key in values:
            del known[key]
        known.update(hidden)
        self.is_entrywise, self.is_summand = outer[:2]

    def entries(self, patterns: Sequence[Indexed], start: int, used: dict[tuple[Operand, int], set[int]]) -> dict:
        """What each name stands for at the numbers that its indices have now. `used` collects the entries taken."""
        self.terms += 1
        if self.terms > MOST_TERMS:
            raise self.error(f"The limit is {MOST_TERMS:,} terms taken one by one. Write it with whole vectors.", start)
        values: dict[str, Operand] = {letter: Literal(float(number)) for letter, number in self.numbers_of.items()}
        for pattern in patterns:
            if all(index.letter in self.numbers_of for index in pattern.indices):
                values[pattern.key] = self._entry(pattern, start, used)
        return values

    def _entry(self, pattern: Indexed, start: int, used: dict[tuple[Operand, int], set[int]]) -> Operand:
        numbers = [self.numbers_of[index.letter] + index.offset for index in pattern.indices]
        tensor, named = self.tensor(pattern), 0
        for key in (pattern.named(numbers), pattern.named(numbers, ",")):
            if key in self.words.spellings and tensor is not None:
                message = f"{pattern.key} may be {key}, or an entry of {pattern.named([])}. Rename one of the two."
                raise self.error(message, start)
            if key in self.words.spellings:
                return self.words.value(key)
        if tensor is None and (key := pattern.named(numbers[: len(pattern.above)])) in self.words.spellings:
            tensor, named = self.words.value(key), len(pattern.above)
        if tensor is None or not 0 < len(numbers) - named <= np.ndim(self.numbers(tensor)):
            raise self.error(
                f"{pattern.named(numbers)} has no value, but the index of {pattern.key} reaches it.", start
            )
        key_parts = []
        for axis, (index, number) in enumerate(zip(pattern.indices[named:], numbers[named:], strict=True)):
            place, size = number - (self.firsts[index.letter] > 0), np.shape(self.numbers(tensor))[axis]
            if not 0 <= place < size:
                raise self.error(f"{pattern.key} has {size} entries, and its index goes beyond them.", start)
            used.setdefault((tensor, axis), set()).add(place)
            key_parts.append(place)
        return self.emit("index", [tensor], start, settings={"key": tuple(key_parts)})

    def check_all_used(self, used: Mapping[tuple[Operand, int], set[int]], start: int) -> None:
        """Only an index that reaches both ends shows whether its entries are counted from 0 or from 1."""
        for (tensor, axis), places in used.items():
            if not {0, np.shape(self.numbers(tensor))[axis] - 1} <= places:
                readings = ["a slice such as sum(x[1:3]), which counts from 0", "limits that cover every entry"]
                raise self.ambiguous("its entries may be counted from 0 or from 1", start, readings)
