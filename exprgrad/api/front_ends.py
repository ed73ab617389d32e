"""The one entry point: nodes, a formula or a function in, a trace out."""

import reprlib
from collections.abc import Mapping
from typing import Any

from torch import nn

from exprgrad.api.trace import Trace
from exprgrad.capture.functions import Runnable, runnable_function, runnable_module
from exprgrad.capture.recorder import Recorder, recording_conditions
from exprgrad.capture.replay import Replay
from exprgrad.core.assembly import Options, assemble
from exprgrad.core.errors import ExprgradError
from exprgrad.core.recording import Recording
from exprgrad.formula.parser import parse
from exprgrad.formula.running import record_formula
from exprgrad.nodes.expression import Expression
from exprgrad.nodes.node import Node


def trace(
    f: Any,
    at: Any = None,
    *,
    seed: Any = None,
    order: str = "depth",
    share: bool = False,
    names: str = "paper",
    adjoints: str = "bar",
) -> Trace:
    """Run `f` forward and backward in PyTorch, and keep every step and every use.

    f         a formula as text, a Node (or a list or dict of them), a torch function, or an nn.Module
    at        the inputs' values, by name
    seed      the output's adjoint; needed unless the output is one number
    order     number the steps by "depth", as the paper does, or in the order of "execution"
    share     merge subexpressions that repeat
    names     "paper" (v₋₁, v₀, v₁, ...), "from1" (v₁, v₂, ...) or "own" (your names alone)
    adjoints  write them with a "bar" (v̄) or as a "partial" (∂y/∂v)
    """
    options = Options(order, share, names, adjoints)
    with recording_conditions():
        recording, runnable = _measured(front_end(f, at), seed)
        data = assemble(recording, options)
        del recording  # before the garbage collector is back, and would search it
    return Trace(data, Replay(data, runnable, options) if runnable else None)


def _measured(source: Recorder | Runnable, seed: Any) -> tuple[Recording, Runnable | None]:
    """A function of its own, so that PyTorch's graph is freed before the trace is built."""
    if isinstance(source, Recorder):
        return source.finish(seed), None
    with source.recorded() as recorder:
        return recorder.finish(seed), source


def front_end(f: Any, at: Any) -> Recorder | Runnable:
    """A recorder that has seen the forward pass, or where code must be observed, the program to run."""
    if isinstance(f, str):
        if not isinstance(at, Mapping | None):
            raise ExprgradError('A formula takes its values by name, as in at={"x1": 2, "x2": 5}.')
        return record_formula(parse(f, at or {}), at or {})
    parts = f.values() if isinstance(f, Mapping) else f if isinstance(f, list | tuple) else [f]
    if parts and all(isinstance(part, Node) for part in parts):
        expression = Expression(f, at)
        return expression.record() if expression.is_plain else expression.runnable()
    if isinstance(f, nn.Module):
        return runnable_module(f, at)
    if callable(f) and not isinstance(f, type):
        return runnable_function(f, at)
    hint = " A tensor is a finished result: pass the function that computes it." if hasattr(f, "grad_fn") else ""
    raise ExprgradError(
        f"Only a formula, nodes, a function or an nn.Module can be traced, not {reprlib.repr(f)}.{hint}"
    )
