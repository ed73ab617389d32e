"""Hooks on the parameters, for what each backward pass adds to their gradients."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Size, Tensor, nn
from torch.utils.hooks import RemovableHandle

from exprgrad.watching.model.layers import WatchedLayer, qualified
from exprgrad.watching.recording.records import GradientProbe
from exprgrad.watching.tensors import internals
from exprgrad.watching.tensors.measures import is_measurable, is_sharded


@dataclass(slots=True)
class ParameterPlace:
    """The place of a parameter in its module. What stands there changes under FSDP and in lazy modules."""

    layer: str
    part: str
    table: dict[str, Any]
    probe: GradientProbe = field(default_factory=lambda: GradientProbe(Size(), 1))
    hooked: Tensor | None = None
    handle: RemovableHandle | None = None
    is_gathered: bool = False  # by FSDP2, for each call

    @property
    def name(self) -> str:
        return qualified(self.layer, self.part)


class Parameters:
    def __init__(
        self, layers: list[WatchedLayer], receive: Callable[[GradientProbe, Tensor], None], *, wanted: bool
    ) -> None:
        self._receive, self.wanted = receive, wanted
        slots: dict[int, ParameterPlace] = {}  # by identity: a tied weight is recorded once, under its first name
        for layer in layers:
            table = internals.own_parameters(layer.module)
            for part, parameter in table.items():
                if parameter is not None:
                    slots.setdefault(id(parameter), ParameterPlace(layer.name, part, table))
        self._all = list(slots.values())
        self._named = [(slot.name, slot.table, slot.part) for slot in self._all]
        self._slot_of = slots
        within = self._within = {layer: [slots[id(p)] for p in layer.module.parameters()] for layer in layers}
        self.names_within = {layer.name: [s.name for s in within[layer]] for layer in layers if layer.chosen}
        chosen = self._chosen = {name for names in self.names_within.values() for name in names}
        self.chosen = [slot for slot in slots.values() if slot.name in chosen]
        self.recorded = self.chosen if wanted else []
        # Even unrecorded, a parameter at each end gives away a backward pass whose forward pass we missed.
        trainable = [slot for slot in slots.values() if slot.table[slot.part].requires_grad]
        self._slots = self.recorded or trainable[:1] + trainable[1:][-1:]
        self._handles: dict[WatchedLayer, RemovableHandle] = {}

    def attach(self) -> None:
        self._follow_sharding()
        self.refresh()

    def aliases(self, layers: dict[str, WatchedLayer]) -> dict[str, str]:
        """Every name of each parameter, such as a tied weight's second, and the one that it is recorded under."""
        return {
            qualified(name, part): self._slot_of[id(parameter)].name
            for name, layer in layers.items()
            for part, parameter in internals.own_parameters(layer.module).items()
            if parameter is not None
        }

    def current(self) -> dict[str, Tensor]:
        """What now stands in each place."""
        return {name: p for name, table, part in self._named if (p := table.get(part)) is not None and p.is_leaf}

    def put_hooks_last(self) -> None:
        """A hook that the user adds later may change the gradient, and what it leaves is what counts."""
        for slot in self.recorded:
            if slot.hooked is not None and slot.handle is not None:
                internals.put_hook_last(slot.hooked, slot.handle.id)

    def _follow_sharding(self) -> None:
        """FSDP2 puts the whole parameters in place for the length of a call only."""
        for layer, within in self._within.items() if self.recorded else ():
            if layer not in self._handles and hasattr(type(layer.module), "unshard"):
                slots = [slot for slot in within if slot.name in self._chosen]
                self._handles[layer] = layer.module.register_forward_pre_hook(partial(self._unsharded, slots))
                for slot in slots:
                    slot.is_gathered = True

    @internals.never_compiled(callees=True)
    def _unsharded(self, slots: list[ParameterPlace], module: nn.Module, args: Any) -> None:
        self.refresh(slots)

    def refresh(self, slots: list[ParameterPlace] | None = None) -> None:
        """Hook the parameters that have been unfrozen, made or replaced since the last look."""
        for slot in self._slots if slots is None else slots:
            parameter = slot.table.get(slot.part)
            if parameter is slot.hooked or not isinstance(parameter, nn.Parameter):
                continue
            if not nn.parameter.is_lazy(parameter) and parameter.requires_grad and is_measurable(parameter):
                if slot.handle is not None:
                    slot.handle.remove()
                slot.hooked, slot.probe.shape = parameter, parameter.shape
                slot.handle = parameter.register_hook(partial(self._receive, slot.probe))
            elif self.recorded and not slot.is_gathered and is_sharded(parameter):
                if slot.handle is not None:
                    slot.handle.remove()
                slot.hooked = slot.handle = None
                self._follow_sharding()

    def followed(self) -> set[int]:
        """The identities of the parameters that now stand in a known place, or are still hooked."""
        return {id(p) for slot in self._all for p in (slot.hooked, slot.table.get(slot.part))}

    def any_trains(self, layer: WatchedLayer, among: Container[int] | None = None) -> bool:
        """`among` is the identities of an optimizer's parameters."""
        found = (slot.table.get(slot.part) for slot in self._within.get(layer, ()))
        return any(p is not None and p.requires_grad and (among is None or id(p) in among) for p in found)

    def sum_at_end(self) -> None:
        """A reentrant checkpoint runs a backward pass of its own, so a parameter may be reached twice."""
        for slot in self._slots:
            slot.probe.parts = 0

    def out_of_reach(self) -> list[str]:
        unhooked = ((slot, slot.table.get(slot.part)) for slot in self.recorded if slot.hooked is None)
        return [slot.name for slot, p in unhooked if p is not None and p.requires_grad and is_sharded(p)]

    def close(self) -> None:
        for handle in [*self._handles.values(), *(slot.handle for slot in self._slots)]:
            if handle is not None:
                handle.remove()
        for slot in self._slots:
            slot.hooked = None
        self._handles = {}
