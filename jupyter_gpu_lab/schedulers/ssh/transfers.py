"""Moves blobs and large files in chunks, many at a time, and goes on after the link has failed."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...errors import GpulabError, StoreError
from ...ssh.errors import LinkError, LoginNeeded
from ...store.blobs import Blobs, Progress
from ...store.files import touch
from ...store.folder import JobFolder
from .agent import Agent, agent_for
from .listing import is_mirrored
from .parts import Part

T = TypeVar("T")

FAR_BLOBS = "jupyter_gpu_lab.jobs.far.blobs"
CHUNK = 2**19
PATIENCE_SECONDS = 3600  # by a clock that stops while a laptop sleeps
_IN_FLIGHT = 12  # chunks: more than OpenSSH's window of 2 MB, so that it never runs dry
_READ_AHEAD = 8 * 2**20
_LONGEST_PAUSE = 10


def retry_pause(error: Exception, failures: int, longest: float = _LONGEST_PAUSE) -> float:
    """Seeing whether someone has logged in costs the host nothing. Logging in does."""
    if isinstance(error, LoginNeeded):
        return 1
    return min(2 ** min(failures, 16) / 8, longest)


def patiently(host: str, home: Path, work: Callable[[Agent], T]) -> T:
    """Does the work again each time that the link fails under it, and says why it waits."""
    failures, said, deadline = 0, "", 0.0
    while True:
        try:
            agent = agent_for(host, home)
            deadline = 0
            return work(agent)
        except LinkError as error:
            failures += 1
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() > deadline:
                raise
            if failures > 1 and str(error) != said:  # a link that comes straight back is no news
                said = str(error)
                print(f"{said} This goes on once the link is back.", file=sys.stderr, flush=True)
            pause = retry_pause(error, failures)
        time.sleep(pause)


class Step(NamedTuple):
    """A call on the host, and what to do with its result."""

    target: str
    arguments: tuple
    then: Callable[[Any], object]


def run_steps(agent: Agent, steps: Iterable[Step]) -> None:
    """In order, without waiting a round trip for each."""
    flying: deque[tuple[Future, Step]] = deque()

    def land() -> None:
        future, step = flying.popleft()
        step.then(future.result())

    for step in steps:
        flying.append((agent.ask(step.target, *step.arguments, in_order=True), step))
        if len(flying) >= _IN_FLIGHT:
            land()
    while flying:
        land()


def download_steps(
    target: str, arguments: tuple, size: int, part: Part, progress: Progress = lambda size: None
) -> Iterator[Step]:
    """Fill the part with what `target(*arguments, offset, size)` gives, from where it ends."""

    def keep(offset: int, data: bytes) -> None:
        part.write(offset, data)
        progress(len(data))

    for offset in range(part.size(), size, CHUNK):
        yield Step(target, (*arguments, offset, min(CHUNK, size - offset)), partial(keep, offset))


def upload(agent: Agent, blobs: Blobs, missing: dict[str, int], progress: Progress) -> None:
    """`missing` says how much of each blob the host has already."""

    def steps() -> Iterator[Step]:
        for digest, offset in missing.items():
            yield Step(f"{FAR_BLOBS}:write", (digest, 0, b""), progress)  # all of an empty one
            with blobs.open(digest) as file:
                file.seek(offset)
                while data := file.read(CHUNK):
                    yield Step(f"{FAR_BLOBS}:write", (digest, offset, data), progress)
                    offset += len(data)
            yield Step(f"{FAR_BLOBS}:finish", (digest,), lambda _: None)

    run_steps(agent, steps())


class _FarBlob(NamedTuple):
    digest: str
    size: int
    place: str  # the folder inside the job's whose `blobs` has it, or empty for the shared store


_listed: dict[Path, list[_FarBlob]] = {}  # for the job that was read last, in the order written


def fetch_blob(blobs: Blobs, digest: str) -> FileIO | None:
    """For a reader that misses a blob. None unless its job is on a host."""
    folder = JobFolder(blobs.refs.parent)
    if not (folder.path / "job.json").exists() or not (host := folder.spec.ssh):
        return None
    try:
        return FileIO(patiently(host, folder.home, partial(_fetch, folder, digest, blobs.progress)))
    except OSError as error:
        raise StoreError(
            f"The results cannot be stored in {folder.home} ({error.strerror}). They stay on "
            f"{host}: make room here, and try again."
        ) from None
    except GpulabError as error:  # any other class would cost the pull only this one variable
        raise StoreError(str(error)) from None


def _fetch(folder: JobFolder, digest: str, progress: Progress, agent: Agent) -> Path:
    wanted, *following = _listed_from(folder, digest, agent)
    batch, size = [wanted], wanted.size
    for blob in following:  # they are mostly read in the order written, and each miss costs a trip
        size += blob.size
        if size > _READ_AHEAD:
            break
        if blob.place == wanted.place and not _path_of(folder, blob).exists():
            batch.append(blob)

    def steps() -> Iterator[Step]:
        for blob in batch:
            if not blob.place:
                touch(folder.refs / blob.digest)
            part = Part.of_blob(_path_of(folder, blob))
            part.write(0, b"")
            counted = progress if blob is wanted else lambda size: None
            arguments = folder.id, blob.place, blob.digest
            yield from download_steps(f"{FAR_BLOBS}:read", arguments, blob.size, part, counted)

    for _ in range(2):  # a part that a crash left may be damaged
        run_steps(agent, steps())
        paths = [_path_of(folder, blob) for blob in batch]
        if [Part.of_blob(path).become_blob(path) for path in paths][0]:
            return paths[0]
    raise StoreError(f"The data of job {folder.id} on {agent.host} is damaged. Rerun the job.")


def _listed_from(folder: JobFolder, digest: str, agent: Agent) -> list[_FarBlob]:
    """The blob, and those that were written after it."""
    listed = _listed.get(folder.path, [])
    if not any(blob.digest == digest and _is_still_there(folder, blob) for blob in listed):
        listed = [_FarBlob(*each) for each in agent.call(f"{FAR_BLOBS}:list_blobs", folder.id)]
        listed = [blob for blob in listed if is_mirrored(f"{blob.place or 'refs'}/{blob.digest}")]
        _listed.clear()
        _listed[folder.path] = listed
    for position, blob in enumerate(listed):
        if blob.digest == digest and _is_still_there(folder, blob):
            return listed[position:]
    raise StoreError(
        f"{agent.host} no longer has the data of job {folder.id}: it was deleted or purged there. "
        "Submit the cell again."
    )


def _is_still_there(folder: JobFolder, blob: _FarBlob) -> bool:
    """An earlier peek's folder is not, though the host may have yet to hear of that."""
    return (folder.path / blob.place).exists()


def _path_of(folder: JobFolder, blob: _FarBlob) -> Path:
    return (folder.path / blob.place if blob.place else folder.home) / "blobs" / blob.digest
