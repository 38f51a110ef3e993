"""In a student's container: says what it can reach, then runs the cells that it is sent.

Requests and replies are lines of JSON on standard input and output. A cell arrives only when its
turn has come, so no file in here holds the hidden tests. The student's code can take this process
over, so nothing that it says after its first reply is trusted.
"""

import asyncio
import ctypes
import json
import os
import re
import resource
import socket
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from ..debug import suppress
from ..runner.notebook.client import kernel_in_image, manager_for, path_for_kernel
from .containment import Reach, namespaces
from .limits import MOST_DISK

_MOST_OUTPUT = 8 * 2**20  # characters for a cell
_MOST_TEXT = 2**18  # of those, for printed text
_OUTPUT_SECONDS = 60  # for a cell to fall quiet, once it has ended or been interrupted
_TIMED_OUT = {"ename": "CellTimeoutError", "evalue": "", "traceback": []}


class _Client(NotebookClient):
    """Keeps a cell's output within bounds, but never drops what decides its mark."""

    reply: dict[str, Any]
    _size = _text_size = 0

    def begin_cell(self, source: str) -> Any:
        self.reply, self._size, self._text_size = {}, 0, 0
        self.nb.cells.append(nbformat.v4.new_code_cell(source))
        return self.nb.cells[-1]

    def note_reply(self, execute_reply: dict[str, Any], **_: Any) -> None:
        self.reply = execute_reply["content"]

    def output(self, outs: list[Any], msg: dict[str, Any], *others: Any, **options: Any) -> Any:
        kind, content = msg["msg_type"], msg["content"]
        if self.clear_before_next_output:
            self._size = self._text_size = 0
        if kind == "stream":
            is_first = all(each.get("name") != content["name"] for each in outs)
            content["text"] = content["text"][:_MOST_TEXT]
            self._text_size += len(content["text"])
            if self._text_size > _MOST_TEXT and not is_first:
                return None
        elif kind in ("display_data", "execute_result"):
            self._size += len(json.dumps(content["data"]))
            if self._size > _MOST_OUTPUT and kind == "display_data":
                return None
            if self._size > _MOST_OUTPUT:
                content["data"] = {"text/plain": content["data"].get("text/plain", "")[:1000]}
        return super().output(outs, msg, *others, **options)

    def clear_output(self, outs: list[Any], *others: Any, **options: Any) -> None:
        super().clear_output(outs, *others, **options)
        if not outs:
            self._size = self._text_size = 0


def _mount_points() -> list[str]:
    lines = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    escaped = [line.split(" ")[4] for line in lines]
    return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in escaped]


def _cuda_status() -> int | None:
    with suppress(OSError):
        return ctypes.CDLL("libcuda.so.1").cuInit(0)
    return None


def _reach(request: dict[str, Any]) -> Reach:
    files, sockets = {}, []
    for path in [*_mount_points(), *request["private"]]:
        with suppress(OSError):
            status = os.stat(path)
            files[path] = [status.st_dev, status.st_ino]
            if stat.S_ISSOCK(status.st_mode):
                sockets.append(path)
    return Reach(
        namespaces=namespaces(),
        interfaces=[name for _, name in socket.if_nameindex()],
        files=files,
        sockets=sockets,
        writable=[path for path in request["read_only"] if os.access(path, os.W_OK)],
        has_privileges=not re.search(r"CapPrm:\s0+\n", Path("/proc/self/status").read_text()),
        cuda=_cuda_status() if request["has_gpus"] else None,
    )


async def _start_kernel(request: dict[str, Any]) -> _Client:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the site's is lower
        resource.setrlimit(resource.RLIMIT_FSIZE, (MOST_DISK, MOST_DISK))  # no poll is so quick
    manager = manager_for(kernel_in_image(None), Path(tempfile.mkdtemp()))
    client = _Client(
        nbformat.v4.new_notebook(),
        manager,
        allow_errors=True,
        record_timing=False,
        startup_timeout=600,
        interrupt_on_timeout=True,
        error_on_timeout=_TIMED_OUT,
        iopub_timeout=_OUTPUT_SECONDS,
        raise_on_iopub_timeout=True,
    )
    client.on_cell_executed = client.note_reply
    variables = os.environ | request["variables"] | {"PYTHONPATH": path_for_kernel(None)}
    await client.async_start_new_kernel(cwd=request["cwd"], env=variables, stdout=sys.stderr)
    await client.async_start_new_kernel_client()
    return client


async def _run_cell(client: _Client, request: dict[str, Any]) -> dict[str, Any]:
    client.timeout = request["seconds"]
    cell, state = client.begin_cell(request["source"]), "ok"
    try:
        index = len(client.nb.cells) - 1
        await client.async_execute_cell(cell, index, store_history=not request["is_hidden"])
    except DeadKernelError:
        state = "died"
    except CellTimeoutError:
        state = "stuck"
    else:
        if client.reply.get("ename") == _TIMED_OUT["ename"]:
            state = "interrupted"
        elif client.reply.get("status", "ok") != "ok":  # an empty cell has no reply
            state = "error"
    return {"state": state, "outputs": cell.outputs}


async def _serve() -> None:
    def answer(reply: object) -> None:
        print("\n" + json.dumps(reply), flush=True)  # the image's scripts may have begun a line

    answer({"reach": _reach(json.loads(input()))})
    client = await _start_kernel(json.loads(input()))
    answer({"state": "ok"})
    for line in sys.stdin:
        answer(await _run_cell(client, json.loads(line)))


def main() -> None:
    asyncio.run(_serve())
