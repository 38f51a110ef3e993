"""The worker's steps for a notebook: start the kernel, run each cell, and save the copy."""

import asyncio
import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any

from nbclient.exceptions import CellExecutionError, DeadKernelError

from ...debug import suppress
from ...errors import GpulabError, StoreError
from ...schedulers.processes import describe_exit
from ...store.files import read_tail, when_there_is_room
from ...store.folder import JobFolder
from ...store.notebooks import FORMAT, IN_PLACE, RUNNING, Progress, submitted_by
from ..channel import Channel
from .client import Client, kernel_in_image, manager_for, path_for_kernel
from .document import ExecutedCopy

_TICK = 0.25
_COMPLETED = ("completed", "")
_LONGEST_FOLDER = 70  # a socket's path can have 107 bytes
_INSIDE = "jupyter_gpu_lab.runner.notebook.inside"
_IN_PLACE = "jupyter_gpu_lab.magics.in_place"
# Binds no name. A kernel of another environment may lack this package, or have an older one.
_CALL = """\
if all(map(__import__("importlib.util").util.find_spec, {packages!r})):
    __import__("importlib").import_module({module!r}).{call}
"""
_PACKAGES = ("jupyter_gpu_lab", "jupyter_gpu_lab.runner", "jupyter_gpu_lab.runner.notebook")


class NotebookRun:
    def __init__(self, folder: JobFolder, task: int, attempt: int, channel: Channel) -> None:
        self._folder, self._task, self._channel = folder, task, channel
        self._attempt = folder.task(task).attempt(attempt)
        self._copy = ExecutedCopy(folder, task)
        self._cells = self._copy.cells_to_run()
        self._number = 0  # of the cell that is running, or ran last
        self._is_python = self._was_interrupted = self._was_warned = False

    def run(self) -> tuple[str, str]:
        """Returns the outcome and its message."""
        is_short = len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER
        self._private = Path(tempfile.mkdtemp(prefix="gpulab-", dir=None if is_short else "/tmp"))
        spec, kernel = self._folder.spec, self._copy.plan["kernel"]
        if spec.image and not kernel:
            kernel = kernel_in_image(spec.packages)
        self._manager = manager_for(kernel, self._private)
        self._client = Client(self._copy, self._manager, self._channel)
        try:
            self._save()
            return asyncio.run(self._run())
        finally:
            self._leave_nothing()

    async def _run(self) -> tuple[str, str]:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._on_stop)
        loop.add_signal_handler(signal.SIGINT, self._on_interrupt)
        loop.add_signal_handler(signal.SIGUSR2, self._on_warning)
        await self._start_kernel()
        saving = asyncio.create_task(self._keep_saving())
        try:
            return await self._run_cells()
        except DeadKernelError:
            return "failed", await self._on_death()
        finally:
            saving.cancel()
            self._client.set_widgets_metadata()
            self._save()
            with suppress(RuntimeError):  # it has died
                await self._manager.shutdown_kernel()  # gently, so that it closes its files

    async def _start_kernel(self) -> None:
        spec = self._folder.spec
        here = os.path.realpath(self._copy.path.name)  # on a host of --ssh, not the submit's path
        running = [*os.environ.get(RUNNING, "").splitlines(), here]
        variables = {IN_PLACE: str(self._copy.path), RUNNING: "\n".join(running)}
        if spec.image:
            variables["PYTHONPATH"] = path_for_kernel(spec.packages)
        # What a kernel prints comes in messages too, so this is only read if it dies.
        with open(self._private / "log", "wb") as log:
            try:
                await self._client.async_start_new_kernel(
                    env=os.environ | variables, stdout=log, stderr=log
                )
                kernel: Any = await self._client.async_start_new_kernel_client()
            except (OSError, RuntimeError) as error:
                raise GpulabError(
                    f"The notebook's kernel did not start: {error}. {self._last_words()}".strip()
                ) from None
        reply = await kernel.kernel_info(reply=True)
        self._copy.document.metadata["language_info"] = reply["content"]["language_info"]
        self._is_python = reply["content"].get("implementation") == "ipython"

    async def _run_cells(self) -> tuple[str, str]:
        if failure := await self._call(_INSIDE, f"prepare({str(self._private / 'pid')!r})"):
            return "failed", failure
        if self._was_warned:
            self._on_warning()
        for at in self._cells:
            if self._was_interrupted:  # between cells, or the last one caught it
                return "failed", "KeyboardInterrupt"
            self._begin_cell(at)
            try:
                await self._client.async_execute_cell(self._copy.document.cells[at], at)
            except CellExecutionError as error:
                if error.ename == "SystemExit" and error.evalue in ("", "0"):  # as in papermill
                    break
                return await self._finish(self._outcome_of(error))
        return await self._finish(_COMPLETED)

    async def _finish(self, end: tuple[str, str]) -> tuple[str, str]:
        """A cell's error is no reason to lose the work of the jobs that earlier cells began."""
        failure = ""
        goes_on = end[0] != "requeue" and not self._was_interrupted
        if goes_on and submitted_by(self._folder, self._attempt):
            failure = await self._call(_IN_PLACE, f"finish(is_complete={end == _COMPLETED})")
        is_complete = end == _COMPLETED and not failure
        failure = await self._call(_INSIDE, f"store(is_complete={is_complete})") or failure
        return ("failed", failure) if failure and end == _COMPLETED else end

    def _begin_cell(self, at: int) -> None:
        self._number += 1
        lines = self._copy.document.cells[at].source.strip().splitlines()
        line = next((each for each in lines if each.strip() and each[:2] != "%%"), lines[0])
        progress = Progress(
            format=FORMAT, number=self._number, count=len(self._cells), line=line.strip()[:60]
        )
        with suppress(OSError):
            self._attempt.write("cell", progress)

    async def _call(self, module: str, call: str) -> str:
        """Run a function of ours in the kernel, and return what went wrong, if anything."""
        if not self._is_python:
            return ""
        try:
            await self._client.run_hidden(
                _CALL.format(packages=_PACKAGES, module=module, call=call)
            )
        except CellExecutionError as error:
            return error.evalue or error.ename
        return ""

    def _outcome_of(self, error: CellExecutionError) -> tuple[str, str]:
        if error.ename == "_Requeue":
            return "requeue", ""
        if self._was_interrupted:
            return "failed", "KeyboardInterrupt"
        return "failed", f"{error.ename}: {error.evalue[:2000]}".removesuffix(": ")

    async def _on_death(self) -> str:
        provisioner: Any = self._manager.provisioner
        text = f"The notebook's kernel {describe_exit(await provisioner.poll() or 0)}."
        self._note(text)
        return f"{text} {self._last_words()}".strip()

    def _last_words(self) -> str:
        lines = read_tail(self._private / "log", 600).strip().splitlines()[-3:]
        return f"Its log ends: {' '.join(lines)}" if lines else ""

    def _note(self, text: str) -> None:
        self._copy.add_note(self._cells[max(self._number - 1, 0)], text)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._copy.save_if_due()

    def _save(self) -> None:
        try:
            when_there_is_room(self._copy.save)
        except OSError as error:
            raise StoreError(f"The executed notebook could not be saved: {error}") from None

    def _on_interrupt(self) -> None:
        """The supervisor signals the kernel too."""
        self._was_interrupted = True

    def _on_warning(self) -> None:
        """For `checkpoint.requested()`. A kernel writes its id once it listens for this."""
        self._was_warned = True
        with suppress(OSError, ValueError):
            os.kill(int((self._private / "pid").read_text()), signal.SIGUSR2)

    def _on_stop(self) -> None:
        """Save, and die of the signal: the scheduler says what it was for."""
        self._note("The job was stopped here.")
        with suppress(OSError):
            self._copy.save()
        self._leave_nothing()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)

    def _leave_nothing(self) -> None:
        """Jobs in the queue outlive their kernel as ever, unless the user has cancelled it all.

        An allocation has no use without it. Jobs in place end with our leader.
        """
        is_cancelled = self._folder.cancel_requested(self._task)
        for job in submitted_by(self._folder, self._attempt):
            with suppress(OSError, GpulabError):
                has_ended = all(job.task(each).has_ended() for each in job.spec.tasks)
                if not has_ended and (is_cancelled or job.spec.kind == "allocation"):
                    job.request_cancel()
        shutil.rmtree(self._private, ignore_errors=True)
