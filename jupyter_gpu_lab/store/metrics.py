"""A node's readings in a job folder: the latest as a snapshot, and the history as lines."""

import json
import os
import re
from typing import Any

from ..debug import suppress
from .files import open_private, read_cache, write_file
from .folder import Attempt


def _line(row: dict[str, Any]) -> bytes:
    means = [value and round(value, 1) for value in row["mean"]]
    return json.dumps(row | {"mean": means}, separators=(",", ":")).encode() + b"\n"


class MetricsWriter:
    def __init__(self, attempt: Attempt, node: int) -> None:
        self._attempt, self._node, self._written = attempt, node, 0
        self._history = attempt.path / f"history-{node}.jsonl"

    def write(self, latest: dict[str, Any], rows: list[dict[str, Any]]) -> None:
        if len(rows) < self._written:  # it has been thinned
            write_file(self._history, map(_line, rows))
        elif new := rows[self._written :]:
            with open(open_private(self._history, os.O_WRONLY | os.O_APPEND), "ab") as file:
                file.writelines(map(_line, new))
        self._written = len(rows)
        self._attempt.write(f"latest-{self._node}", latest)


def latest_readings(attempt: Attempt) -> dict[int, dict[str, Any]]:
    """By the node's number in the job. A damaged file is left out."""
    matches = filter(None, (re.fullmatch(r"latest-(\d+)\.json", n) for n in attempt.names()))
    read = attempt.pack.read_bytes
    found = {int(match[1]): read_cache(attempt.path / match[0], read) for match in matches}
    return {node: found[node] for node in sorted(found) if found[node] and "total" in found[node]}


def history_rows(attempt: Attempt, node: int) -> list[dict[str, Any]]:
    rows = []
    with suppress(FileNotFoundError), attempt.file(f"history-{node}.jsonl").open() as file:
        for line in file:
            with suppress(ValueError):  # torn
                rows.append(json.loads(line))
    return rows
