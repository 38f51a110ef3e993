"""Content-addressed storage, shared by all of a user's jobs.

A job claims a blob with an empty file in its own `refs` folder, before it looks for the blob.
The collector moves a blob aside, looks at the claims once more, and only then deletes it. So
neither needs a lock, which shared file systems often lack.
"""

import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO, FileIO
from pathlib import Path

import xxhash

from ..debug import suppress
from ..errors import StoreError
from ..resources import format_size
from . import nfs
from .files import Bytes, make_folder, names_in, touch, wait_for_file, write_file
from .pack import Pack

Progress = Callable[[int], None]  # called with the number of bytes just moved
_STEP = 32 * 2**20
# After a digest: its blob lists extents of other blobs, which together are the data.
IN_PARTS = "+"
_ASIDE = ".aside"
_DRAFT_LIFE = 86400


def digest_of(chunks: Iterable[Bytes]) -> str:
    hasher = xxhash.xxh3_128()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


class Blobs:
    """The store, as used by the job that owns `refs`."""

    # Brings a missing blob from the job's host, if it has one. The backend for --ssh sets it.
    fetch: "Callable[[Blobs, str], FileIO | None] | None" = None

    def __init__(self, root: Path, refs: Path, sync: bool = False) -> None:
        self.root, self.refs, self.sync = root, refs, sync
        self.progress: Progress = lambda size: None
        self.written_after: Path | None = None  # a file that another host wrote after its blobs
        self._fetched: str | None = None  # the last that was, and whose progress has been counted

    def put(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        """Store flat byte chunks as one blob, unless it is there already."""
        digest = digest or digest_of(chunks)
        size = sum(map(len, chunks))
        touch(self.refs / digest)
        if self.size_of(digest) == size:
            self.progress(size)
            return digest
        make_folder(self.root)
        if size > _STEP:
            self._check_fits(size)
        write_file(self.root / digest, self._in_steps(chunks), self.sync)
        return digest

    def _check_fits(self, size: int) -> None:
        free = shutil.disk_usage(self.root).free
        if size > free:
            words = f"{format_size(size)} do not fit in the {format_size(free)} that are free"
            raise OSError(errno.ENOSPC, words)

    def size_of(self, digest: str) -> int | None:
        """Opened, because stat can answer from NFS's cache for a blob that has been collected."""
        try:
            with FileIO(self.root / digest) as file:
                return os.fstat(file.fileno()).st_size
        except OSError:
            return None

    def _in_steps(self, chunks: Sequence[Bytes]) -> Iterator[memoryview]:
        for chunk in (memoryview(each) for each in chunks):
            for start in range(0, len(chunk), _STEP):
                step = chunk[start : start + _STEP]
                yield step
                self.progress(len(step))

    def open(self, digest: str) -> FileIO | BytesIO:
        """Find a blob, wherever it is at this moment.

        A collector may have moved it aside, and may move it back between two of our looks, so its
        own name is tried again last. A small one may have been packed with its job. And one that
        another host has just written may take a while to show.
        """
        path, job = self.root / digest, self.refs.parent
        for place in (path, path.with_name(digest + _ASIDE), path):
            with suppress(FileNotFoundError):
                return nfs.afresh(FileIO, place)
            with suppress(FileNotFoundError):
                return BytesIO(Pack(job).packed_bytes(job / "blobs" / digest))
        if Blobs.fetch and (fetched := Blobs.fetch(self, digest)):
            self._fetched = digest
            return fetched
        is_damaged = path.with_suffix(".damaged").exists()
        if self.written_after and not is_damaged and wait_for_file(path, self.written_after):
            return FileIO(path)
        raise StoreError(f"The stored data {path} is missing. Submit the cell again.")

    def read(self, digest: str) -> bytes:
        if digest.endswith(IN_PARTS):
            return self._read_parts(digest.removesuffix(IN_PARTS))

        def read_whole(_: Path) -> bytes:
            with self.open(digest) as file:
                return file.read()

        data = nfs.afresh(read_whole, self.root / digest)
        self.verify(digest, data)
        return data

    def _read_parts(self, digest: str) -> bytes:
        extents = json.loads(self.read(digest))
        parts = {name: memoryview(self.read(name)) for name in {name for name, _, _ in extents}}
        return b"".join(parts[name][start : start + size] for name, start, size in extents)

    def read_into(self, digest: str, target: memoryview) -> None:
        def fill(_: Path) -> int:
            with self.open(digest) as file:
                done = 0
                while count := file.readinto(target[done : done + _STEP]):
                    done += count
                    self.progress(0 if digest == self._fetched else count)
            return done

        size = nfs.afresh(fill, self.root / digest)
        self.verify(digest, target[:size])

    def verify(self, digest: str, data: Bytes) -> None:
        if digest_of([data]) != digest:
            path = self.root / digest
            with suppress(OSError):  # or the next submit of the same data would use it again
                path.replace(path.with_suffix(".damaged"))
            raise StoreError(f"The stored data {path} is damaged. Submit the cell again.")


def collect(root: Path, claimed: Callable[[], set[str]], among: set[str] | None = None) -> int:
    """Delete the blobs that no job claims, and return the bytes freed."""
    before = claimed()
    for name in (among or set(names_in(root))) - before:
        if not name.endswith(_ASIDE):
            with suppress(FileNotFoundError):
                os.rename(root / name, root / (name + _ASIDE))
    aside = [name for name in names_in(root) if name.endswith(_ASIDE)]
    after = claimed() if aside else before
    freed = 0
    for name in aside:
        with suppress(FileNotFoundError):
            digest = name.removesuffix(_ASIDE)
            if digest in after:
                os.replace(root / name, root / digest)
            else:
                freed += _delete(root / name)
    for draft in root.glob(".*.draft"):
        with suppress(FileNotFoundError):
            if draft.stat().st_mtime < time.time() - _DRAFT_LIFE:
                freed += _delete(draft)
    return freed


def _delete(path: Path) -> int:
    size = path.stat().st_size
    path.unlink()
    return size
