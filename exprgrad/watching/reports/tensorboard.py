"""The latest pass as TensorBoard scalars and histograms."""

import math
import os
from typing import Any

import numpy as np

from exprgrad.core.errors import ExprgradError, import_extra
from exprgrad.core.files import as_path
from exprgrad.watching.passes.summary import ByCall, Reading, Summary, TensorKey
from exprgrad.watching.tensors.histogram import EDGES, Histogram

# The upper edge of each bin from negative to positive. Zero has a bin of no width.
_UPPER_EDGES = np.concatenate([-EDGES[-2::-1], [0.0], EDGES[1:]])


def write(target: Any, summary: Summary, histograms: dict[TensorKey, Histogram], step: int) -> None:
    if hasattr(target, "add_histogram_raw"):
        _write(target, summary, histograms, step)
        return
    if not isinstance(target, str | os.PathLike):
        raise ExprgradError(f"tensorboard() takes a SummaryWriter or a folder, not a {type(target).__name__}.")
    import_extra("tensorboard", "tensorboard", "Writing for TensorBoard")
    from torch.utils.tensorboard import SummaryWriter

    try:
        writer = SummaryWriter(os.fspath(as_path(target)))
    except OSError as error:
        raise ExprgradError(f"Cannot write to '{target}': {error.strerror}. Choose another folder.") from None
    with writer:
        _write(writer, summary, histograms, step)


def _write(writer: Any, summary: Summary, histograms: dict[TensorKey, Histogram], step: int) -> None:
    by_call = ByCall(summary)
    labels: dict[Any, str] = {call.key: by_call.label(call) for call in by_call.calls}
    for reading in summary.readings():
        site = reading.site
        part = site.part if (site.quantity, site.part) != ("input_grad", "0") else ""
        name = site.parameter_name if site.call is None else f"{labels[site[:2]]}/{part}".rstrip("/")
        writer.add_scalar(f"{site.quantity}_norm/{name}", reading.norm, step)
        if site in histograms and histograms[site].signed.any():
            fields = _fields(reading, histograms[site])
            writer.add_histogram_raw(f"{site.quantity}/{name}", global_step=step, **fields)
    writer.flush()


def _fields(reading: Reading, histogram: Histogram) -> dict[str, Any]:
    filled = np.flatnonzero(histogram.signed)
    # TensorBoard stores upper edges only, so an empty bin before each filled one gives it its lower edge.
    kept = np.union1d(filled, filled[filled > 0] - 1)
    edges, counts = _UPPER_EDGES[kept], histogram.signed[kept]
    if reading.moments is not None and math.isfinite(reading.norm):
        mean, _, least, greatest = reading.moments
        total, squares = mean * reading.size, reading.norm * reading.norm
    else:  # the finite values, as well as the bins know them
        least, greatest, total, squares = edges[0], edges[-1], edges @ counts, edges**2 @ counts
    return {
        "min": float(least),
        "max": float(greatest),
        "num": int(counts.sum()),
        "sum": float(total),
        "sum_squares": float(squares),
        "bucket_limits": edges.tolist(),
        "bucket_counts": counts.tolist(),
    }
