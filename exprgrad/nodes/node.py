"""The base class of expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from exprgrad.capture.calls import name_of, read_unevaluated
from exprgrad.core.errors import ExprgradError
from exprgrad.core.values import as_array
from exprgrad.nodes import pickling
from exprgrad.nodes.evaluation import Evaluation, current
from exprgrad.nodes.module import GraphModule
from exprgrad.nodes.walk import post_order

LONGEST_SUBTREE = 1_000_000


def _build(name: str, *args: Any, **keywords: Any) -> Node:
    from exprgrad.nodes.operations import build  # its classes derive from Node

    return build(name, *args, **keywords)


def _operator(name: str, reflected: bool = False) -> Callable[[Node, Any], Node]:
    return (
        (lambda node, other: _build(name, other, node)) if reflected else lambda node, other: _build(name, node, other)
    )


class Node(GraphModule):
    """An expression, and an nn.Module.

    To make one of your own, pass its operands to `__init__` and write `forward(x)`, calling each as `operand(x)`.
    """

    output: list[Tensor]  # after retain_grad(): one tensor for each use, in the order they were asked for
    _retains = False
    _name = ""
    _is_scalar = True  # whether all below is arithmetic on single numbers
    __array_ufunc__ = None  # numpy then leaves np.float64(2) * node to __rmul__

    def __init__(self, *operands: Any) -> None:
        super().__init__()
        if operands:
            from exprgrad.nodes.leaves import as_node  # its classes derive from Node

            vars(self)["_operands"] = nodes = tuple(map(as_node, operands))
            if not all(node._is_scalar for node in nodes):
                vars(self)["_is_scalar"] = False
        vars(self)["output"] = []

    @property
    def name(self) -> str:
        return self._name or self._default_name()

    @name.setter
    def name(self, name: str) -> None:
        self._name = str(name)

    def _default_name(self) -> str:
        return type(self).__name__

    # Evaluating

    def __call__(self, x: Any = None) -> Tensor:
        """The value for each row of the batch `x`, as a column. Without an `Input`, `x` may be left out."""
        evaluation = current.get()
        if evaluation is not None and evaluation.x is x:
            return evaluation.use(self)
        with self._evaluation(x).running() as evaluation:
            return evaluation.use(self)

    def _evaluation(self, x: Any) -> Evaluation:
        if x is not None:
            x = x if isinstance(x, Tensor) else torch.from_numpy(as_array(x, "The batch"))
            x = x if x.is_floating_point() else x.double()
        if (outer := current.get()) is None:
            return Evaluation(x, self._is_scalar)
        # A subclass or a hook calls an operand on another batch, whose columns are not the trace's inputs.
        kept = outer.stand_ins and {node: value for node, value in outer.stand_ins.items() if node._parameters}
        return Evaluation(x, outer.as_columns, kept)

    def forward(self, x: Tensor | None = None) -> Tensor:
        raise ExprgradError(f"{type(self).__name__} has no forward(self, x). Write one that calls its operands.")

    def _is_handed_operands(self) -> bool:
        """Whether the evaluation computes this node's operands for it."""
        return False

    # One gradient for each use

    def retain_grad(self, retain: bool = True, recurse: bool = True) -> Node:
        """From now on, keep a tensor in `output` for each use of this node and of all below it."""
        for node in post_order([self]) if recurse else [self]:
            vars(node)["_retains"] = bool(retain)
        return self

    def clear_history(self, recurse: bool = True) -> Node:
        """Empty `output`, here and in all below."""
        for node in post_order([self]) if recurse else [self]:
            vars(node)["output"] = []
        return self

    def get_subtree(self) -> list[Node]:
        """This node and all below it in pre-order, with a shared node once for each use."""
        sizes: dict[Node, int] = {}
        for node in post_order([self]):
            sizes[node] = 1 + sum(sizes[operand] for operand in node.operands)
            if sizes[node] > LONGEST_SUBTREE:
                raise ExprgradError(
                    f"Written out as a tree, this expression has more than {LONGEST_SUBTREE:,} nodes, which is the "
                    "limit of get_subtree(). modules() gives each node once."
                )
        subtree, stack = [], [self]
        while stack:
            subtree.append(node := stack.pop())
            stack += reversed(node.operands)
        return subtree

    def __repr__(self) -> str:
        return next(text for depth in (4, 3, 2, 1, 0) if len(text := self._described(depth)) <= 150 or not depth)

    def _described(self, depth: int) -> str:
        if not (operands := self.operands):
            return self.name
        shown = [operand._described(depth - 1) for operand in operands[: 3 if depth else 0]]
        return f"{self.name}({', '.join(shown + ['…'] * (len(shown) < len(operands)))})"

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__()
        attributes.pop("_defined", None)  # a function cannot be saved, so a copy finds its operation by name
        return pickling.state_of(self, attributes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickling.attributes_from(state))

    # Building larger expressions

    __add__, __radd__ = _operator("plus"), _operator("plus", reflected=True)
    __sub__, __rsub__ = _operator("minus"), _operator("minus", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")

    def __neg__(self) -> Node:
        return _build("negate", self)

    def __pos__(self) -> Node:
        return self

    def __abs__(self) -> Node:
        return _build("abs", self)

    def __getitem__(self, index: Any) -> Node:
        return _build("index", self, index)

    @property
    def T(self) -> Node:
        return _build("transpose", self)

    def sum(self, dim: Any = None, keepdim: bool = False) -> Node:
        return _build("sum", self, dim, keepdim)

    def mean(self, dim: Any = None, keepdim: bool = False) -> Node:
        return _build("mean", self, dim, keepdim)

    def reshape(self, *shape: Any) -> Node:
        return _build("reshape", self, *shape)

    def __iter__(self) -> NoReturn:
        raise TypeError("A node has no length until it is evaluated. Index it, as node[0], or use node.operands.")

    def __xor__(self, other: Any) -> NoReturn:
        raise ExprgradError("In Python, ^ binds more loosely than +, so it cannot be a power. Write ** instead.")

    __rxor__ = __xor__

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Node:
        """torch.sin(node) is sin(node)."""
        from exprgrad.nodes.operations import applied  # its classes derive from Node

        try:
            return applied(*read_unevaluated(function, args, kwargs or {}))
        except (LookupError, TypeError):
            message = f"There is no node for this call of {name_of(function)}. Trace a function that makes it."
            raise ExprgradError(message) from None
