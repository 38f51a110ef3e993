"""Runs a cell or a function: loads the inputs, runs the code, and stores what changed."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import checkpoint
from ..debug import suppress
from ..errors import Pruned, TransferError
from ..state import fields
from ..state.analysis.cell_numbers import Place, name_cells
from ..state.records import CALL, SWEEP, inputs_of
from ..store.files import ROOM_SECONDS
from ..store.folder import JobFolder
from ..store.records import ErrorRecord
from . import boards
from .channel import Channel
from .control.answers import Answers
from .control.listener import Listener
from .control.places import drop_our_last_frames
from .debugging import postmortem, stack_listener
from .hints import hint_for
from .run import PatientBlobs, Run
from .shell import start_shell
from .transfer.loading import Loaded, load_notebook
from .transfer.storing import inputs_as_given, store_result

if TYPE_CHECKING:  # most jobs have no need of it
    from ..state.hardware.applying import Rechoosing


class CellRun:
    """One rank's run. Hold it until the process ends, as it holds the inputs."""

    def __init__(
        self,
        folder: JobFolder,
        task: int,
        attempt: int,
        rank: int,
        channel: Channel,
        listener: Listener,
    ):
        self.folder, self.spec, self.task, self.rank = folder, folder.spec, task, rank
        self.attempt = folder.task(task).attempt(attempt)
        self.inputs = inputs_of(self.spec)
        self.blobs, self.channel = PatientBlobs(folder, self.attempt, channel), channel
        self._listener = listener

    def run(self) -> tuple[str, str]:
        """The node's side of a cell's way. Returns the outcome and its message."""
        with self._own_shell():
            run = Run(
                self.folder, self.inputs, self.task, self.attempt, self.rank, self.blobs, self.shell
            )
            stack_listener.watch_cells(self.shell)
            self._loaded = loaded = load_notebook(run)
            stack_listener.share_sources()
            rechoosing = self._fit_to_task(run, loaded)
            given = inputs_as_given(run, loaded)
            answers = Answers(run, loaded, rechoosing)
            error = self._execute(run, loaded, answers)
            if loaded.rank_run and error is not None:
                loaded.rank_run.ending = answers.ending()
            stop = _as_interrupt(error)
            store_result(run, loaded, partial(_put_back, rechoosing, stop), stop, given)
        if isinstance(error, checkpoint._Requeue):
            raise error
        return self._outcome(error)

    @contextmanager
    def _own_shell(self) -> Iterator[None]:
        """It has its own IPython folder: the user's startup files have run in the notebook."""
        scratch = tempfile.mkdtemp(prefix="gpulab-")
        try:
            self.shell = start_shell(self.channel, scratch)
            self.namespace = self.shell.user_ns
            name_cells(self.shell, self.inputs)
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _fit_to_task(self, run: Run, loaded: Loaded) -> "Rechoosing | None":
        """Gives the variables this node's hardware and this task's swept fields."""
        rechoosing = self._choose_anew(loaded)
        if self.spec.sweep and self.spec.kind == "cell":  # last, to win over a choice
            fields.set_fields(run.point_in(loaded.values[SWEEP]), self.namespace)
        if loaded.everywhere:
            loaded.everywhere.finish(rechoosing, loaded.tracker)
            loaded.settings.restart()
        return rechoosing

    def _choose_anew(self, loaded: Loaded) -> "Rechoosing | None":
        """What the notebook worked out from its own hardware, such as a device."""
        if not self.inputs.get("hardware"):
            return None
        from ..state.hardware.applying import Rechoosing
        from ..state.hardware.plan import Plan

        plan = Plan.from_stored(self.inputs["hardware"])
        rechoosing = Rechoosing(plan, self.namespace, loaded.values, loaded.originals.objects)
        rechoosing.apply()
        for note in rechoosing.notes:
            print(note, file=sys.stderr)
        return rechoosing

    def _execute(self, run: Run, loaded: Loaded, answers: Answers) -> BaseException | None:
        """Run the user's code, and return what it raised."""
        if loaded.rank_run:
            loaded.rank_run.warn_of_parent(self.shell.transform_cell)
        began = time.monotonic()
        try:
            with self._listener.while_running(answers, outlives_sigterm=self.spec.kind == "cell"):
                error = self._run_code(run, loaded)
        except KeyboardInterrupt as interrupt:  # just before the code began, or just after it ended
            error = interrupt
        if not isinstance(error, Pruned):
            postmortem.note_failure(error, self.namespace)
        if error is not None and (hint := hint_for(error, self.inputs)):
            print(hint, file=sys.stderr)
        boards.close_writers()
        if isinstance(error, checkpoint._Requeue) and self.attempt.number < self.spec.requeue:
            raise error  # the next attempt has no use for its variables
        if not self.channel.is_ours():  # the code forked, and this is the child
            os._exit(0)
        if error is not None:  # what a failure left is worth no longer a wait than it took
            self.blobs.patience = min(time.monotonic() - began, ROOM_SECONDS)
        return error

    def _run_code(self, run: Run, loaded: Loaded) -> BaseException | None:
        """The cell or the function. A search's trial is scored as it goes."""
        is_cell = self.spec.kind == "cell"
        code = self._run_cell if is_cell else partial(self._call, run, loaded.values)
        if not self.spec.search:
            return code()
        from .search.scoring import Scoring

        return Scoring(run).run(code)

    def _run_cell(self) -> BaseException | None:
        self.shell.python_source = self.shell.transform_cell(self.spec.source)
        self.shell.set_custom_exc((KeyboardInterrupt, Pruned), show_interrupt)
        place = Place.of(self.inputs.get("cell"), self.spec.source)
        done = self.shell.run_cell_at(place, self.spec.source)
        return done.error_before_exec or done.error_in_exec

    def _call(self, run: Run, values: dict[str, Any]) -> BaseException | None:
        import asyncio

        function, arguments = values[CALL]
        point = run.point_in(values[SWEEP]) if self.spec.sweep else {}
        try:
            arguments, keywords = fields.for_call((function, arguments), point, self.namespace)
            value = function(*arguments, **keywords)
            self.shell.last_value = asyncio.run(value) if asyncio.iscoroutine(value) else value
        except BaseException as error:
            if isinstance(error, Pruned):
                return error
            if isinstance(error, KeyboardInterrupt):
                drop_our_last_frames(error.__traceback__)
            self.shell.showtraceback(tb_offset=1)
            return error
        finally:
            self.shell.events.trigger("post_execute")  # shows open figures
        return None

    def _outcome(self, error: BaseException | None) -> tuple[str, str]:
        if error is None or isinstance(error, Pruned):
            return "completed", ""
        record = error_record(error, self.shell.last_traceback)
        with suppress(OSError):  # the end record and the output still say what it was
            self.attempt.write_error(self.rank, record)
        return "failed", f"{type(error).__name__}: {record['text'][:2000]}".removesuffix(": ")


def error_record(error: BaseException, traceback: list[str] | None) -> ErrorRecord:
    kind = type(error)
    return ErrorRecord(
        module=kind.__module__, name=kind.__qualname__, text=_text_of(error), traceback=traceback
    )


def _as_interrupt(error: BaseException | None) -> BaseException | None:
    """A cell that stops for an attempt that it cannot have keeps its work, as if interrupted.

    So does a trial that is stopped early.
    """
    if isinstance(error, checkpoint._Requeue | Pruned):
        return KeyboardInterrupt().with_traceback(error.__traceback__)
    return error


def show_interrupt(shell: Any, kind: type, error: BaseException, traceback: Any, **_: Any) -> None:
    if kind is not Pruned:
        drop_our_last_frames(traceback)
        shell.showtraceback(running_compiled_code=True)


def _put_back(rechoosing: "Rechoosing | None", error: BaseException | None) -> None:
    """After a CUDA error the GPU gives nothing back, and the cell's own error is the cause."""
    try:
        if rechoosing:
            rechoosing.put_back()
    except RuntimeError as failure:
        cause = f"{type(error).__name__}: {_text_of(error)[:2000]} " if error else ""
        raise TransferError(f"{cause}Its tensors could not be read back: {failure}") from None


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
