"""Find and replace the tensors inside tuples, lists, dicts, dataclasses and packed sequences."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

_DEEPEST = 12  # a container may contain itself
_PLAIN = frozenset({type(None), bool, int, float, str})


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """A container's keys and contents, or None for anything else."""
    if type(value) in _PLAIN or isinstance(value, Tensor):
        return None
    if isinstance(value, PackedSequence):
        return [("data", value.data)]  # its other fields are indices, and stay as they are
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, MutableMapping):
        return list(value.items())
    if isinstance(value, SimpleNamespace) or hasattr(type(value), "__dataclass_fields__"):
        names = vars(value) if hasattr(value, "__dict__") else [f.name for f in dataclasses.fields(value)]
        return [(name, getattr(value, name, None)) for name in names]
    return None


def _rebuilt(container: Any, items: list[tuple[Any, Any]]) -> Any:
    contents = [content for _, content in items]
    if isinstance(container, PackedSequence):
        return tuple.__new__(type(container), (*contents, *container[1:]))
    if isinstance(container, tuple):
        named = hasattr(container, "_fields")
        return tuple.__new__(type(container), contents) if named else type(container)(contents)
    twin = copy.copy(container)
    for key, content in items:
        if isinstance(twin, list | MutableMapping):
            twin[key] = content
        else:
            object.__setattr__(twin, key, content)  # a dataclass may be frozen
    return twin


def tensors_in(value: Any, path: str = "", depth: int = 0) -> list[tuple[str, Tensor]]:
    """Each tensor with its path, such as "1.0" or "logits", in order."""
    if isinstance(value, Tensor):
        return [(path, value)]
    items = _items(value) if depth < _DEEPEST else None
    return [
        found
        for key, content in items or ()
        if type(content) not in _PLAIN
        for found in tensors_in(content, f"{path}.{key}" if path else str(key), depth + 1)
    ]


def replaced(
    value: Any, change: Callable[[Any], Any], may_copy: Callable[[Any], bool] | None = None, depth: int = 0
) -> Any:
    """`value` with `change` applied to all that is not a container. Only containers that change are copied."""
    items = _items(value) if depth < _DEEPEST else None
    if items is None:
        return change(value)
    if may_copy is not None and not may_copy(value):
        return value
    changed = [(key, replaced(content, change, may_copy, depth + 1)) for key, content in items]
    same = all(new is old for (_, new), (_, old) in zip(changed, items, strict=True))
    return value if same else _rebuilt(value, changed)


def tuples_only(container: Any) -> bool:
    """A list or a dict is not to be copied: a layer may change it for its caller to see."""
    return isinstance(container, tuple)
