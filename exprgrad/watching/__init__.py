"""The gradient at every layer call of a real network.

Read in this order: `watcher` (what users hold), `recording/forward` (each call), `recording/hooks` (where the
hooks go), `recording/backward` (what arrives), `passes/ledger` (what is kept), `passes/loop` (what the
optimizers do), `passes/summary` (the plain data that every report reads), `diagnosis/findings` (what is made of it).
"""

from exprgrad.watching import former_names
from exprgrad.watching.watcher import tap, watch

__all__ = ["tap", "watch"]

former_names.register()
