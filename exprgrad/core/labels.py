"""Users' names for steps. Where one name was given to several, they are numbered."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from exprgrad.core.names import canonical
from exprgrad.core.recording import Recording
from exprgrad.core.rules import INPUT


def unused_names(stem: str, taken: set[str]) -> Iterator[str]:
    """stem1, stem2, ..., skipping what is taken."""
    separator = "_" if stem[-1:].isdigit() or "_" in stem else ""
    is_canonical = canonical(first := f"{stem}{separator}1") == first  # asked once: a loop may need thousands
    for number in count(1):
        name = f"{stem}{separator}{number}"
        if (key := name if is_canonical else canonical(name)) not in taken:
            taken.add(key)
            yield name


def number_rebindings(recording: Recording) -> None:
    """A name that was assigned again stays with its last value, or its input. The others become c1, c2, ..."""
    holders = defaultdict(list)
    for operation in recording.operations:
        if operation.label:
            holders[operation.label].append(operation)
    repeated = {label: same for label, same in holders.items() if len(same) > 1 or label in recording.aliases}
    taken = set(map(canonical, [*holders, *recording.aliases])) if repeated else set()
    for label, same in repeated.items():
        if same[0].rule is INPUT:
            others = same[1:]
            recording.aliases.pop(label, None)
        else:
            others = same if label in recording.aliases else same[:-1]
        for operation, name in zip(others, unused_names(label, taken), strict=False):
            operation.label = name


def label_by_variables(recording: Recording, reserved: set[str]) -> None:
    """Label steps with the variables that held them. A name in `reserved` keeps the meaning that it has."""
    operations, variables, recording.variables = recording.operations, dict.fromkeys(recording.variables, ""), []
    outputs = {output.name: output.position for output in recording.outputs}
    reserved = {*reserved, *outputs, *recording.aliases, *(canonical(op.label) for op in operations if op.label)}
    holders: dict[str, list[int]] = defaultdict(list)
    for name, position in variables:
        holders[name].append(position)
    taken = {*reserved, *map(canonical, holders)}
    for name, positions in holders.items():
        is_free = {name, canonical(name)}.isdisjoint(reserved)
        keeper = positions[-1] if is_free else outputs.get(name)
        numbered = unused_names(name, taken)
        for position in positions:
            variables[name, position] = name if position == keeper else next(numbered)
        if is_free and len(positions) > 1:
            recording.aliases[next(numbered)] = positions[-1]  # h1, h2 and h, which is h3 too
    for (_, position), name in variables.items():
        if operations[position].label:
            recording.aliases[name] = position
        else:
            operations[position].label = name
