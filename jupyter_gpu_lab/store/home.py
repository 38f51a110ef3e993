"""A user's collection of jobs."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..debug import suppress
from ..errors import JobNotFoundError, StoreError
from . import blobs, nfs
from .files import make_folder, names_in
from .folder import JobFolder
from .leftovers import collect_leftovers

JOB_ID = re.compile(r"j[0-9a-hjkmnp-tv-z]{11}")
_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"  # none that reads as another
_EPOCH_MS = 1_700_000_000_000
_ABANDONED_AFTER = 86400


def new_job_id() -> str:
    """`j`, then in base 32 the time and 15 random bits: ids sort by age, and are never Slurm's."""
    milliseconds = time.time_ns() // 10**6 - _EPOCH_MS
    number = milliseconds << 15 | int.from_bytes(os.urandom(2)) >> 1
    return "j" + "".join(_DIGITS[number >> shift & 31] for shift in range(50, -1, -5))


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.jobs = path / "jobs"
        self.boards = path / "boards"  # links to the logs that TensorBoard shows
        self.allocations = path / "allocations"  # the ids of those that may still be held
        self.to_remove = path / "to-remove"  # by host: deleted jobs that may still be there

    def folder(self, job_id: str) -> JobFolder:
        return JobFolder(self.jobs / job_id)

    def create(self) -> JobFolder:
        """A folder that counts as a job once its spec is written."""
        make_folder(self.jobs)
        folder = self.folder(new_job_id())
        folder.path.mkdir(mode=0o700)
        folder.refs.mkdir(mode=0o700)
        return folder

    def ids(self) -> list[str]:
        """Newest first."""
        return sorted(filter(JOB_ID.fullmatch, names_in(self.jobs)), reverse=True)

    def find(self, text: object) -> tuple[JobFolder, int | None]:
        """The job with our id or Slurm's, and the task if the id ends in `_N`."""
        tidy = str(text).strip().lower().rstrip(".,")  # it may be copied from a sentence
        match = re.fullmatch(r"(j\w{11}|\d+)(?:_(\d{1,9}))?", tidy, re.ASCII)
        found = match and self._find(match[1], int(match[2]) if match[2] else None)
        if not found:
            raise JobNotFoundError(
                f"There is no job {str(text)!r} in {self.path}. "
                "`%jobs` or `gpulab jobs` lists them."
            )
        return found

    def _find(self, name: str, task: int | None) -> tuple[JobFolder, int | None] | None:
        if nfs.exists(self.jobs / name / "job.json"):
            return self.folder(name), task
        if not name.isdecimal():
            return None
        # After the scheduler's id, `task` is a place in its array, which may hold only some tasks.
        for folder in map(self.folder, self.ids()):
            with suppress(StoreError):
                tasks = folder.scheduler_ids.get(name)
                if tasks and (task or 0) < len(tasks):
                    return folder, None if task is None else tasks[task]
        return None

    def collect(self) -> int:
        """Delete data that no job needs, and return the bytes freed. Safe beside submits."""
        for leftover in self.jobs.glob(".deleted-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        for folder in map(self.folder, self.ids()):
            with suppress(FileNotFoundError):
                unfinished = not (folder.path / "job.json").exists()
                if unfinished and folder.refs.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    folder.remove()
        return blobs.collect(self.path / "blobs", self._claimed) + collect_leftovers(self.path)

    def release(self, digests: set[str]) -> None:
        """Delete those of a removed job's blobs that no other job claims."""
        if digests:
            blobs.collect(self.path / "blobs", self._claimed, digests)

    @contextmanager
    def releasing(self) -> Iterator[set[str]]:
        """Gathers digests to release together: each release reads the claims of every job."""
        digests: set[str] = set()
        try:
            yield digests
        finally:
            self.release(digests)

    def _claimed(self) -> set[str]:
        return {name for job_id in self.ids() for name in names_in(self.folder(job_id).refs)}
