"""Proxies `{base_url}gpulab/tensorboard/` to the user's TensorBoard."""

import asyncio
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server_proxy.handlers import ProxyHandler
from tornado import web

from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.tensorboard_proxy.page import SCRIPT, SCRIPT_PATH, SCRIPT_TYPE, with_script
from jupyter_gpu_lab.tensorboard_proxy.process import Board


def _add_script(path: str, response: Any) -> None:
    if path == "/":
        response.body = with_script(response.body)


class BoardHandler(ProxyHandler):
    """TensorBoard's own page sends no XSRF token. It can change nothing, so none is needed."""

    auth_resource = "gpulab"
    SUPPORTED_METHODS = ("GET", "HEAD", "POST")

    def initialize(self, board: Board) -> None:
        self._board, self.proxy_base = board, "gpulab/tensorboard"
        self.rewrite_response = _add_script
        # A board that refreshes itself must not keep an idle server alive. Opening one counts.
        self.update_last_activity = self.request.headers.get("Sec-Fetch-Dest") == "document"

    async def prepare(self) -> None:
        await super().prepare()
        if not self._finished and "Upgrade" in self.request.headers:
            raise web.HTTPError(400, "TensorBoard takes no WebSocket connections.")

    def get_login_url(self) -> str:
        if "text/html" not in self.request.headers.get("Accept", ""):
            raise web.HTTPError(403)  # only a person in a browser can use a login page
        return super().get_login_url()

    @authorized(action="read")
    async def http_get(self, path: str | None) -> None:
        if path is None:  # its links are relative
            self.redirect(f"{self.request.path}/?{self.request.query}".rstrip("?"))
            return
        if path == SCRIPT_PATH:
            self.set_header("Content-Type", SCRIPT_TYPE)
            self.finish(await asyncio.to_thread(SCRIPT.read_bytes))
            return
        try:
            self.unix_socket = await self._board.socket()
            try:
                await self.proxy("localhost", 0, path)
            except OSError:
                await asyncio.sleep(1)  # if it is dying, its last words are the better answer
                await self._board.socket()
                raise
        except (GpulabError, OSError) as error:
            self.set_status(502)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.finish(str(error))

    head: Any = http_get
    post: Any = http_get

    def proxy_request_headers(self) -> Any:
        headers = super().proxy_request_headers()
        for secret in ("Authorization", "Cookie"):
            headers.pop(secret, None)
        return headers
