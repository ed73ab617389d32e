"""The one grammar of answers, as tables. typed_answers.py reads by it in Python, and answers.js in a page.

The patterns keep to what both languages' regular expressions share.

1. `TIDY` rewrites what was typed in plain signs, and `REFUSALS` names what spreadsheets have spoiled.
2. A comma or a space may mean several things. Each of the `CONVENTIONS` is tried, until one gives the wanted shape.
3. The text is cut into `words`, numbers and names. Each has a one-letter kind, and some have a tree.
4. `RULES` joins those, bracket by bracket, until one operand is left.

A tree is a list: ["number", "0.5"], ["name", "v1"], ["list", ...], or an operation's name and its operands.
In a pattern for a tree, a whole number stands for that one of the trees that were matched.
"""

from typing import Any

from exprgrad.core.rules import RULES as OPERATIONS

Tree = list[Any]
Rewrites = list[tuple[str, str]]

LONGEST = 400  # characters
MOST_WORDS = 120
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?"

ON_ONE_LINE: Rewrites = [
    (r"^[ \t\r\n]+|[ \t\r\n]+$", ""),
    (r"([^,;\[( \t\r\n])[ \t\r]*\n[ \t\r\n]*(?![,;\]) \t\r\n])", r"\1; "),  # a matrix's next row
    (r"[ \t\r\n]+", " "),
]
# What Unicode's compatibility form, which comes next, would flatten
RAISED: Rewrites = [
    ("[⁻⁺]?[⁰¹²³⁴-⁹]+", r"^(\g<0>)"),
    ("⁽\\^\\((.*?)\\)⁾", r"^(\1)"),
    ("ᵀ", "^T"),
    ("[¼-¾⅐-⅞]", r" \g<0> "),
    ("𝟙", "I"),
]
TIDY: Rewrites = [
    ("[−–—‐‑]", "-"),
    (r"(?<![\w.])0·(?=\d)", "0."),  # a raised decimal point
    ("[×·⋅∗⊙]|\\\\(?:cdot|times)", "*"),
    ("[÷⁄∕]", "/"),
    ("٫", "."),
    ("≥|=>|\\\\geq?(?![a-z])", ">="),
    ("≤|\\\\leq?(?![a-z])", "<="),
    ("≠|\\\\neq?(?![a-z])", "!="),
    ("[\u200b-\u200f\ufeff$]|\\\\(?:left|right)|_xlfn\\.|\\b(?:np|numpy|math|torch|F)\\.(?=[a-z])", ""),
    (r"\\(?:mathrm|mathbb|mathbf|operatorname|text)\{([^}]*)\}", r" \1 "),
    (r"\\begin\{[bp]?matrix\}", "["),
    (r"\\end\{[bp]?matrix\}", "]"),
    (r"\\\\", ";"),
    (" ?& ?", ", "),
    (r"\\[dt]?frac(\d)(\d)", r"(\1/\2)"),
    (r"\\[,;! ]|\\", " "),
    (r"\*\*", "^"),
    (" +", " "),
    # The working that leads up to the answer, and what a spreadsheet puts before it
    (r"^(?:(?!\b(?:if|IF|for|when)\b).)*(?:(?<![<>=!])=(?!=)|≈)", ""),
    (r"^[ '~]+|[ .]+$", ""),
]

_MONTH = r"(?:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATES = (r"\d{4}-\d\d-\d\d", r"\d\d?([/.-])\d\d?\1(?:19|20)\d\d", rf"\d\d?[-. ]+{_MONTH}", rf"{_MONTH}[- ]\d+")
DATE = "A spreadsheet has turned it into a date. Type a fraction as =1/2, or as a decimal."
_SPOILED = [
    ("^#", "It is a spreadsheet's error. Type the number, or a formula with no = in front."),
    (f"^(?:{'|'.join(_DATES)})(?:[-t ]|$)", DATE),
]
_IN_BRACKETS = (
    r"^\([\d.,]+\)$",
    "A spreadsheet may mean a negative number by brackets. Write a minus, or leave them out.",
)
REFUSALS = {"number": [*_SPOILED, _IN_BRACKETS], "vector": _SPOILED, "matrix": _SPOILED, "formula": _SPOILED}
REFUSALS["large number"] = REFUSALS["number"]

_ALWAYS: Rewrites = [
    (r"[\[{⟨]", "("),
    (r"[\]}⟩]", ")"),
    (r"\|([^|]+)\|", r" abs(\1)"),
    (r"\^ ?\((\d+)\)", r"^\1 "),
    (r"\b(sin|cos|tan)(h?) ?\^ ?(?:\(-1\)|-1)", r"a\1\2"),
    (r"log_\(?(2|10|e)(?:\)(?= ?[\w(])|\b)", r"log\1 "),
    (r"(?<![\w.])[1I] ?_(?=\()", ""),
    (r"^(?:array|tensor|float64|float32)\(", "("),
    (r"\.pow\(", "^("),
    (r"\.([a-z]\w*)\(\)", r" @\1 "),
    (r"(?<=pi|PI)\(\)", ""),
    (r"^(?:if|IF|If) ?(?=\((?!.*then))", "where"),  # as in a spreadsheet
    (r"[,;] ?\)", ")"),
]
_DECIMAL_COMMAS: Rewrites = [(r"(?<![^-+\d]),(?=\d)", ".")]
_NUMBERS: Rewrites = [
    (r"(?<=\d) ([eE][-+]\d+)$", r"\1"),
    (r"(?<=[\d)]) ?x ?(?=[-\d(])", "*"),
    (r"(?<![\w.^/])([\d.]+) ?\* ?10 ?\^ ?(?:\(([-+]?\d+)\)|([-+]?\d+)(?![\d.]))", r"\1e\2\3"),
]
_SPACES: Rewrites = [(r"(?<=[\w).π∞]) +(?=[-+]?[\w(.√π∞])(?!transposed)", ",")]


def _number(ambiguous: str) -> list[Rewrites]:
    """1,234.5 and 1 234 have thousands. 1.234 has decimals, and so has 1,234 unless a large number is wanted."""
    groups = r"([-+]?[1-9]\d{0,2})([ ,.'’])(\d{3})(?:\2(\d{3}))?(?:\2(\d{3}))?((?!\2)[.,]\d+)?"
    start: Rewrites = [(r"^([\d.,]+)-$", r"-\1"), (r"^([-+]) ", r"\1")]
    start += [(rf"^(?![-+]?\d+[{ambiguous}]\d{{3}}$){groups}$", r"\1\3\4\5\6"), *_ALWAYS]
    return [[*start, *commas, *_NUMBERS] for commas in (_DECIMAL_COMMAS, [])]


def _tensor(*rows: tuple[str, str]) -> list[Rewrites]:
    """As a course, MATLAB or numpy writes it: (1, 2), [1, 2]ᵀ, [0,5; 1,5], [1 2; 3 4] or [[1 2] [3 4]]."""
    start: Rewrites = [("^<(.*)>", r"(\1)"), *_ALWAYS, *rows]
    start += [(r"(?<=\)) ?(?:[.^]? ?T|\^ ?\(T\)|\^ ?top|')$", " transposed")]
    ways: tuple[Rewrites, ...] = (_DECIMAL_COMMAS, [], [*_DECIMAL_COMMAS, *_NUMBERS, *_SPACES])
    return [[*start, *way, *_NUMBERS] for way in ways]


CONVENTIONS = {
    "number": _number(".,"),
    "large number": _number("."),
    "vector": [*_tensor(), *_tensor((r"\) ?\(", "),("))],
    "matrix": _tensor((r"\) ?\(", "),(")),
    "formula": [[*_ALWAYS, *_DECIMAL_COMMAS], _ALWAYS],
}

_ZERO, _ONE = ["number", "0"], ["number", "1"]
_COMPARISONS = {">": "greater", ">=": "greater_equal", "<": "less", "<=": "less_equal", "!=": "not_equal"}
_COMPARISONS |= {"==": "equal", "=": "equal"}
_CONSTANTS = {
    "e": ["exp", _ONE],
    **{word: ["acos", ["number", "-1"]] for word in ("pi", "π")},
    **{word: ["number", "Infinity"] for word in ("inf", "infinity", "infty", "∞")},
    **{word: ["number", "NaN"] for word in ("nan", "undefined")},
}
# Textbooks write derivatives with these, though no trace has them as steps.
_RECIPROCALS = {
    "sec": "cos",
    "csc": "sin",
    "cosec": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}
_TEXTBOOK = {
    **{word: ["divide", _ONE, [other, 0]] for word, other in _RECIPROCALS.items()},
    **{word: ["greater", 0, _ZERO] for word in ("step", "heaviside", "h")},
    **{word: ["not_equal", 0, _ZERO] for word in ("i", "int")},
    **{
        "float": ["plus", 0, _ZERO],
        "loge": ["ln", 0],
        "square": ["power", 0, ["number", "2"]],
        "sigma": ["sigmoid", 0],
    },
}
_KEYWORDS = {
    "i": "if for when",
    "e": "else otherwise",
    "t": "then",
    "&": "and",
    "r": "frac dfrac tfrac",
    "T": "transposed",
}


def words() -> dict[str, tuple[str, Any]]:
    """Each in lower case, with its kind and its tree. A function has its number of operands, and a pattern."""
    found: dict[str, tuple[str, Any]] = {sign: (sign, None) for sign in "()+-*/^,;?:@"}
    found |= {sign: ("<", name) for sign, name in _COMPARISONS.items()}
    found |= {word: ("f", [1, pattern]) for word, pattern in _TEXTBOOK.items()} | {"√": ("s", None)}
    for rule in OPERATIONS.values():
        names = filter(None, (rule.torch, *rule.aliases, rule.name)) if rule.typed and rule.elementwise else ()
        found |= {name.lower(): ("f", [rule.arity, [rule.key, *range(rule.arity)]]) for name in names}
    found |= {word: ("x", tree) for word, tree in _CONSTANTS.items()}
    return found | {word: (kind, None) for kind, listed in _KEYWORDS.items() for word in listed.split()}


# The kinds: n a number, g a group in brackets, x any other operand, and O any of these three; f a function, s a root,
# < any comparison, and those of the keywords above. The first rule that matches anywhere is applied.
_END = r"(?=\)|$)"
_RULES: list[tuple[str, Any]] = [
    ("rgg", ["divide", 0, 1]),
    (r"f\^[ng]g", ["power", ["call", 0, 2], 1]),  # sin²(x)
    ("fg", ["call", 0, 1]),
    ("O@f", ["call", 1, 0]),  # x.cos()
    ("OT", ["transposed", 0]),
    (r"O\^\+?O(?!\^)", ["power", 0, 1]),
    (r"O\^-O(?!\^)", ["power", 0, ["negate", 1]]),
    ("sO", ["sqrt", 0]),
    ("fnx", ["call", 0, ["multiply", 1, 2]]),  # sin 2x
    (r"f\^nO", ["power", ["call", 0, 2], 1]),
    ("f(?:[xg]|n(?!g))", ["call", 0, 1]),  # log3(9) is not log 3 × 9
    (r"(?<![/^f])O[xg](?!\^)", ["multiply", 0, 1]),  # but 1/2x has two readings, and so has none
    (r"(?<!O)-O(?!\^)", ["negate", 0]),
    (r"(?<!O)\+O(?!\^)", 0),
    (r"(?<!/)(?<!O)O\*O", ["multiply", 0, 1]),
    (r"(?<!O)O/O(?!O)", ["divide", 0, 1]),  # and 5 1/2 is no product
    (r"(?<![-*/])(?<!O)O\+O(?![*/])", ["plus", 0, 1]),
    (r"(?<![-*/])(?<!O)O-O(?![*/])", ["minus", 0, 1]),
    ("O<O<O", ["multiply", [1, 0, 2], [3, 2, 4]]),
    ("(?<!O)O<O", [1, 0, 2]),
    # Cases, from the last one on
    ("iO,?tO[,;]?eO", ["where", 0, 1, 2]),
    (r"O\?O:O", ["where", 0, 1, 2]),
    (f"(?<=[,;&])O,?e{_END}", 0),
    (f"O,?iO(?:[,;&]*e|[,;&]+)O{_END}", ["where", 1, 0, 2]),
    (f"O,?iO{_END}", ["where", 1, 0, _ZERO]),
    ("(?<!O)O(?:,O)+", "list"),
    ("(?<!O)O(?:;O)+", "list"),
    (r"\(O\)", 0),
]
RULES = [(kinds.replace("O", "[nxg]"), pattern) for kinds, pattern in _RULES]
