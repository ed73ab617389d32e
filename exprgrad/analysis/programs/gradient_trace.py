"""The forward pass and the backward pass together, traced as one computation whose outputs are the gradient."""

from collections.abc import Sequence

import torch

from exprgrad.analysis.programs.accumulations import NoFormula
from exprgrad.analysis.programs.extension import Extension
from exprgrad.capture.recorder import Recorder, recording_conditions
from exprgrad.core.assembly import Options, assemble
from exprgrad.core.recording import Operand, Output
from exprgrad.core.rules import INPUT
from exprgrad.core.terms import partial
from exprgrad.core.trace import Step, TraceData, shaped
from exprgrad.notation.symbols import Notation


def gradient_trace(notation: Notation, inputs: Sequence[Step]) -> TraceData:
    """Its first steps are the trace's own, under the same names. It is run forward only, and has no adjoints."""
    trace = notation.trace
    extension = Extension(trace)
    results = extension.adjoints([step.position for step in inputs])
    recorder = Recorder()
    moved: dict[int, int] = {}

    def placed(operand: Operand) -> Operand:
        return moved[operand] if isinstance(operand, int) else operand

    with recording_conditions():
        for step in trace.steps:
            if step.rule is INPUT:
                recorder.input(step.label or "", torch.tensor(shaped(step.value, step.shape), dtype=torch.float64))
            elif step.rule.compute is None:
                raise NoFormula(step)
            else:
                recorder.operations[recorder.apply(step.rule, list(step.operands), step.settings)].label = step.label
            moved[step.position] = step.position
        for at in extension.needed(results):
            if at not in moved:
                rule, operands, settings = extension.instructions[at]
                moved[at] = recorder.apply(rule, list(map(placed, operands)), settings)
        for step, result in zip(inputs, results, strict=True):
            name = partial(notation.objective, notation.grouped(notation.named(step.label or "")))
            recorder.output(notation.speller(name), placed(result))
    recorder.recording.outputs = [Output(name, at, 0.0) for name, at in recorder.results]
    recorder.recording.packing = "dict"
    return assemble(recorder.recording, Options("execution", names=trace.names, adjoints=trace.adjoints))
