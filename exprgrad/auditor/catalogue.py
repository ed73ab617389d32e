"""The operations that an engine may have: what students call them, what they mean, and where each is tried.

A meaning is a typed formula, so the right numbers come from the rules table. Where courses differ on what a name
means, each meaning is listed, and the engine is held to the one that its values agree with.
"""

from collections.abc import Iterable
from typing import NamedTuple

from exprgrad.core.errors import ExprgradError, listed, suggestion

ANYWHERE = (3.0, 0.5, -2.0, -0.4, 1.25, 0.0, 6.5)
POSITIVE = (3.0, 0.5, 1.25, 6.5, 1.0, 0.2)
WITHIN_ONE = (0.5, -0.4, 0.8, 0.25, 0.0)
OFF_ZERO = tuple(point for point in ANYWHERE if point)

SUM, PRODUCT, SIGN, POWER, ATOM = range(1, 6)  # how tightly each binds


class Known(NamedTuple):
    name: str
    meanings: tuple[str, ...]  # formulas in {a} and {b}
    aliases: tuple[str, ...]
    points: tuple[float, ...] = ANYWHERE
    arity: int = 1
    special: str = ""  # Python's name for the operator: "add" for __add__
    binding: int = ATOM
    kink: bool = False  # at 0
    on_arrays: bool = False

    @property
    def title(self) -> str:
        """As it stands in a sentence."""
        return f"`{self.name}`"


def _operator(name: str, meaning: str, special: str, binding: int, aliases: str, **details: object) -> Known:
    known = Known(name, (meaning,), tuple(aliases.split()), arity=2, special=special, binding=binding)
    return known._replace(**details)  # type: ignore[arg-type]


def _function(names: str, *meanings: str, **details: object) -> Known:
    name = names.split()[0]
    return Known(name, meanings or (f"{name}({{a}})",), tuple(names.split()))._replace(**details)  # type: ignore[arg-type]


_LEAKS = (0.01, 0.1, 0.2, 0.02, 0.05, 0.3, 0.001)

# fmt: off
CATALOGUE = {known.name: known for known in [
    _operator("+",  "{a} + {b}", "add",     SUM,     "add plus"),
    _operator("*",  "{a}*{b}",   "mul",     PRODUCT, "mul multiply times mult"),
    _operator("-",  "{a} - {b}", "sub",     SUM,     "sub subtract minus"),
    _operator("/",  "{a}/{b}",   "truediv", PRODUCT, "div divide truediv true_divide"),
    _operator("**", "{a}**{b}",  "pow",     POWER,   "pow power", points=POSITIVE),
    _function("neg negate negative", "-{a}", special="neg", binding=SIGN),
    _function("exp exponential"),
    _function("ln", points=POSITIVE),
    _function("log logarithm", "ln({a})", points=POSITIVE),
    _function("log2", points=POSITIVE),
    _function("log10", points=POSITIVE),
    _function("sqrt", points=POSITIVE),
    _function("square", "{a}**2", binding=POWER),
    _function("reciprocal recip", "1/{a}", points=OFF_ZERO, binding=PRODUCT),
    *map(_function, ("sin sine", "cos cosine", "tan", "atan arctan", "sinh", "cosh", "tanh", "asinh arcsinh")),
    *(_function(names, points=WITHIN_ONE) for names in ("asin arcsin", "acos arccos", "atanh arctanh")),
    _function("acosh arccosh", points=(3.0, 1.25, 6.5)),
    *map(_function, ("sigmoid logistic expit sigm", "softplus", "erf", "silu swish")),
    _function("gelu", "gelu({a})", "gelu({a}, approximate='tanh')", "({a}*sigmoid(1.702*{a}))"),
    _function("relu", points=OFF_ZERO, kink=True),
    _function("leaky_relu lrelu", *(f"leaky_relu({{a}}, {leak})" for leak in _LEAKS), points=OFF_ZERO, kink=True),
    _function("elu", *(f"elu({{a}}, {scale})" for scale in (1, 0.1, 0.01)), points=OFF_ZERO, kink=True),
    _function("abs absolute", points=OFF_ZERO, kink=True, special="abs"),
    _function("maximum max", "max({a}, {b})", arity=2),
    _function("minimum min", "min({a}, {b})", arity=2),

    _function("sum summation reduce_sum", on_arrays=True),
    _function("mean average reduce_mean", on_arrays=True),
    _operator("@", "{a} @ {b}", "matmul", PRODUCT, "matmul dot mm", on_arrays=True),
    _function("transpose T t", on_arrays=True),
    _function("permute transpose", on_arrays=True),
    _function("reshape view", on_arrays=True),
    _function("broadcast_to broadcast expand", on_arrays=True),
    _function("max amax reduce_max", on_arrays=True),
    _function("min amin reduce_min", on_arrays=True),
    _function("softmax", on_arrays=True),
    _function("log_softmax", on_arrays=True),
    _function("logsumexp", on_arrays=True),
    _function("index getitem", special="getitem", on_arrays=True),
]}
# fmt: on


def plain(name: str) -> str:
    """LeakyReLU, leaky_relu and leakyrelu are one name."""
    return name.replace("_", "").lower()


def known_as(name: object, option: str) -> Known:
    """The operation that a user means by `name`, in any of its spellings."""
    if isinstance(name, str):
        word = {"^": "**", "×": "*", "−": "-", "÷": "/"}.get(name.strip(), name.strip())
        for matches in (lambda known: [known.name], lambda known: known.aliases):
            for known in CATALOGUE.values():
                if plain(word) in map(plain, matches(known)):
                    return known
    advice = suggestion(name, CATALOGUE) or f" It knows {listed(CATALOGUE, most=99)}."
    raise ExprgradError(f"{option} names {name!r}, which is no operation that the audit knows.{advice}")


def required(names: str | Iterable[str]) -> list[str]:
    """From a list, or from text such as "exp, tanh **"."""
    if not isinstance(names, Iterable):
        raise ExprgradError(f'require takes a list of operations, such as ["exp", "**"], not {names!r}.')
    words: list[object] = []
    for name in [names] if isinstance(names, str) else names:
        words += name.replace(",", " ").replace(";", " ").split() if isinstance(name, str) else [name]
    return list(dict.fromkeys(known_as(word, "require").name for word in words))
