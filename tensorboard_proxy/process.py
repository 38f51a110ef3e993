"""Starts TensorBoard when it is asked for, and stops it when it is not."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.schedulers.environment import environment_for_job
from jupyter_gpu_lab.store.files import make_folder
from jupyter_gpu_lab.store.home import Home

_START_SECONDS = 120
_RETRY_SECONDS = 5  # a page makes many requests: one crash answers them all


class BoardError(GpulabError):
    """TensorBoard did not start, or stopped by itself."""


class Board:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._folder: Path | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stopping: asyncio.Task | None = None
        self._crash = ""
        self._crashed_at = 0.0
        self._idle_seconds = 0.0

    async def socket(self) -> str:
        """The path of a running TensorBoard's socket."""
        async with self._lock:
            if self._process and self._process.returncode is not None:
                await self._note_crash(f"stopped with status {self._process.returncode}")
            if time.monotonic() < self._crashed_at + _RETRY_SECONDS and self._crash:
                raise BoardError(self._crash)
            if self._process is None:
                await self._start()
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._on_idle)
            return f"{self._folder}/socket"

    def _prepare(self) -> tuple[Path, Path]:
        """The folder of links to show, and a new private one for the socket and the log."""
        settings = load_settings()
        self._idle_seconds = settings.tensorboard_idle_minutes * 60
        links = Home(settings.home_path).boards
        make_folder(links)
        short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 60 else "/tmp"  # for a socket
        return links, Path(tempfile.mkdtemp(prefix="gpulab-board-", dir=short))

    async def _start(self) -> None:
        links, folder = await asyncio.to_thread(self._prepare)
        self._folder = folder
        with open(folder / "log", "wb") as log:
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.serve", folder / "socket", links),
                env=environment_for_job() | {"TMPDIR": str(folder), "CUDA_VISIBLE_DEVICES": ""},
                cwd=folder,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while process.returncode is None and time.monotonic() < deadline:
            with suppress(OSError):
                _, writer = await asyncio.open_unix_connection(folder / "socket")
                writer.close()
                return
            await asyncio.sleep(0.05)
        await self._note_crash("did not start")
        raise BoardError(self._crash)

    async def _note_crash(self, what: str) -> None:
        log = Path(f"{self._folder}/log")
        words = (await asyncio.to_thread(log.read_bytes))[-3000:].decode(errors="replace")
        self._crash = f"TensorBoard {what}. Reload this page to try again. It said:\n\n{words}"
        self._crashed_at = time.monotonic()
        await self._end()

    def _on_idle(self) -> None:
        self._stopping = asyncio.create_task(self.stop())

    async def stop(self) -> None:
        async with self._lock:
            await self._end()

    async def _end(self) -> None:
        process, folder = self._process, self._folder
        self._process = self._folder = None
        if self._timer:
            self._timer.cancel()
        if process and process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # it only reads, so nothing is lost
            await process.wait()
        if folder:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
