"""The usual causes of a layer's wrong gradient. Each is a kind, and words that follow the gradient's name."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from exprgrad.auditor.layers.differences import Slopes, is_real
from exprgrad.auditor.layers.pair import LayerPair
from exprgrad.core.errors import shape_text

UNEXPLAINED = "differs from the slope of the forward pass"

Cause = tuple[str, str]


@dataclass
class WrongGradient:
    layer: LayerPair
    arguments: list[Any]
    dout: np.ndarray
    at: int  # its argument's position
    got: np.ndarray
    slopes: dict[int, Slopes]  # of all arguments

    def __post_init__(self) -> None:
        self.name, self.right = self.layer.names[self.at], self.slopes[self.at]

    def cause(self) -> Cause:
        """The first that fits. So each may take it that those before it do not."""
        causes = chain(self._misplaced(), self._misshapen(), self._unfed(), self._scaled(), self._unsummed())
        unexplained = "rule", f"{UNEXPLAINED} in {self.name}: derive it again, one step at a time."
        return next(chain(causes, self._untransposed()), unexplained)

    def _again(self, dout: np.ndarray, arguments: list[Any] | None = None) -> np.ndarray:
        return np.array(self.layer.gradients(arguments or self.arguments, dout)[self.at], dtype=float)

    def _misplaced(self) -> Iterator[Cause]:
        if self.got.ndim > 1 and self.right.admit(self.got.swapaxes(-1, -2)):
            yield "transpose", f"is the transpose of the right gradient: it must be laid out as {self.name} is."
        for at, slopes in self.slopes.items():
            if at != self.at and slopes.admit(self.got):
                yield "rule", f"is the gradient of {self.layer.names[at]}: return them in the order of the arguments."

    def _misshapen(self) -> Iterator[Cause]:
        got, shape = self.got, self.right.central.shape
        if got.shape == shape:
            return
        own, wanted = (f"has shape {shape_text(x)}" if x else "is one number" for x in (got.shape, shape))
        start = f"{own}, but {self.name} {wanted}"
        if got.size == self.right.central.size and self.right.admit(got.reshape(shape)):
            yield "broadcast", f"{start}: reshape it."
        if got.ndim >= len(shape) and all(n in (1, m) for n, m in zip(shape[::-1], got.shape[::-1], strict=False)):
            yield "broadcast", f"{start}: a sum is missing, over the axes along which {self.name} was broadcast."
        yield "broadcast", f"{start}: it is summed over the wrong axes."

    def _unfed(self) -> Iterator[Cause]:
        if not np.isfinite(self.got).all():
            yield "rule", "holds NaN or infinity, where the slope is an ordinary number."
        if not self.got.any():
            yield "detached", "is all zeros: nothing is added to it."
        if np.array_equal(self._again(np.array(self.dout * 1.5 + 0.25)), self.got):
            yield "no-upstream", "does not depend on dout: multiply the local derivative by the upstream gradient."

    def _scaled(self) -> Iterator[Cause]:
        tried = ~np.isnan(self.right.central)
        got, right = self.got[tried], self.right.central[tried]
        factor = float(np.sum(got * right) / (np.sum(right**2) or np.inf))
        if not factor or not self.right.admit(self.got / factor):
            return
        arrays = [x for x in (*self.arguments, self.dout) if isinstance(x, np.ndarray)]
        sizes = {size for x in arrays for size in (*x.shape, x.size)} - {1}
        if abs(factor + 1) < 1e-3:
            yield "rule", "has the wrong sign."
        if any(abs(factor / size - 1) < 1e-3 for size in sizes):
            yield "scale", f"is {factor:.0f} times too large: a factor of 1/N is missing, with N = {factor:.0f}."
        if any(abs(factor * size - 1) < 1e-3 for size in sizes):
            yield "scale", f"is {1 / factor:.0f} times too small: it has a 1/N too many, as from a mean for a sum."
        yield "scale", f"is {factor:.4g} times the right gradient: a constant factor is wrong."

    def _unsummed(self) -> Iterator[Cause]:
        dout = self.dout
        if dout.ndim <= self.got.ndim:
            return
        for axis in range(1, dout.ndim):
            if dout.shape[axis] == dout.shape[0] and self.right.admit(self._again(dout.swapaxes(0, axis).copy())):
                yield "broadcast", "is summed over the wrong axis."
        for row in (0, -1):
            alone = np.zeros_like(dout)
            alone[row] = dout[row]
            if np.allclose(self._again(alone), self.got):
                yield "broadcast", "comes from one row of dout alone: a sum over the batch is missing."

    def _untransposed(self) -> Iterator[Cause]:
        factors = [*self.arguments, self.dout]
        for at, (name, x) in enumerate(zip([*self.layer.names, "dout"], factors, strict=True)):
            if is_real(x) and x.ndim == 2 and x.shape[0] == x.shape[1]:
                turned = [*factors[:at], x.T.copy(), *factors[at + 1 :]]
                if self.right.admit(self._again(turned[-1], turned[:-1])):
                    yield "transpose", f"uses {name} where it needs its transpose, or the reverse."
