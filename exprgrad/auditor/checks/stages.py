"""Each usage is tried in stages, and the first stage that fails names the bug.

    alone      exp(x)        its value and its local derivative
    deep       exp(x + y)    does the backward pass go on through it?
    upstream   exp(x)*z      does it multiply by the adjoint of its result?
    reuse      exp(x) + x    does it add to the adjoint of its operand?

The helpers around it have passed what they need for their part, so a failure is the usage's own.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from exprgrad.auditor.checks.failures import Logbook
from exprgrad.auditor.checks.trials import Bench, Trial
from exprgrad.auditor.checks.usages import OPEN, Usage
from exprgrad.auditor.engines.expressions import Computed, Given
from exprgrad.auditor.engines.interface import NoNode
from exprgrad.auditor.guard import OutOfTime
from exprgrad.auditor.oracle import TOLERANCE, agree
from exprgrad.auditor.places import code_of, is_deliberate, place_of

_ARITHMETIC = ("+", "-", "*", "/")
_OPPOSITES: dict[str, Callable[[Any], Any]] = {"+": lambda v: v - 2.0, "*": lambda v: v / 2.0, "-": lambda v: v + 2.0}


def uneven(shape: tuple[int, ...], start: int = 0) -> np.ndarray:
    """Entries that all differ, so that one in the wrong place shows."""
    count = int(np.prod(shape))
    return ((np.arange(start, start + count) * 7 % 29 + 1) / 4 * np.resize([1, 1, -1], count)).reshape(shape)


def is_unwritten(trial: Trial, usage: Usage) -> bool:
    """Whether a crash only says that the student has not come to this yet."""
    error = trial.seen.error
    if isinstance(error, NoNode):
        code = code_of(usage.operation.function)
        return error.result is NotImplemented or (error.result is None and code is not None and not code.co_names)
    is_pythons = isinstance(error, TypeError) and "operand type" in str(error) and not place_of(error)
    return is_pythons or isinstance(error, NotImplementedError)


def kind_alone(trial: Trial, usage: Usage) -> str:
    error = trial.seen.error
    if isinstance(error, NoNode) and agree(_as_number(error.result), trial.trace.value):
        return "detached"
    if trial.fault == "value":
        return "reflected" if usage.role == "reflected" else "value"
    if trial.fault == "gradient" and trial.wrong:
        return "detached" if trial.lost(trial.wrong) else "rule"
    return {"crash": "crash", "changed": "aliasing", "shape": "broadcast"}[trial.fault]


def _as_number(thing: Any) -> Any:
    return thing if isinstance(thing, float | int | np.number | np.ndarray) else None


def kind_of_reuse(trial: Trial) -> str:
    if trial.fault != "gradient" or not trial.wrong:
        return "aliasing" if trial.fault == "changed" else "crash" if trial.fault == "crash" else "rule"
    uses = trial.steps[trial.wrong].uses
    if any(agree(trial.adjoint(trial.wrong), use.contribution) for use in uses):
        return "overwrite"
    return "aliasing" if len(uses) == 1 or trial.seen.shares_memory else "overwrite"


class Stages:
    def __init__(self, bench: Bench, logbook: Logbook) -> None:
        self.bench, self.logbook = bench, logbook
        self.total: Usage | None = None  # makes one number of an array

    def closed(self, formula: Computed) -> Computed:
        return self.total.on(formula) if self.total and np.size(self.bench.oracle(formula).value) > 1 else formula

    def first_fault(self, usage: Usage, formulas: Any) -> Trial | None:
        """A helper that cannot take what the usage gave it proves nothing."""
        for trial in map(self.bench.trial, map(self.closed, formulas)):
            step = trial.seen.step
            if trial.fault and (trial.fault != "crash" or step is None or step.operation is usage.operation):
                return trial
        return None

    # Alone

    def alone(self, usages: list[Usage]) -> None:
        """All at once, since whether a crash on x*2 is a bug depends on what else takes plain numbers."""
        faults: dict[Usage, Trial | None] = {}
        for usage in usages:
            faults[usage] = self.first_fault(usage, map(usage.at, usage.points))
            errors = [trial and trial.seen.error for trial in faults.values()]
            hung = {each.name for each, error in zip(faults, errors, strict=True) if isinstance(error, OutOfTime)}
            if len(hung) > 1 and all(errors):
                self.logbook.unchecked.append("The other operations were not checked, since nothing comes to an end.")
                break
        runs = {usage for usage, trial in faults.items() if not trial or not _stops_at_once(trial, usage)}
        for usage, trial in faults.items():
            if trial is None:
                usage.passed.add("alone")
                self._kink(usage)
            elif self._is_unsupported(trial, usage, runs):
                self.logbook.unsupported.append(usage.alone.formula)
            else:
                kind = self._kind_alone(trial, usage)
                self.logbook.fail(kind, "broadcast" if kind == "broadcast" else "alone", trial, usage)

    def _kind_alone(self, trial: Trial, usage: Usage) -> str:
        interface, error, kind = self.bench.interface, trial.seen.error, kind_alone(trial, usage)
        if interface.is_forward and trial.fault == "gradient":
            still = self.bench.observe(trial.formula, backward=False)  # every input has the tangent 0
            if np.any(self.bench.guard.attempt("a tangent", lambda: interface.gradient(still, trial.formula)).result):
                return "no-upstream"
        if kind == "detached" and not error and self._ever_passes_gradient(usage, trial):
            return "rule"
        is_mismatch = isinstance(error, ValueError) and "broadcast" in str(error)  # of an array and a plain number
        return "broadcast" if is_mismatch and trial.seen.in_backward else kind

    def _ever_passes_gradient(self, usage: Usage, trial: Trial) -> bool:
        """A relu that is 0 at 0.5 and right at 3 has a wrong rule, and is not cut off."""
        name = trial.wrong.name if isinstance(trial.wrong, Given) else ""
        others = [self.bench.trial(usage.at(point)) for point in usage.points]
        slopes = [t.adjoint(x) for t in others if not t.seen.error for x in t.formula.inputs if x.name == name]
        return any(slope.any() for slope in slopes)

    def _is_unsupported(self, trial: Trial, usage: Usage, runs: set[Usage]) -> bool:
        error = trial.seen.error
        if error is None or not isinstance(error, Exception):
            return False
        siblings = [other for other in runs if other.name == usage.name]
        if any(other.operands == usage.operands for other in siblings if other is not usage):
            return False  # 2.0*x works and 2*x does not, or the other way round
        if usage.role == "reflected" and self._has_reflected(trial, usage):
            return is_deliberate(error)
        if is_unwritten(trial, usage):
            return True
        if not _stops_at_once(trial, usage) or kind_alone(trial, usage) == "detached":
            return False
        if usage.role == "main":
            return usage.name == "**" and (bool(siblings) or is_deliberate(error))
        if usage.role == "constant" or is_deliberate(error):
            return is_deliberate(error)
        if usage.name == "**" and usage.role == "number" and [other.role for other in siblings] != ["main"]:
            return False  # a power is for plain exponents, unless it takes nothing but the engine's objects
        return not any(other.role == "number" and other.name in _ARITHMETIC for other in runs)

    def _has_reflected(self, trial: Trial, usage: Usage) -> bool:
        node = next(iter(trial.seen.nodes.values()), None)
        code = code_of(getattr(type(node), f"__r{usage.operation.known.special}__", None))
        return code is not None and not (isinstance(trial.seen.error, NoNode) and not code.co_names)

    def _kink(self, usage: Usage) -> None:
        """Any slope between those on its two sides is right."""
        if not usage.operation.known.kink:
            return
        trial = self.bench.trial(usage.at((0.0,)))
        low, high = sorted(self.bench.oracle(usage.at((side,))).grad["x"] for side in (-1e-9, 1e-9))
        if (
            trial.fault == "gradient"
            and trial.wrong
            and low - TOLERANCE <= trial.adjoint(trial.wrong) <= high + TOLERANCE
        ):
            return
        if trial.fault:
            self.logbook.fail(kind_alone(trial, usage), "kink", trial, usage)

    # Among others

    def nested(self, usage: Usage, slot: int) -> Computed | None:
        """The usage with a computed operand."""
        if not (inner := self.logbook.helper(tuple(_OPPOSITES), "alone")):
            return None
        for point in usage.points:
            if np.any(self.bench.oracle(usage.at(point)).grad["xy"[slot]]) or np.ndim(point[slot]):
                operands: list[Any] = usage.inputs(point, "zz")
                twos = np.full_like(point[slot], 2.0) if np.ndim(point[slot]) else 2.0
                operands[slot] = inner.on(Given("x", _OPPOSITES[inner.name](point[slot])), Given("y", twos))
                return self._telling(usage.on(*operands), usage)
        return None

    def _telling(self, formula: Computed, usage: Usage) -> Computed:
        """The entries of a softmax add up to 1, so their plain sum has no gradient to get wrong."""
        return (usage.name == "softmax" and self.scaled(formula)) or formula

    def deep(self, usage: Usage) -> None:
        for formula in filter(None, (self.nested(usage, slot) for slot in range(len(usage.points[0])))):
            trial = self.first_fault(usage, [formula])
            if trial and trial.fault == "crash":
                return self.logbook.fail("crash", "deep", trial, usage)
            if trial and trial.fault == "gradient" and all(map(trial.lost, trial.formula.inputs[:2])):
                return self.logbook.fail("detached", "deep", trial, usage)
        usage.passed.add("deep")

    def scaled(self, formula: Computed, sign: int = 1) -> Computed | None:
        """The formula under something that gives it an adjoint other than 1."""
        shape = np.shape(self.bench.oracle(formula).value)
        if scaler := self.logbook.helper(("*", "/"), "alone", "deep"):
            factor = uneven(shape, 2) if shape else 7.0 if sign > 0 else -1.5
            return scaler.on(formula, Given("z", factor, like=formula))
        unary = (each for each in self.logbook.usages if each.name in ("neg", "square", "sin", "exp"))
        if outer := next((each for each in unary if each.passed >= {"alone", "deep"}), None):
            return outer.on(formula)
        adder = self.logbook.helper(("-",), "alone", "deep")
        return adder.on(Given("z", np.ones(shape) if shape else 7.0, like=formula), formula) if adder else None

    def upstream_fault(self, usage: Usage) -> Trial | None:
        formulas = [self.scaled(usage.at(point), sign) for sign in (1, -1) for point in usage.points[:3]]
        if trial := self.first_fault(usage, filter(None, formulas)):
            return trial
        if any(formulas):
            usage.passed.add("upstream")
        return None

    def upstream(self, usage: Usage) -> None:
        if trial := self.upstream_fault(usage):
            self.logbook.fail("crash" if trial.fault == "crash" else "no-upstream", "upstream", trial, usage)

    def reuse(self, usage: Usage) -> None:
        formulas, x = list(self._reusing(usage)), Given("x", 3.0)
        if trial := self.first_fault(usage, formulas):
            kind = kind_of_reuse(trial)
            is_changed = kind == "overwrite" and self.bench.interface.is_forward  # a dual number adds nothing up
            return self.logbook.fail("aliasing" if is_changed else kind, "reuse", trial, usage)
        if usage.name in ("maximum", "minimum") and (trial := self.first_fault(usage, [usage.on(x, x)])):
            return self.logbook.fail("crash" if trial.fault == "crash" else "rule", "tie", trial, usage)
        if formulas:
            usage.passed.add("reuse")

    def _reusing(self, usage: Usage) -> Iterator[Computed]:
        """Each way round, since only the write that comes second can destroy the other."""
        names = ("+", "*", "-")
        is_binary = usage.role == "main" and usage.name in names
        joiner = self.logbook.helper(names, "reuse") or (usage if is_binary else self.logbook.helper(names, "deep"))
        if usage.operands == (OPEN, OPEN) and usage.operation.known.special and not np.ndim(usage.points[0][0]):
            x = Given("x", 3.0)
            yield usage.on(x, x)
        for point in usage.points[: 2 if len(usage.points[0]) == 2 and not usage.operation.known.special else 1]:
            inputs = usage.inputs(point)
            if joiner and np.ndim(point[0]):
                yield self._telling(joiner.on(usage.on(*inputs), usage.on(*inputs)), usage)
            for given in inputs if joiner and not np.ndim(point[0]) else ():
                yield from (joiner.on(usage.on(*inputs), given), joiner.on(given, usage.on(*inputs)))  # type: ignore[union-attr]


def _stops_at_once(trial: Trial, usage: Usage) -> bool:
    """In the forward pass, and at the first point."""
    is_first = trial.formula.at == usage.alone.at
    return trial.seen.error is not None and not trial.seen.in_backward and is_first
