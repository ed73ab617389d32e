"""Gradient flow, the same over time, and histograms."""

import math
import textwrap
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from exprgrad.core.errors import ExprgradError, listed
from exprgrad.views import theme
from exprgrad.views.figures.plots import Plot, as_label, new_plot
from exprgrad.watching.diagnosis.chains import chains, judged_chains
from exprgrad.watching.diagnosis.mistakes import cut_off
from exprgrad.watching.diagnosis.stretches import stretches
from exprgrad.watching.passes.log import Log
from exprgrad.watching.passes.summary import ByCall, CallInfo, CallKey, TensorKey
from exprgrad.watching.reports.groups import Grain
from exprgrad.watching.reports.labels import short_labels
from exprgrad.watching.reports.quantities import OF_FLOW, OF_WEIGHTS, WORDS, is_gradient, norm_of, when
from exprgrad.watching.tensors.histogram import EDGES, PER_DECADE, Histogram

MOST_ROWS = 40  # in a plot that is not grouped by default
_MOST_LABELS = 64
_MOST_HISTOGRAMS = 24


def _colour(quantity: str) -> str:
    return theme.ADJOINT if is_gradient(quantity) else theme.VALUE


def _measure(quantity: str) -> str:
    return f"{WORDS[quantity]}, as norms" if quantity == "update_ratio" else f"norm of the {WORDS[quantity]}"


def _subject(quantity: str) -> str:
    return {"output": "Activations", "update_ratio": "Updates"}.get(quantity, "Gradient flow")


def _room_for(labels: Sequence[str]) -> float:
    """The inches by which long labels widen a plot."""
    return 0.07 * max(max(map(len, labels)) - 24, 0)


def _spread(count: int, most: int) -> list[int]:
    """At most `most` positions, evenly spaced from the first to the last."""
    return sorted({round(at) for at in np.linspace(0, count - 1, min(count, most))})


def _height(rows: int) -> float:
    return max(1.5 + 0.2 * min(rows, _MOST_LABELS), 2.8)


def _name_rows(axes: Any, labels: Sequence[str]) -> None:
    """One row for each call, the first at the top, as in the table."""
    shown = range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS))
    axes.set_yticks(shown, [as_label(labels[at]) for at in shown], fontsize=9)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0, labelcolor=theme.INK)
    axes.set_ylabel("layers, in execution order", color=theme.MUTED)


def _decades(values: np.ndarray, at_least: int) -> tuple[float, float]:
    """Limits at powers of ten. A healthy network must not be magnified until it looks steep."""
    usable = values[np.isfinite(values) & (values > 0)]
    low, high = (math.log10(usable.min()), math.log10(usable.max())) if usable.size else (0, 0)
    slack = max(at_least - (high - low), 0.1) / 2
    return 10.0 ** max(math.floor(low - slack), -307), 10.0 ** min(math.ceil(high + slack), 307)


def _nothing_to_plot(log: Log, quantity: str) -> ExprgradError:
    return ExprgradError(" ".join([f"No layer has a recorded {WORDS[quantity]} to plot.", *log.notes]))


def _drawn_calls(log: Log, by_call: ByCall, quantity: str) -> list[CallInfo]:
    calls = by_call.flow
    if quantity in OF_WEIGHTS:
        calls = [call for call in calls if norm_of(log, by_call, call, quantity) is not None]
    if not calls:
        raise _nothing_to_plot(log, quantity)
    return calls


def _rows_of(by_call: ByCall, rows: dict[CallKey, int]) -> dict[CallKey, float]:
    """Where each call's output lies: a block's is just below the last call inside it."""
    places, latest = {}, -1
    for call in by_call.finishing_order:
        latest = rows.get(call.key, latest)
        places[call.key] = latest if call.key in rows else latest + 0.5
    return places


def _draw_chains(axes: Any, log: Log, by_call: ByCall, calls: list[CallInfo], quantity: str) -> None:
    """Lines follow the data, so neighbouring rows that do not feed each other are not joined."""
    places = _rows_of(by_call, {call.key: at for at, call in enumerate(calls)})
    drawn = [chain for chain in chains(log, by_call, quantity) if chain.is_unbroken]
    has_branches = any(chain.role == "branch" for chain in drawn)
    labelled = set()
    for chain in (chain for chain in drawn if len(chain.points) > 1):
        line: list[tuple[float, float]] = []
        for call, norm in chain.points:
            # A branch that parts again is not drawn across the rows between.
            if line and chain.role == "branch" and places[call.key] - line[-1][1] > 1.5:
                line.append((math.nan, math.nan))
            line.append((norm if 0 < norm < math.inf else math.nan, places[call.key]))
        style = {"linewidth": 1.2 + 0.6 * has_branches} if chain.role == "trunk" else {"linewidth": 0.9, "alpha": 0.4}
        label = f"along {'the trunk' if chain.role == 'trunk' else 'a branch'}"
        label = label if has_branches and chain.role not in labelled else ""
        axes.plot(*zip(*line, strict=True), color=_colour(quantity), label=label, **style)
        labelled.add(chain.role)


def _shade_stretches(axes: Any, grain: Grain, calls: list[CallInfo], quantity: str) -> None:
    whole, rows = ByCall(grain.whole.summaries[-1]), {call.key: at for at, call in enumerate(calls)}
    if grain.grouping is not None:
        rows = {key: rows[row] for key, row in grain.grouping.row_of.items()}
    places = _rows_of(whole, rows)
    for stretch in stretches(grain.whole, whole, judged_chains(grain.whole, whole, quantity), quantity):
        top, bottom = int(places[stretch.first.key]), int(places[stretch.last.key])
        is_vanishing = stretch.kind == "vanishing"
        colour = theme.VALUE if is_vanishing else theme.ALARM
        axes.axhspan(top - 0.5, bottom + 0.5, color=colour, alpha=0.07, linewidth=0)
        side = (0.98, "right") if is_vanishing else (0.02, "left")
        axes.text(side[0], top, stretch.kind, transform=axes.get_yaxis_transform(), ha=side[1], va="top", color=colour)


def _warn_below(axes: Any, log: Log, *, of_nan: bool) -> None:
    """A layer that is cut off may have no row, and without a word the rest would pass for a healthy model."""
    said = []
    if names := cut_off(log):
        said.append(f"No gradient reached {listed(names, most=3)}.")
    if of_nan and log.first_fault is not None:
        said.append(f"The first NaN or infinity came at step {log.first_fault.step:,}.")
    if said:
        text = as_label(textwrap.fill(" ".join(said), 56))
        below = {"xycoords": axes.xaxis.label, "textcoords": "offset points", "ha": "center", "va": "top"}
        axes.annotate(text, (0.5, 0), (0, -5), color=theme.ALARM, **below)


def flow(grain: Grain, quantity: str) -> Plot:
    log = grain.log
    by_call = ByCall(log.summaries[-1])
    calls = _drawn_calls(log, by_call, quantity)
    found = [norm_of(log, by_call, call, quantity) for call in calls]
    norms = np.array([norm if norm and math.isfinite(norm) else math.nan for norm in found])
    labels = short_labels([by_call.label(call) for call in calls])
    with new_plot(7 + _room_for(labels), _height(len(calls))) as plot:
        axes = plot.figure.subplots()
        axes.set_xscale("log")
        axes.set_xlim(*_decades(norms, at_least=3))
        size = 4.5 if len(calls) <= 60 else 2.5
        axes.plot(norms, range(len(calls)), "o", color=_colour(quantity), markersize=size)
        if quantity in OF_WEIGHTS:
            axes.grid(axis="y")
        elif not np.isnan(norms).all():
            _draw_chains(axes, log, by_call, calls, quantity)
        across = axes.get_yaxis_transform()
        # A log scale has no place for these, so they stand at the edges under their own names.
        for label, edge, marker, colour, matches in (
            ("exactly 0", 0.015, "<", theme.INK, lambda norm: norm == 0),
            ("no gradient", 0.015, "x", theme.MUTED, lambda norm: norm is None),
            ("NaN or infinite", 0.985, "X", theme.ALARM, lambda norm: not math.isfinite(norm or 0)),
        ):
            if rows := [at for at, norm in enumerate(found) if matches(norm)]:
                axes.plot([edge] * len(rows), rows, marker, color=colour, transform=across, label=label)
        if quantity in OF_FLOW:
            _shade_stretches(axes, grain, calls, quantity)
        if axes.get_legend_handles_labels()[0]:
            plot.figure.legend(loc="outside lower center", ncols=3)
        _name_rows(axes, labels)
        axes.grid(axis="x")
        if np.isnan(norms).all():  # a scale would give the marks at its edges a size
            axes.set_xticks([])
            axes.minorticks_off()
        axes.set_xlabel(_measure(quantity))
        _warn_below(axes, log, of_nan=True)
        axes.set_title(f"{_subject(quantity)} {when(log, by_call.summary.step)}", loc="left")
    return plot


def heatmap(log: Log, quantity: str) -> Plot:
    passes = [ByCall(summary) for summary in log.summaries]
    longest = max(passes[::-1], key=lambda by_call: (len(by_call.flow), by_call.summary.change is not None))
    _drawn_calls(log, longest, quantity)
    rows = {
        call.key: by_call.label(call)
        for by_call in [longest, *passes]
        for call in by_call.flow
        if quantity not in OF_WEIGHTS or norm_of(log, by_call, call, quantity) is not None
    }
    rows.update((call.key, longest.label(call)) for call in longest.flow if call.key in rows)
    position = {key: at for at, key in enumerate(rows)}
    norms = np.full((len(rows), len(passes)), -1.0)  # where there is no gradient
    for column, by_call in enumerate(passes):
        for call in by_call.flow:
            if (norm := norm_of(log, by_call, call, quantity)) is not None:
                norms[position[call.key], column] = norm
    steps = np.array([by_call.summary.step for by_call in passes])
    half = log.settings.every / 2
    columns = np.concatenate([[steps[0] - half], (steps[1:] + steps[:-1]) / 2, [steps[-1] + half]])
    lines = np.arange(len(rows) + 1) - 0.5
    labels = short_labels(list(rows.values()))
    with new_plot(7.5 + _room_for(labels), _height(len(rows))) as plot:
        from matplotlib.colors import ListedColormap, LogNorm
        from matplotlib.patches import Patch
        from matplotlib.ticker import MaxNLocator

        axes = plot.figure.subplots()
        usable = np.ma.masked_where(~(np.isfinite(norms) & (norms > 0)), norms)
        scale = LogNorm(*_decades(norms, at_least=3))
        mesh = axes.pcolormesh(columns, lines, usable, norm=scale, cmap="viridis", rasterized=True)
        plot.figure.colorbar(mesh, label=_measure(quantity), aspect=30).outline.set_visible(False)
        keys = []
        for label, colour, cells in (
            ("exactly 0", "black", norms == 0),
            ("no step, or zero weights" if quantity == "update_ratio" else "no gradient", theme.HAIRLINE, norms == -1),
            ("NaN or infinite", theme.ALARM, ~np.isfinite(norms)),
        ):
            if cells.any():
                marked = np.ma.masked_where(~cells, np.ones_like(norms))
                axes.pcolormesh(columns, lines, marked, cmap=ListedColormap([colour]), rasterized=True)
                keys.append(Patch(color=colour, label=label))
        if keys:
            plot.figure.legend(handles=keys, loc="outside lower center", ncols=3)
        _name_rows(axes, labels)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.set_xlabel("step")
        _warn_below(axes, log, of_nan=False)
        axes.set_title(f"{_subject(quantity)} over time", loc="left")
    return plot


def histograms(log: Log, found: dict[TensorKey, Histogram], quantity: str) -> Plot:
    by_call = ByCall(log.summaries[-1])
    if quantity == "param_grad":
        rows = [(site.parameter_name, counts) for site, counts in found.items() if site.call is None]
    else:
        parts = {c: [found[r.site] for r in by_call.readings(c, quantity) if r.site in found] for c in by_call.flow}
        rows = [(by_call.label(call), reduce(add, counts)) for call, counts in parts.items() if counts]
    rows = [(label, counts) for label, counts in rows if counts.counts.any()]
    if not rows:
        raise _nothing_to_plot(log, quantity)
    total, rows = len(rows), [rows[at] for at in _spread(len(rows), _MOST_HISTOGRAMS)]
    joined = PER_DECADE // 5
    edges = EDGES[::joined]
    sizes = np.array([counts.sizes.reshape(-1, joined).sum(axis=1) for _, counts in rows])
    shares = sizes / np.maximum(sizes.max(axis=1, keepdims=True), 1)
    visible = (shares > 0.01).any(axis=0)
    labels = short_labels([label for label, _ in rows])
    with new_plot(7 + _room_for(labels), 1.5 + 0.32 * max(len(rows), 4)) as plot:
        axes = plot.figure.subplots()
        axes.set_xscale("log")
        axes.set_xlim(*_decades(np.concatenate([edges[:-1][visible], edges[1:][visible]]), at_least=2))
        for at, ((_, counts), share) in enumerate(zip(rows, shares, strict=True)):
            floor = at + 0.4
            axes.stairs(floor - 0.85 * share, edges, baseline=floor, fill=True, color=_colour(quantity), alpha=0.8)
            axes.axhline(floor, color=theme.HAIRLINE, linewidth=0.6)
            aside = [
                f"{_percent(count, int(counts.counts.sum()))} {what}"
                for count, what in ((counts.zeros, "zero"), (counts.not_finite, "not finite"))
                if count
            ]
            beside: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center", "fontsize": 8.5}
            axes.text(1.015, at, ", ".join(aside), color=theme.MUTED, **beside)
        _name_rows(axes, labels)
        axes.grid(axis="x")
        axes.set_xlabel(f"absolute value of each element of the {WORDS[quantity]}")
        some = f" ({len(rows)} of {total})" if total > len(rows) else ""
        axes.set_title(f"Histograms {when(log, by_call.summary.step)}{some}", loc="left")
    return plot


def _percent(part: int, whole: int) -> str:
    share = 100 * part / whole
    return "<1%" if share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"
