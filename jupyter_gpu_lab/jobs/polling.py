"""How often to look at a job. On a file server every look is a call that all its users pay for."""

import time
from collections.abc import Sequence

from ..store import nfs
from ..store.files import names_in
from ..store.folder import JobFolder

_FULL_LOOK_SECONDS = 10  # as often as Slurm's answer changes
_ENDING_SECONDS, _OWN_DISK_SECONDS = 1, 0.25
_QUICKEST, _SLOWEST = 0.1, 1.0  # pauses on a file server


class Poll:
    """Paces one watcher, and says when the job's status is worth reading again.

    That is when a listing shows a new file, which costs a single call, and otherwise now and then.
    """

    def __init__(self, folder: JobFolder, tasks: Sequence[int]) -> None:
        self._folder, self._tasks = folder, tasks
        self._is_remote = nfs.is_remote(folder.home)
        self._began, self._due, self._next_turn = time.monotonic(), 0.0, 0.0
        self._watched = folder.task(tasks[0]).path  # and once it has begun, its latest attempt
        self._names: set[str] = set()

    def is_due(self) -> bool:
        has_changed = len(self._tasks) == 1 and self._look()
        if not has_changed and time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + self._interval()
        return True

    def _interval(self) -> float:
        if not self._is_remote:
            return _OWN_DISK_SECONDS
        if len(self._tasks) > 1:
            return min(1 + len(self._tasks) / 10, 30)
        return _ENDING_SECONDS if "end.json" in self._names else _FULL_LOOK_SECONDS

    def _look(self) -> bool:
        """Whether there are new files."""
        task, before = self._folder.task(self._tasks[0]), (self._watched, self._names)
        if self._watched == task.path or time.monotonic() >= self._due:
            numbers = [int(name) for name in names_in(task.path) if name.isdecimal()]
            self._watched = task.attempt(max(numbers)).path if numbers else task.path
        if self._watched != task.path:
            self._names = set(names_in(self._watched))
        if self._watched != before[0]:
            self._began = time.monotonic()  # it has started, and may be short
        return (self._watched, self._names) != before

    def has_paused(self) -> bool:
        """For a watcher that cannot sleep, having other jobs: whether it is this one's turn."""
        if self.is_remote and time.monotonic() < self._next_turn:
            return False
        self._next_turn = time.monotonic() + _SLOWEST
        return True

    def pause(self) -> None:
        """Short at first, for short jobs, and never more than a small part of the time waited."""
        if self.is_remote:
            time.sleep(min(_QUICKEST + self._waited / 8, _SLOWEST))
        else:
            time.sleep(min(0.005 + self._waited / 100, 0.5) + self._count / 2000)
