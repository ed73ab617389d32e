"""Walking an expression without recursion, and each shared node once."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, Protocol, TypeVar


class HasOperands(Protocol):
    @property
    def operands(self) -> tuple[Any, ...]: ...


N = TypeVar("N", bound=HasOperands)


def post_order(roots: Iterable[N], skip: Container[int] = ()) -> list[N]:
    """Operands before their consumers, left to right. Nodes whose id is in `skip` are not entered."""
    order: list[N] = []
    seen: set[N] = set()
    stack: list[tuple[N | None, Iterable[N]]] = [(None, iter(roots))]
    while stack:
        node, operands = stack[-1]
        for operand in operands:
            if operand not in seen and not (skip and id(operand) in skip):
                seen.add(operand)
                stack.append((operand, iter(operand.operands)))
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order
