"""Remembers the runs of ended jobs, in memory and in `cache/runs.json`.

Every record of a job is replaced by a rename, which changes the times of the folder that holds it.
So an entry keeps the times of its job's folders, and is used only while they are the same. The
file is replaced whole and any version of it will do, so several hosts share it with no lock.
"""

import os
import threading
from pathlib import Path
from typing import TypedDict

from ...config import GpuLab
from ...debug import note_swallowed, suppress
from ...errors import GpulabError, JobNotFoundError
from ...store.files import Unreadable, make_folder, read_cache, write_record
from ...store.home import Home
from ...store.records import State
from ..stored import StoredJob
from .reading import JobRuns
from .records import Run

FORMAT = 4  # raise it whenever the same folder would be read into other runs

_Stamp = list[int]  # a folder's inode, and when it was changed and modified. Empty if it is gone


class _Entry(TypedDict):
    stamps: dict[str, _Stamp]  # by what follows the path of the job's folder
    runs: list[Run]


_entries: dict[Path, dict[str, _Entry]] = {}  # by home, and then by job
_lock = threading.Lock()


def all_runs(settings: GpuLab) -> list[Run]:
    """Newest job first. They are shared with later calls, so change none."""
    home = Home(settings.home_path)
    path, jobs = home.path / "cache" / "runs.json", str(home.jobs)
    with _lock:
        known = _entries.get(home.path) or _saved(path)
        ids = home.ids()
        began = _server_time(path.parent) if ids else 0
        found: list[Run] = []
        kept: dict[str, _Entry] = {}
        has_news = False
        for job_id in ids:
            entry = known.get(job_id)
            if entry is None or not _is_current(f"{jobs}/{job_id}", entry):
                entry = _read(StoredJob(home.folder(job_id), settings), began)
                has_news |= bool(entry["stamps"])
            if entry["stamps"]:
                kept[job_id] = entry
            found += entry["runs"]
        _entries[home.path] = kept
        if has_news or len(kept) != len(known):
            with suppress(OSError):
                write_record(path, {"format": FORMAT, "jobs": kept})
    return found


def _saved(path: Path) -> dict[str, _Entry]:
    saved = read_cache(path) or {}
    return saved.get("jobs", {}) if saved.get("format") == FORMAT else {}


def _server_time(folder: Path) -> int:
    """The time that the file server would give to a change now. 0 if nothing can be written."""
    with suppress(OSError):
        make_folder(folder)
        os.utime(folder)
        return os.stat(folder).st_ctime_ns
    return 0


def _stamp(folder: str) -> _Stamp:
    """By opening it, since NFS answers a `stat` from its cache.

    It asks the server only if the path ends in the folder's name: `folder/.` would not do.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return []
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return [status.st_ino, status.st_ctime_ns, status.st_mtime_ns]


def _is_current(folder: str, entry: _Entry) -> bool:
    return all(_stamp(folder + inner) == stamp for inner, stamp in entry["stamps"].items())


def _read(job: StoredJob, began: int) -> _Entry:
    """With no stamps, unless it can be used again.

    A folder that has changed since this look `began` may have done so after it was read, or may
    change again within the same tick of the clock.
    """
    try:
        reader = JobRuns(job)
        runs = reader.read()
        inner = _folders_to_watch(job, reader) if reader.is_settled else []
    except JobNotFoundError:  # still being submitted, or just deleted
        return {"stamps": {}, "runs": []}
    except (GpulabError, OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        note_swallowed(error)
        return {"stamps": {}, "runs": [_damaged(job, error)]}
    stamps = {name: _stamp(f"{job.folder.path}{name}") for name in inner}
    is_quiet = stamps.get("") and all(stamp[1] < began for stamp in stamps.values() if stamp)
    return {"stamps": stamps if is_quiet else {}, "runs": runs}


def _folders_to_watch(job: StoredJob, reader: JobRuns) -> list[str]:
    """Only completion is sure to last. Any other end may be a verdict that the job overturns."""
    names = [""]
    for task, status in reader.statuses.items():
        if status.state is not State.COMPLETED:
            names += ["/tasks", f"/tasks/{task}"]
            names += [f"/tasks/{task}/{each.number}" for each in job.folder.task(task).attempts()]
    return list(dict.fromkeys(names))


def _damaged(job: StoredJob, error: Exception) -> Run:
    stamp = _stamp(str(job.folder.path))
    return Run(
        id=job.id,
        job=job.id,
        task=None,
        name="(unreadable)" if isinstance(error, Unreadable | OSError) else "(damaged)",
        kind="",
        state=State.UNKNOWN.value,
        created=stamp[2] / 1e9 if stamp else 0,
        seconds=None,
        gpu_hours=None,
        notebook=None,
        tags=[],
        note=str(error) if isinstance(error, GpulabError) else "",
        commit=None,
        has_data=False,
        variables=[],
        swept=[],
        inputs={},
        results={},
        curves={},
    )
