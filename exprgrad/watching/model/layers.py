"""The model's layers, and which of them the user chose."""

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from torch import Tensor, nn

from exprgrad.core.errors import ExprgradError, UnknownName, listed, suggestion
from exprgrad.nodes.leaves import Number
from exprgrad.nodes.node import Node
from exprgrad.watching.tensors import internals

Choice = str | type[nn.Module] | nn.Module
_MODULE_TABLES = {*vars(nn.Module()), "_flat_weights"}
_MOST_ITEMS = 256  # a longer list is data
REPLICAS = (
    "nn.DataParallel runs copies of the layers, which cannot be watched. "
    "Use DistributedDataParallel, or watch on one device, as with CUDA_VISIBLE_DEVICES=0."
)


_TRANSFORMERS = (
    nn.Transformer
    | nn.TransformerEncoder
    | nn.TransformerDecoder
    | nn.TransformerEncoderLayer
    | nn.TransformerDecoderLayer
)


# These make no NaN of finite numbers and pass on any that they get, so their outputs need no check.
HARMLESS = (
    *(nn.Identity, nn.Flatten, nn.Unflatten, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Hardswish, nn.Tanh, nn.Sigmoid),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
)


class BatchAxis(NamedTuple):
    dim: int
    ndim: int  # of an output that has a batch at all


def qualified(layer: str, part: str) -> str:
    """The full name of a layer's parameter or child. The model's own name is empty."""
    return f"{layer}.{part}" if layer else part


def spoken(name: str, kind: str, call: int | None = None) -> str:
    """A layer as it stands in a sentence, where a bare number would read as a quantity."""
    called = f"{name or 'the model'}{'' if call is None else f'[{call}]'}"
    return f"layer {called} ({kind})" if name[:1].isdigit() else called


@dataclass(eq=False, slots=True)
class WatchedLayer:
    """A module of the model, or a tap, which has none."""

    name: str
    kind: str
    module: Any = None
    chosen: bool = True
    unit_dim: int | None = None  # the dimension of the output that counts its units, where that is known
    is_tap: bool = False
    is_node: bool = False  # of an expression
    batch_axis: BatchAxis | None = None  # where the layer itself says
    is_harmless: bool = False
    is_recurrent: bool = False  # one of PyTorch's, which run all time steps in one call

    @property
    def spoken(self) -> str:
        return spoken(self.name, self.kind)


def _unit_dim(module: nn.Module) -> int | None:
    if isinstance(module, nn.Linear | nn.LayerNorm):
        return -1
    if isinstance(module, internals.Convolution):
        return -1 - len(module.kernel_size)  # from the end, since the batch dimension is optional
    return 1 if isinstance(module, internals.BatchNorm | nn.GroupNorm) else None


def _batch_axis(module: nn.Module) -> BatchAxis | None:
    if not isinstance(module, nn.RNNCellBase | nn.RNNBase | nn.MultiheadAttention | _TRANSFORMERS):
        return None
    if not type(module).forward.__module__.startswith("torch.nn."):
        return None  # a subclass may lay its output out otherwise
    if isinstance(module, nn.RNNCellBase):
        return BatchAxis(0, 2)
    flags = (inner.batch_first for inner in module.modules() if hasattr(inner, "batch_first"))
    return next((BatchAxis(0 if flag else 1, 3) for flag in flags), None)


def _is_wrapper(module: nn.Module) -> bool:
    parallel = isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel)
    return parallel or internals.compiled_inside(module) is not None


def layers_of(model: nn.Module) -> dict[str, WatchedLayer]:
    """Each layer under every name it has. A module that was registered twice is one layer."""
    layers: dict[str, WatchedLayer] = {}
    by_module: dict[int, WatchedLayer] = {}
    short_names = {"": ""}  # without the parts that DistributedDataParallel and torch.compile put in
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, nn.DataParallel) and len(module.device_ids) > 1:
            raise ExprgradError(REPLICAS)
        if name:
            parent, _, last = name.rpartition(".")
            while parent not in layers:  # an expression's nodes are named nodes.x, and "nodes" is no module
                parent, _, between = parent.rpartition(".")
                last = f"{between}.{last}"
            outer = layers[parent].module
            hidden = outer is not None and _is_wrapper(outer)
            short_names[name] = short_names[parent] if hidden else qualified(short_names[parent], last)
        # A parametrization computes a weight. It is no step on the way from the input to the loss.
        # Nor is the 3 of the expression 3 * w.
        chosen = "parametrizations" not in name.split(".") and not (name and isinstance(module, Number))
        layer = WatchedLayer(name, type(module).__name__, module, chosen, _unit_dim(module))
        layer.is_node, layer.batch_axis = isinstance(module, Node), _batch_axis(module)
        layer.is_harmless = type(module) in HARMLESS
        layer.is_recurrent = isinstance(module, nn.RNNBase) and layer.batch_axis is not None
        layers[name] = by_module.setdefault(id(module), layer)
    for name, short_name in short_names.items():
        layers.setdefault(short_name, layers[name])
    return layers


def stray_tensors(layers: Iterable[WatchedLayer]) -> dict[str, Tensor]:
    """What looks like a parameter, but is where PyTorch does not look: in a plain list or dict, or a plain tensor."""
    modules = {layer.name: layer.module for layer in layers if not layer.is_node}
    registered = {id(p) for module in modules.values() for p in internals.own_parameters(module).values()}
    found: dict[str, Tensor] = {}
    for name, module in modules.items():
        waiting = [(qualified(name, key), value) for key, value in vars(module).items() if key not in _MODULE_TABLES]
        for path, value in waiting:
            if isinstance(value, nn.Module | Tensor):
                own = [_leaf_behind(value)] if isinstance(value, Tensor) else list(value.parameters())
                # What shares a parameter with the model is a reference to a part of it, or to its owner.
                if (trained := [p for p in own if p.requires_grad]) and registered.isdisjoint(map(id, own)):
                    found[path] = trained[0]
            elif isinstance(value, list | tuple | dict | set) and path.count("[") < 3:
                items = value.items() if isinstance(value, dict) else enumerate(value)
                waiting += [(f"{path}[{key!r}]", item) for key, item in islice(items, _MOST_ITEMS)]
    return found


def _leaf_behind(tensor: Tensor) -> Tensor:
    """nn.Parameter(w).to(device) and 0.1 * nn.Parameter(w) are parameters no more."""
    node: Any = tensor.grad_fn
    while node is not None and len(operands := [x for x, _ in node.next_functions if x is not None]) == 1:
        node = operands[0]
    return tensor if tensor.is_leaf else getattr(node, "variable", tensor.detach())


def unknown_layer(name: object, known: Iterable[str]) -> UnknownName:
    names = [candidate for candidate in known if candidate]
    if not isinstance(name, str):
        example = str(name) if str(name) in names else next(iter(names), "")
        return UnknownName(f"A layer is looked up by its name as text, such as {example!r}, and not by {name!r}.")
    nested = [candidate for candidate in names if candidate.endswith(f".{name}")]
    hint = f" Did you mean {listed(nested, most=4, last='or')}?" if nested else suggestion(name, names)
    fallback = f" The layers are {listed(names)}." if names else ' The model itself has the name "".'
    return UnknownName(f"There is no layer named {name!r}.{hint or fallback}")


def matching(layers: dict[str, WatchedLayer], choices: Choice | Iterable[Choice]) -> set[WatchedLayer]:
    """The layers that the names, globs, types and modules stand for. Each must match something."""
    single = isinstance(choices, str | type | nn.Module) or not isinstance(choices, Iterable)
    found: set[WatchedLayer] = set()
    for choice in [choices] if single else choices:  # type: ignore[union-attr]
        if isinstance(choice, str):
            names = [choice] if choice in layers else [n for n in layers if fnmatch.fnmatchcase(n, choice)]
            if not names:
                raise unknown_layer(choice, layers)
            matches = [layers[name] for name in names]
        elif isinstance(choice, type) and issubclass(choice, nn.Module):
            matches = [layer for layer in layers.values() if isinstance(layer.module, choice)]
            if not matches:
                kinds = listed(sorted({layer.kind for layer in layers.values()}))
                raise ExprgradError(f"The model has no layer of type {choice.__name__}. It has {kinds}.")
        elif isinstance(choice, nn.Module):
            matches = [layer for layer in layers.values() if layer.module is choice]
            if not matches:
                raise ExprgradError(f"The {type(choice).__name__} given in layers is no part of the model.")
        else:
            raise ExprgradError(
                f"Choose layers by name ('fc1'), glob ('blocks.*.mlp') or type (nn.Linear), not {choice!r}."
            )
        found.update(matches)
    return found
