"""Hands a job to its host: the blobs that are missing there, and then the job, exactly once.

The host knows a job by its id, so an offer that may or may not have arrived is simply made again.
"""

import os
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...debug import suppress
from ...errors import GpulabError, StoreError
from ...ssh.errors import LinkError
from ...ssh.far import Far
from ...store.blobs import Progress
from ...store.files import names_in, touch
from ...store.folder import JobFolder
from ...store.records import Spec
from .agent import Agent, agent_for
from .following import follower_for
from .mirror import Mirror
from .removing import remove_noted
from .stops import stop_later
from .transfers import patiently, upload

_TAKING = "jupyter_gpu_lab.jobs.far.taking"
_INLINE_BYTES = 2**18  # of blobs that go with the offer unasked, which saves two round trips
_UPLOADS = 3  # that ran to their end, and after which the host still lacked a blob

_known_there: set[tuple[str, str]] = set()  # by host: small blobs that this process has sent


def as_on_host(spec: Spec, home: Path) -> Spec:
    """There it is a job of the host's own backend, with our code as it is now."""
    far = Far(str(spec.ssh), home)
    if spec.kind == "notebook":  # here it keeps its original's path, beside which its copy opens
        spec = replace(spec, argv=[posixpath.join(spec.cwd, os.path.basename(spec.argv[0]))])
    return replace(spec, backend=far.connection.backend or "auto", python=far.python)


class Sending:
    def __init__(self, folder: JobFolder, original: JobFolder | None = None) -> None:
        self._folder, self._mirror, self._host = folder, Mirror(folder), str(folder.spec.ssh)
        self._original = original.id if original else None
        self._sizes = {digest: self._size_of(digest) for digest in names_in(folder.refs)}
        self.size = sum(filter(None, self._sizes.values()))
        self._counted = 0

    def _size_of(self, digest: str) -> int | None:
        """None for a result that a rerun keeps, and that never came here."""
        with suppress(FileNotFoundError):
            return os.stat(self._folder.home / "blobs" / digest).st_size
        return None

    def run(self, progress: Progress) -> None:
        """If it is cut short while the host may have the job, that is kept and marked to cancel."""
        folder, follower = self._folder, follower_for(self._host, self._folder.home)
        agent_for(self._host, folder.home)  # a link that is down from the start is not waited for
        try:
            taken = patiently(self._host, folder.home, lambda agent: self._send(agent, progress))
        except BaseException:
            if self._mirror.offered.exists():
                folder.request_cancel()
                follower.follow(folder)
                stop_later(folder.home, self._host, folder.id, "cancel")
            raise
        self._mirror.note_queued(taken)
        follower.follow(folder, is_new=True)

    def _send(self, agent: Agent, progress: Progress) -> dict[str, Any]:
        def count(size: int) -> None:
            self._counted += size
            progress(size)

        with suppress(StoreError):  # first, as it may make the room that this job needs
            remove_noted(agent, self._folder.home)
        for _ in range(_UPLOADS):
            reply = self._offer(agent)
            if not (missing := reply.get("missing")):
                return reply["taken"]
            if any(self._sizes[digest] is None for digest in missing):
                raise StoreError(
                    f"Some of this job's data is neither here nor on {self._host}. "
                    "Submit the cell again."
                )
            left = sum((self._sizes[digest] or 0) - there for digest, there in missing.items())
            count(self.size - left - self._counted)
            upload(agent, self._folder.blobs(), missing, count)
        raise StoreError(
            f"The job's inputs arrive on {self._host} damaged. Delete the jobs that were sent the "
            "same data, with `gpulab rm`, and submit the cell again."
        )

    def _offer(self, agent: Agent) -> dict[str, Any]:
        folder, inline = self._folder, self._small_blobs()
        offer = {
            "spec": as_on_host(folder.spec, folder.home).stored(),
            "variables": folder.read("env"),
            "files": self._mirror.files_to_submit(),
            "sizes": self._sizes,
            "blobs": inline,
            "original": self._original,
        }
        touch(self._mirror.offered)
        try:
            reply = agent.call(f"{_TAKING}:take", folder.id, offer)
        except GpulabError as error:
            if not isinstance(error, LinkError):  # refused
                self._mirror.offered.unlink()
            raise
        _known_there.update((self._host, digest) for digest in inline)
        if reply.get("missing"):
            self._mirror.offered.unlink()
        return reply

    def _small_blobs(self) -> dict[str, bytes]:
        found, room = {}, _INLINE_BYTES
        sizes = [(size, digest) for digest, size in self._sizes.items() if size is not None]
        for size, digest in sorted(sizes):
            if size <= room and (self._host, digest) not in _known_there:
                found[digest] = self._folder.blobs().read(digest)
                room -= size
        return found
