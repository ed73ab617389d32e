"""One step of gradient descent: w ← w − rate × w̄."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.errors import ExprgradError
from exprgrad.core.seeds import weighted_sum
from exprgrad.core.terms import Value
from exprgrad.core.trace import TraceData
from exprgrad.core.values import frozen


class Descent(NamedTuple):
    rate: float
    before: TraceData
    after: TraceData  # its inputs have the same positions

    @property
    def losses(self) -> tuple[float, float]:
        return loss_of(self.before), loss_of(self.after)


def checked_rate(rate: Any) -> float:
    number = rate.item() if getattr(rate, "ndim", None) == 0 else rate
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise ExprgradError(f"The rate must be one finite number, such as 0.1, not {rate!r}.")
    return float(number)


def stepped(trace: TraceData, rate: float) -> dict[str, Value]:
    """The new value of each input that is no constant."""
    with np.errstate(all="ignore"):
        return {step.label or "": frozen(step.value - rate * step.adjoint) for step in trace.parameters}


def loss_of(trace: TraceData) -> float:
    return weighted_sum(trace.outputs, [trace.steps[output.position].value for output in trace.outputs])
