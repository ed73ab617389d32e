"""nn.Module's own methods, made safe for graphs that are deep or share nodes.

PyTorch recurses through `_modules` and visits a shared child once for each path to it. So operands
are kept out of `_modules`, and each method here walks the graph once. Everything below a node gets
a flat name, such as nodes.x1.value, since a path as its name would be as long as the graph is deep.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from exprgrad.nodes.walk import post_order

M = TypeVar("M", bound="GraphModule")
_MODULE_ATTRIBUTES = frozenset(dir(nn.Module()))


def _holder(modules: dict[str, Any]) -> nn.Module:
    holder = nn.Module()
    holder._modules.update(modules)
    return holder


class GraphModule(nn.Module):
    _operands: tuple[Any, ...] = ()

    @property
    def operands(self) -> tuple[Any, ...]:
        """The direct operands, in order: those given to __init__, then nodes held in attributes."""
        held = (node for value in vars(self).values() for node in _nodes_in(value))
        return (*self._operands, *(node for node in held if node not in self._operands))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "operands":
            vars(self)["_operands"] = tuple(value)
        elif _nodes_in(value):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def _flat_name(self) -> str:
        """What to call this node in a state dict, if it has a name of its own."""
        return ""

    def _below(self) -> dict[str, "GraphModule"]:
        below: dict[str, GraphModule] = {}
        for number, node in enumerate(post_order(self.operands)):
            name = node._flat_name()
            below[
                name if name.isidentifier() and name not in below and name not in _MODULE_ATTRIBUTES else str(number)
            ] = node
        return below

    @property
    def nodes(self) -> nn.Module:
        """Resolves the flat names, for get_parameter, get_submodule and torch.func.functional_call."""
        return _holder(self._below())

    def _parts(self) -> Iterator[nn.Module]:
        """Submodules that are no nodes, such as a Linear inside a subclass."""
        return (module for module in self._modules.values() if module is not None)

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        yield from super().named_children()
        yield from ((str(slot), operand) for slot, operand in enumerate(dict.fromkeys(self.operands)))

    def named_modules(self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True) -> Any:
        memo = set() if memo is None else memo
        yield from super().named_modules(memo, prefix, remove_duplicate)
        for name, node in self._below().items():
            yield from nn.Module.named_modules(
                node, memo, f"{prefix}{'.' if prefix else ''}nodes.{name}", remove_duplicate
            )

    def state_dict(self, *args: Any, **options: Any) -> Any:
        state = super().state_dict(*args, **options)
        prefix, keep_vars = options.get("prefix", ""), options.get("keep_vars", False)
        for name, node in self._with_state().items():
            nn.Module.state_dict(node, destination=state, prefix=f"{prefix}nodes.{name}.", keep_vars=keep_vars)
        return state

    def _with_state(self) -> dict[str, "GraphModule"]:
        return {
            name: node for name, node in self._below().items() if node._parameters or node._buffers or node._modules
        }

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: Any, unexpected: Any, errors: Any
    ) -> None:
        own: dict[str, Any] = {}
        by_node: dict[str, dict[str, Any]] = {name: {} for name in self._with_state()}
        for key, value in state.items():
            name, _, rest = key.removeprefix(f"{prefix}nodes.").partition(".")
            if key.startswith(f"{prefix}nodes.") and name in by_node:
                by_node[name][rest] = value
            else:
                own[key] = value
        super()._load_from_state_dict(own, prefix, metadata, strict, missing, unexpected, errors)
        for name, node in self._with_state().items():
            twin = nn.Module()  # the node's own state, without what lies below it
            vars(twin).update({key: vars(node)[key] for key in vars(twin)})
            try:
                found = twin.load_state_dict(
                    by_node[name], strict=False, assign=metadata.get("assign_to_params_buffers", False)
                )
            except RuntimeError as error:
                errors.append(f"In {prefix}nodes.{name}: {str(error).partition(':')[2].strip()}")
                continue
            missing += [f"{prefix}nodes.{name}.{key}" for key in found.missing_keys]
            unexpected += [f"{prefix}nodes.{name}.{key}" for key in found.unexpected_keys]

    def _apply(self: M, fn: Callable[..., Any], recurse: bool = True) -> M:
        def fitted(tensor: Tensor) -> Tensor:
            """A leaf holds float64 unless it was told otherwise, and some devices have none."""
            try:
                return fn(tensor)
            except (TypeError, RuntimeError):
                if tensor.dtype != torch.float64:
                    raise
            return fn(tensor.float())

        for node in post_order([self]) if recurse else [self]:
            for part in node._parts() if recurse else ():
                part._apply(fn)
            if node._parameters or node._buffers:
                nn.Module._apply(node, fitted, recurse=False)
        return self

    def apply(self: M, fn: Callable[[nn.Module], None]) -> M:
        for node in post_order([self]):
            for part in node._parts():
                part.apply(fn)
            fn(node)
        return self

    def train(self: M, mode: bool = True) -> M:
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        for node in post_order([self]):
            vars(node)["training"] = mode
            for part in node._parts():
                part.train(mode)
        return self


def _nodes_in(value: Any) -> Sequence[GraphModule]:
    if isinstance(value, GraphModule):
        return (value,)
    if isinstance(value, list | tuple | nn.ModuleList) and all(isinstance(item, GraphModule) for item in value):
        return list[Any](value)
    return ()
