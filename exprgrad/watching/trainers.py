"""Callbacks for the Hugging Face Trainer and for Lightning. Neither is imported unless its trainer is given."""

import sys
from collections.abc import Callable
from typing import Any

from exprgrad.core.errors import ExprgradError
from exprgrad.watching.passes.ledger import Ledger
from exprgrad.watching.recording.optimizers import optimizers_in
from exprgrad.watching.reports.report import Report

_PREFIX = "watch/"


class _Callback:
    """A trainer makes its optimizer late, and has step numbers and loggers of its own."""

    def __init__(self, ledger: Ledger, trainer: Any) -> None:
        self._ledger, self._trainer = ledger, trainer
        self._logged: int | None = None

    def __reduce__(self) -> Any:
        raise ExprgradError(
            "A watch cannot be sent to other processes with its trainer. "
            'Start the processes from the command line, as strategy="ddp" and torchrun do.'
        )

    def _begin(self, optimizers: Any) -> None:
        self._ledger.steps.attach(optimizers_in(optimizers) if optimizers else [])

    def _number_step(self, step: int) -> None:
        self._ledger.recorder.collector.schedule.go_to(step)

    def _new_metrics(self) -> dict[str, float]:
        log = self._ledger.log
        if not log.summaries or log.summaries[-1].step == self._logged:
            return {}
        self._logged = log.summaries[-1].step
        return {_PREFIX + name: value for name, value in Report(log).metrics(depth=None).items()}


class _HuggingFaceCallback(_Callback):
    def attach(self) -> Callable[[], None]:
        callbacks = self._trainer.callback_handler.callbacks
        callbacks.append(self)
        return lambda: self._trainer.remove_callback(self) if self in callbacks else None

    def on_train_begin(self, args: Any, state: Any, control: Any, *, optimizer: Any, **_: Any) -> None:
        self._begin(optimizer)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._number_step(state.global_step + 1)  # it logs a step under the number of those that are done

    def on_log(self, args: Any, state: Any, control: Any, *, logs: Any, **others: Any) -> None:
        metrics = self._new_metrics() if "loss" in logs else {}
        # Only to those that `report_to` names: added to `logs`, they would flood the terminal.
        for callback in self._trainer.callback_handler.callbacks if metrics else ():
            if any(kind.__module__.startswith("transformers.integrations") for kind in type(callback).__mro__):
                callback.on_log(args, state, control, logs=dict(metrics), **others)


class _LightningCallback(_Callback):
    def attach(self) -> Callable[[], None]:
        self._trainer.callbacks.insert(0, self)
        return lambda: self._trainer.callbacks.remove(self) if self in self._trainer.callbacks else None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._begin(trainer.optimizers)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._number_step(trainer.global_step)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        summaries = self._ledger.log.summaries
        has_stepped = bool(summaries) and summaries[-1].change is not None
        if has_stepped and trainer.log_every_n_steps and trainer.global_step % trainer.log_every_n_steps == 0:
            metrics = self._new_metrics()
            for logger in trainer.loggers if metrics else ():
                logger.log_metrics(metrics, step=summaries[-1].step)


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
