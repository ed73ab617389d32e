"""What a reader may get for each number of a sweep, by working it from the rounded numbers on the page."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from exprgrad.core.rules.evaluation import NotComputable
from exprgrad.core.terms import Slot, Term, Value
from exprgrad.core.values import shaped
from exprgrad.notation.rough_numbers import Precision, Rough, estimate
from exprgrad.notation.rounding import as_shown
from exprgrad.notation.symbols import Notation

_MOST_ENTRIES = 64  # nobody works from a larger tensor by hand


class HandResults:
    """The allowance is the marker's, so the quiz accepts what a worksheet would."""

    def __init__(self, notation: Notation, tangents: Sequence[Value] | None, digits: int) -> None:
        self._digits, trace = digits, notation.trace
        self._ways: dict[bytes, list[tuple[Term, list[Value]]]] = defaultdict(list)  # by the true result
        for step in (step for step in trace.steps[len(trace.inputs) :] if not step.is_constant):
            formulas, parts = notation.formulas[step.position], list(map(trace.operand, step.operands))
            operands, result = [shaped(x.value, x.shape) for x in parts], shaped(step.value, step.shape)
            self._add(step.value, formulas.operation, operands)
            if tangents:
                dots = [tangents[x] if isinstance(x, int) else 0.0 for x in step.operands]
                self._add(tangents[step.position], formulas.pushforward, [*operands, *dots, result])
            for use in () if tangents else trace.uses_by[step.position]:
                slots = [*operands, shaped(step.adjoint, step.shape), result]
                self._add(use.contribution, formulas.pullbacks[use.slot], slots)
                if use.before is not None:
                    self._add(use.total, Slot(0) + Slot(1), [use.before, use.contribution])

    def _add(self, truth: Value, term: Term | None, slots: list[Value]) -> None:
        if term is not None and all(np.size(x) <= _MOST_ENTRIES for x in (truth, *slots)):
            self._ways[_key(truth)].append((term, slots))

    def of(self, truth: Value) -> list[Rough]:
        """From the numbers as the page shows them, and from the same rounded as a worksheet allows."""
        precision, results = Precision().for_result(truth), []
        for term, slots in self._ways.get(_key(truth), [])[:4]:
            shown = [np.vectorize(as_shown, otypes=[float])(x, self._digits) for x in slots]
            units = [Precision().unit(x) for x in shown]
            shorter = [np.round(x / unit) * unit for x, unit in zip(shown, units, strict=True)]
            for numbers in (shown, shorter):
                with suppress(NotComputable, KeyError, AssertionError), np.errstate(all="ignore"):
                    rough = [Rough(x, np.nan_to_num(abs(y - z))) for x, y, z in zip(numbers, shown, slots, strict=True)]
                    results.append(estimate(term, rough, precision))
        return [x for x in results if np.size(x.value) == np.size(truth) and np.all(np.isfinite(x.value))]


def _key(value: Value) -> bytes:
    return np.asarray(value, float).tobytes()
