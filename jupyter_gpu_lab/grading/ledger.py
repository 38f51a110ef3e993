"""What has been graded, and what is in the queue. It lies beside the gradebook, with its lock."""

import os
from pathlib import Path
from typing import NotRequired, TypedDict

from ..debug import suppress
from ..errors import JobError
from ..schedulers import locks
from .batch import read_stored, store

FOLDER = ".gpulab-grading"


class Graded(TypedDict):
    digest: str  # of the submission and the assignment
    notes: list[str]
    feedback: NotRequired[str]  # the digest of the marks that its feedback shows


class Sent(TypedDict):
    digest: str
    batch: str  # its folder's name
    task: int
    job: NotRequired[str]  # unless the command was killed as it submitted


class Ledger:
    """Holding one makes this process the only writer of an assignment's marks."""

    def __init__(self, root: Path, assignment: str, is_shared: bool = False) -> None:
        self._path = root / FOLDER / f"{assignment}.json"
        self._mode = 0o660 if is_shared else 0o600
        lock = self._path.with_suffix(".lock")
        self._lock = locks.take(lock)
        if self._lock is None:
            raise JobError(f"{assignment} is being graded by another command. Wait for that one.")
        if is_shared:
            with suppress(PermissionError):  # another instructor made them
                os.chmod(self._path.parent, 0o2770)
                os.chmod(lock, self._mode)
        saved = read_stored(self._path) or {}
        self.graded: dict[str, Graded] = saved.get("graded", {})
        self.sent: dict[str, Sent] = saved.get("sent", {})

    def save(self) -> None:
        store(self._path, {"graded": self.graded, "sent": self.sent})
        self._path.chmod(self._mode)
