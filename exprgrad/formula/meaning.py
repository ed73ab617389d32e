"""Running a parsed formula."""

from collections.abc import Mapping
from typing import Any, TypeVar

from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import INPUT
from exprgrad.core.runner import Runner
from exprgrad.formula.parsed import ParsedFormula
from exprgrad.formula.tensor_signs import TensorSigns

R = TypeVar("R", bound=Runner)


def run_formula(formula: ParsedFormula, values: Mapping[str, Any], runner: R) -> R:
    """The forward pass."""
    run = Run(formula, runner)
    for name, at in formula.inputs.items():
        run.input(at, name, values[name])
    run.advance(0, len(formula.operations))
    made, recording = run.made, runner.recording
    recording.aliases = {name: x for name, at in formula.aliases.items() if isinstance(x := made[at], int)}
    recording.remarks += [(note,) for note in (*formula.notes.values(), *run.signs.notes.values())]
    runner.output(formula.output_name, made[formula.output] if isinstance(formula.output, int) else formula.output)
    return runner


class Run:
    """Gives a runner the instructions of a formula, each with the rule that its operands call for."""

    def __init__(self, formula: ParsedFormula, runner: Runner) -> None:
        self.formula, self.runner = formula, runner
        self.made: dict[int, Operand] = {}  # for each instruction, its position in the recording
        self.signs = TensorSigns(formula)
        self.has_tensors = False

    def input(self, at: int, name: str, value: Any) -> None:
        self.made[at] = position = self.runner.input(name, value)
        self.has_tensors |= bool(self.runner.operations[position].shape)

    def advance(self, start: int, stop: int) -> None:
        made, apply, ran = self.made, self.runner.apply, self.runner.operations
        for at, written in enumerate(self.formula.operations[start:stop], start):
            rule, settings = written.rule, written.settings
            if rule is INPUT:
                continue
            operands = []
            for x in written.operands:
                if type(x) is int:
                    operands.append(made[x])
                else:
                    operands.append(x)
                    self.has_tensors |= bool(x.shape)  # type: ignore[union-attr]
            if self.has_tensors or not rule.arity:
                self.has_tensors = True
                shapes = [x.shape if isinstance(x, Literal) else ran[x].shape for x in operands]
                if (meaning := self.signs.meaning(at, shapes)) is None:
                    made[at] = operands[0]
                    continue
                rule, settings, count = meaning
                del operands[count:]
            try:
                made[at] = step = apply(rule, operands, settings)
            except ExprgradError as error:
                advice = self.signs.advice(written)
                raise self.formula.source.error(f"{error}{advice}", written.start, written.end) from None
            ran[step].label = written.label
