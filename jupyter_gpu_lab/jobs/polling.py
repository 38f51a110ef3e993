"""How often to look at a job. On a file server every look is a call that all its users pay for."""

import time
from collections.abc import Sequence

from ..store import nfs
from ..store.files import names_in
from ..store.folder import JobFolder

_QUICKEST, _SLOWEST = 0.1, 1.2  # pauses on a file server
_LONG_SECONDS = 15  # from then on, its end may be seen a pause later
_FULL_LOOK_SECONDS = 15
_ENDING_SECONDS, _OWN_DISK_SECONDS = 1, 0.25


class Poll:
    """Paces one watcher, and says when the job's status is worth reading again.

    That is when a listing shows a new file, which costs a single call, and otherwise now and then.
    """

    def __init__(self, folder: JobFolder, tasks: Sequence[int]) -> None:
        self._task, self._count = folder.task(tasks[0]), len(tasks)
        self._is_remote = nfs.is_remote(folder.home)
        self._began = time.monotonic()
        self._due = self._next_listing = self._next_turn = 0.0
        self._watched = self._task.path  # and once it has begun, its latest attempt
        self._names: set[str] = set()

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._began

    def is_due(self) -> bool:
        is_time = time.monotonic() >= self._due
        may_list = self._count == 1 and (is_time or time.monotonic() >= self._next_listing)
        has_news = may_list and self._has_new_files(may_have_requeued=is_time)
        if has_news or is_time:
            self._due = time.monotonic() + self._interval()
        return has_news or is_time

    def _interval(self) -> float:
        """The seconds until the status is read again, even if no new file shows."""
        if not self._is_remote:
            return _OWN_DISK_SECONDS
        if self._count > 1:
            return min(1 + self._count / 10, 30)
        if "end.json" in self._names:  # the scheduler has yet to say how it ended
            return _ENDING_SECONDS
        return min(3 + self._waited, _FULL_LOOK_SECONDS)

    def _has_new_files(self, may_have_requeued: bool) -> bool:
        """List the latest attempt, and the task's folder too if a new attempt may have begun."""
        task = self._task
        watched_before, names_before = self._watched, self._names
        if self._watched == task.path or may_have_requeued:
            self._names = set(names_in(task.path))
            attempt = task.latest_among(self._names)
            self._watched = attempt.path if attempt else task.path
        if self._watched != task.path:
            self._names = set(names_in(self._watched))
        if self._watched != watched_before:
            self._began = time.monotonic()  # it has started, and may be short
        if self._is_remote and self._waited > _LONG_SECONDS:
            self._next_listing = time.monotonic() + 1.5 * _SLOWEST
        return self._watched != watched_before or self._names != names_before

    def has_paused(self) -> bool:
        """For a watcher that cannot sleep, having other jobs: whether it is this one's turn."""
        if self._is_remote and time.monotonic() < self._next_turn:
            return False
        self._next_turn = time.monotonic() + _SLOWEST
        return True

    def pause(self) -> None:
        """Short at first, for short jobs, and never more than a small part of the time waited."""
        if self._is_remote:
            time.sleep(min(_QUICKEST + self._waited / 8, _SLOWEST))
        else:
            time.sleep(min(0.005 + self._waited / 100, 0.5) + self._count / 2000)
