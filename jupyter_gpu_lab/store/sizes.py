"""The room that jobs take."""

import os
from functools import lru_cache
from pathlib import Path

from ..debug import suppress
from . import nfs
from .files import make_folder, names_in, read_cache, write_record
from .folder import JobFolder
from .home import Home

_REMEMBERED = 2**14


def tree_size(path: Path | str) -> int:
    size = 0
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(OSError):
                is_folder = entry.is_dir(follow_symlinks=False)
                size += tree_size(entry.path) if is_folder else entry.stat().st_size
    return size


def size_of_ended(folder: JobFolder) -> int:
    """Its files and its data. What several jobs share counts for each of them."""
    version = nfs.modified(folder.path)
    return _folder_size(folder.path, version) + _data_size(folder.path, version)


def size_of_all(home: Home) -> int:
    """The jobs' files and data, with what they share counted once.

    A walk of every folder is slow on a file server. So the size of each ended job is saved, with
    the time of its folder, which changes if the job is packed or loses its data.
    """
    path = home.path / "cache" / "sizes.json"
    saved = read_cache(path) or {}
    known = {}
    size = tree_size(home.path / "blobs")
    for job_id in home.ids():
        folder = home.jobs / job_id
        with suppress(OSError):
            version = folder.stat().st_mtime
            saved_version, saved_size = saved.get(job_id) or (None, 0)
            is_current = saved_version == version
            own_size = saved_size if is_current else tree_size(folder)
            if is_current or os.path.exists(folder / "ended"):
                known[job_id] = [version, own_size]
            size += own_size
    if known != saved:
        with suppress(OSError):
            make_folder(path.parent)
            write_record(path, known)
    return size


# An ended job's size changes only when it is packed or its data is dropped, and so does the time
# of its folder.
@lru_cache(_REMEMBERED)
def _folder_size(path: Path, _version: float) -> int:
    return tree_size(path)


@lru_cache(_REMEMBERED)
def _data_size(path: Path, _version: float) -> int:
    folder, size = JobFolder(path), 0
    for digest in names_in(folder.refs):
        with suppress(OSError):
            size += (folder.home / "blobs" / digest).stat().st_size
    return size
