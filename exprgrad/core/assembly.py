"""From a recording to a trace: order the steps, name them, and list their uses."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from exprgrad.core import order
from exprgrad.core.constants import hold_constants
from exprgrad.core.errors import check_choice
from exprgrad.core.labels import label_by_variables, number_rebindings, unused_names
from exprgrad.core.names import canonical
from exprgrad.core.recording import Literal, Recording
from exprgrad.core.rules import INPUT
from exprgrad.core.trace import Step, TraceData, Use
from exprgrad.core.uses import uses_in_order
from exprgrad.core.values import frozen


@dataclass(frozen=True)
class Options:
    order: str = "depth"
    share: bool = False
    names: str = "paper"
    adjoints: str = "bar"
    constants: tuple[str, ...] = ()
    by_line: bool = False  # whether the trace is made to be merged into lines

    def __post_init__(self) -> None:
        check_choice("order", self.order, ("depth", "execution"))
        check_choice("names", self.names, ("paper", "from1", "own"))
        check_choice("adjoints", self.adjoints, ("bar", "partial"))


def assemble(recording: Recording, options: Options) -> TraceData:
    """The trace of a recording, which is used up."""
    if options.by_line:
        label_by_variables(recording, set())
    number_rebindings(recording)
    if options.share:
        order.share(recording)
    order.arrange(recording, options.order)
    labels = [operation.label for operation in recording.operations if operation.label]
    taken = {canonical(name) for name in (*labels, *recording.aliases, *(out.name for out in recording.outputs))}
    tensors = [x for op in recording.operations for x in op.operands if type(x) is Literal and (x.shape or x.name)]
    data = {x.name for x in tensors if x.name}  # a tensor of class numbers is no step, and is often called y
    if options.by_line:
        taken |= data
    _name_outputs(recording, taken, data)
    _name_literals(tensors, taken)
    names = step_names(recording, options.names, taken)
    if recording.variables:  # last, so that a variable changes no other name
        label_by_variables(recording, {*names, *taken})
    return link(recording, names, options, hold_constants(recording, options.constants))


def link(recording: Recording, names: Sequence[str], options: Options, constants: Collection[int] = ()) -> TraceData:
    """Give each operation its name and its uses."""
    operations = recording.operations
    uses = uses_in_order(operations, names, recording.outputs)
    uses_of: list[list[Use]] = [[] for _ in operations]
    for use in uses:
        uses_of[use.position].append(use)
    steps = []
    for position, (op, name, own) in enumerate(zip(operations, names, uses_of, strict=True)):
        adjoint = frozen(np.zeros_like(op.value)) if op.adjoint is None and position not in constants else op.adjoint
        mine, operands = tuple(own), tuple(op.operands)
        fields = name, op.label, op.value, adjoint, mine, op.shape, position, op.rule, operands, op.settings, op.scope
        steps.append(Step._make(fields))
    return TraceData(
        tuple(steps),
        tuple(uses),
        tuple(recording.outputs),
        recording.packing,
        recording.aliases,
        tuple(recording.remarks),
        options.names,
        options.adjoints,
        tuple(recording.caveats),
        frozenset(recording.line_ends),
    )


def _name_outputs(recording: Recording, taken: set[str], data: set[str]) -> None:
    inputs = {operation.label for operation in recording.operations if operation.rule is INPUT}
    usual, *others = [*(name for name in "yfzL" if name not in taken), "out"]
    numbered = unused_names(usual, taken)
    for at, output in enumerate(recording.outputs):
        if not output.name or output.name in inputs:
            label = recording.operations[output.position].label
            single = recording.packing == "single" and usual not in taken
            name = label if label and label not in inputs else usual if single else next(numbered)
            if output.name and recording.packing == "dict":
                continue  # the key is how the user finds this output
            if name == usual and name in data:  # no table shows two things as y, but t["y"] is still the output
                recording.aliases[name], name = output.position, next((x for x in others if x not in data), name)
            recording.outputs[at] = output._replace(name=name)


def _name_literals(tensors: Sequence[Literal], taken: set[str]) -> None:
    """One that is too large to show in place is c₁, c₂, ..."""
    names = unused_names("c", taken)
    for x in tensors:
        if not x.name and np.size(x.value) > (4 if len(x.shape) == 1 else 1):
            x.name = next(names)


def step_names(recording: Recording, scheme: str, taken: set[str]) -> list[str]:
    """v₁₋ₙ … v₀ for the inputs and v₁ … for the rest. If the user has a v₁ of their own, another letter serves."""
    operations = recording.operations
    in_use = {match[1] for name in taken if (match := re.fullmatch(r"(\D+?)-?\d+", name))}
    if scheme == "own":
        numbered = unused_names("v", taken)
        labels = {output.position: output.name for output in recording.outputs if recording.packing != "dict"}
        return [op.label or labels.get(position) or next(numbered) for position, op in enumerate(operations)]
    letter = next(
        letter for letter in (*"vuwts", *("v" * n for n in range(2, len(in_use) + 3))) if letter not in in_use
    )
    first = 1 - sum(operation.rule is INPUT for operation in operations) if scheme == "paper" else 1
    return [f"{letter}{number}" for number in range(first, first + len(operations))]
