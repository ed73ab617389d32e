"""The rules table: all that exprgrad knows about each operation.

`scalar.py` and `tensor.py` hold the entries. `rule.py` says what an entry is made of.
"""

from exprgrad.core.rules import scalar, tensor  # noqa: F401  (importing them fills the table)
from exprgrad.core.rules.rule import INPUT, RULES, Case, Rule, Site, evaluate, unknown_rule

__all__ = ["INPUT", "RULES", "Case", "Rule", "Site", "evaluate", "unknown_rule"]
