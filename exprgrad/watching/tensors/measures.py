"""Reduce a tensor to a few numbers where it lives, and fetch a pass's numbers in one transfer."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor

from exprgrad.watching.tensors import internals

# Squares of float32 numbers underflow below 1e-19 and overflow above 1e19, just where a vanishing or
# exploding gradient goes. Within these bounds a float32 norm has lost nothing.
_SAFE_LOW, _SAFE_HIGH = 1e-13, 1e17
_SMALL = 1 << 14
_CHUNK = 1 << 18  # longer float32 sums drift
_vector_norm = torch.linalg.vector_norm

Key = TypeVar("Key")
Moments = Tensor | tuple[float, float, float, float]


def is_measurable(tensor: Tensor) -> bool:
    return not (tensor.is_nested or tensor.is_meta or is_sharded(tensor))


def is_sharded(tensor: Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"  # importing the class would take a second


def local(tensor: Tensor) -> Tensor:
    """Of a sharded tensor, the part that this rank holds."""
    return tensor.to_local() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def dense(tensor: Tensor) -> Tensor:
    """Plain real numbers with the same norm: of a sparse tensor its stored values."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    return tensor.abs() if tensor.is_complex() else tensor


def near_float64(tensor: Tensor) -> Tensor:
    """The tensor, on a device that is sure to have float64. Apple's GPUs have none, nor do some of Intel's."""
    return tensor if tensor.is_cpu or tensor.is_cuda else tensor.cpu()


def _narrow_norm(tensor: Tensor) -> Tensor:
    """Without float64, the squares stay in range if the largest element is scaled to 1."""
    tensor = tensor if tensor.itemsize >= 4 else tensor.float()
    if not tensor.numel():
        return tensor.sum()
    largest = tensor.abs().amax()
    unit = largest.nan_to_num(1, 1).clamp(min=torch.finfo(tensor.dtype).tiny)
    return _vector_norm(tensor / unit) * unit


def _flat(tensor: Tensor) -> Tensor:
    if not tensor.is_contiguous():  # any order will do, and a permuted tensor needs no copy
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    return tensor.reshape(-1)


def _quick_norm(tensor: Tensor) -> float:
    """The norm of a large CPU tensor, by BLAS in float32."""
    flat = _flat(tensor)
    size, total = flat.numel(), 0.0
    for start in range(0, size, _CHUNK):
        chunk = flat if size <= _CHUNK else flat[start : start + _CHUNK]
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
                return internals.norms([tensor], torch.float64)[0] if tensor.is_cuda else _narrow_norm(tensor)
        if not self._careful:
            small = usual and tensor.numel() <= _SMALL
            norm = _vector_norm(tensor).item() if small else _quick_norm(tensor)
            if _SAFE_LOW < norm < _SAFE_HIGH:
                return norm
        norm = _careful_norm(tensor)
        self._careful = 0 < norm <= _SAFE_LOW
        return norm

    def check(self, tensor: Tensor) -> float | Tensor:
        """A number that is finite, infinite or NaN as the norm is, but quicker to take."""
        if tensor.is_cpu and tensor.dtype is torch.float32 and tensor.layout is torch.strided:
            total = tensor.sum().item()
            if total - total == 0:
                return total
        elif tensor.is_cuda and tensor.itemsize <= 4 and tensor.is_floating_point() and tensor.layout is torch.strided:
            return _vector_norm(tensor, dtype=torch.float32)  # beyond 1e19 this says infinite, which is near enough
        return self.norm(tensor)

    def norms(self, tensors: dict[Key, Tensor]) -> dict[Key, Any]:
        """Of many tensors, with one call for all that are alike."""
        found: dict[Key, Any] = dict.fromkeys(tensors)
        alike = defaultdict(list)
        for key, tensor in tensors.items():
            is_small = tensor.is_cpu and tensor.dtype is torch.float32 and tensor.numel() <= 4 * _SMALL
            if (is_small or (tensor.is_cuda and not tensor.is_complex())) and tensor.layout is torch.strided:
                alike[None if is_small else (tensor.device, tensor.dtype)].append(key)
            else:
                found[key] = self.norm(tensor)
        with torch.no_grad():
            for kind, keys in alike.items():
                group = [tensors[key] for key in keys]
                if kind is not None:
                    found.update(zip(keys, internals.norms(group, torch.float64), strict=True))
                    continue
                for key, norm in zip(keys, torch.stack(internals.norms(group)).tolist(), strict=True):
                    found[key] = norm if _SAFE_LOW < norm < _SAFE_HIGH else _careful_norm(tensors[key])
        return found


def moments(tensor: Tensor, norm: float | Tensor | None = None) -> Moments:
    """The mean, standard deviation, least and greatest value. With the norm at hand, they are quicker."""
    is_usual = tensor.dtype is torch.float32 and tensor.layout is torch.strided
    if is_usual and isinstance(norm, float) and _SAFE_LOW < norm < _SAFE_HIGH:
        flat, size = _flat(tensor), tensor.numel()
        mean = flat.sum().item() / size
        variance = norm**2 / size - mean**2
        if 10 * variance > mean**2:  # else too many digits have cancelled
            least, greatest = torch.aminmax(flat)
            return mean, math.sqrt(variance), least.item(), greatest.item()
    values = near_float64(dense(tensor if tensor.layout is torch.strided else tensor.to_dense())).double()
    if not values.numel():
        return values.new_full((4,), math.nan)
    centre = values.mean()
    return torch.stack([centre, _vector_norm(values - centre) / math.sqrt(values.numel()), *torch.aminmax(values)])


def _other_dims(tensor: Tensor, dim: int) -> list[int]:
    return [other for other in range(tensor.ndim) if other != dim % tensor.ndim]


def live_units(gradient: Tensor, unit_dim: int) -> Tensor:
    """For each unit of a batch, the largest gradient that reached it: zero if it is dead."""
    values = gradient if gradient.layout is torch.strided else gradient.to_dense()
    if values.is_complex():
        values = values.abs()
    others = _other_dims(gradient, unit_dim)
    return torch.maximum(values.amax(others), -values.amin(others))  # abs() would make a copy


def unit_ranges(output: Tensor, unit_dim: int) -> Tensor:
    """For each unit of a batch its least output, and after those each unit's greatest."""
    others = _other_dims(output, unit_dim)
    return torch.cat([output.amin(others), output.amax(others)])


def norms_along(tensor: Tensor, dim: int) -> Tensor:
    """The norm of each slice, such as each time step."""
    return _vector_norm(near_float64(dense(tensor)), dim=_other_dims(tensor, dim), dtype=torch.float64)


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
        entries.sort(key=lambda entry: (entry[2].ndim, entry[2].itemsize))
        parts = []
        for (ndim, _), alike in groupby((entry[2] for entry in entries), lambda value: (value.ndim, value.dtype)):
            parts.append(near_float64((torch.cat if ndim else torch.stack)(list(alike))).double())
        numbers = torch.cat(parts).cpu().numpy()
        start = 0
        for table, key, value in entries:
            end = start + value.numel()
            table[key] = numbers[start:end] if value.ndim else float(numbers[start])
            start = end
