"""Makes a finished job small: packs its files, or drops its data and keeps its record and logs."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..debug import suppress
from . import nfs, snapshots
from .files import make_folder, names_in, touch, write_file
from .folder import JobFolder, Task
from .home import Home

FEWEST_TASKS = 5  # a sweep of this many is packed as it ends; any other job, a day later
_LARGEST = 2**20  # a larger file stays as it is
_DIGEST = re.compile(rb"\b[0-9a-f]{32}\b")
_FOLDERS = ("checkpoints", "files", snapshots.FOLDER)  # of a task, which are never packed


def pack_if_last(folder: JobFolder) -> None:
    """For a task that has just ended, while others of its sweep may still be going."""
    tasks = folder.spec.tasks
    if len(tasks) < FEWEST_TASKS or len(names_in(folder.path / "tasks")) < len(tasks):
        return
    if all(folder.task(index).has_ended() for index in reversed(tasks)):
        pack(folder)


def pack(folder: JobFolder) -> None:
    """Call it only when every task has ended. It may be cut short, or run twice at once."""
    with suppress(OSError):
        Home(folder.home).release(pack_files(folder))


def pack_files(folder: JobFolder) -> set[str]:
    """Returns the digests that the job no longer claims."""
    with suppress(OSError):  # with no room, or if the job is deleted, it stays as it was
        if not nfs.exists(folder.pack.path):
            folder.pack.write(_small_files(folder))
        return _remove_packed(folder)
    return set()


def _small_files(folder: JobFolder) -> Iterator[tuple[Path, bytes]]:
    """The tasks' records and logs, and the blobs that only their results name."""
    paths = [*folder.path.glob("scheduler-*.log")]
    for index in folder.spec.tasks:
        paths += _records_of(folder.task(index))
    digests: set[bytes] = set()
    for path in filter(_is_small, paths):
        data = path.read_bytes()
        yield path, data
        if path.name.startswith(("result", "frames")):
            digests.update(_DIGEST.findall(data))
    digests -= set(_DIGEST.findall((folder.path / "job.json").read_bytes()))
    for digest in sorted(set(map(bytes.decode, digests)) & set(names_in(folder.refs))):
        blob = folder.home / "blobs" / digest
        if nfs.exists(blob) and _is_small(blob):
            yield folder.packed_blobs / digest, blob.read_bytes()


def _records_of(task: Task) -> list[Path]:
    paths = []
    for name in names_in(task.path):
        if name.isdecimal():
            paths += [task.path / name / each for each in names_in(task.path / name)]
        elif name not in _FOLDERS:
            paths.append(task.path / name)
    return paths


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _LARGEST


def _remove_packed(folder: JobFolder) -> set[str]:
    """Delete the loose copies of what the pack holds. Returns the digests of its blobs."""
    digests = set()
    for path, size in folder.pack.sizes().items():
        with suppress(FileNotFoundError):
            if path.parent == folder.packed_blobs:
                (folder.refs / path.name).unlink()
                digests.add(path.name)
            elif path.stat().st_size == size:  # else more was written since
                path.unlink()
    for index in folder.spec.tasks:
        task = folder.task(index)
        for path in task.path.glob("[0-9]*/.reserve*"):
            path.unlink(missing_ok=True)
        for name in folder.spec.files:  # the spec has their text
            (task.files / name).unlink(missing_ok=True)
    for inner, _, _ in os.walk(folder.path / "tasks", topdown=False):
        with suppress(OSError):  # it holds more
            os.rmdir(inner)
    return digests


def copy_tasks(source: JobFolder, target: JobFolder, tasks: set[int]) -> None:
    """Give a new job the old one's data, and these tasks as they ended."""
    # Claimed first. If the old job is packed meanwhile, its blobs either stay or are in its pack.
    for digest in names_in(source.refs):
        touch(target.refs / digest)
    for index in tasks:
        old, new = source.task(index), target.task(index)
        make_folder(new.path)
        for attempt in old.attempts():
            make_folder(new.attempt(attempt.number).path)
            for name in attempt.names():
                with source.pack.open(attempt.path / name) as file:
                    write_file(new.attempt(attempt.number).path / name, file)
        for name in source.pack.names(old.path):
            if name in _FOLDERS:
                shutil.copytree(old.path / name, new.path / name, symlinks=True)
            elif not name.isdecimal():
                write_file(new.path / name, [source.pack.read_bytes(old.path / name)])
    if tasks:
        blobs = target.blobs()
        for digest in source.pack.names(source.packed_blobs):
            blobs.put([source.pack.packed_bytes(source.packed_blobs / digest)], digest)


def drop_data(folder: JobFolder) -> set[str]:
    """Give up an ended job's inputs, results and checkpoints. Returns the digests to release."""
    digests = set(names_in(folder.refs))
    for index in folder.spec.tasks:
        shutil.rmtree(folder.task(index).checkpoints, ignore_errors=True)
        shutil.rmtree(folder.task(index).path / snapshots.FOLDER, ignore_errors=True)
    # Renaming a claim makes the mark with no new file, which a full quota would refuse.
    if digests:
        (folder.refs / min(digests)).replace(folder.dropped)
    else:
        touch(folder.dropped)
    for digest in digests:
        (folder.refs / digest).unlink(missing_ok=True)
    if folder.pack.names(folder.packed_blobs):
        kept = [path for path in folder.pack.sizes() if path.parent != folder.packed_blobs]
        with suppress(OSError):  # at a full quota they stay, and they are small
            files = ((path, folder.pack.packed_bytes(path)) for path in kept)
            folder.pack.write(files, replace=True)
    return digests
