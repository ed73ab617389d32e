"""Running a rule's operation in PyTorch."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

from exprgrad.capture.clamp import CLAMP, clamp
from exprgrad.core.rules import RULES, Rule, evaluate
from exprgrad.core.rules.evaluation import cannot_run, refusal
from exprgrad.core.terms import Apply, Settings, Slot, Term

TORCH_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)  # how PyTorch reports bad operands


@cache
def function_of(rule: Rule) -> Callable[..., Tensor]:
    """The function that takes the rule's operands, all as tensors, and its settings."""
    if rule.own:
        return rule.own
    if rule.compute is None:
        raise cannot_run(rule)
    if rule is CLAMP:
        return clamp
    if rule.in_torch:
        return partial(rule.in_torch, torch)
    name = rule.torch or rule.name
    homes = [home for home in (torch, functional, torch.special) if hasattr(home, name)]
    if not homes and (definition := rule.definition):
        return lambda *operands: run_term(definition, operands)
    return getattr(homes[0], name)


def run(rule: Rule, operands: Sequence[Tensor], settings: Settings) -> Tensor:
    try:
        if rule.arity:
            return function_of(rule)(*operands)
        # Unlike arithmetic, PyTorch's tensor operations do not promote float32 to float64 themselves.
        widest = reduce(torch.promote_types, [operand.dtype for operand in operands])
        return function_of(rule)(*[operand.to(widest) for operand in operands], **settings)
    except TORCH_REFUSALS as error:
        raise refusal(rule, [tuple(operand.shape) for operand in operands], error) from error


def run_term(term: Term, slots: Sequence[Tensor]) -> Tensor:
    """`evaluate`, but in PyTorch, so that the result can be differentiated."""
    if isinstance(term, Apply):
        return run(RULES[term.op], [run_term(arg, slots) for arg in term.args], term.settings)
    return slots[term.index] if isinstance(term, Slot) else slots[0].new_tensor(evaluate(term))
