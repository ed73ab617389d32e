"""The latest step as a table of calls."""

import math
from typing import Any

from exprgrad.views.tables.grid import Column, Grid, Panel, Row
from exprgrad.views.tables.table import Table
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, CallInfo
from exprgrad.watching.recording.records import QUANTITIES

WORDS = {
    "output": "output",
    "output_grad": "output gradient",
    "input_grad": "input gradient",
    "param_grad": "parameter gradient",
    "update_ratio": "update ÷ weight",
}


OF_WEIGHTS = ("param_grad", "update_ratio")


def spelled(norm: float | None, digits: int = 2) -> str | None:
    """Always with an exponent, so that a column of these can be scanned for size."""
    if norm is None:
        return None
    if not math.isfinite(norm):
        return "NaN" if math.isnan(norm) else "inf"
    return f"{norm:.{digits}e}" if norm else "0"


def quantities_of(log: Log) -> list[str]:
    recorded = [quantity for quantity in QUANTITIES if quantity in log.settings.quantities]
    return recorded + ["update_ratio"] * (log.summaries[-1].change is not None)


def norm_of(log: Log, by_call: ByCall, call: CallInfo, quantity: str) -> float | None:
    if quantity not in OF_WEIGHTS:
        return by_call.norm(call, quantity)
    if call.call:
        return None  # a parameter's gradient is summed over the calls, so it stands once, beside the first
    names, change = log.parameters_within.get(call.layer, ()), by_call.summary.change
    return by_call.parameter_norm(names) if quantity == "param_grad" else change and change.ratio(names)


def when(log: Log, step: int) -> str:
    return f"at step {step:,}" + (f", over {log.ranks} ranks" if log.ranks > 1 else "")


def table(log: Log, digits: int) -> Table:
    by_call = ByCall(log.summaries[-1])
    summary, quantities = by_call.summary, quantities_of(log)
    title, notes = f"Norms {when(log, by_call.summary.step)}, in execution order", list(log.notes)
    if summary.change is not None:
        passes = f" of {summary.passes} backward passes" * (summary.passes > 1)
        norms_said = spelled(summary.grad_norm, digits), spelled(summary.change.clipped_norm, digits)
        notes.insert(0, f"The whole gradient{passes} had a norm of {norms_said[0]}, and {norms_said[1]} at the step.")
    has_units = bool(by_call.summary.units)
    records, rows = [], []
    for call in by_call.calls:
        norms = {quantity: norm_of(log, by_call, call, quantity) for quantity in quantities}
        units = by_call.units(call)
        record: dict[str, Any] = {"layer": call.layer, "call": call.call, "type": call.kind, **norms}
        cells = [by_call.label(call), call.kind, *(spelled(norm, digits) for norm in norms.values())]
        if has_units:
            record["dead"] = units and units.dead / units.total
            cells.append(units and f"{units.dead}/{units.total}")
        records.append(record)
        rows.append(Row(cells, bold=() if call.innermost else (0,)))
    columns = [Column("layer"), Column("type", optional=True)]
    for quantity in quantities:
        tone = "value" if quantity in ("output", "update_ratio") else "adjoint"
        columns.append(
            Column(WORDS[quantity] if quantity == "update_ratio" else quantity.replace("_", " "), "right", tone=tone)
        )
    columns += [Column("dead units", "right", optional=True)] * has_units
    grid = Grid(title, [Panel("", columns)], [rows], notes)
    return Table(lambda: grid, lambda: records, lambda: {"title": title, "notes": notes})
