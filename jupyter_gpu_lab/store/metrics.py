"""A node's readings in a job folder: the latest as a snapshot, and the history as lines."""

import json
import os
import re

from ..debug import suppress
from ..gpus.readings import HistoryRow, NodeReadings
from .files import open_private, read_cache, write_file
from .folder import Attempt

_LATEST = re.compile(r"latest-(\d+)\.json")


def _line(row: HistoryRow) -> bytes:
    means = [None if value is None else round(value, 1) for value in row["mean"]]
    return json.dumps({**row, "mean": means}, separators=(",", ":")).encode() + b"\n"


class MetricsWriter:
    def __init__(self, attempt: Attempt, node: int) -> None:
        self._attempt = attempt
        self._node = node
        self._history = attempt.path / f"history-{node}.jsonl"
        self._written = 0

    def write(self, latest: NodeReadings, rows: list[HistoryRow]) -> None:
        """`rows` is the whole history. Only what is new is added, unless it has been thinned."""
        if len(rows) < self._written:
            write_file(self._history, map(_line, rows))
        elif len(rows) > self._written:
            with open(open_private(self._history, os.O_WRONLY | os.O_APPEND), "ab") as file:
                file.writelines(map(_line, rows[self._written :]))
        self._written = len(rows)
        self._attempt.write(f"latest-{self._node}", latest)


def latest_readings(attempt: Attempt) -> dict[int, NodeReadings]:
    """By the node's number in the job. A damaged file is left out."""
    found = {}
    for name in attempt.names():
        if match := _LATEST.fullmatch(name):
            readings = read_cache(attempt.path / name, attempt.pack.read_bytes)
            if readings and "total" in readings:
                found[int(match[1])] = readings
    return dict(sorted(found.items()))


def history_rows(attempt: Attempt, node: int) -> list[HistoryRow]:
    rows = []
    with suppress(FileNotFoundError), attempt.file(f"history-{node}.jsonl").open() as file:
        for line in file:
            with suppress(ValueError):  # torn
                rows.append(json.loads(line))
    return rows
