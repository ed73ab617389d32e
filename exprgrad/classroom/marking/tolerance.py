"""When a written number may stand for a result. The quiz follows this, in views/assets/quiz.js."""

from typing import Any

import numpy as np

from exprgrad.classroom.marking.typed_numbers import Written
from exprgrad.notation.rough_numbers import OR_FINER, Precision, Rough, around, either, exact, rounded_to

_HALF = 0.55  # of a last place, and a little for rounding twice: 2.1449 gives 2.145, and that 2.15


def equal(one: Any, other: Any) -> bool:
    return bool(np.all(abs(one - other) <= 1e-12 * (1 + abs(other))))


def last_place(answer: Written, wanted: Any, precision: Precision) -> Any:
    """The last place that counts. Spreadsheets drop zeros, so 0.5 stands for 0.50."""
    written, asked, size = 10.0 ** -np.asarray(answer.decimals), precision.unit(wanted), np.abs(wanted)
    if precision.is_fixed:
        return np.minimum(written, asked)
    # 11.7 and 4316 have digits enough.
    return np.minimum(written, np.select([answer.is_long, size >= 1000, size >= 10], [written, 1, 0.1], asked))


def fits(answer: Written, result: Rough, precision: Precision) -> bool:
    """Whether the answer is one of the possible results, rounded or cut short."""
    answer, wanted = _beside(answer, result)
    value, unit = answer.value, last_place(answer, wanted, precision)
    cut_short = (abs(value) < abs(wanted)) & (value * wanted > 0) & (unit < 0.1)
    # A few digits of e or π, or a trace in float32, may spoil the last places of a long answer.
    noise = np.minimum(1e-3 * abs(wanted), 0.003) * 10.0 ** (2 - precision.decimals)
    noise = noise + (0 if precision.is_fixed else 1e-6) * abs(wanted) + 1e-12
    room = np.maximum(unit * np.where(cut_short, 0.999999, _HALF), noise)
    near = np.isfinite(wanted) & (abs(value - wanted) <= room)
    return bool(np.all(np.any(near | (value == wanted) | (np.isnan(value) & np.isnan(wanted)), -1)))


def is_too_rough(answer: Written, result: Rough) -> bool:
    """Whether it is the result, with fewer digits than the sheet asks for. A lone digit, as 1 for 0.7, is a guess."""
    (value, decimals, _), wanted = _beside(answer, result)
    decimals = np.where(value == 0, 2, decimals)
    unit = 10.0 ** -np.where(abs(value) < 10.0 ** (1 - decimals), np.maximum(decimals, 1), decimals)
    return bool(np.all(np.any(abs(value - wanted) <= unit / 2, -1)))


def _beside(answer: Written, result: Rough) -> tuple[Written, Any]:
    """The answer, and the number nearest to it in each of the result's ranges."""
    _, low, high = result.reshaped(np.shape(answer.value))
    answer = Written(*(np.asarray(field)[..., None] for field in answer))
    return answer, np.where(np.isnan(answer.value), low, np.clip(answer.value, low, high))


def in_hand(answer: Written, unit: Any, result: Rough | None) -> Rough:
    """What a student may go on with: the answer as written, or more digits of the result that it was rounded from."""
    if result is None:  # nothing tells what the calculator showed
        return around(answer.value, unit / 2)
    _, low, high = result.reshaped(np.shape(answer.value))
    value, unit = np.asarray(answer.value)[..., None], np.asarray(unit)[..., None]
    least, most = value - unit * np.where(value < 0, 1, _HALF), value + unit * np.where(value > 0, 1, _HALF)
    is_behind = (low <= most) & (high >= least)
    behind = Rough(answer.value, *(np.where(is_behind, np.clip(x, least, most), value) for x in (low, high)))
    return either(exact(answer.value), rounded_to(behind, unit / 10, OR_FINER))


def digits_of(answer: Written) -> tuple[int, int]:
    """Its decimals, for which significant digits count below 0.1; and its significant digits."""
    size = np.abs(answer.value)
    significant = answer.decimals + 1 + np.floor(np.log10(np.where(np.isfinite(size) & (size > 0), size, 0.1)))
    return int(np.max(np.minimum(answer.decimals, significant))), int(np.max(significant))
