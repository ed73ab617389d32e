"""The symbols of one trace, and its steps written with them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from exprgrad.core.formulas import Formulas, formulas_of
from exprgrad.core.names import MARKS, is_letter, symbol_of
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import INPUT
from exprgrad.core.terms import Filled, Number, Symbol, Term, equation, partial, phrase
from exprgrad.core.trace import Step, TraceData
from exprgrad.notation.speller import Speller

_NUMBERED = re.compile(r"([a-z]+)(-?[0-9]+)")


def _takes_accent(symbol: Symbol) -> bool:
    """One letter does, also under a hat or a tilde, but not if it has a bar or another accent already."""
    letter = unicodedata.normalize("NFD", symbol.base)
    return is_letter(letter) and letter[1:] in ("", MARKS["hat"], MARKS["tilde"])


class Notation:
    """Each list holds one term for each step."""

    def __init__(self, trace: TraceData) -> None:
        self.trace = trace
        self.speller = Speller()
        self._literals: dict[Literal, Term] = {}

    @cached_property
    def _look_alikes(self) -> set[tuple[str, str, str]]:
        symbols = (symbol_of(step.label) for step in self.trace.steps if step.label)
        counts = Counter((s.base, s.subscript, s.superscript) for s in symbols)
        return {key for key, count in counts.items() if count > 1}

    def named(self, name: str) -> Symbol:
        """The symbol for a name of the user's. If they have both x1 and x_1, each stays as typed."""
        symbol = symbol_of(name)
        return Symbol(name) if (symbol.base, symbol.subscript, symbol.superscript) in self._look_alikes else symbol

    @cached_property
    def symbols(self) -> list[Symbol]:
        if self.trace.names == "own":
            return [self.named(step.name) for step in self.trace.steps]
        matches = (_NUMBERED.fullmatch(step.name) for step in self.trace.steps)
        return [Symbol(*match.groups()) for match in matches if match]

    @cached_property
    def adjoints(self) -> list[Term]:
        return list(map(self.adjoint, self.symbols))

    @cached_property
    def tangents(self) -> list[Term]:
        return list(map(self.tangent, self.symbols))

    @cached_property
    def values(self) -> list[Term]:
        return [Number(step.value) for step in self.trace.steps]

    @cached_property
    def formulas(self) -> list[Formulas]:
        return [formulas_of(self.trace, step) for step in self.trace.steps]

    @cached_property
    def remarks(self) -> list[str]:
        return list(map(self.sentence, self.trace.remarks))

    @cached_property
    def objective(self) -> Symbol:
        """What adjoints are derivatives of: the output, or the sum L of seed × output if there is a seed."""
        output, *others = self.trace.outputs
        if not others and isinstance(output.seed, float) and output.seed == 1:
            return self.named(output.name)
        taken = {step.label for step in self.trace.steps} | {output.name for output in self.trace.outputs}
        return Symbol(next((letter for letter in "LJS" if letter not in taken), "objective"))

    def adjoint(self, symbol: Symbol) -> Term:
        """v̄, or ∂y/∂v if asked for, or if the name is too long to take a bar."""
        if self.trace.adjoints == "partial" or not _takes_accent(symbol):
            return partial(self.objective, self.grouped(symbol))
        return replace(symbol, accent="bar")

    def tangent(self, symbol: Symbol) -> Term:
        return replace(symbol, accent="dot") if _takes_accent(symbol) else phrase("d(", symbol, ")")

    def grouped(self, symbol: Symbol) -> Term:
        """A name that follows ∂: in brackets unless it is one word."""
        return symbol if symbol.base.isidentifier() else phrase("(", symbol, ")")

    def literal(self, literal: Literal) -> Term:
        if literal not in self._literals:
            shown = self.named(literal.name) if literal.name else literal.term
            self._literals[literal] = shown
        return self._literals[literal]

    def operand_symbols(self, step: Step) -> list[Term]:
        symbols = self.symbols
        return [symbols[x] if isinstance(x, int) else self.literal(x) for x in step.operands]

    def operand_values(self, step: Step) -> list[Term]:
        values = self.values
        return [values[x] if isinstance(x, int) else Number(x.value) for x in step.operands]

    def pullback_slots(self, step: Step) -> list[Term]:
        """The symbols that fill a step's pullbacks."""
        return [*self.operand_symbols(step), self.adjoints[step.position], self.symbols[step.position]]

    def tangent_slots(self, step: Step, numbers: Sequence[Term] | None = None) -> list[Term]:
        """What fills a step's pushforward: symbols, or with the `numbers` of all tangents given, numbers."""
        operands = self.operand_values(step) if numbers else self.operand_symbols(step)
        dots, results = (numbers, self.values) if numbers else (self.tangents, self.symbols)
        result = results[step.position]  # it also holds the place of a literal's tangent, which no rule shows
        return [*operands, *[dots[x] if isinstance(x, int) else result for x in step.operands], result]

    def operation(self, step: Step, operands: Sequence[Term] | None = None) -> Term:
        """The right-hand side of a step's row: ln v₋₁, or an input's own name."""
        if step.rule is INPUT:
            return self.named(step.label or "")
        return Filled(self.formulas[step.position].operation, operands or self.operand_symbols(step))

    def row(self, step: Step) -> Term:
        return equation(self.symbols[step.position], self.operation(step))

    def sentence(self, parts: Iterable[str | Operand | Term]) -> str:
        """Plain text from words, terms, and steps given by their positions."""

        def text(part: str | Operand | Term) -> str:
            if isinstance(part, str):
                return part
            if isinstance(part, int):
                step = self.trace.steps[part]
                return self.speller(self.named(step.label or "") if step.rule is INPUT else self.symbols[part])
            return self.speller(self.literal(part) if isinstance(part, Literal) else part)

        return "".join(map(text, parts))
