"""The history as tidy rows."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import FilePath, format_of, write_file
from exprgrad.views.formats.data import as_csv, as_json
from exprgrad.watching.passes.summary import Summary

HistoryRow = dict[str, Any]


def _rows(summary: Summary) -> Iterator[HistoryRow]:
    for site, size, norm, moments, units in summary.readings():
        row = {"step": summary.step, **site._asdict(), "size": size, "norm": norm}
        row["rms"] = norm / math.sqrt(size) if size else 0.0
        if moments is not None:
            row.update(zip(("mean", "std", "min", "max"), moments, strict=True))
        row["dead"] = None if units is None else units.dead / units.total
        yield row


class History(Sequence[HistoryRow]):
    """One dict for each tensor in each recorded pass, oldest first. Later passes do not change it."""

    def __init__(self, summaries: Iterable[Summary], dropped: int) -> None:
        self._summaries = list(summaries)
        self._starts = [0, *accumulate(len(summary.sites) for summary in self._summaries)]
        self.dropped = dropped

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[HistoryRow]:
        return (row for summary in self._summaries for row in _rows(summary))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        at = range(len(self))[index]
        which = bisect_right(self._starts, at) - 1
        return list(_rows(self._summaries[which]))[at - self._starts[which]]

    def __repr__(self) -> str:
        dropped = f", after {self.dropped:,} that history= dropped" if self.dropped else ""
        return f"<History of {len(self):,} rows from {len(self._summaries):,} passes{dropped}>"

    def save(self, path: FilePath) -> None:
        """Write the rows as .csv or .json."""
        is_csv = format_of(path, {".csv": "csv", ".json": "json"}, "a history") == "csv"
        about = {"title": "History", "dropped": self.dropped}
        write_file(path, as_csv(self) if is_csv else as_json(self, about) + "\n")

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError:
            raise ExprgradError("to_pandas() needs pandas. Run `pip install pandas`, or save() a CSV.") from None
        frame = pandas.DataFrame(list(self))
        return frame.astype({"call": "Int64", "dead": float}) if len(frame) else frame
