"""The few functions that a user gives where guessing fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from exprgrad.auditor.catalogue import known_as
from exprgrad.auditor.engines.expressions import Implementation
from exprgrad.auditor.engines.interface import Interface
from exprgrad.auditor.engines.snippets import INPUTS, NODE, NUMBER, OUT, RESULT, TANGENT, A, B, Snippet, named
from exprgrad.auditor.engines.surroundings import needed_by
from exprgrad.core.errors import ExprgradError

Function = Callable[..., Any] | None


@dataclass(frozen=True)
class Adapter:
    make: Function = None
    value: Function = None
    grad: Function = None
    backward: Function = None
    operations: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.operations, Mapping):
            raise ExprgradError('operations takes functions by name, as in operations={"exp": my_exp}.')
        given = {each.name: getattr(self, each.name) for each in fields(self)[:4]} | dict(self.operations)
        for name, function in given.items():
            if not callable(function) and (function is not None or name in self.operations):
                raise ExprgradError(f"{name} must be a function, not {function!r}.\n{example()}")
        self.implementations()

    def start(self, name: str) -> Interface | None:
        """A `make` of two arguments makes dual numbers."""
        if self.make is None:
            return None
        is_forward = len(needed_by(self.make)) == 2
        return Interface(
            name, named("make", self.make).call(*(NUMBER, TANGENT)[: 1 + is_forward]), is_forward=is_forward
        )

    def snippet(self, name: str) -> Snippet | None:
        if (function := getattr(self, name)) is None:
            return None
        arguments = {"value": (NODE,), "grad": (NODE, RESULT), "backward": (OUT, INPUTS)}[name]
        return named(name, function).call(*arguments[: max(len(needed_by(function)), 1)])

    def implementations(self) -> dict[str, Implementation]:
        found = {}
        for name, function in self.operations.items():
            known = known_as(name, "operations")
            callee = named(f'operations["{name}"]', function)
            found[known.name] = Implementation(known, known.meanings[0], callee, (A, B)[: known.arity], function)
        return found


def example(name: str = "Value", in_file: bool = False) -> str:
    lines = [
        f"def make(number): return {name}(number)  # an input that takes a gradient",
        "def value(node): return node.data",
        "def backward(out): out.backward()",
        "def grad(node): return node.grad  # or grad(node, result), with what backward returned",
        'operations = {"*": lambda a, b: a * b, "exp": lambda a: a.exp()}',
    ]
    if in_file:
        use = "Save them as adapter.py, and add --adapter adapter.py."
    else:
        use = (
            f"Then call eg.audit({name}, make=make, value=value, backward=backward, grad=grad, operations=operations)."
        )
    return "\n".join(["Write those of these that differ for your engine:", "", *(f"    {x}" for x in lines), "", use])
