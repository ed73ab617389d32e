"""The reverse sweep: the order in which contributions add up to adjoints.

PyTorch measured every contribution. This puts them in the paper's order and keeps the running
totals. Tables, pages and marking all read this one sequence.
"""

from collections.abc import Sequence

import numpy as np

from exprgrad.core.recording import Operation, Output
from exprgrad.core.terms import Value
from exprgrad.core.trace import Use, frozen

_new = tuple.__new__  # Use(...) in half the time


def sweep(operations: Sequence[Operation], names: Sequence[str], outputs: Sequence[Output]) -> list[Use]:
    """v̄ᵢ = Σⱼ v̄ⱼ ∂vⱼ/∂vᵢ over the consumers vⱼ of vᵢ, one term at a time."""
    adjoints: list[Value | None] = [None] * len(operations)
    for output in outputs:
        earlier = adjoints[output.position]
        adjoints[output.position] = output.seed if earlier is None else earlier + output.seed

    uses: list[Use] = []
    last_addition: dict[int, int] = {}
    with np.errstate(all="ignore"):
        for consumer in range(len(operations) - 1, -1, -1):
            operation = operations[consumer]
            for slot, contribution in enumerate(operation.contributions):
                if contribution is None:
                    continue
                used: int = operation.operands[slot]  # type: ignore[assignment]  # a literal gets no contribution
                before = adjoints[used]
                if before is None:
                    total = contribution  # the first write assigns
                else:
                    total = before + contribution  # later ones add
                    if type(total) is not float:
                        total = frozen(total)
                    last_addition[used] = len(uses)
                adjoints[used] = total
                uses.append(_new(Use, (names[consumer], slot, contribution, total, before, consumer, used)))

    # PyTorch adds in another order, which may round otherwise. A finished sum shows its number.
    for used, at in last_addition.items():
        measured = operations[used].adjoint
        if measured is not None and (type(measured) is not float or measured != uses[at].total):
            uses[at] = uses[at]._replace(total=measured)
    return uses
