"""Numbers as a reader sees them."""

import math

import numpy as np

from exprgrad.core.terms import Number, Term, phrase

MOST_DIGITS = 17  # a float64 holds no more
LEAST_WITH_EXPONENT = 1e7
_LONGEST_VECTOR = 8
_LARGEST_MATRIX = (6, 5)


def decimal(size: float, digits: int | None) -> tuple[str, str]:
    """The mantissa and the exponent (or "") of a finite number ≥ 0, without trailing zeros.

    `digits` counts decimals; None keeps all. What is too small for that gets as many significant digits.
    """
    if digits is None:
        text = repr(size)
    elif size == 0 or 10.0**-digits <= size < LEAST_WITH_EXPONENT:
        # A half goes up, as at school: 0.0625 is 0.063, where Python would round to the even 0.062.
        text = f"{math.nextafter(size, math.inf) if digits <= 6 else size:.{digits}f}"
        if len(text) > 16:  # past a float's precision, further decimals are noise
            text = min(text, repr(size), key=len)
    elif size < 1:
        text = f"{size:.{max(min(digits, 15), 1)}g}"
    else:
        text = f"{size:.{min(digits, 15)}e}"
    mantissa, _, exponent = text.partition("e")
    if "." in mantissa:
        mantissa = mantissa.rstrip("0").removesuffix(".")
    return mantissa, str(int(exponent)) if exponent and int(exponent) else ""


def is_short(size: float) -> bool:
    """Whether a number looks typed, like 0.0625, and not computed, like 0.3333333333333333."""
    return float(f"{size:.8g}") == size


def written_out(array: np.ndarray) -> list[list[float]] | None:
    """The rows of a small vector or matrix. None for one that is too large to show."""
    while array.ndim > 2 and array.shape[0] == 1:
        array = array[0]
    rows, columns = _LARGEST_MATRIX
    if array.ndim == 1 and array.size <= _LONGEST_VECTOR:
        return [array.tolist()]
    if array.ndim == 2 and 0 < array.shape[0] <= rows and array.shape[1] <= columns:
        return array.tolist()
    return None


def summary(array: np.ndarray) -> Term:
    """Stands in for an array that is too large to show."""
    finite = array[np.isfinite(array)]
    parts: list[Term | str] = []
    if finite.size and finite.min() == finite.max() and finite.size == array.size:
        parts = ["all ", Number(float(finite[0]))]
    elif finite.size:
        with np.errstate(all="ignore"):
            low, high, mean = float(finite.min()), float(finite.max()), float(finite.mean(dtype=float))
        if finite.dtype.kind == "f" and abs(mean) <= float(np.finfo(finite.dtype).eps) * min(-low, high):
            mean = 0.0  # the entries cancel, and what is left is round-off
        parts = [Number(low), " to ", Number(high), ", mean ", Number(mean)]
    for count, kind in ((np.isnan(array).sum(), "NaN"), (np.isinf(array).sum(), "infinite")):
        if count:
            parts.append(f"{', ' if parts else ''}{count:,} {kind}")
    return phrase("(", *(parts or ["empty"]), ")")
