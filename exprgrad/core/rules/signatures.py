"""How the tensor operations are called: PyTorch's arguments, sorted into operands and settings.

Formulas, nodes and recorded functions share these. A TypeError means that no rule covers the call.
Settings at their defaults are dropped, so that they are not printed.
"""

import operator
from typing import Any

from exprgrad.core.rules.rule import Bound


def _whole(number: Any) -> int:
    if isinstance(number, float) and number.is_integer():
        return int(number)  # a typed formula reads every number as a float
    try:
        return operator.index(number)
    except TypeError:
        raise TypeError("an axis or a size must be a whole number") from None


def _wholes(numbers: Any) -> tuple[int, ...]:
    """Sizes or axes, given one by one or as a list."""
    if len(numbers) == 1 and isinstance(numbers[0], tuple | list):
        numbers = numbers[0]
    return tuple(map(_whole, numbers))


def pair(input: Any, other: Any) -> Bound:
    return (input, other), {}


def linear(input: Any, weight: Any, bias: Any = None) -> Bound:
    return (input, weight) if bias is None else (input, weight, bias), {}


def reduction(
    input: Any,
    dim: Any = None,
    keepdim: Any = False,
    *,
    axis: Any = None,
    keepdims: Any = False,
    dtype: Any = None,
) -> Bound:
    dim = axis if dim is None else dim
    settings: dict[str, Any] = {}
    if dim is not None:
        settings["dim"] = _wholes(dim) if isinstance(dim, tuple | list) else _whole(dim)
    if keepdim or keepdims:
        settings["keepdim"] = True
    return (input,), settings


def _only_defaults(options: dict[str, Any], **defaults: Any) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, int | float | str) and value == defaults.get(name)):
            raise TypeError(f"it has no rule for this {name}")


def norm(input: Any, **options: Any) -> Bound:
    _only_defaults(options, p="fro", keepdim=False)
    return (input,), {}


def softmax(input: Any, dim: Any = -1, *, axis: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Bound:
    return (input,), {"dim": _whole(dim if axis is None else axis)}


def loss(input: Any, target: Any, *, reduction: str = "mean", **others: Any) -> Bound:
    _only_defaults(others, ignore_index=-100, label_smoothing=0)
    if reduction not in ("mean", "sum", "none"):
        raise TypeError("reduction must be mean, sum or none")
    return (input, target), {} if reduction == "mean" else {"reduction": reduction}


def transpose(input: Any, dim0: Any = -2, dim1: Any = -1) -> Bound:
    first, second = sorted(_wholes((dim0, dim1)))
    return (input,), {} if (first, second) == (-2, -1) else {"dim0": first, "dim1": second}


def permute(input: Any, *order: Any, dims: Any = ()) -> Bound:
    return (input,), {"dims": _wholes(order or (dims,))}


def reshape(input: Any, *sizes: Any, shape: Any = None) -> Bound:
    return (input,), {"shape": _wholes(sizes or (shape,))}


def joining(*tensors: Any, dim: Any = 0, axis: Any = 0) -> Bound:
    if tensors and isinstance(tensors[0], tuple | list):
        if len(tensors) > 2:
            raise TypeError("it takes one list of operands")
        tensors, dim = tuple(tensors[0]), tensors[1] if len(tensors) == 2 else dim
    if not tensors:
        raise TypeError("it needs at least one operand")
    dim = _whole(dim or axis)
    return tensors, {"dim": dim} if dim else {}
