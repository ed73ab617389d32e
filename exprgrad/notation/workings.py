"""How roughly an answer may have been worked, by the digits that were written. The marker and the quiz both ask."""

import math
from typing import Any

import numpy as np

from exprgrad.notation.rough_numbers import AT_ONE_PLACE, CUT_SHORT, Precision

_ANY_DECIMALS = -20
_MOST_COARSER = 4


def workings(asked: Precision, truth: Any, digits: int, usual: int, significant: int) -> list[Precision]:
    """The likeliest first.

    asked        the least that the sheet allows
    digits       the answer's decimals, or its significant digits if it is below 0.1
    usual        the same, for most of the student's earlier answers
    significant  the digits to which the student may round large numbers
    """
    if asked.is_fixed:
        return [asked]
    decimals, finest = max(min(digits, usual), asked.decimals), max(digits, usual, asked.decimals)
    likeliest = asked._replace(decimals=decimals)
    if digits >= usual and asked.significant and not asked.for_result(truth).significant:
        likeliest = Precision(decimals, 1)  # who always keeps two decimals takes 0.064 as 0.06, but never 0.004 as 0
    cut_short = {max(usual, asked.decimals), finest}
    # A product of rounded numbers looks finer than it is: 0.28 × 1.23 = 0.3444.
    coarser = range(asked.decimals, np.clip(finest, asked.decimals + 1, asked.decimals + _MOST_COARSER))
    found = [
        likeliest,
        *([asked._replace(decimals=usual)] if usual > decimals else []),
        *(asked._replace(decimals=x, ways=CUT_SHORT) for x in sorted(cut_short)),
        *(asked._replace(decimals=x, ways=AT_ONE_PLACE) for x in coarser),
    ]
    return [*(x._replace(is_lapse=x.decimals < usual) for x in found), Precision(_ANY_DECIMALS, significant)]


def for_an_update(change: Any) -> Precision:
    """Decimals enough that the step shows in every entry."""
    sizes = np.abs(np.ravel(change))
    smallest = np.min(sizes, where=sizes > 1e-8, initial=1.0)
    return Precision(max(2, math.ceil(math.log10(2 / smallest))), is_fixed=True)
