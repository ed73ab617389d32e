"""Leaving the world as it was: tensors that a traced function writes to, and the random generators."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class RandomState:
    """PyTorch's generators at one moment."""

    def __init__(self) -> None:
        self._cpu = torch.get_rng_state()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        if self._cuda:
            torch.cuda.set_rng_state_all(self._cuda)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Draw from this state inside the block, and go back to the present one after it."""
        present = RandomState()
        self.restore()
        try:
            yield
        finally:
            present.restore()


class OutsideTensors:
    """Copies of tensors that existed before the trace, such as running statistics, taken before they change."""

    def __init__(self) -> None:
        self._made_inside: set[int] = set()  # an outside tensor stays alive, so its id is never among these
        self._saved: dict[int, tuple[Tensor, Tensor, bool]] = {}
        self._generators: dict[torch.Generator, Tensor] = {}
        self._buffers: dict[tuple[nn.Module, str], Tensor | None] = {}

    def made(self, results: Iterable[Tensor], arguments: Iterable[Tensor]) -> None:
        given = {id(tensor) for tensor in arguments}
        addresses = {_address(tensor) for tensor in arguments}
        # detach() and .data give new tensors over old memory.
        self._made_inside.update(id(t) for t in results if id(t) not in given and _address(t) not in addresses)

    def protect(self, tensor: Tensor) -> None:
        base = tensor if tensor._base is None else tensor._base
        if id(base) not in self._made_inside and id(base) not in self._saved:
            self._saved[id(base)] = base, base.detach().clone(), base.requires_grad

    def protect_generator(self, generator: torch.Generator) -> None:
        self._generators.setdefault(generator, generator.get_state())

    def protecting_buffers(self) -> AbstractContextManager[Any]:
        """Notice a module that gives a buffer a new tensor, as in self.average = 0.9 * self.average + ..."""
        thread = threading.get_ident()

        def remember(module: nn.Module, name: str, _: Tensor) -> None:
            if name in module._buffers and threading.get_ident() == thread:
                self._buffers.setdefault((module, name), module._buffers[name])

        return nn.modules.module.register_module_buffer_registration_hook(remember)

    def forget_buffers_of(self, model: nn.Module) -> None:
        inside = set(model.modules())
        self._buffers = {place: buffer for place, buffer in self._buffers.items() if place[0] not in inside}

    def restore(self) -> None:
        for generator, state in self._generators.items():
            generator.set_state(state)
        for (module, name), buffer in self._buffers.items():
            module._buffers[name] = buffer
        for tensor, before, required_grad in reversed(self._saved.values()):
            if tensor.requires_grad and not required_grad:
                tensor.detach_()
            if tensor.shape == before.shape:
                tensor.data.copy_(before)
        self._saved.clear()


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)
