"""Running a rule's operation in PyTorch."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from exprgrad.capture.clamp import clamp
from exprgrad.core.errors import ExprgradError, shape_text
from exprgrad.core.rules import RULES, Rule, evaluate
from exprgrad.core.terms import Apply, Settings, Slot, Term

TORCH_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)  # how PyTorch reports bad operands


def _key(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(torch.tensor(part) if isinstance(part, np.ndarray) else part for part in key)


def _assign(a: Tensor, b: Tensor, key: tuple[Any, ...]) -> Tensor:
    result = a.clone()
    result[_key(key)] = b
    return result


def _scatter(a: Tensor, key: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
    places = torch.arange(int(np.prod(shape)), device=a.device).reshape(shape)[_key(key)]
    return a.new_zeros(shape).flatten().index_add(0, places.flatten(), a.flatten()).reshape(shape)


def _cross_entropy(logits: Tensor, target: Tensor, **settings: Any) -> Tensor:
    if target.shape != logits.shape:
        if not torch.equal(target, target.round()):
            raise ValueError("a target must be whole class numbers, or probabilities in the shape of the logits")
        target = target.long().reshape(logits.shape[:1] + logits.shape[2:] if logits.ndim > 1 else ())
    return functional.cross_entropy(logits, target, **settings)


def _comparison(holds: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: holds(a, b).to(a.dtype)


# Only the operations that PyTorch lacks, or whose arguments it wants in another way.
_ADAPTED: dict[str, Callable[..., Tensor]] = {
    "where": lambda test, a, b: torch.where(test if test.dtype == torch.bool else test != 0, a, b),
    "clamp": clamp,
    "mask": lambda a, b: torch.where(b != 0, a, 0.0),
    "transpose": lambda a, dim0=-2, dim1=-1: a.transpose(dim0, dim1) if a.ndim > 1 else a.view_as(a),
    "logsumexp": lambda a, dim=None, keepdim=False: a.logsumexp(tuple(range(a.ndim)) if dim is None else dim, keepdim),
    "sum": lambda a, dim=None, keepdim=False: a.sum(dim, keepdim),
    "mean": lambda a, dim=None, keepdim=False: a.mean(dim, keepdim),
    "cat": lambda *parts, dim=0: torch.cat([part if part.ndim else part[None] for part in parts], dim),
    "stack": lambda *parts, dim=0: torch.stack(parts, dim),
    "index": lambda a, key: a[_key(key)],
    "assign": _assign,
    "scatter": _scatter,
    "broadcast": lambda a, shape: a.expand(shape),
    "onehot": lambda a, classes: functional.one_hot(a.long(), classes).to(a.dtype),
    "cross_entropy": _cross_entropy,
}


@cache
def function_of(rule: Rule) -> Callable[..., Tensor]:
    """The function that takes the rule's operands, all as tensors, and its settings."""
    if callable(rule.torch):
        return rule.torch
    if rule.compute is None:
        raise ExprgradError(f"{rule.name} cannot be run again from a trace. Trace the original function instead.")
    if rule.name in _ADAPTED:
        return _ADAPTED[rule.name]
    name = rule.torch or rule.name
    if rule.form.kind == "comparison":
        return _comparison(getattr(torch, rule.aliases[0]))
    return next(getattr(home, name) for home in (torch, functional, torch.special) if hasattr(home, name))


def run(rule: Rule, operands: Sequence[Tensor], settings: Settings) -> Tensor:
    try:
        if rule.arity:
            return function_of(rule)(*operands)
        # Unlike arithmetic, PyTorch's tensor operations do not promote float32 to float64 themselves.
        widest = reduce(torch.promote_types, [operand.dtype for operand in operands])
        return function_of(rule)(*[operand.to(widest) for operand in operands], **settings)
    except TORCH_REFUSALS as error:
        shapes = " and ".join(shape_text(tuple(operand.shape)) for operand in operands[:6])
        reason = str(error).partition("\n")[0]
        raise ExprgradError(f"{rule.name} cannot take operands of shape {shapes}: {reason}") from error


def run_term(term: Term, slots: Sequence[Tensor]) -> Tensor:
    """`evaluate`, but in PyTorch, so that the result can be differentiated."""
    if isinstance(term, Apply):
        return run(RULES[term.op], [run_term(arg, slots) for arg in term.args], term.settings)
    return slots[term.index] if isinstance(term, Slot) else slots[0].new_tensor(evaluate(term))
