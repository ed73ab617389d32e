"""One answer as a student types it: 0.693, −0,284, 1/2, cos(5), [1, 2], or a formula such as 1 − v3²."""

import datetime
import math
import numbers
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Literal, Operand
from exprgrad.core.rules import INPUT
from exprgrad.core.terms import Apply, Number, Term, Value
from exprgrad.formula.parser import parse
from exprgrad.formula.values import read_value

LONGEST = 400  # characters
ALL_DECIMALS = 12  # what an exact answer such as 1/3 counts as

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?P<mark>[ ,.'’])[0-9]{3}(?:(?P=mark)[0-9]{3})*(?P<rest>[.,][0-9]+)?")
_MONTH = r"(?:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}-\d\d-\d\d.*|\d\d?([/.-])\d\d?\1(?:19|20)\d\d(?: .*)?|\d\d?[-. ]+{_MONTH}.*|{_MONTH}[- ]\d+", re.I
)
_NOT_FINITE = {"nan": math.nan, "undefined": math.nan, "inf": math.inf, "infinity": math.inf, "∞": math.inf}
_SIGNS = str.maketrans("−–—‐‑﹣－＋．，٫０１２３４５６７８９", "-------+.,.0123456789", "\u200b\u200e\u200f\ufeff")
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉₋", "0123456789-")


class Written(NamedTuple):
    value: Any
    decimals: int  # as written: 2 for 0.69, and 0 for 10
    is_decimal: bool = True  # False for an expression, such as ln(2) or 0.69 + 10


def is_blank(answer: object) -> bool:
    return answer is None or (isinstance(answer, str) and not answer.strip(" \t\n\xa0\u200b_?'"))


def _text(answer: str) -> str:
    """Without what spreadsheets put before an answer, and without the working that leads up to it."""
    if len(answer) > LONGEST:
        raise ExprgradError(f"It is longer than {LONGEST} characters.")
    text = " ".join(answer.translate(_SIGNS).split()).lstrip("'~")
    if text.startswith("#"):
        raise ExprgradError("It is a spreadsheet's error. Type the number, or start a formula with an apostrophe.")
    return re.split(r"(?<![<>=!])=(?!=)|≈", text)[-1].strip().removesuffix("...").removesuffix("…")


def _decimals(number: str) -> int:
    """Spreadsheets pad 0.69 to 0.690, and binary fractions turn it into 0.6899999976."""
    value = float(number)
    fitting = (places for places in range(ALL_DECIMALS) if abs(round(value, places) - value) <= 1e-7 * abs(value))
    return next(fitting, ALL_DECIMALS)


def read_number(answer: object, truth: Value) -> Written:
    """`truth` gives the shape, and its size settles whether 1,716 has a decimal comma."""
    if isinstance(answer, datetime.date | datetime.time) or (
        isinstance(answer, str) and _DATE.fullmatch(_text(answer))
    ):
        raise ExprgradError("A spreadsheet has turned it into a date. Type a fraction as =1/2, or as a decimal.")
    if hasattr(answer, "tolist"):  # from numpy or PyTorch
        answer = answer.tolist()
    if isinstance(answer, bool) or not isinstance(answer, str | list | tuple | numbers.Real | Decimal):
        raise ExprgradError("It is not a number.")
    written = _read_text(_text(str(answer) if not isinstance(answer, list | tuple) else _listed(answer)), truth)
    shape = np.shape(truth)
    if np.squeeze(written.value).shape != np.squeeze(truth).shape:
        wanted = f"{'×'.join(map(str, shape))} numbers in square brackets" if shape else "one number"
        raise ExprgradError(f"It must be {wanted}.")
    return written._replace(value=np.reshape(written.value, shape) if shape else float(np.squeeze(written.value)))


def _listed(entries: Any) -> str:
    if isinstance(entries, list | tuple):
        return f"[{', '.join(map(_listed, entries))}]"
    return f"{entries:.8g}" if isinstance(entries, float) else str(entries)


def _with_decimal_points(text: str) -> str:
    has_arguments = re.search(r"(?i)max|min|pow|clamp|clip|\[", text)  # which a comma may separate
    return text if has_arguments else re.sub(r"(?<![^-+\d]),(?=\d)", ".", text)


def _read_text(text: str, truth: Value) -> Written:
    text = re.sub(r"^([\d.,]+)-$", r"-\1", re.sub(r"^([-+]) ", r"\1", text))
    if re.fullmatch(r"\([\d.,]+\)", text):
        raise ExprgradError(f"A spreadsheet may mean a negative number by {text}. Write {text[1:-1]} or -{text[1:-1]}.")
    if (word := text.lstrip("+-").lower()) in _NOT_FINITE:
        return Written(-_NOT_FINITE[word] if text[0] == "-" else _NOT_FINITE[word], ALL_DECIMALS)
    if grouped := _GROUPED.fullmatch(text):
        mark, rest = grouped["mark"], grouped["rest"] or ""
        ambiguous = mark in ",." and not rest and text.count(mark) == 1
        if rest[:1] != mark and (not ambiguous or (mark == "," and np.all(np.abs(truth) >= 1000))):
            text = text.replace(mark, "")
    if not isinstance(truth, np.ndarray):
        text = _with_decimal_points(text)
    if _NUMBER.fullmatch(text):
        return Written(float(text), _decimals(text))
    if isinstance(truth, np.ndarray):
        text = _with_rows_bracketed(text)
    if re.search(r"\d \d|\d%|;", text):  # 1 1/2 is no product
        example = "[1, 2], or a matrix as [[1, 2], [3, 4]]" if np.ndim(truth) else "one number, such as 1.5 or 3/2"
        raise ExprgradError(f"Write it as {example}.")
    try:
        value = read_value(unicodedata.normalize("NFC", text), "")
    except ExprgradError as error:
        raise ExprgradError(_first_line(error).removeprefix("cannot be read: ")) from None
    written = re.findall(r"[0-9]*\.[0-9]+", text)
    return Written(value, max(map(_decimals, written), default=ALL_DECIMALS), is_decimal=False)


def _with_rows_bracketed(text: str) -> str:
    """Plain numbers as MATLAB and numpy write them, [1 2; 3 4] or [[1 2] [3 4]], with their commas put in."""
    rows = [row.split() for row in re.split(r";|\] ?\[", text.strip("[] "))]
    if not (text.startswith("[") and all(row and all(map(_NUMBER.fullmatch, row)) for row in rows)):
        return text
    return _listed(rows)


def _first_line(error: ExprgradError) -> str:
    return str(error).partition("\n")[0].strip()


def read_formula(answer: object, names: Mapping[str, Term]) -> Term:
    """A formula in the given names, each of which stands for its term."""
    text = re.sub(r"_\{?(-?\d+)\}?", r"\1", _with_decimal_points(_text(str(answer))).translate(_SUBSCRIPTS))
    # The parser would read v-1 as a difference, so each name is swapped for a plain one first.
    stand_ins = {f"ξ{number}": term for number, term in enumerate(names.values())}
    swaps = dict(zip(names, stand_ins, strict=True))
    swaps = {name.upper(): plain for name, plain in swaps.items() if name != "e"} | swaps
    pattern = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    text = re.sub(rf"(?<![A-Za-z])(?:{pattern})(?![A-Za-z0-9])", lambda name: f" {swaps[name[0]]} ", text)
    try:
        program = parse(re.sub(r"(?<=\d) (?=[⁰¹²³⁴-⁹⁻])", "", text), stand_ins)
    except ExprgradError:
        raise ExprgradError(f"Write it in terms of {', '.join(names)}, with brackets round arguments.") from None
    inputs = {position: stand_ins[name] for name, position in program.inputs.items() if name in stand_ins}
    if len(inputs) < len(program.inputs) or len(program.operations) > 40 or ";" in text:
        raise ExprgradError("It must be one short expression.")

    def term(operand: Operand) -> Term:
        if isinstance(operand, Literal):
            if operand.shape:
                raise ExprgradError("It must be a formula between numbers.")
            return Number(operand.value)
        step = program.operations[operand]
        if step.rule is not INPUT and not step.rule.elementwise:
            raise ExprgradError("It must be a formula between numbers.")
        return inputs[operand] if step.rule is INPUT else Apply(step.rule.name, tuple(map(term, step.operands)))

    return term(program.output)
