"""The nodes that apply a rule of the table to their operands."""

# ruff: noqa: E701

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from exprgrad.capture.tensors import as_key
from exprgrad.capture.torch_rules import run
from exprgrad.core.errors import ExprgradError
from exprgrad.core.rules import RULES, Rule
from exprgrad.core.terms import Settings
from exprgrad.nodes.evaluation import current
from exprgrad.nodes.node import Node

_CLASSES: dict[str, type["Applied"]] = {}


class Applied(Node):
    """Any operation of the rules table. The most common have a class of their own, below."""

    _op: str
    _defined: Rule | None = None  # a user's operation, as it was when this node was built
    _settings: Settings = {}  # noqa: RUF012  (never changed: a node with settings gets its own)

    def __init__(self, *operands: Any) -> None:
        if self._rule.elementwise and len(operands) != self._rule.arity:
            raise ExprgradError(f"{self._default_name()} takes {self._rule.arity} operands, not {len(operands)}.")
        super().__init__(*operands)

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls._op = cls.__name__.lower()
            cls._rule = RULES[cls._op]  # type: ignore[assignment, method-assign]  # quicker than the property
            _CLASSES[cls._op] = cls

    @property
    def _rule(self) -> Rule:
        if (rule := self._defined or RULES.get(self._op)) is None:
            raise ExprgradError(f"The operation {self._op} is not defined here. Define it with exprgrad.define.")
        return rule

    @property
    def operands(self) -> tuple[Node, ...]:
        return self._operands

    def _default_name(self) -> str:
        return self._op.title().replace("_", "") if type(self) is Applied else type(self).__name__

    def _is_handed_operands(self) -> bool:
        return type(self).forward is Applied.forward

    def forward(self, x: Tensor | None = None) -> Tensor:
        evaluation = current.get()
        is_ours = evaluation is not None and evaluation.x is x
        if evaluation is not None and is_ours and self in evaluation.ready:
            return run(self._rule, evaluation.ready.pop(self), self._settings)
        with nullcontext(evaluation) if is_ours else self._evaluation(x).running() as evaluation:
            assert evaluation is not None
            return run(self._rule, [evaluation.use(operand) for operand in self._operands], self._settings)

    def __bool__(self) -> bool:
        if self._rule.form.kind == "comparison":
            raise ExprgradError(
                "A node has no value yet, so Python cannot branch on it. "
                "Use exprgrad's max, min or where, or trace a function."
            )
        return True


# fmt: off
class Plus(Applied): """a + b"""
class Minus(Applied): """a − b"""
class Multiply(Applied): """a × b"""
class Divide(Applied): """a / b"""
class Power(Applied): """a to the power b"""
class Negate(Applied): """−a"""
class Ln(Applied): """The natural logarithm."""
class Exp(Applied): """e to the power a."""
class Sqrt(Applied): """The square root."""
class Sin(Applied): """The sine of an angle in radians."""
class Cos(Applied): """The cosine of an angle in radians."""
class Tanh(Applied): """The hyperbolic tangent."""
class Sigmoid(Applied): """1 / (1 + exp(−a))"""
class Relu(Applied): """a if it is positive, else 0."""
class Abs(Applied): """The absolute value."""
class Max(Applied): """The larger of two operands."""
class Min(Applied): """The smaller of two operands."""
# fmt: on


def applied(rule: Rule, operands: Any, settings: Settings) -> Node:
    """The node for a rule with these operands and settings."""
    if rule.name in _CLASSES:
        return _CLASSES[rule.name](*operands)
    node = Applied.__new__(Applied)
    vars(node).update(_op=rule.name, _settings=dict(settings))
    if callable(rule.torch):
        vars(node)["_defined"] = rule
    Applied.__init__(node, *operands)
    node._is_scalar &= rule.elementwise
    return node


def _bound(rule: Rule, args: Any, keywords: Any) -> Any:
    try:
        if rule.name == "index":
            return args[:1], {"key": as_key(args[1])}
        return rule.bind(args, keywords)
    except TypeError as error:
        reason = str(error).partition("() ")[2] or str(error)
        raise ExprgradError(f"{rule.name} cannot be called like this: {reason}.") from None


def build(name: str, *args: Any, **keywords: Any) -> Node:
    return applied(RULES[name], *_bound(RULES[name], args, keywords))


def function(name: str) -> Callable[..., Any]:
    """The lower-case function of an operation. It builds a node, or on tensors it computes at once."""

    def call(*args: Any, **keywords: Any) -> Any:
        operands, settings = _bound(RULES[name], args, keywords)
        like = next((operand for operand in operands if isinstance(operand, Tensor)), None)
        if like is None or any(isinstance(operand, Node) for operand in operands):
            return applied(RULES[name], operands, settings)
        floating = (x.dtype for x in operands if isinstance(x, Tensor) and x.is_floating_point())
        dtype = next(floating, torch.float64)
        tensors = [x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype, device=like.device) for x in operands]
        return run(RULES[name], tensors, settings)

    call.__name__ = call.__qualname__ = name
    call.__module__ = "exprgrad"
    call.__doc__ = (
        f"{name} of nodes or numbers, as a node. On tensors it computes the result, so traced functions can use it."
    )
    return call
