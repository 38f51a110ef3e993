"""The routes that join a Lab tab to a job's desktop. The browser never learns where that is."""

import asyncio
from concurrent.futures import Executor
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado import web
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..debug import suppress
from ..errors import GpulabError, JobError, SchedulerError
from ..jobs.stored import StoredJob
from ..store.desktop import FORMAT, MAX_MESSAGE_BYTES, RECORD, Address, framed, meet
from ..store.records import DESKTOP_PLAN
from .base import Handler, job_at

_CONNECT_SECONDS = 20
_READ_BYTES = 2**18
_MAX_REASON_BYTES = 123  # a WebSocket's own limit
_REFUSED = 4000  # the code that it closes with, beside a reason that is fit to show


def _address_of(job: StoredJob) -> Address | None:
    """None until the desktop is up."""
    if DESKTOP_PLAN not in job.spec.files:
        raise JobError(f"Job {job.id} has no desktop. Start one with the template desktop.")
    status = job.status()
    if status.state.is_final:
        why = status.message or "Its output says why."
        raise JobError(f"Job {job.id} has ended ({status.state}). {why}")
    attempt = job.folder.task(0).latest()
    address = attempt.read(RECORD) if attempt and not attempt.end() else None
    if address and address["format"] > FORMAT:
        raise JobError(f"Job {job.id} is from a newer release. Upgrade jupyter-gpu-lab.")
    return address


async def _connect(address: Address) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    writer = None
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(address["host"], address["port"])
            await meet(reader, writer, address["secret"], is_node=False)
    except (OSError, EOFError) as error:
        if writer:
            writer.close()
        raise SchedulerError(
            f"Your server cannot reach port {address['port']} of {address['host']}. "
            f"Is a firewall between them? ({type(error).__name__})"
        ) from None
    return reader, writer


class Desktop(Handler):
    @web.authenticated
    @authorized
    async def get(self, job: str) -> None:
        await self.answer(lambda: {"ready": _address_of(job_at(job)) is not None})


class DesktopSocket(WebSocketMixin, WebSocketHandler, JupyterHandler):
    """Carries VNC. A desktop can run anything, so it needs the action execute."""

    auth_resource = "gpulab"

    def initialize(self, pool: Executor) -> None:
        self._pool = pool
        self._node: asyncio.StreamWriter | None = None

    @property
    def max_message_size(self) -> int:
        return MAX_MESSAGE_BYTES

    async def get(self, job: str) -> None:
        user = self.current_user
        ask = self.authorizer.is_authorized
        if not (user and await ensure_async(ask(self, user, "execute", self.auth_resource))):
            raise web.HTTPError(403)
        await super().get(job)

    async def open(self, job: str) -> None:
        super().open()
        self.set_nodelay(True)
        try:
            address = await asyncio.wrap_future(self._pool.submit(lambda: _address_of(job_at(job))))
            if not address:
                raise JobError("The desktop has yet to start.")
            screen, self._node = await _connect(address)
        except (GpulabError, OSError) as error:
            self.close(_REFUSED, str(error).encode()[:_MAX_REASON_BYTES].decode(errors="ignore"))
            return
        self._sending = asyncio.create_task(self._send_screen(screen))

    async def _send_screen(self, screen: asyncio.StreamReader) -> None:
        with suppress(OSError, WebSocketClosedError):
            while data := await screen.read(_READ_BYTES):
                await self.write_message(data, binary=True)  # a slow viewer holds the node back
        self.close()
        self.on_close()

    async def on_message(self, message: Any) -> None:
        if self._node and isinstance(message, bytes):
            with suppress(OSError):
                self._node.write(framed(message))
                await self._node.drain()

    def on_close(self) -> None:
        if self.ping_callback:
            self.ping_callback.stop()
        if self._node:
            self._node.close()


ROUTES: list[tuple[str, type[Handler]]] = [("jobs/([^/]+)/desktop", Desktop)]
