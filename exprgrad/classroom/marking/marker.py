"""The marker: each cell is judged by the student's own earlier numbers, so one slip costs one cell."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from exprgrad.classroom.marking import mistakes
from exprgrad.classroom.marking.answer_files import Answers
from exprgrad.classroom.marking.carried_credit import Judged, unearned
from exprgrad.classroom.marking.equivalence import is_derivative, is_same
from exprgrad.classroom.marking.own_numbers import Explanation, OwnNumbers
from exprgrad.classroom.marking.tolerance import equal, fits, is_too_rough, last_place, room
from exprgrad.classroom.marking.typed_formulas import read_formula
from exprgrad.classroom.marking.typed_numbers import ALL_DECIMALS, Written, read_number
from exprgrad.classroom.sheets.cells import Questions, SheetCell
from exprgrad.classroom.spreadsheets import text_of
from exprgrad.core.errors import ExprgradError, listed
from exprgrad.core.terms import OUT, Number, Slot, Term, Value
from exprgrad.core.values import frozen, shaped
from exprgrad.notation.rough_numbers import Precision, Rough, rounded

CREDITED = ("right", "carried")
_IDLE = "This follows from an earlier mistake, but only by repeating it or by being 0, so it shows no work."


class Verdict(NamedTuple):
    cell: str
    kind: str  # "right", "carried", or the kind of mistake
    sentence: str  # what is wrong, or why an answer that is far from the key is right
    answer: str  # as it was typed
    expected: Value | None  # from the student's own earlier numbers; None for a formula


class Marker:
    def __init__(self, questions: Questions, answers: Answers) -> None:
        self.questions, self.notes = questions, list(answers.notes)
        self.typed = {cell.id: answers.by_cell.get(cell.id, []) for cell in questions.asked}
        self.read: dict[str, Any] = {}
        self.faults: dict[str, tuple[str, str]] = {}
        for cell in questions.asked:
            self._read(cell)
        # Sums and products of rounded numbers look up to two decimals finer than they are.
        decimals = max(self._coarsest() - 2, Precision().decimals)
        # After a wrong cell a student goes on from what they wrote or, if they only miscopied, from what they meant.
        self.written, self.meant = OwnNumbers(questions, decimals), OwnNumbers(questions, decimals)
        self.seen: set[str] = set()  # the kinds of mistake so far
        self.undecided: dict[str, list[Explanation]] = {}
        self.following: dict[str, list[Rough]] = {}  # for each credited number: what the earlier ones give

    def verdicts(self) -> list[Verdict]:
        with np.errstate(all="ignore"):
            verdicts = [verdict for cell in self.questions.cells if (verdict := self._verdict(cell))]
            verdicts = [self._settled(verdict) for verdict in verdicts]
            idle = unearned([self._judged(verdict) for verdict in verdicts if verdict.cell in self.read])
        return [x._replace(kind="trivial", sentence=_IDLE) if x.cell in idle else x for x in verdicts]

    def _verdict(self, cell: SheetCell) -> Verdict | None:
        if cell.id in self.questions.given:
            if cell.role != "formula":
                self._keep(cell, rounded(Rough(cell.truth), self.questions.precision(cell)))
            return None
        kind, sentence, expected = self._formula(cell) if cell.role == "formula" else self._number(cell)
        if kind not in CREDITED:
            self.seen.add(kind)
        typed = listed(dict.fromkeys(map(_shown, self.typed[cell.id])), most=3)
        return Verdict(cell.id, kind, sentence, typed, expected)

    # Reading

    def _read(self, cell: SheetCell) -> None:
        typed = self.typed[cell.id]
        try:
            read = [self._read_one(cell, answer) for answer in typed[:20]]
        except ExprgradError as error:
            self.faults[cell.id] = "unreadable", f"The answer for {cell.id} cannot be read. {error}"
            return
        if not read:
            self.faults[cell.id] = "missing", f"There is no answer for {cell.id}."
        elif len(set(map(text_of, typed))) > 1 and not (len(typed) == len(read) and _agree(read)):
            self.faults[cell.id] = "repeated", f"{cell.id} is answered {len(typed)} times, differently. Keep one."
        else:
            self.read[cell.id] = read[0]
            if len(typed) > 1:
                self.notes.append(f"{cell.id} is repeated with the same answer, which counts once.")

    def _read_one(self, cell: SheetCell, answer: object) -> Written | Term:
        if cell.role != "formula":
            return read_number(answer, cell.truth)
        assert cell.use
        consumer = self.questions.trace.steps[cell.use.consumer_position]
        slots: dict[int, Term] = {x: Slot(slot) for slot, x in enumerate(consumer.operands) if isinstance(x, int)}
        names = self.questions.names_in(cell.use)
        return read_formula(answer, {name: slots.get(position, OUT) for name, position in names.items()})

    def _coarsest(self) -> int:
        """The fewest decimals in any answer that is not exact."""
        numbers = ((self.read[cell.id], cell) for cell in self.questions.asked if cell.id in self.read)
        rough = [x.decimals for x, cell in numbers if isinstance(x, Written) and not equal(x.value, cell.truth)]
        return int(min(map(np.max, rough), default=ALL_DECIMALS))

    # Numbers

    def _keep(self, cell: SheetCell, written: Rough, meant: Rough | None = None) -> None:
        for own, number in ((self.written, written), (self.meant, meant or written)):
            own.numbers[cell.id] = Rough(shaped(frozen(np.array(number.value)), cell.step.shape), number.slack)

    def _number(self, cell: SheetCell) -> tuple[str, str, Value]:
        precision, owns = self.questions.precision(cell), (self.written.towards(cell), self.meant.towards(cell))
        followed = next(owns[0].results(cell))
        expected = frozen(np.array(followed.value)) if np.all(np.isfinite(followed.value)) else cell.truth

        def filled_in() -> list[Rough]:
            return [rounded(next(own.results(cell)), precision) for own in owns]

        if cell.id in self.faults:
            self._keep(cell, *filled_in())
            return *(self._misshapen(cell) or self.faults[cell.id]), expected
        answer: Written = self.read[cell.id]
        unit = last_place(answer, np.where(answer.value == 0, cell.truth, answer.value), precision)
        kept = Rough(answer.value, 0.0 if equal(answer.value, cell.truth) else unit / 2)
        if fits(answer, Rough(cell.truth), precision):
            self._keep(cell, kept._replace(slack=np.fmax(kept.slack, abs(answer.value - cell.truth))))
            self.following[cell.id] = [Rough(cell.truth)]
            return "right", "", cell.truth
        if results := [x for own in owns for x in own.results(cell) if fits(answer, x, precision)]:
            self._keep(cell, kept)
            self.following[cell.id] = results
            if np.allclose(answer.value, cell.truth, rtol=0.02, atol=2 * precision.unit(cell.truth)):
                return "right", "", expected
            return ("carried", "", expected) if self.seen else ("right", self._excuse(cell, results[0]), expected)

        kind, sentence = self._explain(cell, answer, followed)
        if kind == "too-early" and cell.role == "adjoint":
            self.written.surplus[cell.step.position] = Rough(answer.value - followed.value, followed.slack + kept.slack)
        instead, meant = filled_in()
        self._keep(cell, kept if np.all(np.isfinite(answer.value)) else instead, meant)  # nobody works on from a NaN
        return kind, sentence, expected

    def _misshapen(self, cell: SheetCell) -> tuple[str, str] | None:
        """An answer of the wrong shape cannot be read as the cell's, but a known mistake may explain it."""
        is_unread = self.faults[cell.id][0] == "unreadable" and len(self.typed[cell.id]) == 1
        for kind, result, sentence in self.written.towards(cell).misshapen(cell) if is_unread else ():
            with suppress(ExprgradError):
                if fits(read_number(self.typed[cell.id][0], result.value), result, self.questions.precision(cell)):
                    return kind, sentence
        return None

    def _spelled(self, value: Any) -> str:
        return self.questions.notation.speller(Number(frozen(np.array(value))))

    def _excuse(self, cell: SheetCell, result: Rough) -> str:
        allowed = float(f"{np.max(room(self.read[cell.id], result, self.questions.precision(cell))):.2g}")
        return (
            f"Your rounded numbers give {self._spelled(result.value)}, and rounding on the way can move that by up to "
            f"{self._spelled(allowed)}. Keep more digits to come nearer the key."
        )

    def _explain(self, cell: SheetCell, answer: Written, followed: Rough) -> tuple[str, str]:
        precision = self.questions.precision(cell)
        for own in (self.written, self.meant) if self.seen else (self.written,):
            if fitting := [x for x in own.towards(cell).explanations(cell) if fits(answer, x.result, precision)]:
                near = _nearest(answer, fitting, float(np.max(last_place(answer, answer.value, precision))))
                if explanation := _only(near) or _only([x for x in near if x.kind in self.seen]):
                    return explanation.kind, explanation.sentence
                self.undecided[cell.id] = near
                break
        if is_too_rough(answer, followed) or is_too_rough(answer, Rough(cell.truth)):
            by_decimals = cell.role == "update" or not precision.significant
            keep = f"{precision.decimals} decimals" if by_decimals else f"{precision.significant} significant digits"
            return "too-rough", f"This is rounded too far. Keep {keep} or more."
        if not np.all(np.isfinite(followed.value)):
            return "unknown", "This step is not defined for your earlier numbers, so look at those first."
        return (
            "unknown",
            f"This does not follow from the numbers before it, which give {self._spelled(followed.value)}.",
        )

    # Formulas

    def _formula(self, cell: SheetCell) -> tuple[str, str, None]:
        if cell.id in self.faults:
            return *self.faults[cell.id], None
        assert cell.use
        questions, use, answer = self.questions, cell.use, self.read[cell.id]
        if is_derivative(questions, use, answer):
            return "right", "", None
        if not isinstance(answer, Number) or np.isfinite(answer.value):
            self.written.formulas[cell.id] = answer
        fitting = [x for x in mistakes.in_partials(self.questions, use) if is_same(questions, use, answer, x.term)]
        if len({misrule.kind for misrule in fitting}) == 1:
            return fitting[0].kind, fitting[0].sentence, None
        return "unknown", f"This is not the derivative of {use.consumer} by {cell.step.name}, as a formula.", None

    # With the whole sheet in view

    def _settled(self, verdict: Verdict) -> Verdict:
        """Of two mistakes that explain a cell, take the one made elsewhere, or else the one not avoided elsewhere."""
        near = self.undecided.get(verdict.cell, ())
        chosen = _only([x for x in near if x.kind in self.seen]) or _only(
            [x for x in near if x.kind not in self._avoided]
        )
        return verdict._replace(kind=chosen.kind, sentence=chosen.sentence) if chosen else verdict

    @cached_property
    def _avoided(self) -> set[str]:
        """The mistakes that would have shown in some credited cell, and did not."""
        cells = [self.questions.by_id[id] for id in self.following]
        return {
            x.kind
            for cell in cells
            for x in self.written.towards(cell).explanations(cell)
            if not fits(self.read[cell.id], x.result, self.questions.precision(cell))
        }

    def _judged(self, verdict: Verdict) -> Judged:
        cell, answer = self.questions.by_id[verdict.cell], self.read[verdict.cell]
        standing = "key" if verdict.kind in CREDITED else "unknown" if verdict.kind == "unknown" else "named"
        if cell.role == "formula":
            constant = answer.value if isinstance(answer, Number) else None
            return Judged(cell, standing, constant, lambda x: constant is not None and equal(x, constant))
        precision, results = self.questions.precision(cell), self.following.get(cell.id, [])

        def accepts(number: Any) -> bool:
            if np.ndim(number) and np.shape(number) != np.shape(answer.value):
                number = number.flat[0] if np.all(number == number.flat[0]) else np.nan  # one number, filled in
            other = answer._replace(value=np.broadcast_to(number, np.shape(answer.value)))
            return any(fits(other, result, precision) for result in results)

        if standing == "key" and not fits(answer, Rough(cell.truth), precision):
            is_blunt = accepts(0.0) and any(np.any(result.slack) for result in results)  # a blocked relu's 0 is exact
            is_blunt = accepts(cell.step.value) if cell.role == "update" else is_blunt  # there, no work is no change
            return Judged(cell, "follows", answer.value, accepts, is_blunt)
        return Judged(cell, standing, answer.value, accepts)


def _shown(answer: object) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return f"{answer:.10g}" if isinstance(answer, float) else re.sub(r"^'(?=[-+=@])", "", text_of(answer))[:200]


def _nearest(answer: Written, fitting: Sequence[Explanation], unit: float) -> list[Explanation]:
    """The explanation nearest to the answer, and those that explain it about as well."""

    def distance(explanation: Explanation) -> float:
        return round(float(np.nan_to_num(np.max(abs(answer.value - explanation.result.value)))), 9)

    reach = max(3 * min(map(distance, fitting)), unit / 2)
    # Of two equal sentences, the longer names the rule.
    return sorted((x for x in fitting if distance(x) <= reach), key=lambda x: (distance(x), -len(x.sentence)))


def _only(explanations: Sequence[Explanation]) -> Explanation | None:
    return explanations[0] if len({explanation.kind for explanation in explanations}) == 1 else None


def _agree(read: Sequence[Any]) -> bool:
    return all(isinstance(x, Written) and equal(x.value, read[0].value) for x in read)
