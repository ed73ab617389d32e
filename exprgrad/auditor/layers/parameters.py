"""The parameters that a layer object keeps for itself, as self.W or self.params["W"], and their stored gradients."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from exprgrad.auditor.layers.differences import is_real

_GRADIENT_NAMES = ("d{}", "d_{}", "grad{}", "grad_{}", "{}_grad", "{}_gradient", "gradient_{}")


def is_running_state(name: str) -> bool:
    """Batch norm's averages, which the forward pass is meant to change."""
    return name.lstrip("_").startswith(("running", "moving"))


class Attribute(NamedTuple):
    name: str
    holder: str = ""  # the attribute whose dict it lies in, if any

    def within(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields[self.holder] if self.holder else fields

    def is_gradient_of(self, other: "Attribute") -> bool:
        name, wanted = self.name.lower().lstrip("_"), other.name.lower().lstrip("_")
        if name == wanted:
            return self.holder != other.holder and bool(re.search("grad", self.holder))
        return any(name == pattern.format(wanted) for pattern in _GRADIENT_NAMES)


def _attributes(fields: dict[str, Any]) -> Iterator[tuple[Attribute, Any]]:
    for name, thing in fields.items():
        if isinstance(thing, dict):
            yield from ((Attribute(key, name), each) for key, each in thing.items() if isinstance(key, str))
        else:
            yield Attribute(name), thing


def _copied(thing: Any) -> Any:
    try:
        return copy.deepcopy(thing)
    except Exception:  # a module or an open file, which holds no parameter
        return thing


class LayerObject:
    """Each run starts from a copy of the object's first state, and `restore` gives that state back."""

    def __init__(self, owner: Any) -> None:
        self._fields = vars(owner)
        self._first = dict(self._fields)
        self.parameters: dict[Attribute, np.ndarray] = {}

    def find_parameters(self, before: dict[Attribute, Any]) -> None:
        """After a forward pass. An array that it has replaced or changed is a cache, and no parameter."""
        now = dict(_attributes(self._fields))
        arrays = [pair for pair in _attributes(self._first) if is_real(pair[1])]
        self.parameters = {
            attribute: array
            for attribute, array in sorted(arrays, key=lambda pair: -pair[1].ndim)  # as in `return dx, dW, db`
            if now.get(attribute) is before[attribute]
            and np.array_equal(before[attribute], array)
            and not is_running_state(attribute.name)
            and not any(attribute.is_gradient_of(other) for other in now)
        }

    def reset(self, values: Sequence[Any] = ()) -> dict[Attribute, Any]:
        """With these values for its parameters, and with their gradients at 0, since a layer may add to them."""
        self._fields.clear()
        self._fields.update({name: _copied(thing) for name, thing in self._first.items()})
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.within(self._fields)[parameter.name] = value
            for attribute, gradient in self._gradients_of(parameter):
                if isinstance(gradient, np.ndarray):
                    attribute.within(self._fields)[attribute.name] = np.zeros(gradient.shape)
        return dict(_attributes(self._fields))

    def gradients(self, inputs: Sequence[str]) -> dict[int, Any]:
        """Those that it has stored, by position: for the inputs with these names, and then for its parameters."""
        found = enumerate(map(self._gradients_of, [*map(Attribute, inputs), *self.parameters]))
        return {at: pairs[0][1] for at, pairs in found if pairs}

    def _gradients_of(self, parameter: Attribute) -> list[tuple[Attribute, Any]]:
        return [pair for pair in _attributes(self._fields) if pair[0].is_gradient_of(parameter)]

    def restore(self) -> None:
        self._fields.clear()
        self._fields.update(self._first)
