"""Layers and parameters that were put into the model after the watch began."""

from itertools import chain

from exprgrad.watching.model.layers import WatchedLayer, qualified, spoken
from exprgrad.watching.model.parameters import Parameters
from exprgrad.watching.tensors import internals


class Changes:
    def __init__(self, layers: list[WatchedLayer], parameters: Parameters) -> None:
        self._layers, self._parameters = layers, parameters
        tables = [internals.own_modules(layer.module) for layer in layers]
        if parameters.wanted:
            tables += [internals.own_parameters(layer.module) for layer in layers]
        self._contents = [table.values() for table in tables]  # live views
        self._seen = self._identities()
        self.gone: set[WatchedLayer] = set()
        self.added: dict[str, str] = {}  # each name, and how it stands in a sentence

    def _identities(self) -> list[int]:
        return list(map(id, chain.from_iterable(self._contents)))

    def look(self) -> bool:
        """Bring `gone` and `added` up to date. False, and quick, if nothing has changed."""
        before, self._seen = self._seen, self._identities()
        if before == self._seen:
            return False
        present = set(map(id, self._layers[0].module.modules()))
        known = {id(layer.module) for layer in self._layers}
        self.gone = {layer for layer in self._layers if id(layer.module) not in present}
        replaced = {layer.name for layer in self.gone}  # these are reported as absent
        chosen = {layer.name for layer in self._layers if layer.chosen}
        followed = self._parameters.followed()
        self.added = {}
        for layer in self._layers:
            for part, module in internals.own_modules(layer.module).items():
                name = qualified(layer.name, part)
                is_new = module is not None and id(module) not in known and name not in replaced
                if is_new and (layer.chosen or name in chosen):
                    self.added[name] = spoken(name, type(module).__name__)
            if layer.chosen and self._parameters.wanted:
                for part, parameter in internals.own_parameters(layer.module).items():
                    if parameter is not None and parameter.requires_grad and id(parameter) not in followed:
                        name = qualified(layer.name, part)
                        self.added[name] = f"parameter {name}"
        return True
