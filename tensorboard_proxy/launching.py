"""Starts the TensorBoard of a kernel that has no server of ours, and says how to reach it."""

import json
import os
import secrets
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from jupyter_core.paths import jupyter_runtime_dir

from jupyter_gpu_lab.debug import suppress


class _Gateway:
    """The kernel keeps the port open, so that no other user can take it while links lead to it."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._process: subprocess.Popen | None = None
        self.port: int = self._listener.getsockname()[1]
        self.secret = secrets.token_urlsafe(24)

    def ensure_running(self) -> None:
        if self._process and self._process.poll() is None:
            return
        descriptor = self._listener.fileno()
        module = f"{__package__}.gateway"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(descriptor), str(os.getpid())],
            pass_fds=[descriptor],
            stdin=subprocess.PIPE,  # for the secret, since anyone can read a command line
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the notebook's stop button
        )
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.write(self.secret.encode())


@cache
def _gateway() -> _Gateway:
    return _Gateway()


def own_board(query: str, is_servers_page: bool) -> tuple[str, str]:
    """The URL of this kernel's TensorBoard, and what to do if the browser cannot reach that.

    `is_servers_page` says that a Jupyter server's page shows the link, so that it may be relative.
    """
    gateway = _gateway()
    gateway.ensure_running()
    port, path = gateway.port, f"/{gateway.secret}/{query}"
    direct = f"http://127.0.0.1:{port}{path}"
    forward = f"ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}"
    if is_servers_page and (base := _servers_base_url()) != "/":  # a portal's, or a hub's
        remark = f"If your Jupyter server lacks jupyter-server-proxy, run `{forward}` and open "
        return f"{base}proxy/{port}{path}", remark + direct
    if not is_servers_page and (proxy := os.environ.get("VSCODE_PROXY_URI")):  # code-server's
        return proxy.replace("{{port}}", str(port)).rstrip("/") + path, ""
    return direct, f"If your browser is on another machine, forward the port: {forward}"


def _servers_base_url() -> str:
    """Of the Jupyter server that started this kernel, if one did."""
    with suppress(OSError, KeyError, ValueError):
        record = Path(jupyter_runtime_dir(), f"jpserver-{os.environ['JPY_PARENT_PID']}.json")
        return json.loads(record.read_bytes())["base_url"]
    return "/"
