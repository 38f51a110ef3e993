"""Takes a job from the other side and queues it, once, however often it is offered."""

import errno
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...config import load_settings
from ...debug import suppress
from ...errors import OptionError, SchedulerError
from ...resources import format_size
from ...schedulers import launchers
from ...schedulers.choice import choose_backend
from ...schedulers.environment import environment_for_job
from ...schedulers.ssh import listing
from ...schedulers.ssh.parts import Part
from ...schedulers.ssh.variables import laid_over
from ...store import nfs, packing
from ...store.files import make_folder, touch, write_file
from ...store.folder import JobFolder
from ...store.owners import Owner, write_owner
from ..queueing import queue_as_placed
from .blobs import path_of
from .place import far_home, folder_of

_CLAIM = ".taken"  # a folder, which only one session can make, on any file system
_CLAIM_SECONDS = 300  # after which the session that made it counts as killed


def take(job_id: str, offer: dict[str, Any]) -> dict[str, Any]:
    """Gives the blobs that are `missing`, with how much of each is here, or the files `taken`."""
    folder = folder_of(job_id)
    while not _was_queued(folder):
        if missing := _missing_blobs(folder, offer):
            return {"missing": missing}
        if _claim(folder):
            _queue(folder, offer)
            threading.Thread(target=_tidy).start()
            break
    return {"taken": stamps_of(folder, offer["files"])}


def _claim(folder: JobFolder) -> bool:
    make_folder(folder.path)
    try:
        (folder.path / _CLAIM).mkdir(mode=0o700)
    except FileExistsError:
        return False
    return True


def _was_queued(folder: JobFolder) -> bool:
    """Waits while an earlier session, whose link was lost, is still at it."""
    claim = folder.path / _CLAIM
    while nfs.exists(claim):
        if nfs.exists(claim / "refused"):
            raise SchedulerError(f"Job {folder.id} was given up before it arrived. Rerun it.")
        if nfs.exists(claim / "done") or nfs.age_of(claim) > _CLAIM_SECONDS:
            return nfs.exists(claim)
        time.sleep(0.1)
    return False


def may_yet_arrive(folder: JobFolder) -> bool:
    """For a job that is not here, and whose submit has ended. If False, it never will."""
    claim = folder.path / _CLAIM
    if _claim(folder):
        make_folder(folder.refs)  # by whose age the folder is collected
        touch(claim / "refused")
    return not nfs.exists(claim / "refused") and nfs.age_of(claim) < _CLAIM_SECONDS


def wait_or_refuse(folder: JobFolder) -> None:
    """After this the job is queued, or never will be, even if its submit was stopped halfway."""
    if not nfs.exists(folder.path / _CLAIM / "done") and may_yet_arrive(folder):
        _was_queued(folder)  # which waits for sbatch


def _missing_blobs(folder: JobFolder, offer: dict[str, Any]) -> dict[str, int]:
    """Claims them all first, so that none is collected while the others come."""
    make_folder(folder.refs)
    os.utime(folder.refs)
    blobs, missing, needed = folder.blobs(), {}, 0
    for digest, data in offer["blobs"].items():
        blobs.put([data], digest)
    for digest, size in offer["sizes"].items():
        touch(folder.refs / digest)
        there = blobs.size_of(digest)
        is_kept_result = size is None and offer["original"]  # which is copied with its task
        if not is_kept_result and (there is None or there != size):
            missing[digest] = min(Part.of_blob(path_of(digest)).size(), size or 0)
            needed += (size or 0) - missing[digest]
    if needed and needed > (free := shutil.disk_usage(folder.path).free):
        words = f"{format_size(needed)} do not fit in the {format_size(free)} that are free"
        raise OSError(errno.ENOSPC, words)
    return missing


def _queue(folder: JobFolder, offer: dict[str, Any]) -> None:
    """After a refusal its blobs stay claimed for a day, so that a mended submit finds them here."""
    try:
        for name, data in offer["files"].items():
            write_sent(folder, name, data)
        folder.write("env", laid_over(environment_for_job(), offer["variables"]))
        folder.write("job", _as_run_here(offer["spec"], offer["variables"]))
        spec = folder.spec = JobFolder(folder.path).spec
        launchers.check(spec)
        _make_working_folder(spec.cwd)
        if spec.kind == "allocation":  # or a notebook that runs here would take it for its own
            write_owner(folder, Owner(host="another machine"))
        if offer["original"] and (kept := set(spec.tasks) - set(spec.queued_tasks)):
            packing.copy_tasks(folder_of(offer["original"]), folder, kept)
        queue_as_placed(folder, spec, load_settings())
    except BaseException:
        for name in ("job.json", "queued.json", "env.json"):
            (folder.path / name).unlink(missing_ok=True)
        shutil.rmtree(folder.path / "notify", ignore_errors=True)  # its URLs are secrets
        (folder.path / _CLAIM).rmdir()
        raise
    with suppress(OSError):  # it is queued, whatever the disk says now
        touch(folder.path / _CLAIM / "done")


def _make_working_folder(path: str) -> None:
    try:
        make_folder(Path(path))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise OptionError(f"The job's folder, {path}, cannot be made ({error.strerror}).") from None


def _as_run_here(spec: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    """The spec names a launcher that puts our code on PYTHONPATH, as this process has it already.

    Unless that may be undone, the job names the Python itself, and so can start warm.
    """
    may_lose_path = spec["modules"] or "PYTHONPATH" in variables.keys() | spec["env"].keys()
    python = spec["python"] if may_lose_path else sys.executable
    return spec | {"backend": choose_backend(spec["backend"]), "python": python}


def write_sent(folder: JobFolder, name: str, data: bytes) -> None:
    if listing.is_mirrored(name):
        path = folder.path / name
        make_folder(path if name.endswith("/") else path.parent)
        if not name.endswith("/"):
            write_file(path, [data])


def stamps_of(folder: JobFolder, names: Iterable[str]) -> dict[str, listing.Stamp]:
    stamps = {name: listing.FOLDER for name in names if name.endswith("/")}
    for name in set(names) - stamps.keys():
        with suppress(FileNotFoundError), (folder.path / name).open("rb") as file:
            stamp = listing.stamp_of(os.fstat(file.fileno()))
            stamps[name] = [*stamp, listing.tail_checksum(file, stamp[0])]
    return stamps


def _tidy() -> None:
    """As after any submit. Once a day, also what refused and abandoned offers have left."""
    from ..retention import tidy_now_and_then

    stamp = far_home().path / "collected"
    with suppress(OSError):
        tidy_now_and_then(load_settings())
        if nfs.age_of(stamp) > 86400:
            stamp.touch(0o600)
            far_home().collect()
