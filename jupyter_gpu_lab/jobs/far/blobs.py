"""This host's blobs, a chunk at a time."""

import os
from io import FileIO
from pathlib import Path

from ...debug import suppress
from ...schedulers.ssh.parts import Part
from ...store import nfs, snapshots
from ...store.files import NO_ROOM, names_in
from .place import far_home, folder_of


def path_of(digest: str) -> Path:
    return far_home().path / "blobs" / Path(digest).name


def write(digest: str, offset: int, data: bytes) -> int:
    part = Part.of_blob(path_of(digest))
    try:
        part.write(offset, data)
    except OSError as error:
        if error.errno in NO_ROOM:  # or it would keep the quota full, under running jobs
            part.path.unlink(missing_ok=True)
        raise
    return len(data)


def finish(digest: str) -> bool:
    return Part.of_blob(path_of(digest)).become_blob(path_of(digest))


def list_blobs(job_id: str) -> list[tuple[str, int, str]]:
    """The digest, size and place of each of a job's, in the order in which they were written."""
    folder = folder_of(job_id)
    folder.check_has_data()
    places = [(path_of(digest), "") for digest in names_in(folder.refs)]
    for own in folder.path.glob(f"tasks/*/{snapshots.FOLDER}/*/blobs"):
        place = str(own.parent.relative_to(folder.path))
        places += [(own / digest, place) for digest in names_in(own)]
    found = []
    for path, place in places:
        with suppress(FileNotFoundError):
            status = nfs.afresh(os.stat, path)
            found.append((status.st_mtime_ns, path.name, status.st_size, place))
    packed = folder.pack.sizes().items()
    listed = [(path.name, size, "") for path, size in packed if path.parent == folder.packed_blobs]
    return listed + [each[1:] for each in sorted(found)]


def read(job_id: str, place: str, digest: str, offset: int, size: int) -> bytes:
    folder = folder_of(job_id)
    own = folder.path / place / "blobs" / digest
    with nfs.afresh(FileIO, own) if place else folder.blobs().open(digest) as file:
        file.seek(offset)
        return file.read(size)
