"""Reduce a tensor to a few numbers where it lives, and fetch a pass's numbers in one transfer."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from exprgrad.watching.tensors import internals

# Squares of float32 numbers underflow below 1e-19 and overflow above 1e19, just where a vanishing or
# exploding gradient goes. Within these bounds a float32 norm has lost nothing.
_SAFE_LOW, _SAFE_HIGH = 1e-13, 1e17
_SMALL = 1 << 14
_CHUNK = 1 << 18  # longer float32 sums drift
_vector_norm = torch.linalg.vector_norm

Moments = Tensor | tuple[float, float, float, float]


def is_measurable(tensor: Tensor) -> bool:
    return not (tensor.is_nested or tensor.is_meta or is_sharded(tensor))


def is_sharded(tensor: Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"  # importing the class would take a second


def dense(tensor: Tensor) -> Tensor:
    """Plain real numbers with the same norm: of a sparse tensor its stored values."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    if tensor.is_mps:
        tensor = tensor.cpu()  # Apple's GPUs have no float64
    return tensor.abs() if tensor.is_complex() else tensor


def _quick_norm(tensor: Tensor) -> float:
    """The norm of a large CPU tensor, by BLAS in float32."""
    if not tensor.is_contiguous():  # any order will do, and a permuted tensor needs no copy
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    flat = tensor.reshape(-1)
    total = 0.0
    for chunk in (flat,) if flat.numel() <= _CHUNK else flat.split(_CHUNK):
        chunk = chunk if chunk.itemsize >= 4 else chunk.float()
        total += torch.dot(chunk, chunk).item()
    return math.sqrt(total)


def _careful_norm(tensor: Tensor) -> float:
    if tensor.dtype != torch.float64 or not tensor.numel():
        return _vector_norm(tensor, dtype=torch.float64).item()
    largest = tensor.abs().max().item()  # there is no wider type, so scale instead
    return largest * _vector_norm(tensor / largest).item() if 0 < largest < math.inf else largest


class Meter:
    """Takes norms: a float on the CPU, and elsewhere a tensor, since reading it would wait for the device."""

    def __init__(self) -> None:
        # Neighbouring layers are alike, and float32 arithmetic that underflows is slow as well as wrong.
        self._careful = False

    def norm(self, tensor: Tensor) -> float | Tensor:
        usual = tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided
        if not usual or tensor.requires_grad:
            tensor = dense(tensor)
            if not tensor.is_cpu:
                return internals.wide_norm(tensor)
        if not self._careful:
            small = usual and tensor.numel() <= _SMALL
            norm = _vector_norm(tensor).item() if small else _quick_norm(tensor)
            if _SAFE_LOW < norm < _SAFE_HIGH:
                return norm
        norm = _careful_norm(tensor)
        self._careful = 0 < norm <= _SAFE_LOW
        return norm


def moments(tensor: Tensor) -> Moments:
    """The mean, standard deviation, least and greatest value: as floats on the CPU."""
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    values = dense(tensor).to(torch.float64, copy=True)
    if not values.numel():
        return values.new_full((4,), math.nan)
    if values.is_cpu:
        centre = values.sum().item() / values.numel()
        least, greatest = torch.aminmax(values)
        spread = _vector_norm(values.sub_(centre)).item()
        return centre, spread / math.sqrt(values.numel()), least.item(), greatest.item()
    mean = values.mean()
    deviation = _vector_norm(values - mean) / math.sqrt(values.numel())
    return torch.stack([mean, deviation, *torch.aminmax(values)])


def live_units(gradient: Tensor, unit_dim: int) -> Tensor:
    """For each unit of a batch, the largest gradient that reached it: zero if it is dead."""
    others = [dim for dim in range(gradient.ndim) if dim != unit_dim % gradient.ndim]
    return (gradient if gradient.layout is torch.strided else gradient.to_dense()).abs().amax(others)


def fetch(tables: Iterable[dict[Any, Any]]) -> None:
    """Replace every tensor in `tables` with its numbers, in one transfer for each device."""
    by_device = defaultdict(list)
    for table in tables:
        if set(map(type, table.values())) <= {float, tuple}:
            continue
        for key, value in table.items():
            if isinstance(value, Tensor):
                by_device[value.device].append((table, key, value))
    for entries in by_device.values():
        flat = [value if value.ndim == 1 else value.reshape(-1) for _, _, value in entries]
        if flat[0].is_mps:
            flat = [value.cpu() for value in flat]
        numbers = torch.cat([value.double() for value in flat]).cpu().numpy()
        start = 0
        for table, key, value in entries:
            end = start + value.numel()
            table[key] = numbers[start:end] if value.ndim else float(numbers[start])
            start = end
