"""The gradient at every layer call of a real network.

Read in this order: `_watch` (what users hold), `_recorder` (the forward pass), `_probing` and `_wiring`
(where the hooks go), `_backward` (what arrives), `_summary` (the plain data that every report reads).
"""

from exprgrad.watching._watch import tap, watch

__all__ = ["tap", "watch"]
