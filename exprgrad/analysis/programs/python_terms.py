"""Terms as Python expressions, on numpy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from exprgrad.core.errors import ExprgradError
from exprgrad.core.rules import RULES
from exprgrad.core.simplify import is_comparison
from exprgrad.core.terms import Apply, Number, Slot, Symbol, Term

# How tightly an expression holds together, as in Python's grammar
_SUM, _PRODUCT, _NEGATIVE, _POWER, _ATOM = range(5)
_OPERATORS = {
    "plus": ("+", _SUM),
    "minus": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "matmul": ("@", _PRODUCT),
}
_RELATIONS = {"≥": ">=", "≤": "<=", "=": "==", "≠": "!="}
_NUMPY_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "dims": "axes"}

# An operation that is not listed here or below is the numpy function of its rule.
_CALLS = {
    "abs": "np.abs({0})",
    "relu": "np.maximum({0}, 0)",
    "softplus": "np.logaddexp(0, {0})",
    "clamp": "np.clip({0}, {1}, {2})",
    "where": "np.where({0}, {1}, {2})",
    "mask": "np.where({1}, {0}, 0.0)",
    "copy": "np.copy({0})",
    "constant": "np.float64({0})",
    "sum": "np.sum({all})",
    "mean": "np.mean({all})",
    "norm": "np.linalg.norm({0})",
    "permute": "np.transpose({all})",
    "reshape": "np.reshape({0}, {shape})",
    "broadcast": "np.broadcast_to({0}, {shape})",
    "stack": "np.stack([{operands}], {dim})",
}

# What numpy lacks is defined above the function. Each is a signature and what it returns.
HELPERS = {
    "sigmoid": ("a", "1 / (1 + np.exp(-a))"),
    "erf": ("a", "np.vectorize(math.erf, otypes=[float])(a)"),
    "transpose": ("a, dim0=-2, dim1=-1", "np.swapaxes(a, dim0, dim1) if np.ndim(a) > 1 else a"),
    "linear": ("x, weight, bias=0", "x @ weight.T + bias"),
    "cat": ("*parts, axis=0", "np.concatenate([np.atleast_1d(part) for part in parts], axis)"),
    "logsumexp": ("a, axis=None, keepdims=False", "np.logaddexp.reduce(a, axis, keepdims=keepdims)"),
    "log_softmax": ("a, axis=-1", "a - logsumexp(a, axis, keepdims=True)"),
    "softmax": ("a, axis=-1", "np.exp(log_softmax(a, axis))"),
    "onehot": ("a, classes", "np.equal.outer(a, np.arange(classes)) * 1.0"),
    "reduced": ("losses, how", '{"mean": np.mean, "sum": np.sum, "none": np.asarray}[how](losses)'),
    "mse_loss": ('a, b, reduction="mean"', "reduced((a - b) ** 2, reduction)"),
    "cross_entropy": (
        'logits, target, reduction="mean"',
        "if np.shape(target) != logits.shape:\n"
        "    target = onehot(target, logits.shape[-1]).reshape(logits.shape)\n"
        "reduced(-np.sum(target * log_softmax(logits), -1, where=target != 0), reduction)",
    ),
    "scatter": ("a, key, shape", "result = np.zeros(shape)\nnp.add.at(result, key, a)\nresult"),
    "assign": ("a, b, key", "result = np.array(a)\nresult[key] = np.reshape(b, ()) if np.size(b) == 1 else b\nresult"),
}


class PythonWriter:
    """Writes terms, and remembers which helpers they call."""

    def __init__(self) -> None:
        self._called: set[str] = set()

    def __call__(self, term: Term, slots: Sequence[str] = ()) -> str:
        return self._written(term, slots)[0]

    def preamble(self) -> list[str]:
        """The imports, and a definition for each helper."""
        definitions: list[str] = []
        for name, (parameters, body) in reversed(HELPERS.items()):  # a helper calls only earlier ones
            if name in self._called or any(f"{name}(" in text for text in definitions):
                *lines, result = body.split("\n")
                definitions.insert(0, "\n    ".join([f"def {name}({parameters}):", *lines, f"return {result}"]))
        return ["import math\n\n" * ("erf" in self._called) + "import numpy as np", *definitions]

    def _written(self, term: Term, slots: Sequence[str]) -> tuple[str, int]:
        if isinstance(term, Slot):
            return slots[term.index], _ATOM
        if isinstance(term, Symbol):
            return "np.pi" if term.base == "π" else "np.e", _ATOM
        if isinstance(term, Number):
            text = literal(term.value).removesuffix(".0")
            return text, _NEGATIVE if text[0] == "-" else _ATOM
        assert isinstance(term, Apply)

        def nested(at: int, level: int) -> str:
            text, own = self._written(term.args[at], slots)
            return text if own >= level else f"({text})"

        if term.op in _OPERATORS:
            sign, level = _OPERATORS[term.op]
            return f"{nested(0, level)} {sign} {nested(1, level + 1)}", level
        if term.op == "negate":
            return "-" + nested(0, _PRODUCT), _PRODUCT  # (−a) × b is −(a × b) to the last bit
        if term.op == "power":
            return f"{nested(0, _ATOM)}**{nested(1, _NEGATIVE)}", _POWER
        if term.op == "index":
            return f"np.asarray({self(term.args[0], slots)})[{_index(term.settings['key'])}]", _ATOM
        if is_comparison(term):
            return f"np.float64({self._condition(term, slots)})", _ATOM
        return self._call(term, slots), _ATOM

    def _condition(self, term: Term, slots: Sequence[str]) -> str:
        if not (isinstance(term, Apply) and is_comparison(term)):
            return self(term, slots)
        sign = RULES[term.op].form.sign
        return f" {_RELATIONS.get(sign, sign)} ".join(self(arg, slots) for arg in term.args)

    def _call(self, term: Apply, slots: Sequence[str]) -> str:
        condition = {"where": 0, "mask": 1}.get(term.op)
        operands = [(self._condition if at == condition else self)(arg, slots) for at, arg in enumerate(term.args)]
        settings = {
            name: f"np.s_[{_index(value)}]" if name == "key" else repr(value) for name, value in term.settings.items()
        }
        arguments = ", ".join([*operands, *(f"{_NUMPY_KEYWORDS.get(k, k)}={text}" for k, text in settings.items())])
        if term.op in _CALLS:
            parts = {"all": arguments, "operands": ", ".join(operands), "dim": 0, **settings}
            return _CALLS[term.op].format(*operands, **parts)
        if term.op in HELPERS:
            self._called.add(term.op)
            return f"{term.op}({arguments})"
        compute = RULES[term.op].compute if term.op in RULES else None
        name = getattr(compute, "__name__", "")
        if getattr(np, name, "") is not compute:
            raise ExprgradError(
                f"{term.op} has no counterpart in numpy, so it cannot be printed as Python. "
                "Write it with simpler operations."
            )
        return f"np.{name}({arguments})"


def literal(value: Any) -> str:
    """A number, or an array, to its last digit."""
    if isinstance(value, np.ndarray):
        return (
            f"np.array({literal(value.tolist())})" if value.size else f"np.zeros({value.shape}, {value.dtype.name!r})"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value) if math.isfinite(value) else repr(value).replace("inf", "np.inf").replace("nan", "np.nan")


def _index(key: tuple[Any, ...]) -> str:
    def text(part: Any) -> str:
        if isinstance(part, slice):
            bounds = (part.start, part.stop) + (() if part.step is None else (part.step,))
            return ":".join("" if bound is None else str(bound) for bound in bounds)
        return literal(part) if isinstance(part, np.ndarray) else "..." if part is Ellipsis else repr(part)

    return ", ".join(map(text, key)) or "()"
