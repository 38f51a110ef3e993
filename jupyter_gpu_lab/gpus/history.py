"""Readings over time, in bounded space: neighbouring rows merge, and keep their peaks."""

from typing import Any

MAX_ROWS = 2048
GPU_COLUMNS = ("utilisation", "memory", "temperature", "power")
IDLE_PERCENT = 5

Values = list[float | None]
Row = dict[str, Any]  # its last "time", its number of "samples", and each column's "mean" and "max"


def columns_of(sample: dict[str, Any]) -> Values:
    """The node's cores and memory, then GPU_COLUMNS for each GPU."""
    return [sample["cpu"], sample["ram"], *(gpu[c] for gpu in sample["gpus"] for c in GPU_COLUMNS)]


def merge(older: Row | None, newer: Row) -> Row:
    if older is None:
        return newer
    share = newer["samples"] / (samples := older["samples"] + newer["samples"])
    means, peaks = (zip(older[key], newer[key], strict=True) for key in ("mean", "max"))
    return {
        "time": newer["time"],
        "samples": samples,
        "mean": [b if a is None else a if b is None else a + (b - a) * share for a, b in means],
        "max": [b if a is None or (b is not None and b > a) else a for a, b in peaks],
    }


def halved(rows: list[Row]) -> list[Row]:
    pairs = [merge(a, b) for a, b in zip(rows[::2], rows[1::2], strict=False)]
    return pairs + rows[2 * len(pairs) :]


class History:
    def __init__(self, limit: int = MAX_ROWS) -> None:
        self.rows: list[Row] = []
        self.open: Row | None = None  # the row being filled
        self.total: Row | None = None
        self.joules: float | None = None
        self.busy_at: float | None = None  # when a GPU last did any work, or the first sample
        self._limit, self._width = limit, 1

    def add(self, sample: dict[str, Any]) -> None:
        values, now = columns_of(sample), sample["time"]
        watts = [gpu["power"] for gpu in sample["gpus"] if gpu["power"] is not None]
        if watts and self.total:
            self.joules = (self.joules or 0) + sum(watts) * max(now - self.total["time"], 0)
        rates = [gpu["utilisation"] for gpu in sample["gpus"]]
        # A GPU that gives no reading may be working.
        if self.busy_at is None or any(rate is None or rate >= IDLE_PERCENT for rate in rates):
            self.busy_at = now
        row = {"time": now, "samples": 1, "mean": values, "max": values}
        self.total, self.open = merge(self.total, row), merge(self.open, row)
        if self.open["samples"] >= self._width:
            self.rows.append(self.open)
            self.open = None
        if len(self.rows) >= self._limit:
            self.rows, self._width = halved(self.rows), self._width * 2
