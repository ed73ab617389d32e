"""Running a parsed formula through the recorder."""

import math
from collections.abc import Mapping
from typing import Any

from exprgrad.capture.recorder import Recorder
from exprgrad.capture.tensors import as_tensors
from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import INPUT, RULES, Rule
from exprgrad.core.trace import shaped
from exprgrad.formula.parsed import Instruction, ParsedFormula
from exprgrad.formula.values import read_value

_POWER, _TRANSPOSE = RULES["power"], RULES["transpose"]


def record_formula(program: ParsedFormula, at: Mapping[str, Any]) -> Recorder:
    recorder = Recorder()
    given = {name: shaped(literal.value, literal.shape) for name, literal in program.defaults.items()}
    given |= {
        name: read_value(value, f"The value of {name}") if isinstance(value, str) else value
        for name, value in at.items()
    }
    tensors = as_tensors(given)
    made: dict[int, Operand] = {at: recorder.input(name, tensors[name]) for name, at in program.inputs.items()}
    rows: set[int] = set()  # instructions that transpose a vector, which PyTorch cannot tell from a column

    for position, instruction in enumerate(program.instructions):
        rule = instruction.rule
        if rule is INPUT:
            continue
        operands = [made[x] if isinstance(x, int) else x for x in instruction.operands]
        shapes = [x.shape if isinstance(x, Literal) else recorder.operations[x].shape for x in operands]
        if any(shapes):
            if rule is _TRANSPOSE and len(shapes[0]) == 1 and not instruction.label:
                made[position] = operands[0]
                rows.update([position] * (instruction.operands[0] not in rows))
                continue
            rule = _meaning_for_tensors(program, instruction, operands, shapes, rows)
        try:
            made[position] = step = recorder.apply(rule, operands, instruction.settings)
        except ExprgradError as error:
            raise program.source.error(str(error), instruction.start, instruction.end) from None
        recorder.operations[step].label = instruction.label
        if len(recorder.operations[step].shape) == 1 and _is_row(instruction, rule, rows):
            rows.add(position)

    recorder.recording.aliases = {
        name: named for name, at in program.aliases.items() if isinstance(named := made[at], int)
    }
    recorder.output(program.output_name, made[program.output] if isinstance(program.output, int) else program.output)
    return recorder


def _is_row(instruction: Instruction, rule: Rule, rows: set[int]) -> bool:
    """xᵀ is a row, and so are 2xᵀ and xᵀA."""
    if rule is _TRANSPOSE:
        return instruction.operands[0] not in rows
    return any(x in rows for x in (instruction.operands if rule.elementwise else instruction.operands[:1]))


def _meaning_for_tensors(
    program: ParsedFormula,
    instruction: Instruction,
    operands: list[Operand],
    shapes: list[tuple[int, ...]],
    rows: set[int],
) -> Rule:
    """Mathematics and PyTorch read some signs differently between tensors. Follow where they agree."""
    rule, sign = instruction.rule, instruction.sign

    def ambiguous(why: str, *readings: str) -> ExprgradError:
        return program.source.ambiguous(why, instruction.start, instruction.end, readings)

    is_square = len(shapes[0]) == 2 and shapes[0][0] == shapes[0][1] > 1
    exponent = operands[1] if rule is _POWER and sign == "^" else None
    if is_square and isinstance(exponent, Literal) and not exponent.shape and exponent.value == -1:
        raise ambiguous("it may be the inverse matrix, which only a function can trace", "1/A for each entry's")
    if sign == "[" and shapes[0] and not shapes[1]:
        raise ambiguous("it may be an index or a product", "a whole number as the index", "* for a product")
    if sign not in (" ", "[", "·", "×", "@") or not all(shapes):
        return rule
    left_is_row, right_is_row = (operand in rows for operand in instruction.operands)
    both_vectors = len(shapes[0]) == len(shapes[1]) == 1
    if both_vectors and right_is_row and not left_is_row:
        return RULES["outer"]
    if sign == "@" or (sign in " [" and (left_is_row or not both_vectors)):
        return RULES["matmul"]
    if 1 in map(math.prod, shapes):
        return rule
    raise ambiguous("tensors have several products", "a @ b for the matrix or dot product", "a * b for entry by entry")
