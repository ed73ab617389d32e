"""Running a parsed formula. Between tensors, what a sign means is known only now, from their shapes."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand, Operation
from exprgrad.core.rules import INPUT, RULES, Rule
from exprgrad.core.runner import Runner
from exprgrad.core.terms import Shape
from exprgrad.core.values import shaped
from exprgrad.formula.parsed import ParsedFormula
from exprgrad.formula.values import read_value

R = TypeVar("R", bound=Runner)
_POWER, _TRANSPOSE = RULES["power"], RULES["transpose"]


def given_values(formula: ParsedFormula, at: Mapping[str, Any]) -> dict[str, Any]:
    """Each input's value: from the formula's own text, or from `at`, where it may be text too."""
    values = {name: shaped(literal.value, literal.shape) for name, literal in formula.defaults.items()}
    return values | {name: read_value(x, f"The value of {name}") if isinstance(x, str) else x for name, x in at.items()}


def run_formula(formula: ParsedFormula, values: Mapping[str, Any], runner: R) -> R:
    """The forward pass."""
    made: dict[int, Operand] = {at: runner.input(name, values[name]) for name, at in formula.inputs.items()}
    ran = runner.operations
    has_tensors = any(operation.shape for operation in ran)
    rows: set[int] = set()  # operations that transpose a vector, which an array cannot tell from a column
    for position, written in enumerate(formula.operations):
        rule = written.rule
        if rule is INPUT:
            continue
        operands = [made[x] if isinstance(x, int) else x for x in written.operands]
        if has_tensors or not rule.elementwise or Literal in map(type, operands):
            shapes = [x.shape if isinstance(x, Literal) else ran[x].shape for x in operands]
            has_tensors = has_tensors or any(shapes) or not rule.elementwise
            if rule is _TRANSPOSE and len(shapes[0]) == 1 and not written.label:
                made[position] = operands[0]
                rows.update([position] * (written.operands[0] not in rows))
                continue
            rule = _meaning_for_tensors(formula, position, operands, shapes, rows) if any(shapes) else rule
        try:
            made[position] = step = runner.apply(rule, operands, written.settings)
        except ExprgradError as error:
            raise formula.source.error(str(error), *formula.places[position][:2]) from None
        ran[step].label = written.label
        if has_tensors and len(ran[step].shape) == 1 and _is_row(written, rule, rows):
            rows.add(position)
    runner.recording.aliases = {name: x for name, at in formula.aliases.items() if isinstance(x := made[at], int)}
    runner.output(formula.output_name, made[formula.output] if isinstance(formula.output, int) else formula.output)
    return runner


def _is_row(written: Operation, rule: Rule, rows: set[int]) -> bool:
    """xᵀ is a row, and so are 2xᵀ and xᵀA."""
    if rule is _TRANSPOSE:
        return written.operands[0] not in rows
    return any(x in rows for x in (written.operands if rule.elementwise else written.operands[:1]))


def _meaning_for_tensors(
    formula: ParsedFormula, position: int, operands: list[Operand], shapes: list[Shape], rows: set[int]
) -> Rule:
    """Mathematics and PyTorch read some signs differently between tensors. Follow where they agree."""
    written, (start, end, sign) = formula.operations[position], formula.places[position]
    rule = written.rule

    def ambiguous(why: str, *readings: str) -> ExprgradError:
        return formula.source.ambiguous(why, start, end, readings)

    is_square = len(shapes[0]) == 2 and shapes[0][0] == shapes[0][1] > 1
    exponent = operands[1] if rule is _POWER and sign == "^" else None
    if is_square and isinstance(exponent, Literal) and not exponent.shape and exponent.value == -1:
        raise ambiguous("it may be the inverse matrix, which only a function can trace", "1/A for each entry's")
    if sign == "[" and shapes[0] and not shapes[1]:
        raise ambiguous("it may be an index or a product", "a whole number as the index", "* for a product")
    if sign not in (" ", "[", "·", "×", "@") or not all(shapes):
        return rule
    left_is_row, right_is_row = (operand in rows for operand in written.operands)
    both_vectors = len(shapes[0]) == len(shapes[1]) == 1
    if both_vectors and right_is_row and not left_is_row:
        return RULES["outer"]
    if sign == "@" or (sign in " [" and (left_is_row or not both_vectors)):
        return RULES["matmul"]
    if 1 in map(math.prod, shapes):
        return rule
    raise ambiguous("tensors have several products", "a @ b for the matrix or dot product", "a * b for entry by entry")
