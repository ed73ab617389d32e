"""From a trace by operation to a trace by line. No number is computed again: contributions are only added up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import add

import numpy as np

from exprgrad.core import order
from exprgrad.core.assembly import Options, link, step_names
from exprgrad.core.names import canonical
from exprgrad.core.recording import Literal, Operand, Operation, Recording
from exprgrad.core.rules import INPUT, Rule
from exprgrad.core.terms import NO_SETTINGS, Value
from exprgrad.core.trace import Step, TraceData, Use
from exprgrad.core.values import frozen


def by_line(trace: TraceData, options: Options) -> TraceData:
    """The names of `trace` are the user's own, and its order is that of execution."""
    members = _members(trace)
    moved = {end: position for position, end in enumerate(members)}
    recording = Recording(
        [_line(trace, [trace.steps[at] for at in inside], moved) for inside in members.values()],
        [output._replace(position=moved[output.position]) for output in trace.outputs],
        trace.packing,
        {name: moved[position] for name, position in trace.aliases.items()},
    )
    made_of = {id(line): tuple(inside) for line, inside in zip(recording.operations, members.values(), strict=True)}
    order.arrange(recording, options.order)
    lines = tuple(made_of[id(line)] for line in recording.operations)
    if options.names == "own":
        names = [trace.steps[inside[-1]].name for inside in lines]
    else:
        given = [*(step.label for step in trace.steps), *trace.aliases, *(output.name for output in trace.outputs)]
        names = step_names(recording, options.names, {canonical(name) for name in given if name})
    constants = {position for position, inside in enumerate(lines) if trace.steps[inside[-1]].is_constant}
    return replace(link(recording, names, options, constants), by_operation=trace, lines=lines)


def line_order(trace: TraceData) -> str:
    """The `order` that gives a trace by line again."""
    ends = [line[-1] for line in trace.lines]
    return "execution" if ends == sorted(ends) else "depth"


def _members(trace: TraceData) -> dict[int, list[int]]:
    """The steps of each line, under its last one. A step with no name belongs to the one line that reads it."""
    ends = {*trace.line_ends, *trace.aliases.values(), *(output.position for output in trace.outputs)}
    readers: dict[int, set[int]] = defaultdict(set)
    members: dict[int, list[int]] = {}
    for step in reversed(trace.steps):
        at = step.position
        (end,) = [at] if step.label or at in ends or len(readers[at]) != 1 else readers[at]
        members.setdefault(end, []).append(at)
        for operand in step.operands:
            if isinstance(operand, int):
                readers[operand].add(end)
    return {end: members[end][::-1] for end in sorted(members)}


def read_by(inside: Sequence[Step]) -> list[Operand]:
    """A line's operands, as they are first written: steps outside it, and constant tensors."""
    within = {step.position: step for step in inside}
    found: dict[Operand, None] = {}
    stack, seen = [*inside[-1].operands[::-1]], set()
    while stack:
        operand = stack.pop()
        if isinstance(operand, int) and operand in within:
            stack += () if operand in seen else within[operand].operands[::-1]
            seen.add(operand)
        elif isinstance(operand, int) or operand.shape or operand.name:
            found[operand] = None
    return list(found)


@cache
def _line_rule(arity: int) -> Rule:
    return Rule("line", arity=arity, typed=False)


def _line(trace: TraceData, inside: Sequence[Step], moved: dict[int, int]) -> Operation:
    last, reads = inside[-1], read_by(inside)
    if last.rule is INPUT:
        return Operation(INPUT, (), NO_SETTINGS, last.value, last.shape, last.label, adjoint=last.adjoint)
    received: dict[Operand, list[Value]] = defaultdict(list)
    for step in reversed(inside):
        for use in trace.uses_by[step.position]:
            received[use.position].append(use.contribution)
    with np.errstate(all="ignore"):
        contributions = [frozen(reduce(add, received[x])) if x in received else None for x in reads]
    rule = _line_rule(len(reads) if all(step.rule.elementwise for step in inside) else 0)
    operands = [x if isinstance(x, Literal) else moved[x] for x in reads]
    return Operation(
        rule, operands, NO_SETTINGS, last.value, last.shape, last.label, last.scope, last.adjoint, contributions
    )


def pull_through(trace: TraceData, use: Use, adjoint: Value, pull: Callable[[Use, Value], Value]) -> Value:
    """What a line would contribute to one operand if it had this adjoint, given the same for operations."""
    assert trace.by_operation
    inside, wanted = trace.lines[use.consumer_position], trace.lines[use.position][-1]
    leading = {wanted}
    for at in inside:
        if any(inner.position in leading for inner in trace.by_operation.uses_by[at]):
            leading.add(at)
    adjoints = {inside[-1]: adjoint}
    for at in reversed(inside):
        for inner in trace.by_operation.uses_by[at]:
            if inner.position in leading:
                adjoints[inner.position] = adjoints.get(inner.position, 0.0) + pull(inner, adjoints.get(at, 0.0))
    return frozen(adjoints[wanted])
