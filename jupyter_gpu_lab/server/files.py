"""The routes for the files that a job wrote."""

import asyncio
import mimetypes
import os
from pathlib import PurePath
from typing import BinaryIO, cast

from jupyter_server.auth.decorator import authorized
from tornado.iostream import StreamClosedError
from tornado.web import authenticated

from ..debug import suppress
from ..errors import GpulabError, JobNotFoundError
from ..jobs.project_files.fetching import FarFile
from ..jobs.reports.written import Place, folder_of, written_files
from .base import Handler, job_at

_PIECE_BYTES = 2**20


class Files(Handler):
    @authenticated
    @authorized
    @authorized(resource="contents")
    async def get(self, job: str) -> None:
        await self.answer(lambda: written_files(job_at(job), self.root))


class OneFile(Handler):
    """Sends only what the list has. Jupyter's own route reaches nothing outside its root."""

    @property
    def content_security_policy(self) -> str:
        """A page that a job wrote runs no script, and is not of the server's origin."""
        allowed = "img-src 'self' data:; style-src 'unsafe-inline'"
        return f"{super().content_security_policy}; {allowed}; sandbox"

    @authenticated
    @authorized
    @authorized(resource="contents")
    async def get(self, job: str, place: Place, name: str) -> None:
        self.check_xsrf_cookie()  # as Jupyter does for a file, so that no other site embeds it
        is_download = self.number("download", 0, most=1)
        try:
            file, size = await asyncio.wrap_future(self._pool.submit(self._open, job, place, name))
        except (GpulabError, OSError) as error:
            await self.refuse(error)
            return
        if is_download:
            self.set_attachment_header(PurePath(name).name)
        self.set_header("Content-Type", "application/octet-stream" if is_download else _type(name))
        self.set_header("Content-Length", size)
        self.set_header("Cache-Control", "no-store")
        with file, suppress(StreamClosedError):  # the user has stopped the download
            await self._send(file, size)

    def _open(self, job_id: str, place: Place, name: str) -> tuple[BinaryIO, int]:
        job = job_at(job_id)
        listed = written_files(job, self.root)["files"]
        sizes = {(each["place"], each["name"]): each["size"] for each in listed}
        if (place, name) not in sizes:
            raise JobNotFoundError(
                f"{name!r} is not among the files of job {job.id}. It may have changed since."
            )
        if job.spec.ssh:
            return cast(BinaryIO, FarFile(job, place, name)), sizes[place, name]
        file = open(folder_of(job, place) / name, "rb")  # noqa: SIM115
        return file, os.fstat(file.fileno()).st_size

    async def _send(self, file: BinaryIO, left: int) -> None:
        """A piece at a time, and no more than was announced: the job may still be writing."""
        await self.flush()
        while left:
            piece = await asyncio.wrap_future(self._pool.submit(file.read, min(left, _PIECE_BYTES)))
            if not piece:
                return  # it has shrunk. Tornado drops the connection, so the download fails.
            left -= len(piece)
            self.write(piece)
            await self.flush()


def _type(name: str) -> str:
    """A browser shows pictures and pages as they are, and anything else as text."""
    kind, packing = mimetypes.guess_type(name)
    if kind and not packing and kind.startswith("image/"):
        return kind
    return f"{'text/html' if kind == 'text/html' else 'text/plain'}; charset=UTF-8"


# Before the other routes of a job, whose patterns would take a file named `output` for theirs.
ROUTES: list[tuple[str, type[Handler]]] = [
    ("jobs/([^/]+)/files", Files),
    ("jobs/([^/]+)/files/(work|job)/(.+)", OneFile),
]
