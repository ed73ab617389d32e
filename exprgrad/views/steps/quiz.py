"""A question of the quiz, and what a reader may get by working it from the page. The rule is the marker's."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.rules import NotComputable
from exprgrad.core.terms import Term, Value
from exprgrad.core.values import portable
from exprgrad.notation.rough_numbers import Precision, Rough, either, estimate, exact, joined, near_its_value, rounded
from exprgrad.notation.rounding import as_shown
from exprgrad.notation.typed_answers import numbers_wanted
from exprgrad.notation.workings import workings

_MOST_ENTRIES = 64  # nobody works from a larger tensor by hand
_MOST_RANGES = 12


class Working(NamedTuple):
    """How an answer is worked out."""

    term: Term | None
    slots: Sequence[Value]
    asked: Precision = Precision()


def accepted(answer: Value, working: Working | None, digits: int) -> dict[str, Any]:
    """For assets/quiz.js. `digits` are the page's."""
    asked = working.asked if working else Precision()
    # An answer with few digits may have been worked more roughly than one with many.
    levels = {99: workings(asked, answer, 3, 3, 4), 2: workings(asked, answer, 2, 2, 3)[:1]}
    ways = []
    for most, precisions in list(levels.items())[: 1 if asked.is_fixed else 2]:
        results = [exact(answer)] + ([] if asked.is_fixed else [exact(_shown(answer, digits))])
        if working and working.term and all(np.size(x) <= _MOST_ENTRIES for x in working.slots):
            with suppress(NotComputable, KeyError, AssertionError, ValueError), np.errstate(all="ignore"):
                for precision in precisions:
                    slots = [_from_the_page(x, digits, precision) for x in working.slots]
                    result = near_its_value(estimate(working.term, slots, precision), precision)
                    results.append(result.reshaped(np.shape(answer)))
        with np.errstate(all="ignore"):
            ways.append({"most": most, "ranges": _listed(joined(either(*results), _MOST_RANGES))})
    forms = [np.shape(answer), *([(np.size(answer),)] if np.ndim(answer) > 1 else [])]
    return {
        "wanted": [numbers_wanted(shape, bool(np.all(np.abs(answer) >= 1000)))._asdict() for shape in forms],
        "ways": ways,
        "fixed": asked.decimals if asked.is_fixed else None,
    }


def _shown(value: Value, digits: int) -> Any:
    return np.vectorize(lambda x: as_shown(float(x), digits), otypes=[float])(value)[()]


def _from_the_page(value: Value, digits: int, precision: Precision) -> Rough:
    return rounded(either(exact(value), exact(_shown(value, digits))), precision)


def _listed(number: Rough) -> list[Any]:
    ends = np.stack(number[1:], -1).reshape(np.size(number.value), -1, 2)
    return [portable(list(dict.fromkeys(tuple(float(f"{x:.12g}") for x in pair) for pair in entry))) for entry in ends]
