"""A rank's `curves-RANK.jsonl`, to which its processes append, all from one node.

Each line is a JSON object, with NaN and Infinity as Python writes them:

    {"format": 1}
    {"step": 3, "values": {"loss": 0.5}}    with "counted" if no step was given, and with "run",
                                            a folder, if it was given to a TensorBoard writer
    {"copied": NAME}                        an event file whose scalars are in this log too
    {"events": PATH}                        an event file whose scalars are not
"""

import json
import math
import os
import time
from pathlib import Path
from typing import Any, BinaryIO

from ...errors import StoreError
from ..files import open_private
from .curve import MAX_CURVES, Points

FORMAT = 1
PREFIX, SUFFIX = "curves-", ".jsonl"
WRITTEN_AT_ONCE = 10_000  # points of each curve
_SHORTEST_HOLD, _LONGEST_HOLD = 0.1, 10  # seconds
_HOLDS_PER_AGE = 5000
_SEND_SECONDS = 1
_SEND_BURST = 10  # so that the few points that end an epoch all show before the next

_Point = tuple[int, float, float, bool]  # its place, step and value, and if the step was counted


class _Track:
    """What the writer knows of one curve."""

    def __init__(self) -> None:
        self.count = 0
        self.next_step: float = 0
        self.held: list[_Point] = []  # the lowest, the highest and the last, or none

    def hold(self, point: _Point) -> None:
        if not self.held:
            self.held = [point] * 3
        value, held = point[2], self.held
        if value < held[0][2] or math.isnan(held[0][2]):
            held[0] = point
        if value > held[1][2] or math.isnan(held[1][2]):
            held[1] = point
        held[2] = point


class LogWriter:
    """Writes each point as it comes, so that a killed job loses none, and needs no thread.

    A tight loop must not fill the disk. So after WRITTEN_AT_ONCE points of a curve, only the
    lowest, the highest and the last of each short while are written. That while grows with the run.
    """

    def __init__(self, attempt: Path, rank: int) -> None:
        path = attempt / f"{PREFIX}{rank}{SUFFIX}"
        self._file = open_private(path, os.O_WRONLY | os.O_APPEND)
        self._tracks: dict[tuple[str, str], _Track] = {}
        self._began = time.monotonic()
        self._release_at = self._send_at = 0.0
        self._is_torn = False
        self.is_full = False  # it has left out a curve past MAX_CURVES

    def begin(self) -> None:
        self._write({"format": FORMAT})

    def add(self, step: float | None, values: dict[str, float], run: str = "") -> None:
        """With no step, each curve goes on from its own last one."""
        now, is_counted = time.monotonic(), step is None
        by_step: dict[float, dict[str, float]] = {}
        for name, value in values.items():
            track = self._tracks.get((run, name)) or self._new_track(run, name)
            if track is None:
                continue
            own_step = track.next_step if step is None else step
            track.count, track.next_step = track.count + 1, own_step + 1
            if track.count <= WRITTEN_AT_ONCE:
                by_step.setdefault(own_step, {})[name] = value
            else:
                track.hold((track.count, own_step, value, is_counted))
        for own_step, at_step in by_step.items():
            self._write_point(own_step, at_step, run, is_counted)
        if now >= self._release_at:
            hold = (now - self._began) / _HOLDS_PER_AGE
            self._release_at = now + min(max(hold, _SHORTEST_HOLD), _LONGEST_HOLD)
            self._release()
        if now >= self._send_at:
            self._send_at = max(self._send_at, now - _SEND_BURST * _SEND_SECONDS) + _SEND_SECONDS
            self._send()

    def note(self, **line: str) -> None:
        self._write(line)
        self._send()

    def flush(self) -> None:
        self._release()
        self._send()

    def forget_held(self) -> None:
        """For a forked child, whose parent will write them."""
        for track in self._tracks.values():
            track.held = []

    def _new_track(self, run: str, name: str) -> _Track | None:
        if len(self._tracks) >= MAX_CURVES:
            self.is_full = True
            return None
        return self._tracks.setdefault((run, name), _Track())

    def _release(self) -> None:
        for (run, name), track in list(self._tracks.items()):
            held, track.held = track.held, []
            for _, step, value, is_counted in sorted(set(held)):
                self._write_point(step, {name: value}, run, is_counted)

    def _write_point(self, step: float, values: dict, run: str, is_counted: bool) -> None:
        line: dict[str, Any] = {"step": step, "values": values}
        if run:
            line["run"] = run
        if is_counted:
            line["counted"] = True
        self._write(line)

    def _write(self, line: dict[str, Any]) -> None:
        """A line that a full disk has cut short must not spoil the next."""
        data = b"\n" * self._is_torn + json.dumps(line).encode() + b"\n"
        self._is_torn = os.write(self._file, data) < len(data)

    def _send(self) -> None:
        """NFS sends a file's data when any descriptor of it is closed."""
        os.close(os.dup(self._file))


def read_log(file: BinaryIO, points: Points) -> None:
    """Add the whole lines that are new. A damaged one is left out."""
    file.seek(points.offset)
    for line in file:
        if not line.endswith(b"\n"):  # still being written
            break
        try:
            _take(json.loads(line.decode()), points)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            points.has_holes |= b"\0" in line  # on NFS a file can grow before its data arrives
        points.offset += len(line)


def _take(line: dict[str, Any], points: Points) -> None:
    if "values" in line:
        step, run = float(line["step"]), str(line.get("run", ""))
        for name, value in line["values"].items():
            points.add(run, name, step, float(value), "counted" in line)
    elif "copied" in line:
        points.copied.add(str(line["copied"]))
    elif "events" in line:
        points.event_files.append(str(line["events"]))
    elif line["format"] > FORMAT:
        raise StoreError("Its curves have a newer format. Upgrade jupyter-gpu-lab.")
