"""The methods of `Trace` that examine it: its paths, its accuracy and its cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from exprgrad.api.base import TraceBase
from exprgrad.core.errors import ExprgradError, check_count, listed
from exprgrad.core.trace import Step
from exprgrad.notation.numbers import MOST_DIGITS

if TYPE_CHECKING:  # each is imported when it is used, so that printing a table does not wait for them
    from exprgrad.analysis.checks.check import Check
    from exprgrad.analysis.costs.cost import Cost
    from exprgrad.analysis.costs.swell import Swell
    from exprgrad.analysis.paths.table import Paths
    from exprgrad.analysis.programs.program import Program

Input = Any  # a name, or a Var
Inputs = Input | Sequence[Input]


class Analysing(TraceBase):
    def paths(self, wrt: Input = None, *, most: int = 100, digits: int = 3) -> "Paths":
        """The paths from an input, or any step, to the output. All are counted, and the `most` strongest listed."""
        from exprgrad.analysis.paths.table import MOST_PATHS, Paths
        from exprgrad.analysis.pulling import pulling

        check_count("most", most, 1, MOST_PATHS)
        check_count("digits", digits, 0, MOST_DIGITS)
        source = self._only_input() if wrt is None else self._data.find(wrt)
        with pulling(self._notation, lambda: self._replay) as pull:
            return Paths(self._notation, source, most, pull, digits)

    def check(self, *, most: int = 200, digits: int = 6) -> "Check":
        """Every gradient against central differences. An input of more than `most` entries goes by directions."""
        from exprgrad.analysis.checks.check import Check

        check_count("most", most, 1)
        check_count("digits", digits, 0, MOST_DIGITS)
        return Check(self._notation, self._replay, most, digits)

    def program(self, wrt: Inputs = None) -> "Program":
        """The forward pass and the backward pass as a Python function, for all inputs or for those named."""
        from exprgrad.analysis.programs.program import Program

        return Program(self._notation, self._inputs(wrt))

    def swell(self, wrt: Input = None) -> "Swell":
        """The size of the derivative written out as one formula, against its size as a trace."""
        from exprgrad.analysis.costs.swell import Swell

        return Swell(self._notation, self._only_input() if wrt is None else self._data.find_input(wrt))

    def cost(self) -> "Cost":
        """The operations of both passes, which values the sweep must keep, and when each is freed."""
        from exprgrad.analysis.costs.cost import Cost

        return Cost(self._notation)

    def _inputs(self, wrt: Inputs) -> list[Step]:
        if wrt is None:
            return list(self._data.inputs)
        steps = map(self._data.find_input, wrt if isinstance(wrt, list | tuple) and wrt else [wrt])
        return list({step.position: step for step in steps}.values())

    def _only_input(self) -> Step:
        if len(self._data.inputs) != 1:
            names = listed((step.label for step in self._data.inputs), last="or") or "this trace has none"
            raise ExprgradError(f"Name the input with wrt (--wrt on the command line): {names}.")
        return self._data.inputs[0]
