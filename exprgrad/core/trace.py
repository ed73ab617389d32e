"""A trace as plain data. Every view reads this, and nothing changes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from exprgrad.core.errors import UnknownName, listed, suggestion
from exprgrad.core.names import canonical
from exprgrad.core.order import needed_for
from exprgrad.core.recording import Literal, Operand, Output, Remark
from exprgrad.core.rules import INPUT, Rule
from exprgrad.core.terms import Settings, Shape, Value


class Use(NamedTuple):
    """One operand slot of one consumer, and the gradient that came back through it."""

    consumer: str
    slot: int
    contribution: Value
    total: Value  # the adjoint so far, this contribution included
    before: Value | None  # the adjoint before it; None if this is the first write
    consumer_position: int
    position: int  # of the step that was used

    def __repr__(self) -> str:
        return f"Use(consumer={self.consumer!r}, slot={self.slot}, contribution={self.contribution!r})"


class Step(NamedTuple):
    """One row of the primal trace: an input, or one operation on earlier steps."""

    name: str
    label: str | None
    value: Value
    adjoint: Any  # a Value; None for a constant
    uses: tuple[Use, ...]  # in the order of the sweep
    shape: Shape
    position: int
    rule: Rule
    operands: tuple[Operand, ...]
    settings: Settings
    scope: str

    @property
    def op(self) -> str:
        return self.rule.op or self.rule.name

    @property
    def is_constant(self) -> bool:
        """Whether it is data, or made from data alone."""
        return self.adjoint is None

    def __repr__(self) -> str:
        label = f" ({self.label})" if self.label else ""
        return f"<Step {self.name}{label}: {self.op}, value={self.value!r}, adjoint={self.adjoint!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class TraceData:
    steps: tuple[Step, ...]  # the inputs first
    sweep: tuple[Use, ...]  # the one order of accumulation: from the last step down, left operand first
    outputs: tuple[Output, ...]
    packing: str
    aliases: Mapping[str, int]
    remarks: tuple[Remark, ...]  # what only the recorder could see, such as a branch or a cut gradient
    names: str  # "paper", "from1" or "own"
    adjoints: str  # "bar" or "partial"
    caveats: tuple[Remark, ...] = ()  # why the steps may not hold at another point
    line_ends: frozenset[int] = frozenset()
    by_operation: TraceData | None = None  # for a trace by line, the one that it was made from
    lines: tuple[tuple[int, ...], ...] = ()  # and for each of its steps, their positions there

    @cached_property
    def inputs(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.rule is INPUT)

    @cached_property
    def parameters(self) -> tuple[Step, ...]:
        """The inputs that are no constants."""
        return tuple(step for step in self.inputs if not step.is_constant)

    @cached_property
    def literals(self) -> tuple[Literal, ...]:
        """The constant tensors that go by a name."""
        operands = (operand for step in self.steps for operand in step.operands)
        return tuple({x.name: x for x in operands if isinstance(x, Literal) and x.name}.values())

    @cached_property
    def uses_by(self) -> Sequence[Sequence[Use]]:
        """For each step, the uses that it makes of its operands."""
        made: list[list[Use]] = [[] for _ in self.steps]
        for use in self.sweep:
            made[use.consumer_position].append(use)
        return made

    @cached_property
    def needed(self) -> set[int]:
        """The positions of the steps from which a path leads to an output."""
        return needed_for(self.steps, (output.position for output in self.outputs))

    def downstream(self, starts: Iterable[int]) -> set[int]:
        """These positions, and those of all steps that send gradient back to them."""
        reached = set(starts)
        for use in reversed(self.sweep):
            if use.position in reached:
                reached.add(use.consumer_position)
        return reached

    def operand(self, operand: Operand) -> Step | Literal:
        return operand if isinstance(operand, Literal) else self.steps[operand]

    @cached_property
    def _positions(self) -> dict[str, int]:
        found = {output.name: output.position for output in self.outputs} | dict(self.aliases)
        return found | {name: step.position for step in self.steps for name in (step.label, step.name) if name}

    @cached_property
    def _respelled(self) -> dict[str, int]:
        return {canonical(name): position for name, position in self._positions.items()}

    def find(self, name: object) -> Step:
        """The step with this name, or with this name of the user's, in any spelling."""
        if isinstance(name := name_of(name), str):
            if name in self._positions:
                return self.steps[self._positions[name]]
            if canonical(name) in self._respelled:
                return self.steps[self._respelled[canonical(name)]]
        known = suggestion(name, self._positions) or f" Its names are {listed(self._positions)}."
        raise UnknownName(f"The trace has no step named {name!r}.{known}")

    def find_input(self, name: object) -> Step:
        try:
            if (step := self.find(name)).rule is INPUT:
                return step
        except UnknownName:
            pass
        inputs = listed(step.label for step in self.inputs) or "none"
        raise UnknownName(f"{name_of(name)!r} is not an input of the trace. Its inputs are: {inputs}.")

    def find_parameter(self, name: object) -> Step:
        if (step := self.find_input(name)).is_constant:
            raise UnknownName(
                f"{step.label} is a constant, so nothing is differentiated by it. Take it out of constants."
            )
        return step


def name_of(thing: Any) -> Any:
    """Wherever a name is asked for, a `Var` or a step may stand for its own."""
    return getattr(thing, "name", thing)
