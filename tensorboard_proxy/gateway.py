"""`python -m jupyter_gpu_lab.tensorboard_proxy.gateway DESCRIPTOR KERNEL`: TensorBoard on a port.

A browser cannot reach a Unix socket, and every user of the node can reach a port. So a request
must have the secret in its path, which comes on standard input. That secret is saved with the
notebook, which others may read, so on Linux the connection must not be another user's either.
"""

import asyncio
import hmac
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from jupyter_server_proxy.unixsock import UnixResolver
from tornado import httpserver, web
from tornado.simple_httpclient import SimpleAsyncHTTPClient

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.tensorboard_proxy.page import SCRIPT, SCRIPT_PATH, SCRIPT_TYPE, with_script
from jupyter_gpu_lab.tensorboard_proxy.process import Board

_REQUEST_HEADERS = ("Accept", "Content-Type", "X-TensorBoard-Feature-Flags")
_REPLY_HEADERS = ("Content-Type", "Content-Security-Policy", "Cache-Control", "Location")
_REPLY_SECONDS = 300
_LOCAL, _REMOTE, _USER, _INODE = 1, 2, 7, 9  # columns of /proc/net/tcp


def _is_another_users(connection: socket.socket) -> bool:
    """Whether the connection's other end is, by Linux's table of sockets.

    Root is trusted, and is who relays a Windows browser into WSL. The end may also be in no table
    here, as when it is Windows' own. One that was closed after sending is listed as root's, with
    no inode, and counts as a stranger's.
    """
    ports = [f":{end[1]:04X}" for end in (connection.getpeername(), connection.getsockname())]
    lines = []
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            lines += Path("/proc/net", table).read_text().splitlines()[1:]
    return any(
        row[_INODE] == "0" or int(row[_USER]) not in (0, os.getuid())
        for row in map(str.split, lines)
        if row[_LOCAL].endswith(ports[0]) and row[_REMOTE].endswith(ports[1])
    )


class _Handler(web.RequestHandler):
    def initialize(self, board: Board, secret: str) -> None:
        self._board, self._secret = board, secret

    def set_default_headers(self) -> None:
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "no-referrer")  # it would carry the secret

    async def get(self) -> None:
        secret, _, rest = self.request.path.removeprefix("/").partition("/")
        connection: Any = self.request.connection
        has_secret = hmac.compare_digest(secret.encode(), self._secret.encode())
        if not has_secret or await asyncio.to_thread(_is_another_users, connection.stream.socket):
            self.set_status(403)
            self.write("This TensorBoard is private. For a link to yours, run %board again.")
        elif f"/{rest}" == SCRIPT_PATH:
            self.set_header("Content-Type", SCRIPT_TYPE)
            self.write(await asyncio.to_thread(SCRIPT.read_bytes))
        else:
            try:
                await self._forward(f"/{rest}")
            except (GpulabError, OSError) as error:
                self.set_status(502)
                self.write(str(error))

    post = get

    async def _forward(self, path: str) -> None:
        request = self.request
        resolver = UnixResolver(await self._board.socket())
        client = SimpleAsyncHTTPClient(force_instance=True, resolver=resolver)
        try:
            reply = await client.fetch(
                f"http://localhost{path}?{request.query}",
                method=request.method,
                body=request.body if request.method == "POST" else None,
                headers={k: request.headers[k] for k in _REQUEST_HEADERS if k in request.headers},
                follow_redirects=False,
                request_timeout=_REPLY_SECONDS,
                raise_error=False,
            )
        finally:
            client.close()
        self.set_status(reply.code)
        for name in _REPLY_HEADERS:
            if name in reply.headers:
                self.set_header(name, reply.headers[name])
        self.write(with_script(reply.body) if path == "/" else reply.body)


async def _serve(listener: socket.socket, kernel: int, secret: str) -> None:
    board, is_ended = Board(), asyncio.Event()
    routes: Any = [(".*", _Handler, {"board": board, "secret": secret})]
    application = web.Application(routes, log_function=lambda _: None)  # paths hold the secret
    listener.setblocking(False)
    httpserver.HTTPServer(application, max_body_size=2**22).add_socket(listener)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, is_ended.set)
    while os.getppid() == kernel and not is_ended.is_set():
        await asyncio.sleep(1)
    await board.stop()


if __name__ == "__main__":
    descriptor, kernel = map(int, sys.argv[1:])
    asyncio.run(_serve(socket.socket(fileno=descriptor), kernel, sys.stdin.read()))
