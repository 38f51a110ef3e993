"""How far an assignment's grading is. Its command writes this, and the class page reads it.

It lies beside the course file, where the hub's account can read it. So may others, and it holds
only counts.
"""

import json
import os
import time
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ..debug import suppress
from ..store.files import names_in, write_json

FORMAT = 1
_FOLDER = ".grading"  # hidden, so that the catalogue does not take a write for an edit
_RENEW_SECONDS = 30
_STALE_SECONDS = 300
_MOST_SHOWN = 10


@dataclass(frozen=True)
class Progress:
    total: int
    graded: int
    with_notes: int  # of those graded
    sent: int  # to the queue, and not yet merged
    running: int  # of those sent
    is_followed: bool  # the command is still there

    def __str__(self) -> str:
        parts = [f"{self.graded:,} of {self.total:,} graded"]
        if self.with_notes:
            parts[0] += f" ({self.with_notes:,} with problems)"
        if self.is_followed and self.sent:
            running = min(self.running, self.sent)
            parts += [f"{running:,} running", f"{self.sent - running:,} queued"]
        text = ", ".join(parts) + "."
        if self.graded < self.total and not self.is_followed:
            text += " Run the command again for the rest."
        return text


class ProgressFile:
    def __init__(self, course_folder: Path, course: str, assignment: str) -> None:
        self.path = course_folder / _FOLDER / f"{course}+{assignment}.json"  # neither name has a +
        self._last: Progress | None = None
        self._due = 0.0

    def write(self, progress: Progress) -> bool:
        """Returns whether it could. Grading does not depend on it."""
        if progress == self._last and time.monotonic() < self._due:
            return True
        self._last, self._due = progress, time.monotonic() + _RENEW_SECONDS
        with suppress(OSError):
            if not self.path.parent.is_dir():
                self.path.parent.mkdir()
                self.path.parent.chmod(self.path.parent.parent.stat().st_mode | 0o055)
            write_json(self.path, {"format": FORMAT, "time": time.time()} | asdict(progress))
            self.path.chmod(0o644)
            return True
        return False


def read_progress(course_folder: Path, course: str) -> dict[str, Progress]:
    """By assignment, newest first. A file that is not what it should be is passed over."""
    found = []
    with suppress(OSError):
        for name in names_in(course_folder / _FOLDER):
            owner, _, assignment = name.removesuffix(".json").partition("+")
            if owner == course and (read := _read(course_folder / _FOLDER / name)):
                found.append((read[0], assignment, read[1]))
    found.sort(key=lambda each: each[:2], reverse=True)
    return {assignment: progress for _, assignment, progress in found[:_MOST_SHOWN]}


def _read(path: Path) -> tuple[float, Progress] | None:
    with suppress(OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            saved = json.loads(file.read(4096))
        if saved["format"] == FORMAT:
            counts = {each.name: int(saved[each.name]) for each in fields(Progress)}
            is_followed = counts.pop("is_followed") and time.time() - saved["time"] < _STALE_SECONDS
            return float(saved["time"]), Progress(**counts, is_followed=bool(is_followed))
    return None
