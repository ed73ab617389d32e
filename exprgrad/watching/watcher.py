"""`watch` and `tap`."""

import warnings
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from exprgrad.capture.recorder import is_recording
from exprgrad.core.errors import ExprgradError, check_choice, check_count, check_flag, listed
from exprgrad.watching.model.layers import Choice, WatchedLayer, layers_of, matching, unknown_layer
from exprgrad.watching.passes import gaps
from exprgrad.watching.passes.log import Latest, Log
from exprgrad.watching.passes.nan_search import NanSearch
from exprgrad.watching.passes.ranks import merged_over_ranks
from exprgrad.watching.passes.summary import TensorKey
from exprgrad.watching.recording import loss_scale
from exprgrad.watching.recording.backward import Pass
from exprgrad.watching.recording.forward import ForwardRecorder
from exprgrad.watching.recording.grad_flags import needs_flags_passed
from exprgrad.watching.recording.records import QUANTITIES, Settings
from exprgrad.watching.reports.call import Call
from exprgrad.watching.reports.report import Report
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.histogram import Histogram

# An open watch lives as long as its model, which holds it, and no longer.
_open: "weakref.WeakKeyDictionary[Watch, None]" = weakref.WeakKeyDictionary()


def watch(
    model: nn.Module,
    layers: Choice | Iterable[Choice] | None = None,
    *,
    keep: str = "tensors",
    record: str | Iterable[str] | None = None,
    every: int = 1,
    history: int = 1000,
    detail: bool = False,
    force_grad: bool = True,
) -> "Watch":
    """Record the gradient at every layer call of `model`, from now until the watch is closed.

    layers: names, globs, types or modules. The default is every layer.
    keep: "tensors" keeps the latest backward pass whole; "stats" keeps only statistics.
    record: some of "output", "output_grad", "input_grad" and "param_grad". The default is all of them,
        or "output_grad" alone with keep="stats".
    every: record one backward pass in this many.
    history: how many recorded passes to remember.
    detail: with keep="stats", also take means, deviations, extremes and histograms, as "tensors" does.
    force_grad: give an input that needs no gradient a stand-in that does, so frozen layers are seen.
    """
    if not isinstance(model, nn.Module):
        raise ExprgradError(f"watch() takes the nn.Module itself, not a {type(model).__name__}.")
    check_choice("keep", keep, ("tensors", "stats"))
    check_count("every", every, least=1)
    check_count("history", history, least=1)
    keep_tensors = keep == "tensors"
    check_flag("detail", detail)
    check_flag("force_grad", force_grad)
    if record is None:
        record = QUANTITIES if keep_tensors else "output_grad"
    several = isinstance(record, Iterable) and not isinstance(record, str)
    quantities: list[Any] = list(record) if several else [record]
    for quantity in quantities or [record]:
        check_choice("record", quantity, QUANTITIES)
    by_name = layers_of(model)
    if layers is not None:
        chosen = matching(by_name, layers)
        for layer in by_name.values():
            layer.chosen = layer in chosen
    passes_flags = force_grad and needs_flags_passed(model)
    settings = Settings(frozenset(quantities), keep_tensors, detail or keep_tensors, every, force_grad, passes_flags)
    return Watch(by_name, settings, history)


@internals.never_compiled(callees=True)
def tap(tensor: Tensor, name: str) -> Tensor:
    """Record a tensor that is no layer's output, under `name`. Go on with the result: `h = tap(h, "h")`."""
    if torch.compiler.is_compiling() or not _open or is_recording.get():
        return tensor
    if not isinstance(tensor, Tensor) or not isinstance(name, str) or not name:
        raise ExprgradError(
            f'tap() takes a tensor and a name, as in tap(h, "clipped"), not a {type(tensor).__name__} and {name!r}.'
        )
    if internals.backward_id() != internals.NO_BACKWARD:  # a checkpoint is recomputing
        listening = [each for each in _open if name in each._layers and each._layers[name].is_tap]
    else:
        listening = [each for each in _open if each._recorder.in_forward]
        listening = listening or ([] if internals.in_module_call() else list(_open))
    if not listening and internals.backward_id() == internals.NO_BACKWARD:
        for each in _open if torch.is_grad_enabled() else ():
            each._recorder.notes[f"The tap {name} was passed over in a module that is not being watched."] = None
    for each in listening:
        tensor = each._recorder.tap(each._tap_layer(name), tensor)
    return tensor


class Watch(Report):
    """An open or closed watch. `w["relu"]` lists that layer's calls in the latest backward pass."""

    def __init__(self, layers: dict[str, WatchedLayer], settings: Settings, history: int) -> None:
        self._layers = layers
        self._latest: Latest | None = None
        self._recorder = ForwardRecorder(list(dict.fromkeys(layers.values())), settings, self._pass_ended)
        self._absent: dict[WatchedLayer, str] = {}  # why a layer has no call in the latest pass
        self._warned_of_compiler = False
        self._search = None if "output" in settings.quantities else NanSearch(layers[""].module)
        super().__init__(Log(settings, deque(maxlen=history), self._recorder.parameters.names_within))
        _open[self] = None
        loss_scale.start()

    def __enter__(self) -> "Watch":
        if self._recorder.collector.closed:
            raise ExprgradError("This watch is closed. Call watch() again for a new one.")
        return self

    def __exit__(self, *exception: object) -> None:
        self._close(quietly=exception[0] is not None)

    def close(self) -> None:
        """Stop, and take every hook off the model. What was recorded stays readable."""
        self._close(quietly=False)

    def _close(self, *, quietly: bool) -> None:
        if self not in _open:
            return
        del _open[self]
        self._recorder.close()
        if not _open:
            loss_scale.stop()
        if not quietly and self._latest is None and gaps.hidden_by_compiler(self._recorder):
            self._warn_of_compiler(f"Nothing was recorded: {gaps.COMPILED}.")

    def __getitem__(self, name: str) -> list[Call]:
        layer = self._layers.get(name) if isinstance(name, str) else None
        if layer is None and isinstance(name, str) and (said := self._recorder.changes.added.get(name)):
            raise ExprgradError(f"Nothing was recorded for {said}: {gaps.ADDED}.")
        if layer is None:
            raise unknown_layer(name, self._layers)
        if not layer.chosen:
            raise ExprgradError(f"Add {name!r} to layers= in watch(): {layer.spoken} is not watched.")
        latest = self._latest_pass()
        calls = [
            Call(record, index, forward, latest.tensors, self._log.settings)
            for forward, record, index in latest.calls()
            if record.layer is layer
        ]
        if not calls:
            reason = self._absent.get(layer, gaps.not_called(layer))
            raise ExprgradError(f"The latest backward pass has no call of {layer.spoken}: {reason}.")
        return calls

    def __iter__(self) -> Iterator[str]:
        """The names that have calls in the latest backward pass, in execution order."""
        return iter(dict.fromkeys(call[0] for call in self._latest_pass().summary.calls))

    def __contains__(self, name: object) -> bool:
        layer = self._layers.get(name) if isinstance(name, str) else None
        return layer is not None and self._latest is not None and layer.name in iter(self)

    def __repr__(self) -> str:
        state = "closed" if self._recorder.collector.closed else "open"
        return f"<Watch of {self._layers[''].kind}, {state}, backward passes recorded: {self._log.passes:,}>"

    def __reduce__(self) -> Any:
        raise ExprgradError("A watch cannot be copied or pickled. Save its history or its tensors instead.")

    @property
    def notes(self) -> list[str]:
        """Sentences on what is missing from the latest pass or was skipped, and why. Empty if nothing is."""
        return list(dict.fromkeys([*self._log.notes, *self._recorder.notes]))

    @property
    def param_grads(self) -> dict[str, Tensor]:
        """What the latest backward pass alone added to each parameter's gradient."""
        settings = self._log.settings
        if not settings.keep_tensors or "param_grad" not in settings.quantities:
            raise ExprgradError('param_grads needs keep="tensors", and "param_grad" in record= if that is given.')
        latest = self._latest_pass()
        return {slot.name: latest.tensors[slot.probe] for slot in latest.slots if slot.probe in latest.tensors}

    def merged(self, group: Any = None) -> Report:
        """The statistics of all ranks as one report. Every rank of the process group must call this."""
        if self._latest is not None and self._log.settings.detail:
            self._histograms()
        return Report(merged_over_ranks(self._log, group))

    def _latest_pass(self) -> Latest:
        if self._latest is None:
            raise self._nothing_yet()
        return self._latest

    def _nothing_yet(self) -> ExprgradError:
        if gaps.hidden_by_compiler(self._recorder):
            return ExprgradError(f"No backward pass has been recorded. If backward() has run, {gaps.COMPILED}.")
        closed = self._recorder.collector.closed
        when = "before the watch is closed" if closed else "first"
        aside = "".join(f" {note}" for note in self._recorder.notes)
        return ExprgradError(
            f"No backward pass has been recorded{'' if closed else ' yet'}. "
            f"Run the model and call backward() on the loss {when}.{aside}"
        )

    def _histograms(self) -> dict[TensorKey, Histogram]:
        if self._log.histograms is None:
            self._log.histograms = self._latest_pass().histograms()
        return self._log.histograms

    def _tap_layer(self, name: str) -> WatchedLayer:
        layer = self._layers.setdefault(name, WatchedLayer(name, "tap", is_tap=True))
        if not layer.is_tap:
            raise ExprgradError(f"The model has a layer named {name!r}. Give the tap another name.")
        return layer

    def _pass_ended(self, finished: Pass) -> None:
        log, recorder = self._log, self._recorder
        before = log.summaries[-1] if log.summaries else None
        latest = self._latest = Latest(finished, recorder.parameters.recorded, log.settings, before)
        summary = latest.summary
        log.add(summary)
        if (links := latest.links()) is not None:
            log.linked = summary, links
        # Following the flow costs time, so with keep="stats" it is done again only when the calls change.
        is_known = log.linked is not None and log.linked[0].calls == summary.calls
        recorder.follows_flow = log.settings.keep_tensors or not is_known
        if self._search is not None:
            recorder.outputs.wants_values = self._search.wants_outputs_after(summary, log)
        if recorder.changes.look() or before is None or before.calls is not summary.calls or recorder.called_alone:
            self._absent = gaps.absent_layers(recorder, {call[0] for call in summary.calls})
            recorder.called_alone.clear()
        log.notes = gaps.notes(latest, self._absent, recorder)
        log.cut_off = gaps.cut_off(latest, self._absent, recorder)
        if hidden := [layer.spoken for layer, why in self._absent.items() if why is gaps.COMPILED]:
            self._warn_of_compiler(f"No call of {listed(hidden)} was recorded: {gaps.COMPILED}.")

    def _warn_of_compiler(self, message: str) -> None:
        if not self._warned_of_compiler:
            self._warned_of_compiler = True
            warnings.warn(message, stacklevel=3)
