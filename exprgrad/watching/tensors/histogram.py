"""Histograms on fixed logarithmic bins, so that those of different layers, tensors and ranks add up."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from exprgrad.watching.tensors.measures import dense, near_float64

PER_DECADE = 20
_LOWEST, _HIGHEST = -46, 39  # float32's whole range; what lies beyond goes in the end bins
SIDE = (_HIGHEST - _LOWEST) * PER_DECADE
# Bin i on either side of zero holds the sizes from EDGES[i] up to EDGES[i + 1].
EDGES = 10.0 ** (_LOWEST + np.arange(SIDE + 1) / PER_DECADE)
_CHUNK = 1 << 20  # bounds the working memory


def count_bins(tensor: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """On the tensor's device: the counts of tensor / scale from negative to positive, then of the non-finite."""
    values = near_float64(dense(tensor)).reshape(-1)
    counts = torch.zeros(2 * SIDE + 2, dtype=torch.int64, device=values.device)
    if isinstance(scale, Tensor):
        scale = scale.to(values.device)
    for chunk in values.split(_CHUNK):
        chunk = chunk.double() / scale
        away_from_zero = ((chunk.abs().log10() - _LOWEST) * PER_DECADE).floor().clamp(0, SIDE - 1) + 1
        bins = torch.where(chunk.isfinite(), SIDE + chunk.sign() * away_from_zero, 2 * SIDE + 1).long()
        counts.scatter_add_(0, bins, torch.ones_like(bins))  # bincount would wait for a GPU
    if tensor.layout != torch.strided:
        counts[SIDE] += tensor.numel() - len(values)
    return counts


@dataclass(frozen=True)
class Histogram:
    counts: np.ndarray  # as count_bins gives them

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(self.counts + other.counts)

    @property
    def signed(self) -> np.ndarray:
        return self.counts[:-1]

    @property
    def sizes(self) -> np.ndarray:
        """The counts between EDGES, whatever the sign."""
        return self.counts[SIDE + 1 : -1] + self.counts[SIDE - 1 :: -1]

    @property
    def zeros(self) -> int:
        return int(self.counts[SIDE])

    @property
    def not_finite(self) -> int:
        return int(self.counts[-1])
