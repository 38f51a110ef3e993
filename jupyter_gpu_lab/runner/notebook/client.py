"""nbclient's client, with a kernel that only this user can reach, and outputs for the job's log."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from ..channel import Channel
from .document import ExecutedCopy

_OWN_KERNEL = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
_WITH_PATH = (
    "import sys; sys.path[:] = sys.argv.pop(1).split(':'); import runpy; "
    "runpy.run_module('ipykernel_launcher', run_name='__main__', alter_sys=True)"
)
_START_SECONDS = 600  # an environment on a busy file server
_OUTPUT_SECONDS = 600  # for what a cell has printed to arrive, once it has ended
_MOST_TEXT = 2**20  # characters of one stream output that the copy keeps
_LEFT_OUT = "\n[Output was left out here. The job's log has it.]\n"
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.M)  # the earlier states of a progress bar
_FOR_THE_LOG = {
    "display_data": ("data", "metadata", "transient"),
    "update_display_data": ("data", "metadata", "transient"),
    "execute_result": ("data", "metadata"),
    "error": ("ename", "evalue", "traceback"),
}


def manager_for(kernel: dict[str, Any] | None, private: Path) -> AsyncKernelManager:
    """Its sockets are files in the folder `private`. Any user of a node can connect to a port."""
    manager = AsyncKernelManager(
        transport="ipc", ip=str(private / "k"), connection_file=str(private / "kernel.json")
    )
    # There is no public way to give it a spec that is not installed where it runs.
    manager._kernel_spec = KernelSpec(**kernel or {"argv": _OWN_KERNEL, "language": "python"})
    return manager


class Client(NotebookClient):
    def __init__(self, copy: ExecutedCopy, manager: AsyncKernelManager, channel: Channel) -> None:
        super().__init__(
            copy.document, manager, startup_timeout=_START_SECONDS, iopub_timeout=_OUTPUT_SECONDS
        )
        self._copy, self._channel = copy, channel
        self._is_hidden = False

    async def run_hidden(self, code: str) -> None:
        """As a cell that the copy does not keep, so that the cards in the others are redrawn.

        nbclient puts each cell that it has run into its notebook, so it is lent a longer one.
        """
        cell = nbformat.v4.new_code_cell(code)
        self.nb = nbformat.NotebookNode(self._copy.document, cells=[*self.nb.cells, cell])
        self._is_hidden = True
        try:
            await self.async_execute_cell(cell, len(self.nb.cells) - 1, store_history=False)
        finally:
            self.nb, self._is_hidden = self._copy.document, False

    def process_message(self, msg: dict[str, Any], cell: Any, cell_index: int) -> Any:
        self._copy.is_changed = True
        self._log(msg["msg_type"], msg["content"])
        return super().process_message(msg, cell, cell_index)

    def _log(self, kind: str, content: dict[str, Any]) -> None:
        """The log is one stream, so a cell that cleared its output would clear the others'."""
        ours = content.get("metadata", {}).get("gpulab")
        if kind == "stream":
            (sys.stdout if content["name"] == "stdout" else sys.stderr).write(content["text"])
        elif ours is not None:  # a card, which is left out, or our own words
            if kind == "display_data" and "job" not in ours:
                print(content["data"].get("text/plain", ""), file=sys.stderr)
        elif kind in _FOR_THE_LOG and not self._is_hidden:
            output = {key: content.get(key) for key in _FOR_THE_LOG[kind]}
            if kind == "execute_result":  # of which a cell that waits for the job can have one
                kind, output = "display_data", output | {"transient": None}
            self._channel.send(output={"output_type": kind} | output)

    def output(self, outs: list[Any], *arguments: Any, **options: Any) -> Any:
        """Joins a stream's pieces as they come, as a front end does."""
        new = super().output(outs, *arguments, **options)
        if new is None or new.output_type != "stream":
            return new
        if len(outs) > 1 and outs[-2].get("name") == new.name:
            outs.pop()
            earlier, newline, last_line = outs[-1].text.rpartition("\n")
            outs[-1].text = earlier + newline + _OVERWRITTEN.sub("", last_line + new.text)
        text = outs[-1].text
        if len(text) > _MOST_TEXT:
            outs[-1].text = text[: _MOST_TEXT // 4] + _LEFT_OUT + text[-_MOST_TEXT // 4 :]
        return outs[-1]


def kernel_in_image(packages: str | None) -> dict[str, Any]:
    """With this process's `sys.path`.

    By PYTHONPATH alone, installed packages and the notebook's folder would come before the standard
    library, and a `statistics.py` beside the notebook would hide Python's.
    """
    path = os.pathsep.join(filter(None, [packages, *sys.path]))
    argv = [sys.executable, "-c", _WITH_PATH, path, "-f", "{connection_file}"]
    return {"argv": argv, "language": "python"}


def path_for_kernel(packages: str | None) -> str:
    """In an image, this process found our package and its libraries by a prelude of its own.

    The kernel, and the jobs that it starts, need them in the same order.
    """
    standard = os.path.dirname(os.__file__)
    is_standard = re.compile(rf"{re.escape(standard)}(/lib-dynload)?|.*\.zip").fullmatch
    folders = [packages, *sys.path]
    return os.pathsep.join(each for each in folders if each and not is_standard(each))
