"""The latest pass as a table of calls."""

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
}


def spelled(norm: float | None, digits: int = 2) -> str | None:
    """Always with an exponent, so that a column of these can be scanned for size."""
    if norm is None:
        return None
    if not math.isfinite(norm):
        return "NaN" if math.isnan(norm) else "inf"
    return f"{norm:.{digits}e}" if norm else "0"


def norm_of(log: Log, by_call: ByCall, call: CallInfo, quantity: str) -> float | None:
    if quantity != "param_grad":
        return by_call.norm(call, quantity)
    # A parameter's gradient is summed over the calls, so it stands once, beside the first.
    return None if call.call else by_call.parameter_norm(log.parameters_within.get(call.layer, ()))


def when(log: Log, step: int) -> str:
    return f"at step {step:,}" + (f", over {log.ranks} ranks" if log.ranks > 1 else "")


def table(log: Log, digits: int) -> Table:
    by_call = ByCall(log.summaries[-1])
    quantities = [quantity for quantity in QUANTITIES if quantity in log.settings.quantities]
    title, notes = f"Norms {when(log, by_call.summary.step)}, in execution order", list(log.notes)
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
        tone = "value" if quantity == "output" else "adjoint"
        columns.append(Column(quantity.replace("_", " "), "right", tone=tone))
    columns += [Column("dead units", "right", optional=True)] * has_units
    grid = Grid(title, [Panel("", columns)], [rows], notes)
    return Table(lambda: grid, lambda: records, lambda: {"title": title, "notes": notes})
