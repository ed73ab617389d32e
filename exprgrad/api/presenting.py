"""The methods of `Trace` that show the sweep one step at a time."""

from exprgrad.api.base import TraceBase, Wrt
from exprgrad.core.errors import check_choice, check_flag
from exprgrad.views.steps import PARTS, slides, stepper
from exprgrad.views.steps.script import Script, check_size
from exprgrad.views.steps.slides import Slides
from exprgrad.views.steps.stepper import Stepper


class Presenting(TraceBase):
    def stepper(
        self,
        mode: str = "reverse",
        *,
        wrt: Wrt = None,
        digits: int = 3,
        quiz: bool = False,
        direction: str | None = None,
    ) -> Stepper:
        """A page that steps through the "reverse" or the "forward" sweep. With `quiz`, it opens as a quiz."""
        check_flag("quiz", quiz)
        check_size(self._data, stepper.MOST_STEPS, stepper.MOST_USES, "a step-through page")
        return Stepper(self._script(mode, wrt, digits, direction), quiz, direction)

    def slides(
        self,
        mode: str = "reverse",
        *,
        wrt: Wrt = None,
        digits: int = 3,
        show: str = "both",
        direction: str | None = None,
    ) -> Slides:
        """The steps of `stepper` as slides. `show` may keep just the "graph" or the "table", which is then larger."""
        check_choice("show", show, PARTS)
        check_size(self._data, slides.MOST_STEPS, slides.MOST_USES, "slides")
        return Slides(self._script(mode, wrt, digits, direction), show, direction)

    def _script(self, mode: str, wrt: Wrt, digits: int, direction: str | None) -> Script:
        if direction is not None:
            check_choice("direction", direction, ("right", "down"))
        return Script(self._notation, self._tangents_for(mode, ("reverse", "forward"), wrt, digits), digits)
