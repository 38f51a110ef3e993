"""Keeps a home small unasked: applies the retention setting, and packs ended jobs."""

import math
import threading
import time

from ..config import GpuLab
from ..debug import suppress
from ..errors import GpulabError
from ..store import nfs, packing
from ..store.home import Home
from .reports.timeline import end_of
from .stored import StoredJob

_DAY = 86400
_TIDY_SECONDS = 3600
_PACKING_SECONDS = 3  # at a time: `gpulab submit` waits for it as it exits


def tidy(settings: GpuLab, packing_seconds: float = math.inf) -> None:
    """Drop the data of jobs past the retention time, and pack those that ended a day ago."""
    home, retention = Home(settings.home_path), settings.retention_days * _DAY
    deadline = time.monotonic() + packing_seconds
    with suppress(OSError), home.releasing() as digests:
        for folder in map(home.folder, home.ids()):
            job = StoredJob(folder, settings)
            with suppress(GpulabError, OSError):
                if retention and not folder.dropped.exists() and _ended_before(job, retention):
                    from .deleting import remove_job  # which most submits are spared

                    digests |= remove_job(job, data_only=True)
                may_pack = time.monotonic() < deadline and not folder.pack.path.exists()
                if may_pack and _ended_before(job, _DAY):
                    digests |= packing.pack_files(folder)


def _ended_before(job: StoredJob, seconds: float) -> bool:
    """Its file's age is looked at first, which spares asking the scheduler about newer jobs."""
    is_old = nfs.age_of(job.folder.path / "job.json") > seconds
    return is_old and job.state.is_final and time_since_end(job) > seconds


def tidy_now_and_then(settings: GpuLab) -> None:
    """After a submit. In a thread, so that a notebook does not wait for it."""
    stamp = settings.home_path / "tidied"
    interval = min(_TIDY_SECONDS, settings.retention_days * _DAY / 2 or _TIDY_SECONDS)
    if nfs.age_of(stamp) > interval:
        with suppress(OSError):
            stamp.touch(0o600)
        threading.Thread(target=tidy, args=[settings, _PACKING_SECONDS], name="gpulab-tidy").start()


def time_since_end(job: StoredJob) -> float:
    """One that was killed left no end, so its last sign of life stands for that."""
    ends = [end_of(job, task, status) for task, status in job.statuses().items()]
    return time.time() - max(ends)
