"""Marking: each cell is judged by the student's own earlier numbers, so one slip costs one cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from exprgrad.classroom.marking import mistakes
from exprgrad.classroom.marking.answer_files import Answers
from exprgrad.classroom.marking.own_numbers import Explanation, OwnNumbers
from exprgrad.classroom.marking.rough_numbers import Rough, is_tiny, rounded
from exprgrad.classroom.marking.typed_answers import ALL_DECIMALS, Written, read_formula, read_number
from exprgrad.classroom.sheets.cells import Questions, SheetCell
from exprgrad.classroom.spreadsheets import text_of
from exprgrad.core.errors import ExprgradError, listed
from exprgrad.core.names import canonical
from exprgrad.core.rules import evaluate
from exprgrad.core.terms import OUT, Apply, Number, Slot, Term, Value
from exprgrad.core.trace import Use
from exprgrad.core.values import frozen, shaped

LEAST_DECIMALS = 2
_MARGIN = 1.1  # slack is worked out to first order


class Verdict(NamedTuple):
    cell: str
    kind: str  # "right", "carried", or the kind of mistake
    sentence: str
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
        decimals = max(self._coarsest() - 2, LEAST_DECIMALS)
        # After a wrong cell a student goes on from what they wrote or, if they only miscopied, from what they meant.
        self.written, self.meant = OwnNumbers(questions, decimals), OwnNumbers(questions, decimals)
        self.seen: set[str] = set()  # the kinds of mistake so far
        self.undecided: dict[str, list[Explanation]] = {}

    def verdicts(self) -> list[Verdict]:
        with np.errstate(all="ignore"):
            verdicts = [verdict for cell in self.questions.cells if (verdict := self._verdict(cell))]
        # A cell that two mistakes explain is settled if just one of them shows elsewhere on the sheet.
        for at, verdict in enumerate(verdicts):
            if explanation := _only([x for x in self.undecided.get(verdict.cell, ()) if x.kind in self.seen]):
                verdicts[at] = verdict._replace(kind=explanation.kind, sentence=explanation.sentence)
        return self._without_free_zeros(verdicts)

    def _without_free_zeros(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Zeros follow from a zero with no work, so a sheet of them would lose just one cell."""

        def is_false_zero(verdict: Verdict) -> bool:
            answer, cell = self.read.get(verdict.cell), self.questions.by_id[verdict.cell]
            return isinstance(answer, Written) and is_tiny(answer.value) and not is_tiny(cell.truth)

        zeros = list(filter(is_false_zero, verdicts))
        free = {verdict.cell for verdict in zeros if verdict.kind in ("right", "carried")}
        if len(free) <= len(verdicts) / 4 or not any(verdict.kind == "unknown" for verdict in zeros):
            return verdicts
        sentence = "This is 0 only because an earlier cell wrongly is. That leaves nothing to work out."
        return [x._replace(kind="trivial", sentence=sentence) if x.cell in free else x for x in verdicts]

    def _verdict(self, cell: SheetCell) -> Verdict | None:
        if cell.id in self.questions.given:
            self._give(cell)
            return None
        kind, sentence, expected = self._formula(cell) if cell.role == "formula" else self._number(cell)
        if kind not in ("right", "carried"):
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
        steps = self.questions.trace.steps
        consumer = steps[cell.use.consumer_position]
        slots = {x: Slot(slot) for slot, x in enumerate(consumer.operands) if isinstance(x, int)}
        names = {
            spelling: term
            for position, term in (slots | {consumer.position: OUT}).items()
            for name in self.questions.names_of(steps[position])
            for spelling in (name, canonical(name))
        }
        return read_formula(answer, names)

    def _coarsest(self) -> int:
        """The fewest decimals in any answer that is not exact."""
        numbers = ((self.read[cell.id], cell) for cell in self.questions.asked if cell.id in self.read)
        rough = [x.decimals for x, cell in numbers if isinstance(x, Written) and not _equal(x.value, cell.truth)]
        return min(rough, default=ALL_DECIMALS)

    # Numbers

    def _give(self, cell: SheetCell) -> None:
        if cell.role != "formula":
            self._keep(cell, rounded(Rough(cell.truth), LEAST_DECIMALS))

    def _keep(self, cell: SheetCell, written: Rough, meant: Rough | None = None) -> None:
        for working, number in ((self.written, written), (self.meant, meant or written)):
            working.numbers[cell.id] = Rough(shaped(frozen(np.array(number.value)), cell.step.shape), number.slack)

    def _number(self, cell: SheetCell) -> tuple[str, str, Value]:
        followed = next(self.written.results(cell))
        expected = frozen(np.array(followed.value)) if np.all(np.isfinite(followed.value)) else cell.truth
        if cell.id in self.faults:
            self._keep(cell, *(rounded(next(x.results(cell)), LEAST_DECIMALS) for x in (self.written, self.meant)))
            return *self.faults[cell.id], expected
        answer: Written = self.read[cell.id]
        kept = Rough(answer.value, 0.0 if _equal(answer.value, cell.truth) else _unit(answer) / 2)
        if _fits(answer, Rough(cell.truth)):
            self._keep(cell, kept._replace(slack=np.fmax(kept.slack, abs(answer.value - cell.truth))))
            return "right", "", cell.truth
        if any(_fits(answer, result) for working in (self.written, self.meant) for result in working.results(cell)):
            self._keep(cell, kept)
            carried = self.seen and not np.allclose(answer.value, cell.truth, rtol=0.02, atol=0.02)
            return "carried" if carried else "right", "", expected

        kind, sentence = self._explain(cell, answer, followed)
        if kind == "too-early" and cell.role == "adjoint":
            self.written.surplus[cell.step.position] = Rough(answer.value - followed.value, followed.slack + kept.slack)
        self._keep(cell, kept, rounded(next(self.meant.results(cell)), LEAST_DECIMALS))
        return kind, sentence, expected

    def _explain(self, cell: SheetCell, answer: Written, followed: Rough) -> tuple[str, str]:
        for working in (self.written, self.meant) if self.seen else (self.written,):
            fitting = [explanation for explanation in working.explanations(cell) if _fits(answer, explanation.result)]
            if fitting:
                near = _nearest(answer, fitting)
                if explanation := _only(near) or _only([x for x in near if x.kind in self.seen]):
                    return explanation.kind, explanation.sentence
                self.undecided[cell.id] = near
                break
        if answer.decimals == 1 and np.all(abs(answer.value - followed.value) <= 0.05 + followed.slack):
            return "too-rough", f"This is rounded too far. Keep {LEAST_DECIMALS} decimals or more."
        shown = self.questions.notation.speller(Number(frozen(np.array(followed.value))))
        if not np.all(np.isfinite(followed.value)):
            return "unknown", "This step is not defined for your earlier numbers, so look at those first."
        return "unknown", f"This does not follow from the numbers before it, which give {shown}."

    # Formulas

    def _formula(self, cell: SheetCell) -> tuple[str, str, None]:
        if cell.id in self.faults:
            return *self.faults[cell.id], None
        assert cell.use
        use, answer = cell.use, self.read[cell.id]
        right = self.questions.partial(use)
        assert right is not None
        if self._same_formula(use, answer, right):
            return "right", "", None
        self.written.formulas[cell.id] = answer
        fitting = [x for x in mistakes.in_partials(self.questions, use) if self._same_formula(use, answer, x.term)]
        if len({misrule.kind for misrule in fitting}) == 1:
            return fitting[0].kind, fitting[0].sentence, None
        return "unknown", f"This is not the derivative of {use.consumer} by {cell.step.name}, as a formula.", None

    def _same_formula(self, use: Use, one: Term, other: Term) -> bool:
        """Whether they agree at the sheet's point and near it. Near a kink, only the point's own side counts."""
        trace = self.questions.trace
        step = trace.steps[use.consumer_position]
        for stretch in (0.0,) if step.rule.kinks and step.op != "power" else (0.0, 0.07, -0.19):
            operands = [
                trace.steps[x].value * (1 + stretch) + stretch / (2 + step.operands.index(x))
                if isinstance(x, int)
                else x.value
                for x in step.operands
            ]
            slots = [*operands, None, evaluate(Apply(step.op, tuple(map(Number, operands))))]
            wanted = evaluate(other, slots)
            # Constants such as 1/ln 10 may be written with two or three digits.
            if (not stretch or np.isfinite(wanted)) and not np.allclose(evaluate(one, slots), wanted, 0.01, 1e-9, True):
                return False
        return True


def _shown(answer: object) -> str:
    return f"{answer:.10g}" if isinstance(answer, float) else text_of(answer)[:60]


def _nearest(answer: Written, fitting: Sequence[Explanation]) -> list[Explanation]:
    """The explanation nearest to the answer, and those that explain it about as well."""

    def distance(explanation: Explanation) -> float:
        return round(float(np.nan_to_num(np.max(abs(answer.value - explanation.result.value)))), 9)

    reach = max(3 * min(map(distance, fitting)), _unit(answer) / 2)
    # Of two equal sentences, the longer names the rule.
    return sorted((x for x in fitting if distance(x) <= reach), key=lambda x: (distance(x), -len(x.sentence)))


def _only(explanations: Sequence[Explanation]) -> Explanation | None:
    return explanations[0] if len({explanation.kind for explanation in explanations}) == 1 else None


def _equal(one: Any, other: Any) -> bool:
    return bool(np.all(abs(one - other) <= 1e-12 * (1 + abs(other))))


def _agree(read: Sequence[Any]) -> bool:
    return all(isinstance(x, Written) and _equal(x.value, read[0].value) for x in read)


def _unit(answer: Written) -> float:
    """The last place that counts. Spreadsheets drop zeros, so 0.5 stands for 0.50; but 11.7 has three digits."""
    has_three_digits = answer.is_decimal and answer.decimals == 1 and abs(answer.value) >= 10
    return 0.1 if has_three_digits else 10.0 ** -max(answer.decimals, LEAST_DECIMALS)


def _fits(answer: Written, result: Rough) -> bool:
    """Whether the answer may be the result, rounded or cut short."""
    value, wanted = np.ravel(answer.value), np.ravel(result.value)
    cut_short = (abs(value) < abs(wanted)) & (value * wanted > 0) & (_unit(answer) < 0.1)
    # A few digits of e or π, or a trace in float32, may spoil the last places of a long answer.
    noise = np.minimum(1e-3 * abs(wanted), 0.003) + 1e-6 * abs(wanted)
    room = np.maximum(_unit(answer) * np.where(cut_short, 0.999, 0.5), noise) + _MARGIN * np.ravel(result.slack)
    near = np.isfinite(wanted) & (abs(value - wanted) <= room + 1e-12)
    return bool(np.all(near | (value == wanted) | (np.isnan(value) & np.isnan(wanted))))
