"""What all parts of the `Trace` class share."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from exprgrad.core.errors import ExprgradError, check_choice, check_count
from exprgrad.core.rules.rule import NotComputable
from exprgrad.core.tangents import Tangents, direction_of, tangents
from exprgrad.core.trace import TraceData
from exprgrad.notation.numbers import MOST_DIGITS
from exprgrad.notation.symbols import Notation

if TYPE_CHECKING:
    from exprgrad.capture.replay import Replay

Wrt = str | Mapping[str, Any] | None


class TraceBase:
    def __init__(self, data: TraceData, replay: "Replay | None" = None) -> None:
        self._data = data
        self._function_replay = replay

    @cached_property
    def _notation(self) -> Notation:
        return Notation(self._data)

    @property
    def _replay(self) -> "Replay":
        from exprgrad.capture.replay import Replay

        return self._function_replay or Replay(self._data)

    def _tangents(self, wrt: Wrt) -> Tangents:
        direction = direction_of(self._data, wrt)
        try:
            return tangents(self._data, direction)
        except NotComputable as gap:
            if self._function_replay is None and not all(
                step.rule.compute for step in self._data.steps if step.operands
            ):
                raise ExprgradError(
                    f"{gap} A loaded trace cannot run it again: trace the original for forward mode."
                ) from None
            return self._replay.tangents(direction)

    def _tangents_for(self, mode: str, modes: tuple[str, ...], wrt: Wrt, digits: int) -> Tangents | None:
        """Check the options that all views take. The result is None unless `mode` is "forward"."""
        check_choice("mode", mode, modes)
        check_count("digits", digits, 0, MOST_DIGITS)
        if wrt is not None and mode != "forward":
            raise ExprgradError(
                'wrt belongs to mode "forward". Reverse mode gives the derivative for every input at once.'
            )
        return self._tangents(wrt) if mode == "forward" else None
