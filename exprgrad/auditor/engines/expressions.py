"""The small formulas that an engine is tried on. Each is written both for `trace` and in the engine's own words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from exprgrad.auditor.catalogue import ATOM, POWER, PRODUCT, SIGN, Known
from exprgrad.auditor.engines.snippets import Snippet, constant, filled


@dataclass(frozen=True, eq=False)
class Implementation:
    """One of an engine's operations: what it should compute, and how it is called."""

    known: Known
    meaning: str
    callee: Snippet
    arguments: tuple[Snippet, ...] | None = None  # None if `callee` is all of it, as for an operator
    function: Any = None  # the student's, if there is just one
    binding: int = ATOM  # of the Python
    is_member: bool = True  # of the engine's class, so that it is surely meant for the engine's objects

    @cached_property
    def snippet(self) -> Snippet:
        return self.callee if self.arguments is None else self.callee.call(*self.arguments)

    def configured(self, meaning: str, /, *settings: Any, **keywords: Any) -> Implementation:
        """The operation with an axis or a shape."""
        given = {name: constant(value) for name, value in keywords.items()}
        call = self.callee.call(*(self.arguments or ()), *map(constant, settings), **given)
        return replace(self, meaning=meaning, callee=call, arguments=None)

    def __call__(self, *operands: Expression | float) -> Computed:
        return Computed(self, operands)


@dataclass(frozen=True, eq=False)
class Given:
    """An input."""

    name: str
    value: Any  # a float or an array
    tracked: bool = True  # if not, it is a constant that the engine holds as one of its objects
    like: Computed | None = None  # takes this step's shape, since engines differ on which axes of length 1 they keep


@dataclass(frozen=True, eq=False)
class Computed:
    operation: Implementation
    operands: tuple[Expression | float, ...]

    @cached_property
    def parts(self) -> list[Expression]:
        """All that it is made of, each after its operands, and itself last."""
        done: dict[Expression, None] = {}
        waiting: list[Expression] = [self]
        while waiting:
            part = waiting[-1]
            if needed := [x for x in _inner(part) if x not in done]:
                waiting.append(needed[0])
            else:
                done[waiting.pop()] = None
        return list(done)

    @cached_property
    def inputs(self) -> list[Given]:
        found = [part for part in self.parts if isinstance(part, Given) and part.tracked]
        return sorted(found, key=lambda given: (given.name not in "xyz", given.name))

    @cached_property
    def steps(self) -> list[Computed]:
        return [part for part in self.parts if isinstance(part, Computed)]

    @cached_property
    def uses(self) -> Counter[Expression]:
        return Counter(operand for step in self.steps for operand in _inner(step))

    @cached_property
    def shared(self) -> dict[Expression, str]:
        """A name for each step that is used more than once."""
        steps = [step for step in self.steps if self.uses[step] > 1]
        return {step: "hkmn"[at] if at < 4 else f"h{at}" for at, step in enumerate(steps)}

    @property
    def at(self) -> dict[str, Any]:
        return {given.name: given.value for given in self.inputs}

    @cached_property
    def formula(self) -> str:
        names = {part: _leaf_in_formula(part) for part in self.parts if isinstance(part, Given)}
        # Beside a transpose, `*` might be meant as a matrix product, and a formula must say that it is not.
        sign = " ⊙ " if any(step.operation.known.name in ("transpose", "permute") for step in self.steps) else "*"
        *lines, (_, last) = self.lines(names, lambda op: (op.meaning.replace("}*{", f"}}{sign}{{"), op.known.binding))
        return "; ".join([*(f"{name} = {text}" for name, text in lines), last])

    def lines(
        self, leaves: Mapping[Given, str], spell: Callable[[Implementation], tuple[str, int]]
    ) -> list[tuple[str, str]]:
        """A name and its text for each shared step, and for the output."""
        texts: dict[Any, tuple[str, int]] = {leaf: (text, ATOM) for leaf, text in leaves.items()}
        lines = []
        for step in self.steps:
            pattern, binding = spell(step.operation)
            slots = {}
            for name, operand in zip("ab", step.operands, strict=False):
                text, inner = texts.get(operand) or (repr(operand), SIGN if str(operand)[0] == "-" else ATOM)
                slots[name] = f"({text})" if _needs_brackets(pattern, name, binding, inner) else text
            texts[step] = filled(pattern, slots), binding
            if step is self or step in self.shared:
                lines.append((self.shared.get(step, "out"), texts[step][0]))
                texts[step] = lines[-1][0], ATOM
        return lines


Expression = Given | Computed


def _inner(part: Expression) -> list[Expression]:
    return [x for x in part.operands if isinstance(x, Expression)] if isinstance(part, Computed) else []


def _leaf_in_formula(leaf: Given) -> str:
    return leaf.name if leaf.tracked else repr(np.asarray(leaf.value).tolist())


def _needs_brackets(pattern: str, name: str, outer: int, inner: int) -> bool:
    """More than Python needs: (x/y)*z shows the order of the steps, where x/y*z leaves a reader to work it out."""
    slot = f"{{{name}}}"
    alone = sum(pattern.count(f"{before}{slot}{after}") for before in ("(", ", ") for after in (")", ","))
    if inner == ATOM or alone == pattern.count(slot):
        return False
    return inner <= outer or inner == SIGN or (inner == POWER and outer > PRODUCT) or pattern.count(slot) > 1
