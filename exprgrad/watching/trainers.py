"""Callbacks for the Hugging Face Trainer and for Lightning. Neither is imported unless its trainer is given."""

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.model.layers import REPLICAS
from exprgrad.watching.passes.ledger import Ledger
from exprgrad.watching.passes.summary import Summary
from exprgrad.watching.recording.optimizers import optimizers_in
from exprgrad.watching.reports.report import Report

_PREFIX = "watch/"
_OTHER_PROCESSES = (
    "This trainer trains in processes that it spawns or forks, and a watch in this one would record nothing. "
    'Start the processes from the command line, as strategy="ddp" and torchrun do, or train on one device.'
)


class _Callback:
    """A trainer makes its optimizer late, and has step numbers and loggers of its own."""

    def __init__(self, ledger: Ledger, trainer: Any) -> None:
        self._ledger, self._trainer = ledger, trainer
        self._logged: int | None = None

    def __reduce__(self) -> Any:
        raise ExprgradError(_OTHER_PROCESSES)

    def _begin(self, optimizers: Any, model: Any) -> None:
        if {*map(id, model.modules())}.isdisjoint(id(layer.module) for layer in self._ledger.layers.values()):
            raise ExprgradError("The trainer is about to train another model than the watched one. Watch that one.")
        self._ledger.steps.attach(optimizers_in(optimizers) if optimizers else [])

    def _number_step(self, step: int) -> None:
        self._ledger.recorder.collector.schedule.go_to(step)

    def _metrics(self, summary: Summary) -> dict[str, float]:
        report = Report(replace(self._ledger.log, summaries=deque([summary])))
        return {_PREFIX + name: value for name, value in report.metrics(depth=None).items()}


class _HuggingFaceCallback(_Callback):
    def attach(self) -> Callable[[], None]:
        if self._trainer.model_init is not None:
            raise ExprgradError(
                "With model_init, train() makes a new model, which this watch would not see. "
                "Give the Trainer model=model_init() instead."
            )
        if self._trainer.args.n_gpu > 1:
            raise ExprgradError(f"This Trainer would use several GPUs in one process. {REPLICAS}")
        callbacks = self._trainer.callback_handler.callbacks
        callbacks.append(self)
        return lambda: self._trainer.remove_callback(self) if self in callbacks else None

    def on_train_begin(self, args: Any, state: Any, control: Any, *, optimizer: Any, model: Any, **_: Any) -> None:
        self._begin(optimizer, model)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._number_step(state.global_step + 1)  # it logs a step under the number of those that are done

    def on_log(self, args: Any, state: Any, control: Any, *, logs: Any, **others: Any) -> None:
        latest = [x for x in self._ledger.log.recent(1) if x.step != self._logged and "loss" in logs]
        self._logged, metrics = (latest[0].step, self._metrics(latest[0])) if latest else (self._logged, {})
        # Only to those that `report_to` names: added to `logs`, they would flood the terminal.
        for callback in self._trainer.callback_handler.callbacks if metrics else ():
            if any(kind.__module__.startswith("transformers.integrations") for kind in type(callback).__mro__):
                callback.on_log(args, state, control, logs=dict(metrics), **others)


class _LightningCallback(_Callback):
    def attach(self) -> Callable[[], None]:
        if any("MultiProcessing" in x.__name__ for x in type(self._trainer.strategy.launcher).__mro__):
            raise ExprgradError(_OTHER_PROCESSES)
        self._trainer.callbacks.insert(0, self)
        return lambda: self._trainer.callbacks.remove(self) if self in self._trainer.callbacks else None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._begin(trainer.optimizers, module)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._number_step(trainer.global_step)
        self._first_step = trainer.global_step

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        """With several optimizers, a batch has a step for each."""
        if trainer.log_every_n_steps and trainer.global_step % trainer.log_every_n_steps == 0:
            for summary in reversed(self._ledger.log.recent(trainer.global_step - self._first_step)):
                for logger in trainer.loggers if summary.change and summary.step >= self._first_step else ():
                    logger.log_metrics(self._metrics(summary), step=summary.step)


def callback_type(trainer: Any) -> type:
    """Ours, made a subclass of the callback class of the trainer's own package."""
    for package, ours, theirs in (
        ("transformers", _HuggingFaceCallback, "TrainerCallback"),
        ("lightning.pytorch", _LightningCallback, "Callback"),
        ("pytorch_lightning", _LightningCallback, "Callback"),
    ):
        if any(
            kind.__name__ == "Trainer" and kind.__module__.startswith(f"{package}.") for kind in type(trainer).__mro__
        ):
            return type("WatchCallback", (ours, getattr(sys.modules[package], theirs)), {})
    raise ExprgradError(
        f"trainer must be a Trainer of transformers or of Lightning, not a {type(trainer).__name__}. "
        "With any other loop, pass optimizer=."
    )
