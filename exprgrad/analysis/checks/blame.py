"""Which step a disagreement comes from.

Moving the inputs a little moves every value, so differences give each step's tangent v̇. A step's
backward is right only if v̄ⱼ · v̇ⱼ = Σᵢ (its contribution to vᵢ) · v̇ᵢ. That test needs no formula,
and a fault in one step does not show in any other.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from exprgrad.analysis.checks.differences import Differences, Probe
from exprgrad.core.terms import Value
from exprgrad.core.trace import Step


class Suspect(NamedTuple):
    step: Step
    passed: float  # what its backward passed on, along the probe
    expected: float  # what differences say it should have


def suspects(differences: Differences, probe: Probe, h: float, gap: float) -> Iterator[Suspect]:
    """The steps whose own errors make up the `gap` between the gradient and the differences, the largest first."""
    trace = differences.trace
    after, before = (run and run.values for run in (differences.run(probe, h), differences.run(probe, -h)))
    if not after or not before:
        return
    found = []
    with np.errstate(all="ignore"):
        dots = [np.subtract(up, down, dtype=float) / (2 * h) for up, down in zip(after, before, strict=True)]
        for step in (step for step in trace.steps[len(trace.inputs) :] if not step.is_constant):
            passed = sum(_along(use.contribution, dots, use.position) for use in trace.uses_by[step.position])
            found.append(Suspect(step, passed, _along(step.adjoint, dots, step.position)))
    faulty = (each for each in found if abs(each.passed - each.expected) > 0.05 * gap)
    yield from sorted(faulty, key=lambda each: -abs(each.passed - each.expected))


def _along(adjoint: Value, dots: Sequence[Value], position: int) -> float:
    return float(np.sum(np.multiply(adjoint, dots[position]), where=np.not_equal(adjoint, 0)))
