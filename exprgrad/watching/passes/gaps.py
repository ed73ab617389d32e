"""What could not be recorded, in words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from torch import nn

from exprgrad.core.errors import listed
from exprgrad.watching.model.interceptor import is_compiled
from exprgrad.watching.model.layers import WatchedLayer, spoken
from exprgrad.watching.passes.latest import Latest
from exprgrad.watching.passes.log import Log
from exprgrad.watching.recording import records
from exprgrad.watching.recording.forward import ForwardRecorder
from exprgrad.watching.recording.lines import pointing, search
from exprgrad.watching.tensors import internals

COMPILED = (
    "torch.compile fuses layers into one graph, whose calls cannot be seen without changing its results. "
    'Run the steps that you want to see inside `with torch.compiler.set_stance("force_eager"):`'
)
_NOT_CALLED = (
    "it was not called. Its branch was not taken, its forward() was called directly, or its parent does "
    "its work or uses its weights"
)
_IN_ATTENTION = "it was not called, since MultiheadAttention uses its weights directly"
_ONLY_PARTS = "it was not called itself, though layers inside it were. Ask for one of those"
_NO_FORWARD = "the forward pass was not seen. Start the watch before it, and call model(x), not model.forward(x)"
_SCRIPTED = "TorchScript makes its calls outside Python. Watch the model before scripting or tracing it"
_REPLACED = "it was replaced or removed after watch() was called. Close this watch and start another"
ADDED = "it was put into the model after watch() was called. Close this watch and start another"
_HARMLESS = (records.CONSTANT, records.LEAF_PASSED_ON)
_CUTS = (records.UNREACHED, records.NO_GRAD, records.CUT_INSIDE, records.NOT_RECOMPUTED)
# What cuts a graph, as it is written
CUTTING = r"\.detach_?\(|\.data\b|\.item\(|\.numpy\(|\.tolist\(|no_grad|torch\.(?:Float)?tensor\(|arg(?:max|min)\("
_FORCED = (
    "force_grad=True made the model's inputs, or a frozen embedding's output, need a gradient. "
    "So the run is that with x.requires_grad_(), and may differ from an unwatched one."
)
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
        module for layer in recorder.interceptors if is_compiled(layer.module) for module in layer.module.modules()
    }
    absent = {}
    modules = {layer.name: layer.module for layer in recorder.layers}
    above_calls = {name[:at] for name in called for at in range(len(name)) if at == 0 or name[at] == "."}
    for layer in recorder.layers:
        if not layer.chosen or layer.name in called or _only_holds(layer.module):
            continue
        if layer in recorder.changes.gone:
            absent[layer] = _REPLACED
        elif layer in recorder.called_alone:
            why = recorder.called_alone[layer].why_not
            absent[layer] = why if why in _HARMLESS else records.UNREACHED
        elif layer.module in compiled and not _ran_eagerly(layer, called):
            absent[layer] = COMPILED
        elif not called and not recorder.saw_forward:
            absent[layer] = COMPILED if internals.compiler_was_used() else _NO_FORWARD
        elif not called:
            absent[layer] = records.UNREACHED
        elif type(layer.module).__module__.startswith("torch.jit"):
            absent[layer] = _SCRIPTED
        elif layer.name in above_calls:
            absent[layer] = _ONLY_PARTS
        elif layer.name and isinstance(modules.get(layer.name.rpartition(".")[0]), nn.MultiheadAttention):
            absent[layer] = _IN_ATTENTION
        elif internals.compiler_was_used():
            absent[layer] = f"{_NOT_CALLED}. Or it ran in a function under torch.compile"
        else:
            absent[layer] = _NOT_CALLED
    return absent


def _ran_eagerly(layer: WatchedLayer, called: set[str]) -> bool:
    """Whether this is an out_proj whose attention layer was seen, as under the stance "force_eager"."""
    parent, _, last = layer.name.rpartition(".")
    return last == "out_proj" and parent in called


def cut_off(latest: Latest, absent: dict[WatchedLayer, str], trains: Callable[[WatchedLayer], bool]) -> list[str]:
    """The outermost layers that have parameters to train, and whose every call was left without a gradient."""
    missed = Counter(layer for why in _CUTS for layer, _ in latest.missed.get(why, ()))
    calls = Counter(call[0] for call in latest.summary.calls) if missed else Counter()
    layers = [layer for layer, count in missed.items() if count == calls[layer.name]]
    layers += [layer for layer, why in absent.items() if why is records.UNREACHED]
    found = {layer.name: layer.spoken for layer in layers if trains(layer)}
    return [said for name, said in found.items() if not name or not any(a in found for a in _above(name))]


def where_cut(latest: Latest, called_alone: Mapping[WatchedLayer, records.CalledAlone], log: Log) -> str:
    """A sentence. The cut is in a call that ran with no graph, or after the last call that got no gradient."""
    lines, forwards = log.lines or {}, log.forwards or {}
    for why in (records.NOT_RECOMPUTED, records.NO_GRAD, records.CUT_INSIDE):
        for layer, call in latest.missed.get(why, ()):
            if why is records.CUT_INSIDE or layer.spoken in log.cut_off:
                inside = search(forwards.get(layer.name), None, CUTTING) if why is records.CUT_INSIDE else None
                return f" At {layer.spoken}, {why}.{pointing(inside or lines.get((layer.name, call)))}"
    starts = [lines.get((layer.name, call)) for layer, call in latest.missed.get(records.UNREACHED, ())]
    reached = {call[0] for call in latest.summary.calls}
    starts += [] if reached else [log.loss_lines[0]]
    starts += [call.line for layer, call in called_alone.items() if layer.name not in reached]
    found = next(filter(None, (search(start, log.loss_lines[1], CUTTING) for start in reversed(starts))), None)
    last = next(filter(None, reversed(starts)), None)
    return pointing(found) if found or not last else f" The last such call is at {last}."


def _above(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition(".")[0]
        yield name


def unreached(latest: Latest, without_grad: Iterable[str], recorder: ForwardRecorder) -> list[str]:
    """Of these trainable parameters, those whose layer ran and got a gradient all the same."""
    reached = {site[0] for site in latest.summary.sites if site[2] in ("output_grad", "input_grad")}
    callable_layers = {layer.name for layer in recorder.layers if not _only_holds(layer.module)} | {""}
    owners = ((name, next(a for a in _above(name) if a in callable_layers)) for name in without_grad)
    return [name for name, owner in owners if owner in reached]


def notes(latest: Latest, absent: dict[WatchedLayer, str], recorder: ForwardRecorder) -> dict[str, bool]:
    """A sentence for each reason that something is missing from the latest pass, and whether it may hide a fault."""
    found = {note: True for forward in latest.forwards for note in forward.notes}
    repeated = {call[0] for call in latest.summary.calls if call[1]} if latest.missed else ()
    for why, calls in latest.missed.items():
        if why is not records.OWN_CONSTANTS:
            names = (spoken(layer.name, layer.kind, call if layer.name in repeated else None) for layer, call in calls)
            found[f"No gradient was recorded for {listed(names)}: {why}."] = why not in _HARMLESS
    by_reason = defaultdict(list)
    for layer, why in absent.items():
        if why is not _ONLY_PARTS:
            is_idle = why.startswith(_NOT_CALLED) and not recorder.parameters.any_trains(layer)
            by_reason[why, not (is_idle or why in (_IN_ATTENTION, *_HARMLESS))].append(layer.spoken)
    for said in recorder.changes.added.values():
        by_reason[ADDED, True].append(said)
    for (why, matters), absent_names in by_reason.items():
        found[f"Nothing was recorded for {listed(absent_names)}: {why}."] = matters
    if sharded := recorder.parameters.out_of_reach():
        found[f"Nothing was recorded for {listed(sharded)}: {records.UNMEASURABLE}."] = True
    if any(forward.is_forced for forward in latest.forwards):
        found[_FORCED] = False
    takers = (x.layer.spoken for x in latest.keys for _, reason in x.inputs if reason is records.REPEATED)
    if with_repeats := listed(dict.fromkeys(takers)):
        found[f"Some inputs of {with_repeats} have no recorded gradient: {records.REPEATED}."] = False
    return found | dict.fromkeys(recorder.notes, True)
