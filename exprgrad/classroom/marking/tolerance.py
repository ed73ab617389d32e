"""When a written number may stand for a result. The quiz follows this, in views/assets/answers.js."""

from typing import Any

import numpy as np

from exprgrad.classroom.marking.typed_numbers import Written
from exprgrad.notation.rough_numbers import Precision, Rough

_MARGIN = 1.1  # slack is worked out to first order


def equal(one: Any, other: Any) -> bool:
    return bool(np.all(abs(one - other) <= 1e-12 * (1 + abs(other))))


def last_place(answer: Written, wanted: Any, precision: Precision) -> Any:
    """The last place that counts. Spreadsheets drop zeros, so 0.5 stands for 0.50."""
    written = 10.0 ** -np.asarray(answer.decimals)
    return np.where(answer.is_long & (precision.decimals <= 2), written, np.minimum(written, precision.unit(wanted)))


def room(answer: Written, result: Rough, precision: Precision) -> Any:
    """How far the answer may lie from the result, which may have been rounded or cut short."""
    value, wanted, slack = _alike(answer, result)
    unit = last_place(answer, wanted, precision)
    cut_short = (abs(value) < abs(wanted)) & (value * wanted > 0) & (unit < 0.1)
    # A few digits of e or π, or a trace in float32, may spoil the last places of a long answer.
    noise = np.minimum(1e-3 * abs(wanted), 0.003) * 10.0 ** (2 - precision.decimals) + 1e-6 * abs(wanted)
    return np.maximum(unit * np.where(cut_short, 0.999, 0.5), noise) + _MARGIN * slack


def fits(answer: Written, result: Rough, precision: Precision) -> bool:
    value, wanted, _ = _alike(answer, result)
    near = np.isfinite(wanted) & (abs(value - wanted) <= room(answer, result, precision) + 1e-12)
    return bool(np.all(near | (value == wanted) | (np.isnan(value) & np.isnan(wanted))))


def is_too_rough(answer: Written, result: Rough) -> bool:
    """Whether it is the result, with fewer digits than the sheet asks for. A lone digit, as 1 for 0.7, is a guess."""
    value, wanted, slack = _alike(answer, result)
    decimals = np.where(value == 0, 2, answer.decimals)
    unit = 10.0 ** -np.where(abs(value) < 10.0 ** (1 - decimals), np.maximum(decimals, 1), decimals)
    return bool(np.all(abs(value - wanted) <= unit / 2 + slack))


def _alike(answer: Written, result: Rough) -> tuple[Any, Any, Any]:
    """The answer, the result and its slack, in the answer's shape."""
    if isinstance(result.value, float):
        return answer.value, result.value, result.slack
    shape = np.shape(answer.value)
    slack = np.broadcast_to(result.slack, np.shape(result.value))
    return answer.value, np.reshape(result.value, shape), np.reshape(slack, shape)
