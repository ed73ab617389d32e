"""What could not be recorded, in words."""

from collections import Counter, defaultdict

from torch import nn

from exprgrad.core.errors import listed
from exprgrad.watching.model.layers import WatchedLayer, spoken
from exprgrad.watching.passes.log import Latest
from exprgrad.watching.recording import records
from exprgrad.watching.recording.forward import ForwardRecorder
from exprgrad.watching.tensors import internals

COMPILED = (
    "torch.compile fuses layers into one graph, whose calls cannot be seen without changing its results. "
    'Run the steps that you want to see inside `with torch.compiler.set_stance("force_eager"):`'
)
_NOT_CALLED = (
    "it was not called. Its branch was not taken, its forward() was called directly, or its parent does "
    "its work or uses its weights, as MultiheadAttention does with out_proj"
)
_NO_FORWARD = "the forward pass was not seen. Start the watch before it, and call model(x), not model.forward(x)"
_SCRIPTED = "TorchScript makes its calls outside Python. Watch the model before scripting or tracing it"
_REPLACED = "it was replaced or removed after watch() was called. Close this watch and start another"
ADDED = "it was put into the model after watch() was called. Close this watch and start another"
_CUTS = (records.UNREACHED, records.NO_GRAD, records.CUT_INSIDE)
_HOLDER = "it only holds other layers. Ask for one of those"


def not_called(layer: WatchedLayer) -> str:
    if layer.is_tap:
        return "that tap was not reached"
    return _HOLDER if _only_holds(layer.module) else _NOT_CALLED


def _only_holds(module: nn.Module) -> bool:
    return getattr(type(module), "forward", None) is nn.Module.forward and "forward" not in vars(module)


def hidden_by_compiler(recorder: ForwardRecorder) -> bool:
    """Whether torch.compile may be why no forward pass was seen."""
    return not recorder.saw_forward and internals.compiler_was_used()


def absent_layers(recorder: ForwardRecorder, called: set[str]) -> dict[WatchedLayer, str]:
    """Each watched layer that has no call in a pass, with the reason."""
    compiled = {
        module
        for layer, interceptor in recorder.interceptors.items()
        if interceptor.is_compiled()
        for module in layer.module.modules()
    }
    absent = {}
    for layer in recorder.layers:
        if not layer.chosen or layer.name in called or _only_holds(layer.module):
            continue
        if layer in recorder.changes.gone:
            absent[layer] = _REPLACED
        elif layer in recorder.called_alone:
            absent[layer] = records.UNREACHED
        elif layer.module in compiled and not _ran_eagerly(layer, called):
            absent[layer] = COMPILED
        elif not called and not recorder.saw_forward:
            absent[layer] = COMPILED if internals.compiler_was_used() else _NO_FORWARD
        elif type(layer.module).__module__.startswith("torch.jit"):
            absent[layer] = _SCRIPTED
        elif internals.compiler_was_used():
            absent[layer] = f"{_NOT_CALLED}. Or it ran in a function under torch.compile"
        else:
            absent[layer] = _NOT_CALLED
    return absent


def _ran_eagerly(layer: WatchedLayer, called: set[str]) -> bool:
    """Whether this is an out_proj whose attention layer was seen, as under the stance "force_eager"."""
    parent, _, last = layer.name.rpartition(".")
    return last == "out_proj" and parent in called


def cut_off(latest: Latest, absent: dict[WatchedLayer, str], recorder: ForwardRecorder) -> list[str]:
    """The outermost layers that have parameters to train, and whose every call was left without a gradient."""
    missed = Counter(layer for why in _CUTS for layer, _ in latest.missed.get(why, ()))
    calls = Counter(call[0] for call in latest.summary.calls) if missed else Counter()
    layers = [layer for layer, count in missed.items() if count == calls[layer.name]]
    layers += [layer for layer, why in absent.items() if why is records.UNREACHED]
    found = {layer.name: layer.spoken for layer in layers if recorder.parameters.any_trains(layer)}
    return [said for name, said in found.items() if name.rpartition(".")[0] not in found.keys() - {name}]


def notes(latest: Latest, absent: dict[WatchedLayer, str], recorder: ForwardRecorder) -> list[str]:
    """A sentence for each reason that something is missing from the latest pass."""
    found = [note for forward in latest.forwards for note in forward.notes]
    if latest.missed:
        repeated = {call[0] for call in latest.summary.calls if call[1]}
        for why, calls in latest.missed.items():
            names = (spoken(layer.name, layer.kind, call if layer.name in repeated else None) for layer, call in calls)
            found.append(f"No gradient was recorded for {listed(names)}: {why}.")
    by_reason = defaultdict(list)
    for layer, why in absent.items():
        by_reason[why].append(layer.spoken)
    for said in recorder.changes.added.values():
        by_reason[ADDED].append(said)
    found += [f"Nothing was recorded for {listed(names)}: {why}." for why, names in by_reason.items()]
    if sharded := recorder.parameters.out_of_reach():
        found.append(f"Nothing was recorded for {listed(sharded)}: {records.UNMEASURABLE}.")
    return list(dict.fromkeys([*found, *recorder.notes]))
