"""Where numpy, PyTorch's methods and spreadsheets mean something else by a name than the rules table does."""

from typing import Any

from exprgrad.core.rules import Rule

METHODS = {"view": "reshape", "t": "transpose"}
# Tensor operations that numpy calls as PyTorch does, or that are put right below or in `tensor_signs.py`.
_SAME_IN_NUMPY = frozenset(
    """sum mean prod max_entry min_entry amax amin var std norm matmul outer transpose reshape cat stack einsum inv
    det solve tril triu diag trace flip cumsum""".split()  # noqa: SIM905
)


def as_in_library(
    library: str, word: str, rule: Rule, args: list[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that make the rule do what this call does there. TypeError says why none do."""
    if library == "spreadsheet":
        if word.lower() == "log":
            raise TypeError("a spreadsheet's LOG has the base 10, and ours has e. Write LOG10(x) or LN(x)")
        if rule.name == "atan2" or (not rule.elementwise and len(args) > 1):
            raise TypeError("a spreadsheet takes these arguments in another sense. Leave out the leading =")
    elif library.split(".")[0] in ("np", "numpy", "jnp") and not rule.elementwise:
        if rule.name not in _SAME_IN_NUMPY:
            raise TypeError(f"numpy's differs from PyTorch's, which a formula follows. Write {word}(...) for that")
        if len(args) > 2 and rule.name not in ("norm", "einsum") and word != "swapaxes":
            raise TypeError("give the arguments after the second by keyword")
        if rule.name in ("var", "std"):
            rest = {name: value for name, value in keywords.items() if name != "ddof"}
            along = {"dim": args[1]} if len(args) > 1 else {}
            return args[:1], {"correction": keywords.get("ddof", 0), **along, **rest}
    elif rule.name == "batch_norm" and library != "eg" and len(args) < 6:
        return args, {"training": False, **keywords}
    elif rule.name == "norm" and library in ("torch", "method") and len(args) > 1:  # whose order is always entrywise
        return args[:1], {**dict(zip(("p", "dim", "keepdim"), args[1:], strict=False)), **keywords}
    return args, keywords
