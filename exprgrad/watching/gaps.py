"""What could not be recorded, in words."""

from collections import defaultdict

from torch import nn

from exprgrad.core.errors import listed
from exprgrad.watching import internals, records
from exprgrad.watching.layers import Layer
from exprgrad.watching.log import Latest
from exprgrad.watching.recorder import Recorder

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
_HOLDER = "it only holds other layers. Ask for one of those"


def not_called(layer: Layer) -> str:
    if layer.is_tap:
        return "that tap was not reached"
    return _HOLDER if _only_holds(layer.module) else _NOT_CALLED


def _only_holds(module: nn.Module) -> bool:
    return getattr(type(module), "forward", None) is nn.Module.forward and "forward" not in vars(module)


def hidden_by_compiler(recorder: Recorder) -> bool:
    """Whether torch.compile may be why no forward pass was seen."""
    return not recorder.saw_forward and internals.compiler_was_used()


def absent_layers(recorder: Recorder, called: set[str]) -> dict[str, str]:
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
        if layer in recorder.called_alone:
            absent[layer.name] = records.UNREACHED
        elif layer.module in compiled and not _ran_eagerly(layer, called):
            absent[layer.name] = COMPILED
        elif not called and not recorder.saw_forward:
            absent[layer.name] = COMPILED if internals.compiler_was_used() else _NO_FORWARD
        elif type(layer.module).__module__.startswith("torch.jit"):
            absent[layer.name] = _SCRIPTED
        elif internals.compiler_was_used():
            absent[layer.name] = f"{_NOT_CALLED}. Or it ran in a function under torch.compile"
        else:
            absent[layer.name] = _NOT_CALLED
    return absent


def _ran_eagerly(layer: Layer, called: set[str]) -> bool:
    """Whether this is an out_proj whose attention layer was seen, as under the stance "force_eager"."""
    parent, _, last = layer.name.rpartition(".")
    return last == "out_proj" and parent in called


def notes(latest: Latest, absent: dict[str, str], recorder: Recorder) -> list[str]:
    """A sentence for each reason that something is missing from the latest pass."""
    found = [note for forward in latest.forwards for note in forward.notes]
    if latest.missed:
        repeated = {call[0] for call in latest.summary.calls if call[1]}
        for why, calls in latest.missed.items():
            names = (f"{name or 'the model'}{f'[{call}]' * (name in repeated)}" for name, call in calls)
            found.append(f"No gradient was recorded for {listed(names)}: {why}.")
    by_reason = defaultdict(list)
    for name, why in absent.items():
        by_reason[why].append(name or "the model")
    found += [f"Nothing was recorded for {listed(names)}: {why}." for why, names in by_reason.items()]
    if sharded := recorder.parameters.out_of_reach():
        found.append(f"Nothing was recorded for {listed(sharded)}: {records.UNMEASURABLE}.")
    return list(dict.fromkeys([*found, *recorder.notes]))
