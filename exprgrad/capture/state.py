"""Leaving the world as it was: tensors that a traced function writes to, and the random generators."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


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

    def made(self, results: Iterable[Tensor], arguments: Iterable[Tensor]) -> None:
        given = {id(tensor) for tensor in arguments}
        addresses = {_address(tensor) for tensor in arguments}
        # detach() and .data give new tensors over old memory.
        self._made_inside.update(id(t) for t in results if id(t) not in given and _address(t) not in addresses)

    def protect(self, tensor: Tensor) -> None:
        base = tensor if tensor._base is None else tensor._base
        if id(base) not in self._made_inside and id(base) not in self._saved:
            self._saved[id(base)] = base, base.detach().clone(), base.requires_grad

    def restore(self) -> None:
        for tensor, before, required_grad in reversed(self._saved.values()):
            if tensor.requires_grad and not required_grad:
                tensor.detach_()
            if tensor.shape == before.shape:
                tensor.data.copy_(before)
        self._saved.clear()


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)
