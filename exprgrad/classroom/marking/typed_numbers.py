"""A number as a student types it: 0.693, −0,284, 1/2, cos(5), 4.4×10⁻⁴ or [1, 2]."""

import datetime
import math
import numbers
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from exprgrad.core.errors import ExprgradError
from exprgrad.core.terms import Value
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
_TIMES_TEN = re.compile(r"([-+]?[\d.]+) ?[*×·x] ?10(?:(?:\^|\*\*) ?[({]?([-+]?\d{1,3})[)}]?|([⁻⁺]?[⁰¹²³⁴-⁹]{1,3}))")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_BRACKETS = {"[": "]", "(": ")", "{": "}", "<": ">", "⟨": "⟩"}


class Written(NamedTuple):
    """Each field of a vector or a matrix is an array."""

    value: Any
    decimals: Any  # the place of the last digit: 2 for 0.69, and −1 for 10
    is_long: Any = False  # it has digits enough, though not two decimals: 11.7, 4316 or 4.85e8


def is_blank(answer: object) -> bool:
    return answer is None or (isinstance(answer, str) and not answer.strip(" \t\n\xa0\u200b_?'"))


def bare(answer: str) -> str:
    """Without what spreadsheets put before an answer, and without the working that leads up to it."""
    if len(answer) > LONGEST:
        raise ExprgradError(f"It is longer than {LONGEST} characters.")
    text = " ".join(answer.translate(_SIGNS).split()).lstrip("'~")
    if text.startswith("#"):
        raise ExprgradError("It is a spreadsheet's error. Type the number, or a formula with no = in front.")
    return re.split(r"(?<![<>=!])=(?!=)|≈", text)[-1].strip().removesuffix("...").removesuffix("…")


def _decimals(value: float) -> int:
    """Spreadsheets pad 0.69 to 0.690, and binary fractions turn it into 0.6899999976."""
    if not value or not math.isfinite(value):
        return 0
    places = range(-math.floor(math.log10(abs(value))), ALL_DECIMALS)
    return next((x for x in places if abs(round(value, x) - value) <= 1e-7 * abs(value)), ALL_DECIMALS)


def _plain_number(text: str) -> Written:
    value = float(text)
    decimals = _decimals(value)
    digits = math.floor(math.log10(abs(value))) + 1 + decimals if value and math.isfinite(value) else 0
    # A whole number may well be meant as exact, so it takes a digit more to pass for a rounded one.
    return Written(value, decimals, decimals < 2 and digits >= (3 if decimals == 1 or "e" in text.lower() else 4))


def read_number(answer: object, truth: Value) -> Written:
    """`truth` gives the shape, and its size settles whether 1,716 has a decimal comma."""
    if isinstance(answer, datetime.date | datetime.time) or (isinstance(answer, str) and _DATE.fullmatch(bare(answer))):
        raise ExprgradError("A spreadsheet has turned it into a date. Type a fraction as =1/2, or as a decimal.")
    if hasattr(answer, "tolist"):  # from numpy or PyTorch
        answer = answer.tolist()
    if isinstance(answer, bool) or not isinstance(answer, str | list | tuple | numbers.Real | Decimal):
        raise ExprgradError("It is not a number.")
    text, shape = bare(_listed(answer)), np.shape(truth)
    written = _read_tensor(text, truth) if shape else _read_scalar(text, truth)
    if np.squeeze(written.value).shape != np.squeeze(truth).shape:
        wanted = f"{'×'.join(map(str, shape))} numbers in square brackets" if shape else "one number"
        raise ExprgradError(f"It must be {wanted}.")
    fields = (np.broadcast_to(field, np.shape(written.value)).reshape(shape) for field in written)
    return Written(*(field if shape else field.item() for field in fields))


def _listed(entries: Any) -> str:
    if isinstance(entries, list | tuple):
        return f"[{', '.join(map(_listed, entries))}]"
    return str(entries)


def with_decimal_points(text: str) -> str:
    has_arguments = re.search(r"(?i)max|min|pow|clamp|clip|\[", text)  # which a comma may separate
    return text if has_arguments else re.sub(r"(?<![^-+\d]),(?=\d)", ".", text)


def _read_scalar(text: str, truth: Value) -> Written:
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
    text = with_decimal_points(text)
    if scientific := _TIMES_TEN.fullmatch(text):
        text = f"{scientific[1]}e{scientific[2] or scientific[3].translate(_SUPERSCRIPTS)}"
    if _NUMBER.fullmatch(text):
        return _plain_number(text)
    if re.search(r"\d \d|\d%|;", text):  # 1 1/2 is no product
        raise ExprgradError("Write it as one number, such as 1.5 or 3/2.")
    return _expression(text)


def _expression(text: str) -> Written:
    try:
        value = read_value(unicodedata.normalize("NFC", text), "")
    except ExprgradError as error:
        raise ExprgradError(str(error).partition("\n")[0].strip().removeprefix("cannot be read: ")) from None
    written = map(float, re.findall(r"[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?", text))
    return Written(np.asarray(value, float), max(map(_decimals, written), default=ALL_DECIMALS))


def _read_tensor(text: str, truth: Value) -> Written:
    """As a course, MATLAB or numpy writes it: (1, 2), [1, 2]ᵀ, [0,5; 1,5], [1 2; 3 4] or [[1 2] [3 4]]."""
    text = re.sub(r"^(?:np\.|torch\.)?(?:array|tensor)\((.*)\)$", r"\1", text)
    wanted = np.squeeze(truth)
    inner = _unbracketed(re.sub(r"(?:\^?T|ᵀ|\.T|')$", "", text) if wanted.ndim == 1 else text)
    rows = re.split(r";|(?<=[\])}]) ?,? ?(?=[\[({])", inner) if wanted.ndim > 1 else [inner]
    tables = [[_entries(_unbracketed(row.strip()), mark) for row in rows] for mark in (";", ", ", ",", " ")]
    for table in tables:
        if [len(row) for row in table] == [wanted.shape[-1]] * math.prod(wanted.shape[:-1]):
            entries = (entry for row in table for entry in row)
            with suppress(ExprgradError):
                read = [_read_scalar(_unbracketed(x), key) for x, key in zip(entries, wanted.flat, strict=True)]
                if not any(np.ndim(entry.value) for entry in read):
                    return Written(*(np.reshape(field, wanted.shape) for field in zip(*read, strict=True)))
    try:
        return _expression(text)  # such as 2*[1, 2]
    except ExprgradError:
        example = "[[1, 2], [3, 4]], row by row" if wanted.ndim > 1 else "[1, 2]"
        raise ExprgradError(f"Write its {'×'.join(map(str, wanted.shape))} numbers as in {example}.") from None


def _depths(text: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(accumulate((char in _BRACKETS) - (char in _BRACKETS.values()) for char in text))


def _unbracketed(text: str) -> str:
    while text and _BRACKETS.get(text[0]) == text[-1] and all(_depths(text)[:-1]):
        text = text[1:-1].strip()
    return text


def _entries(text: str, mark: str) -> list[str]:
    """The parts between those marks that stand outside all brackets."""
    depths = _depths(text)
    cuts = [-len(mark), *(x.start() for x in re.finditer(mark, text) if not depths[x.start()]), len(text)]
    return [part for start, end in pairwise(cuts) if (part := text[start + len(mark) : end].strip())]
