"""Readings over time, in bounded space: neighbouring rows merge, and keep their peaks."""

from .idle import IdleClock, rates_of
from .readings import HistoryRow, Sample, columns_of

MAX_ROWS = 2048


def merge(older: HistoryRow | None, newer: HistoryRow) -> HistoryRow:
    if older is None:
        return newer
    samples = older["samples"] + newer["samples"]
    share = newer["samples"] / samples
    return {
        "time": newer["time"],
        "samples": samples,
        "mean": [_mean(a, b, share) for a, b in zip(older["mean"], newer["mean"], strict=True)],
        "max": [_peak(a, b) for a, b in zip(older["max"], newer["max"], strict=True)],
    }


def _mean(older: float | None, newer: float | None, share_of_newer: float) -> float | None:
    if older is None:
        return newer
    if newer is None:
        return older
    return older + (newer - older) * share_of_newer


def _peak(older: float | None, newer: float | None) -> float | None:
    if older is None or (newer is not None and newer > older):
        return newer
    return older


def halved(rows: list[HistoryRow]) -> list[HistoryRow]:
    """Merge the rows in pairs. An odd last one stays as it is."""
    pairs = [merge(a, b) for a, b in zip(rows[::2], rows[1::2], strict=False)]
    return pairs + rows[2 * len(pairs) :]


class History:
    """A row starts as one sample. Whenever the rows reach the limit they are merged in pairs, and
    later rows take twice as many samples, so a job of any length keeps evenly spaced rows."""

    def __init__(self, limit: int = MAX_ROWS) -> None:
        self.rows: list[HistoryRow] = []
        self.open: HistoryRow | None = None  # the row being filled
        self.total: HistoryRow | None = None
        self.joules: float | None = None
        self.idle = IdleClock()
        self._limit = limit
        self._samples_per_row = 1

    def add(self, sample: Sample) -> None:
        self._add_energy(sample)
        self.idle.add(sample["time"], rates_of(sample["gpus"]))
        columns = columns_of(sample)
        row = HistoryRow(time=sample["time"], samples=1, mean=columns, max=columns)
        self.total = merge(self.total, row)
        self.open = merge(self.open, row)
        if self.open["samples"] >= self._samples_per_row:
            self.rows.append(self.open)
            self.open = None
        if len(self.rows) >= self._limit:
            self.rows = halved(self.rows)
            self._samples_per_row *= 2

    def _add_energy(self, sample: Sample) -> None:
        watts = [gpu["power"] for gpu in sample["gpus"] if gpu["power"] is not None]
        if watts and self.total:
            seconds = max(sample["time"] - self.total["time"], 0)
            self.joules = (self.joules or 0) + sum(watts) * seconds
