"""Which steps `every` records."""

from collections.abc import Hashable

_MOST_EXTRA = 8  # steps in a row that are recorded in the hope of meeting one part of the model again


class Schedule:
    """Steps 0, n, 2n and so on. If parts of the model take turns, as a GAN's do, those alone may always miss one.

    So a part that has been skipped n times since it was recorded, or has never been, is owed a step.
    """

    def __init__(self, every: int) -> None:
        self.step = 0
        self.reached: set[Hashable] = set()  # the parts that this step has come to
        self._every = every
        self._next_due = 0
        self._skips_left: dict[Hashable, int] = {}
        self._owed: set[Hashable] = set()
        self._extra = 0

    @property
    def due(self) -> bool:
        return self.step >= self._next_due or bool(self._owed)

    def go_to(self, step: int) -> None:
        """Take a trainer's number for the coming step. It may have resumed, or begun again."""
        self._next_due = min(self._next_due, step) if step < self.step else self._next_due
        self.step = step

    def advance(self, *, recorded: bool) -> None:
        """The step is over."""
        if recorded:
            self._next_due = (self.step // self._every + 1) * self._every
            self._skips_left.update(dict.fromkeys(self.reached, self._every))
            self._owed -= self.reached
            self._extra = self._extra + 1 if self._owed else 0
            if self._extra >= _MOST_EXTRA:  # those parts have stopped, or come too rarely
                self._skips_left.update(dict.fromkeys(self._owed, self._every))
                self._owed.clear()
        else:
            for part in self.reached:
                left = self._skips_left[part] = self._skips_left.get(part, 0) - 1
                if left <= 0:
                    self._owed.add(part)
        self.reached.clear()
        self.step += 1
