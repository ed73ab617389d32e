"""Where outputs are not recorded, record them for a few passes after a NaN, to see which layer makes the next."""

import math

from torch import nn

from exprgrad.watching.passes.log import Log, is_faulty
from exprgrad.watching.passes.summary import Summary
from exprgrad.watching.tensors.measures import dense, is_sharded

PASSES = 10


class NanSearch:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._left = 0
        self._over = False
        self._weights_were_finite = True

    def wants_outputs_after(self, summary: Summary, log: Log) -> bool:
        if self._over:
            return False
        self._left -= 1
        if math.isfinite(summary.norms.max(initial=0)):
            return self._left > 0
        if summary is log.first_fault:
            self._weights_were_finite = self._weights_are_finite()
        elif is_faulty(summary) and self._weights_were_finite and not self._weights_are_finite():
            log.weights_spoilt = self._over = True  # the first layer would get the blame, whatever the cause
        if not self._over and is_faulty(summary) and summary.has_outputs:
            log.second_fault, self._over = summary, True
        self._left = PASSES
        return not self._over

    def _weights_are_finite(self) -> bool:
        made = (p for p in self._model.parameters() if not (nn.parameter.is_lazy(p) or p.is_meta))
        return all(dense(p.to_local() if is_sharded(p) else p).isfinite().all() for p in made)  # type: ignore[attr-defined]
