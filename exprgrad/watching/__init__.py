"""The gradient at every layer call of a real network.

Read in this order: `watcher` (what users hold), `recorder` (the forward pass), `probing` and `wiring`
(where the hooks go), `backward` (what arrives), `summary` (the plain data that every report reads).
"""

from exprgrad.watching.watcher import tap, watch

__all__ = ["tap", "watch"]
