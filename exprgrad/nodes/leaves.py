"""The nodes that have no operands."""

from typing import Any

import torch
from torch import Tensor, nn

from exprgrad.capture.tensors import as_tensor
from exprgrad.core.errors import ExprgradError, check_count, shape_text
from exprgrad.nodes.evaluation import current
from exprgrad.nodes.node import Node


class Leaf(Node):
    @property
    def operands(self) -> tuple[Node, ...]:
        return ()

    def _stand_in(self) -> Tensor | None:
        evaluation = current.get()
        return evaluation.stand_ins.get(self) if evaluation and evaluation.stand_ins else None

    def _for_batch(self, value: Tensor, x: Tensor | None) -> Tensor:
        """In the batch's dtype. In arithmetic on numbers a number is a column, and beside tensors it has no axes."""
        evaluation = current.get()
        if x is not None and not (evaluation and evaluation.stand_ins is not None and value.requires_grad):
            value = value.to(x)
        if not self._is_scalar:
            return value
        if evaluation and not evaluation.as_columns:
            return value.reshape(()) if value.ndim else value
        rows = None if x is None else x.shape[0] if x.ndim else 1
        return value if rows is None or value.shape == (rows, 1) else value.expand(rows, 1)


def _checked_name(name: Any, usage: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ExprgradError(f"A name must be text, as in {usage}, not {name!r}.")
    return name


class Const(Leaf):
    """A number or a tensor to differentiate by. `value` is an nn.Parameter, of shape [1] for a number."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        if not isinstance(value, nn.Parameter):
            tensor = as_tensor(value, self._name or "a Const")
            value = nn.Parameter(tensor.clone() if tensor.ndim else tensor.reshape(1).clone())
        self.value = value
        self._is_scalar = value.shape in ((), (1,))

    def _default_name(self) -> str:
        return f"Const({self.value.item():.3f})" if self._is_scalar else f"Const({shape_text(tuple(self.value.shape))})"

    def _flat_name(self) -> str:
        return self._name

    def forward(self, x: Tensor | None = None) -> Tensor:
        value = self._stand_in()
        return self._for_batch(self.value if value is None else value, x)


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


class Number(Leaf):
    """A plain number or tensor in an expression, like the 2 of 2*x. Nothing is differentiated by it."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value: Any
        if type(value) is float:
            vars(self)["value"] = value
        elif (tensor := as_tensor(value, "an operand that is no node")).ndim == 0:
            self.value = tensor.item()
        else:
            self.register_buffer("value", tensor.clone(), persistent=False)
            self._is_scalar = False

    def _default_name(self) -> str:
        return f"{self.value:g}" if self._is_scalar else f"Number({shape_text(tuple(self.value.shape))})"

    def forward(self, x: Tensor | None = None) -> Tensor:
        return self._for_batch(torch.tensor(self.value, dtype=torch.float64) if self._is_scalar else self.value, x)


def as_node(operand: Any) -> Node:
    """The one place where plain numbers become nodes."""
    if isinstance(operand, Node):
        return operand
    if isinstance(operand, bool):
        raise ExprgradError(
            "An operand is True or False: == and != ask whether nodes are one object. Use <, <=, > or >=."
        )
    if isinstance(operand, nn.Parameter):
        return Const(operand)
    if isinstance(operand, Tensor) and operand.requires_grad:
        raise ExprgradError(
            "This tensor needs a gradient, which an expression would not give it. Make it a Var, or detach it."
        )
    return Number(float(operand) if type(operand) is int and abs(operand) < 1e308 else operand)
