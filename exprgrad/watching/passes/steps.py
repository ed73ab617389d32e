"""The optimizer's steps: the gradient that it was given, and how far it moved each weight."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from exprgrad.core.errors import ExprgradError, listed
from exprgrad.watching.diagnosis.nans import stop_for
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.pools import pooled, with_readings
from exprgrad.watching.passes.summary import NanEvidence, Summary, WeightChange, pooled_norm
from exprgrad.watching.recording.forward import ForwardRecorder
from exprgrad.watching.recording.optimizers import StepHooks, parameters_of
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.measures import Meter, fetch, local

_NO_ROOM = "The updates were not measured, for want of memory to copy the weights. Choose fewer with layers=."


class _StepNumbers:
    """By parameter. Each optimizer of a step adds its own."""

    def __init__(self) -> None:
        self.unclipped: dict[str, float] = {}
        self.clipped: dict[str, Any] = {}
        self.grad_sizes: dict[str, int] = {}
        self.sizes: dict[str, int] = {}  # these three only of the weights that were copied
        self.weights: dict[str, Any] = {}
        self.changes: dict[str, Any] = {}


class OptimizerSteps:
    """A step is all the backward passes since the last one, and every optimizer that steps before the next pass."""

    def __init__(self, recorder: ForwardRecorder, log: Log) -> None:
        self._recorder, self._log, self._settings = recorder, log, log.settings
        self.hooks = StepHooks(self._before, self._after)
        self._chosen = {name for names in log.parameters_within.values() for name in names}
        self._summary: Summary | None = None  # of the passes so far, if they were measured
        self._fault: Summary | None = None  # the first of those passes with a NaN
        self._is_due = False
        self._has_passes = False
        self._trained: dict[str, Tensor] = {}
        self._grad_norms: dict[str, float] = {}
        self._stepped: list[Optimizer] = []
        self._stepping: Optimizer | None = None
        self._measured = _StepNumbers()
        self._moving: dict[str, tuple[Tensor, Tensor]] | None = None  # weights, and their copies, during a step
        self.starved: set[int] = set()  # the parameters that had no gradient when their optimizer last stepped

    @property
    def optimizers(self) -> list[Optimizer]:
        return self.hooks.optimizers

    def attach(self, optimizers: list[Optimizer]) -> None:
        """In place of any others."""
        self.close()
        for optimizer in optimizers:
            self.hooks.attach(optimizer)

    def close(self) -> None:
        self.hooks.detach()
        self._moving = None

    def trained(self, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
        """What the optimizers hold, which may be more than these of the model."""
        names, held = {id(p): name for name, p in parameters.items()}, parameters_of(self.optimizers).items()
        self._trained = {names.get(key) or f"parameter {at} of the optimizer": p for at, (key, p) in enumerate(held)}
        return self._trained

    def pass_ended(self) -> None:
        # A trainer moves on to the next step even if a GradScaler skipped this one.
        if self._stepped or (self._summary and self._summary.step != self._recorder.collector.schedule.step):
            self._stepped, self._summary, self._fault, self._measured = [], None, None, _StepNumbers()
        self._stepping = self._moving = None  # if a step raised
        self._has_passes = True

    def added(self, summary: Summary, grad_norms: dict[str, float], *, is_due: bool) -> Summary:
        """The step so far, now that another of its passes has been measured."""
        so_far, self._grad_norms, self._is_due = self._summary, grad_norms, is_due
        is_spoilt = self._fault is not None and not math.isfinite(summary.grad_norm or 0)
        self._fault = self._fault if is_spoilt else summary if summary.is_faulty else None
        if so_far is not None and not so_far.builds_graph:
            # Gradients that are finite again have been cleared: a GradScaler skipped that attempt, or the loop did.
            is_retry = not math.isfinite(so_far.grad_norm or 0) and math.isfinite(summary.grad_norm or 0)
            if summary.builds_graph and summary.grad_norm == so_far.grad_norm:
                summary = so_far  # a gradient penalty's inner pass, which trains nothing
            elif not is_retry:
                summary = pooled([so_far, summary], parameters_of=summary)
                summary.passes = so_far.passes + 1
        self._summary = summary
        return summary

    def _before(self, optimizer: Optimizer) -> None:
        if optimizer is self._stepping or optimizer in self._stepped or not self._has_passes:
            return  # a subclass calls its parent's step, or L-BFGS tries other weights
        summary, stops = self._summary, self._settings.stop_on_nan
        if stops and self._fault is not None:
            raise stop_for(self._fault, self._log)
        overflowed = getattr(optimizer, "found_inf", None)  # a GradScaler leaves the skipping to a fused optimizer
        if overflowed is not None and bool(overflowed):
            return
        if summary is not None:
            self._measure_before(optimizer, summary)
        self._stepping = optimizer

    def _measure_before(self, optimizer: Optimizer, summary: Summary) -> None:
        held = parameters_of([optimizer])
        self.starved = (self.starved - held.keys()) | {key for key, p in held.items() if p.grad is None}
        named = {name: p for name, p in self._trained.items() if id(p) in held}
        moved = {name: p for name, p in named.items() if p.grad is not None}
        self._measured.unclipped.update((n, self._grad_norms.get(n, 0.0)) for n in named)
        clipped = Meter().norms({name: local(p.grad) for name, p in moved.items()})  # type: ignore[arg-type]
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:  # and the unscaling too
            fetch([clipped])
            factor = float(scale)
            clipped = {name: norm / factor for name, norm in clipped.items()}
        self._measured.clipped.update(clipped)
        self._measured.grad_sizes.update((name, p.numel()) for name, p in moved.items())
        if self._settings.stop_on_nan:
            fetch([self._measured.clipped])
            if (faulty := self._with_fault(summary)) is not summary:
                self._log.add(faulty)
                raise stop_for(faulty, self._log)
        weights = {n: local(p.detach()) for n, p in moved.items() if self._settings.stop_on_nan or n in self._chosen}
        try:
            copies = internals.copies(list(weights.values()))
        except torch.OutOfMemoryError:
            self._recorder.notes[_NO_ROOM] = None
            weights, copies = {}, []
        self._moving = {name: (moved[name], copy) for name, copy in zip(weights, copies, strict=True)}

    def _after(self, optimizer: Optimizer) -> None:
        if optimizer is not self._stepping:
            return
        self._stepping, moving, self._moving = None, self._moving, None
        self._stepped.append(optimizer)
        schedule = self._recorder.collector.schedule
        if len(self._stepped) == 1:
            schedule.reached.add(optimizer)
            schedule.advance(recorded=self._summary is not None and self._is_due)
        if self._summary is not None and moving is not None:
            self._measure_after(self._summary, moving)

    def _measure_after(self, summary: Summary, moving: dict[str, tuple[Tensor, Tensor]]) -> None:
        meter, measured = Meter(), self._measured
        now = {name: local(p.detach()) for name, (p, _) in moving.items()}
        old = {name: copy for name, (_, copy) in moving.items()}
        measured.sizes.update((name, copy.numel()) for name, copy in old.items())
        measured.weights.update(meter.norms(old))
        after = meter.norms(now) if self._settings.stop_on_nan else {}
        fetch([after, measured.weights] if after else [])
        is_undone = any(math.isfinite(measured.weights[name]) and not math.isfinite(after[name]) for name in after)
        if is_undone:
            for name, weight in now.items():
                weight.copy_(old[name])
        else:
            internals.subtract_from(list(old.values()), list(now.values()))
        measured.changes.update(after if is_undone else meter.norms(old))
        fetch([measured.clipped, measured.weights, measured.changes])
        summary = self._with_fault(
            self._with_change(summary), float16=any(w.dtype is torch.float16 for w in now.values())
        )
        if self._is_due or summary.is_faulty:
            self._log.add(summary)
        if is_undone:
            raise stop_for(summary, self._log)

    def _with_change(self, summary: Summary) -> Summary:
        measured, positions = self._measured, {name: at for at, name in enumerate(self._measured.changes)}
        before = next((s.change for s in reversed(self._log.summaries) if s.change is not None), None)
        sizes, weights, changes = (
            np.array([*t.values()]) for t in (measured.sizes, measured.weights, measured.changes)
        )
        positions = before.positions if before is not None and before.positions == positions else positions  # type: ignore[assignment]
        change = WeightChange(
            positions,
            sizes.astype(np.int64),
            weights,
            changes,
            pooled_norm(measured.clipped.values()),
            sum(measured.grad_sizes.values()),
        )
        stepped = measured.unclipped
        summary = replace(summary, change=change, grad_norm=pooled_norm(stepped.values()))
        if len(self.optimizers) == 1:
            return summary
        # What lies in the `.grad` of another optimizer's parameters is no part of this step.
        own = (r for r in summary.readings() if r.site.call is not None or r.site.parameter_name in stepped)
        return with_readings(summary, {reading.site: [reading] for reading in own})

    def _with_fault(self, summary: Summary, *, float16: bool = False) -> Summary:
        """The same summary, unless the first NaN came after the backward pass."""
        if summary.is_faulty:
            return summary
        measured = self._measured
        if bad := [name for name, norm in measured.clipped.items() if not math.isfinite(norm)]:
            return replace(summary, evidence=NanEvidence({}, {}, gradients=bad, stage="clipping"))
        changes = measured.changes.items()
        if bad := [n for n, norm in changes if not math.isfinite(norm) and math.isfinite(measured.weights[n])]:
            return replace(summary, evidence=NanEvidence({}, {}, weights=bad, stage="step", float16=float16))
        return summary


def check_holds_model(optimizers: list[Optimizer], model: torch.nn.Module) -> None:
    if parameters_of(optimizers).keys().isdisjoint(map(id, model.parameters())):
        kinds = listed(type(optimizer).__name__ for optimizer in optimizers)
        raise ExprgradError(
            f"The optimizer ({kinds}) holds none of this model's parameters, so its steps would not train it. "
            "Make it from model.parameters(), after any copying or wrapping of the model."
        )
