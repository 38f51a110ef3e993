"""The desktop's one port. It joins the owner's Jupyter server to VNC, and nobody else."""

import asyncio
import secrets
import socket
import time
from contextlib import closing
from pathlib import Path

from ...debug import suppress
from ...store.desktop import FORMAT, Address, meet, read_message

_MEET_SECONDS = 10
_MAX_STRANGERS = 100  # connections that have yet to prove themselves
_READ_BYTES = 2**18
_INPUT = (b"\x04", b"\x05", b"\xff")  # VNC's key, pointer and extended key events


class Gateway:
    def __init__(self, vnc: Path) -> None:
        self.last_input, self.was_opened = time.monotonic(), False
        self._vnc, self._secret = vnc, secrets.token_urlsafe(32)
        self._strangers: list[asyncio.StreamWriter] = []

    async def listen(self, is_local: bool) -> Address:
        host = "127.0.0.1" if is_local else socket.gethostname()
        self._server = await asyncio.start_server(self._serve, host if is_local else "0.0.0.0", 0)
        port = self._server.sockets[0].getsockname()[1]
        return {"format": FORMAT, "host": host, "port": port, "secret": self._secret}

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Cancelled as the job ends, which Python 3.11 would print as an error.
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            await self._admit(reader, writer)
            screen, controls = await asyncio.open_unix_connection(self._vnc)
            with closing(controls):
                self.was_opened = True
                await asyncio.gather(
                    _send_screen(screen, writer), self._take_input(reader, controls)
                )

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Silent connections give way to new ones, so that they cannot keep the owner out."""
        if len(self._strangers) >= _MAX_STRANGERS:
            self._strangers.pop(0).close()
        self._strangers.append(writer)
        try:
            await asyncio.wait_for(meet(reader, writer, self._secret, is_node=True), _MEET_SECONDS)
        finally:
            if writer in self._strangers:
                self._strangers.remove(writer)

    async def _take_input(
        self, reader: asyncio.StreamReader, controls: asyncio.StreamWriter
    ) -> None:
        while True:
            message = await read_message(reader)
            if message.startswith(_INPUT):
                self.last_input = time.monotonic()
            controls.write(message)
            await controls.drain()


async def _send_screen(screen: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer):
        while data := await screen.read(_READ_BYTES):
            writer.write(data)
            await writer.drain()
