"""The latest pass as TensorBoard scalars and histograms."""

import io
import math
import os
import socket
import time
from pathlib import Path
from typing import Any

import numpy as np

from exprgrad.core.errors import ExprgradError, import_extra
from exprgrad.core.files import as_path
from exprgrad.watching.passes.summary import ByCall, Reading, Summary, TensorKey
from exprgrad.watching.reports.quantities import totals
from exprgrad.watching.tensors.histogram import EDGES, Histogram

# The upper edge of each bin from negative to positive. Zero has a bin of no width.
_UPPER_EDGES = np.concatenate([-EDGES[-2::-1], [0.0], EDGES[1:]])

# TensorBoard drops steps if a folder gets many files within a second, so this process writes one to each.
_files: dict[tuple[Path, int], Path] = {}


class _Events:
    """As much of a SummaryWriter as is needed here. It holds no file open and starts no thread."""

    def __init__(self, folder: Path) -> None:
        name = f"events.out.tfevents.{int(time.time()):010d}.{socket.gethostname()}.{os.getpid()}.exprgrad"
        self._path = _files.setdefault((folder.resolve(), os.getpid()), folder.resolve() / name)
        self._summaries: list[tuple[Any, int]] = []

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        from torch.utils.tensorboard.summary import scalar

        self._summaries.append((scalar(tag, value), step))

    def add_histogram_raw(self, tag: str, global_step: int, **fields: Any) -> None:
        from torch.utils.tensorboard.summary import histogram_raw

        self._summaries.append((histogram_raw(tag, **fields), global_step))

    def flush(self) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, records = time.time(), io.BytesIO()
        events = [] if self._path.exists() else [Event(wall_time=now, file_version="brain.Event:2")]
        for event in events + [Event(wall_time=now, step=step, summary=summary) for summary, step in self._summaries]:
            RecordWriter(records).write(event.SerializeToString())
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.write(records.getvalue())


def write(target: Any, summary: Summary, histograms: dict[TensorKey, Histogram], step: int) -> None:
    if hasattr(target, "add_histogram_raw"):
        _write(target, summary, histograms, step)
        return
    if not isinstance(target, str | os.PathLike):
        raise ExprgradError(f"tensorboard() takes a SummaryWriter or a folder, not a {type(target).__name__}.")
    import_extra("tensorboard", "tensorboard", "Writing for TensorBoard")
    try:
        _write(_Events(as_path(target)), summary, histograms, step)
    except OSError as error:
        raise ExprgradError(f"Cannot write to '{target}': {error.strerror}. Choose another folder.") from None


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
    if (change := summary.change) is not None:
        ratios = {f"update_ratio/{name}": change.ratio([name]) for name in change.positions}
        for tag, value in (totals(summary) | ratios).items():
            if value is not None:
                writer.add_scalar(tag, value, step)
    writer.flush()


def _fields(reading: Reading, histogram: Histogram) -> dict[str, Any]:
    filled = np.flatnonzero(histogram.signed)
    # TensorBoard stores upper edges only, so an empty bin before each filled one gives it its lower edge.
    kept = np.union1d(filled, filled[filled > 0] - 1)
    edges, counts = _UPPER_EDGES[kept], histogram.signed[kept]
    if reading.moments is not None and math.isfinite(reading.norm):
        mean, _, least, greatest = reading.moments
        share = counts.sum() / reading.size  # under accumulation the bins are of the step's last pass
        total, squares = mean * reading.size * share, reading.norm * reading.norm * share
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
