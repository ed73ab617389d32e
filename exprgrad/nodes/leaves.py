"""The leaves that have a name, or read the batch."""

from typing import Any

from torch import Tensor

from exprgrad.core.errors import ExprgradError, check_count
from exprgrad.nodes.node import Const, Leaf, PlainNumber


def _checked_name(name: Any, usage: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ExprgradError(f"A name must be text, as in {usage}, not {name!r}.")
    return name


class Var(Const):
    """A `Const` with a name."""

    def __init__(self, name: str, value: Any) -> None:
        vars(self)["_name"] = _checked_name(name, 'Var("x", 2)')
        super().__init__(value)


class Input(Leaf):
    """Column `index` of the batch, or with no index, the whole batch."""

    def __init__(self, index: int | None = None, name: str | None = None) -> None:
        super().__init__()
        if index is not None:
            check_count("The column of an Input", index)
        self.index = index
        self._name = "" if name is None else _checked_name(name, 'Input(0, "t")')
        self._is_scalar = index is not None

    def _default_name(self) -> str:
        return f"Input({'' if self.index is None else self.index})"

    def forward(self, x: Tensor | None = None) -> Tensor:
        if (value := self._stand_in()) is not None:
            return value
        if x is None:
            raise ExprgradError(
                f"{self.name} reads from a batch. Call the expression with one: y(x), x of shape (N, d)."
            )
        if self.index is None:
            return x
        if x.ndim != 2:
            raise ExprgradError(
                f"A batch must have the shape (N, d), not {tuple(x.shape)}. "
                "Write x[:, None] for N samples of one number, or x[None] for one sample."
            )
        if self.index >= x.shape[1]:
            raise ExprgradError(
                f"{self.name} reads column {self.index}, counting from 0, but the batch has {x.shape[1]}."
            )
        return x[:, self.index : self.index + 1]


Number = PlainNumber  # saved nodes name it so, and look for it and for Const here
