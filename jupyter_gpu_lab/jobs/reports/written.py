"""The files that a job wrote.

No process is traced. They are the files in the folders that only this job uses, and those in its
working folder that last changed while it ran, which another program may have done.
"""

import heapq
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from ...debug import suppress
from ...store import nfs
from ..stored import StoredJob
from .origins import recorded_origin

MAX_FILES = 500
MAX_ENTRIES, MAX_SECONDS = 20_000, 3  # of one search: a working folder may hold a whole dataset
_ON_HOST = "jupyter_gpu_lab.jobs.project_files.on_host:written"
_NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # such a name fits in no address

Place = Literal["work", "job"]  # the working folder, or the job's own


class WrittenFile(TypedDict):
    place: Place
    name: str  # its path inside that folder
    size: int
    modified: float
    path: str | None  # as Jupyter's contents name it, if they reach it


class WrittenFiles(TypedDict):
    files: list[WrittenFile]
    cut: bool  # there may be more


class _Period(NamedTuple):
    start: float
    end: float

    def holds_change(self, status: os.stat_result) -> bool:
        """`cp -p` and tar set an old time of modification, but cannot set the ctime."""
        return any(self.start <= each <= self.end for each in (status.st_mtime, status.st_ctime))


_ALWAYS = _Period(-math.inf, math.inf)


def folder_of(job: StoredJob, place: Place) -> Path:
    return Path(job.spec.cwd) if place == "work" else job.folder.path


def written_files(job: StoredJob, root: str) -> WrittenFiles:
    """For a server whose files are under `root`. The working folder's come first, by name."""
    if host := job.spec.ssh:
        from ...schedulers.ssh.agent import agent_for

        return agent_for(host, job.folder.home).call(_ON_HOST, job.id)
    period = _period_of(job)
    if period is None or job.spec.kind == "allocation":
        return {"files": [], "cut": False}
    root = os.path.realpath(root)  # as a job's working folder is
    own, work = _Search(job.folder.home), _Search(job.folder.home)
    files = [
        _record(job, "work", path, status, root)
        for path, status in work.changed([Path(job.spec.cwd)], period)
        if not _is_edited_notebook(job, path)
    ]
    ours = {job.folder.task(task).files / name for task in job.tasks for name in job.spec.files}
    files += [
        _record(job, "job", path, status, root)
        for path, status in own.changed(_own_folders(job), _ALWAYS)
        if path not in ours
    ]
    files.sort(key=lambda file: (file["place"] != "work", file["name"]))
    return {"files": files, "cut": own.is_cut or work.is_cut}


def _period_of(job: StoredJob) -> _Period | None:
    """From its first start to its last end. None if it has not started."""
    statuses = job.statuses()
    # Between the attempts of a requeued task, its status gives no start.
    begun = {task: each for task, each in statuses.items() if each.started or each.attempt}
    if not begun:
        return None
    first = job.folder.task(min(begun, key=lambda task: begun[task].started or 0)).attempt(0)
    record = first.start()
    start = _time_of(first.path / "start.json", record["time"] if record else job.spec.created)
    if not all(each.state.is_final for each in statuses.values()):
        return _Period(start, math.inf)
    index = max(begun, key=lambda task: begun[task].ended or math.inf)
    task = job.folder.task(index)
    last = task.latest() or first
    # A task that died with no record has only the verdict that a reader saved.
    ending = last.end_path() if last.end() else task.final
    return _Period(start, _time_of(ending, begun[index].ended or start))


def _time_of(record: Path, recorded: float) -> float:
    """By the file server's clock, as files' times are. A packed record has only the node's."""
    with suppress(OSError):
        return nfs.modified(record)
    return recorded


def _own_folders(job: StoredJob) -> list[Path]:
    tasks = [job.folder.task(index) for index in job.tasks]
    folders = [path for task in tasks for path in (task.checkpoints, task.files)]
    if job.spec.tensorboard == "":
        folders.append(job.folder.tensorboard_logs(job.task))
    return folders


def _is_edited_notebook(job: StoredJob, path: Path) -> bool:
    """Jupyter saves open notebooks by itself, and keeps a checkpoint beside each."""
    if path.suffix != ".ipynb":
        return False
    origin = recorded_origin(job)
    is_origin = bool(origin and os.path.realpath(origin["notebook"]) == str(path))
    return is_origin or (path.parent / f".ipynb_checkpoints/{path.stem}-checkpoint.ipynb").exists()


def _record(
    job: StoredJob, place: Place, path: Path, status: os.stat_result, root: str
) -> WrittenFile:
    inside = Path(os.path.relpath(path, root))
    is_served = not any(part.startswith(".") for part in inside.parts)  # not hidden, and no ".."
    return {
        "place": place,
        "name": path.relative_to(folder_of(job, place)).as_posix(),
        "size": status.st_size,
        "modified": status.st_mtime,
        "path": inside.as_posix() if is_served else None,
    }


class _Search:
    """A bounded walk. It follows no link, and leaves out what is hidden or is installed code."""

    def __init__(self, home: Path) -> None:
        self._home = Path(os.path.realpath(home))
        self.is_cut = False

    def changed(self, tops: list[Path], period: _Period) -> Iterator[tuple[Path, os.stat_result]]:
        """Folders that have gained an entry since the start go first, and then shallow ones."""
        deadline, entries, found = time.monotonic() + MAX_SECONDS, 0, 0
        waiting = sorted((False, 0, top) for top in tops)
        while waiting:
            _, depth, folder = heapq.heappop(waiting)
            for entry, status in self._entries_of(folder):
                entries += 1
                if entries > MAX_ENTRIES or found == MAX_FILES or time.monotonic() > deadline:
                    self.is_cut = True
                    return
                path = Path(entry.path)
                if entry.is_dir(follow_symlinks=False) and self._is_searched(path):
                    heapq.heappush(waiting, (status.st_ctime < period.start, depth + 1, path))
                elif entry.is_file(follow_symlinks=False) and period.holds_change(status):
                    found += 1
                    yield path, status

    def _entries_of(self, folder: Path) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and not _NOT_UTF8.search(entry.name):
                    with suppress(OSError):  # it has just been deleted
                        yield entry, entry.stat(follow_symlinks=False)

    def _is_searched(self, folder: Path) -> bool:
        if folder.name in _NOT_SEARCHED or folder == self._home:
            return False
        return not os.path.exists(folder / "pyvenv.cfg")
