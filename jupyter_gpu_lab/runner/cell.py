"""Runs a cell or a function: loads the inputs, runs the code, and stores what changed."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .. import checkpoint
from ..debug import suppress
from ..errors import JobError, StoreError, TransferError
from ..resources import format_duration
from ..schedulers.environment import travels
from ..state import chaining, load
from ..state.analysis import variables
from ..state.analysis.user_modules import SnapshotFinder, is_own_path
from ..state.collect import ERROR, LAST, Tracker
from ..state.diff.baseline import Baseline
from ..state.importing import after_import
from ..state.pickling.graph import collector_paused
from ..state.settings.transfer import JobSurroundings
from ..store.blobs import Blobs
from ..store.files import ROOM_SECONDS, Bytes, when_there_is_room
from ..store.folder import JobFolder
from ..store.outputs import stream
from . import boards, library_patches
from .channel import Channel
from .shell import start_shell

if TYPE_CHECKING:  # most jobs have no need of it
    from ..state.hardware.applying import Rechoosing

T = TypeVar("T")

_ON_TWO_DEVICES = re.compile(r"on the same device|Input type .* and weight type")
_MOVE_IT = (
    "A tensor or model is on a job's GPU only if the notebook's code put it on that device. "
    "Move the others in this cell, with .to(device)."
)


@contextmanager
def _silenced() -> Iterator[None]:
    """What modules print as they are imported, the notebook has shown already."""
    saved, void = [os.dup(1), os.dup(2)], os.open(os.devnull, os.O_WRONLY)
    os.dup2(void, 1)
    os.dup2(void, 2)
    try:
        yield
    finally:
        for target, source in enumerate(saved, 1):
            os.dup2(source, target)
        for descriptor in (*saved, void):
            os.close(descriptor)


class _PatientBlobs(Blobs):
    """Waits for inputs that are slow to show, and for room to store the results."""

    def __init__(self, folder: JobFolder, channel: Channel) -> None:
        super().__init__(folder.blobs().root, folder.refs, sync=True)
        self.written_after, self._channel, self._warned = folder.path / "job.json", channel, False
        self.patience: float = ROOM_SECONDS

    def put(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        return self.patiently(partial(super().put, chunks, digest))

    def patiently(self, write: Callable[[], T]) -> T:
        return when_there_is_room(write, self._warn, self.patience)

    def _warn(self) -> None:
        if not self._warned:
            text = (
                f"The disk under {self.root} is full. Make room within "
                f"{format_duration(self.patience)}, or the results are lost.\n"
            )
            self._channel.send(output=stream("stderr", text))
        self._warned = True


class CellRun:
    def __init__(self, folder: JobFolder, task: int, attempt: int, rank: int, channel: Channel):
        self.folder, self.spec, self.task, self.rank = folder, folder.spec, task, rank
        self.attempt = folder.task(task).attempt(attempt)
        self.inputs: dict[str, Any] = self.spec.inputs or {}
        self.blobs, self.channel = _PatientBlobs(folder, channel), channel
        self.tracker: Tracker | None = None  # only rank 0's results go back

    def run(self) -> tuple[str, str]:
        """The outcome and its message."""
        # Its own IPython folder: the user's startup files have run in the notebook already.
        scratch = tempfile.mkdtemp(prefix="gpulab-")
        try:
            self.shell = start_shell(self.channel, scratch)
            self.namespace = self.shell.user_ns
            with _silenced():
                self._load()
            rechoosing = self._choose_anew()
            began = time.monotonic()
            error = self._execute()
            boards.close_writers()
            if isinstance(error, checkpoint._Requeue):
                raise error
            if not self.channel.is_ours():
                os._exit(0)
            if error is not None:  # what a failure left is worth no longer a wait than it took
                self.blobs.patience = min(time.monotonic() - began, ROOM_SECONDS)
            if self.tracker:
                if rechoosing:
                    _put_back(rechoosing, error)
                self._save(self.tracker, error)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if error is None:
            return "completed", ""
        kind, text = type(error), _text_of(error)
        described: dict[str, Any] = {
            "module": kind.__module__,
            "name": kind.__qualname__,
            "text": text,
        }
        described["traceback"] = self.shell.last_traceback
        with suppress(OSError):  # the end record and the output still say what it was
            self.attempt.write(f"error-{self.rank}", described)
        return "failed", f"{kind.__name__}: {text[:2000]}".removesuffix(": ")

    def _load(self) -> None:
        inputs, blobs, namespace = self.inputs, self.blobs, self.namespace
        snapshot = load.read_marshalled(blobs, inputs["snapshot"]) if inputs["snapshot"] else {}
        (finder := SnapshotFinder(snapshot, self.spec.source)).install()
        library_patches.install(finder, self.spec.resources.ranks > 1)
        self.shell.extensions = list(inputs["extensions"])
        self.surroundings = JobSurroundings(load.read_marshalled(blobs, inputs["surroundings"]))
        self.surroundings.prepare(self._choose_path)
        environment = dict(os.environ)
        self.loaded, originals = load.load_inputs(
            inputs, blobs, namespace, may_map=not inputs["exact"]
        )
        self._objects = originals.objects
        load.import_all(inputs["imports"])
        namespace.update(dict.fromkeys(inputs["placeholders"]))
        for key, value in self.loaded.items():
            if ":" in key:
                variables.adopt(key, value)
            elif not key.startswith("<"):
                namespace[key] = value
        namespace.update(self.spec.variables)
        os.environ.update(environment)  # a module may set a default that the notebook overrode
        if self.rank == 0:
            with collector_paused():
                baseline = Baseline(originals, namespace)
            self.tracker = Tracker(namespace, self.loaded, baseline, inputs)
            for name in snapshot.keys() - sys.modules.keys():
                after_import(name, self.tracker.watch_import)
        inherited = self._inherit()
        if self.spec.sweep:
            namespace.update(self.loaded["<sweep>"][self.task])
        self.surroundings.enter(inherited, str(self.task) if self.spec.sweep else None)

    def _choose_anew(self) -> "Rechoosing | None":
        """What the notebook worked out from its own hardware, such as a device."""
        if not (stored := self.inputs.get("hardware")):
            return None
        from ..state.hardware.applying import Rechoosing
        from ..state.hardware.plan import Plan

        rechoosing = Rechoosing(
            Plan.from_stored(stored), self.namespace, self.loaded, self._objects
        )
        rechoosing.apply()
        for note in rechoosing.notes:
            print(note, file=sys.stderr)
        return rechoosing

    def _choose_path(self, notebook: list[str]) -> list[str]:
        first = [self.spec.packages] if self.spec.packages else []
        if self.spec.image:
            return first + [each for each in notebook if is_own_path(f"{each}/")] + sys.path
        by_modules = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return first + [p for p in by_modules if p and p not in notebook + first] + notebook

    def _inherit(self) -> Any:
        if not (named := self.folder.parent()):
            return None
        parent, task = named
        if not all(
            parent.task(t).is_completed() for t in (parent.spec.tasks if task is None else [task])
        ):
            raise JobError(f"The job that it comes after, {self.spec.after}, did not complete.")
        if chaining.PARENT not in self.loaded:
            return None
        attempt = parent.task(task or 0).latest()
        if attempt is None or (result := attempt.read("result")) is None:
            raise StoreError(f"The results of job {self.spec.after} are missing. Rerun it.")
        (blobs := parent.blobs()).written_after = attempt.end_path()
        return chaining.inherit(
            self.loaded[chaining.PARENT], result, blobs, self.namespace, self.tracker
        )

    def _execute(self) -> BaseException | None:
        shell = self.shell
        if self.spec.kind == "function":
            error = self._call()
        else:
            shell.python_source = shell.transform_cell(self.spec.source)
            done = shell.run_cell(self.spec.source, store_history=False)
            error = done.error_before_exec or done.error_in_exec
        if isinstance(error, NameError) and error.name in self.inputs["not_sent"]:
            reason = self.inputs["not_sent"][error.name]
            note = (
                f"{error.name!r} could not be sent to the job ({reason}): "
                "create it inside the cell."
                if reason
                else f"{error.name!r} is in the notebook but was not sent: add -i {error.name}."
            )
            print(note, file=sys.stderr)
        if isinstance(error, RuntimeError) and _ON_TWO_DEVICES.search(_text_of(error)):
            print(_MOVE_IT, file=sys.stderr)
        return error

    def _call(self) -> BaseException | None:
        import asyncio

        function, arguments = self.loaded["<call>"]
        point = self.loaded["<sweep>"][self.task] if self.spec.sweep else {}
        try:
            value = function(*arguments, **point)
            self.shell.last_value = asyncio.run(value) if asyncio.iscoroutine(value) else value
        except BaseException as error:
            self.shell.showtraceback(tb_offset=1)
            return error
        finally:
            self.shell.events.trigger("post_execute")  # shows open figures
        return None

    def _save(self, tracker: Tracker, error: BaseException | None) -> None:
        extras: dict[str, Any] = {} if error is None else {ERROR: error}
        is_function = self.spec.kind == "function"
        if is_function or (self.shell.last_value is not None and self.spec.outputs is None):
            extras[LAST] = self.shell.last_value
        # What a rank's libraries put in the environment describes that rank.
        changes = self.surroundings.changes(
            lambda name: travels(name) and not self.spec.distributed
        )
        only = [] if is_function else self.spec.outputs
        try:
            with _silenced():
                result = tracker.write(self.blobs, extras, only, self.spec.source, changes)
            extensions = self.shell.extension_manager.loaded - set(self.inputs["extensions"])
            result["extensions"] = sorted(extensions)
            self.blobs.patiently(lambda: self.attempt.write("result", result, True))
        except OSError as failure:
            if error is None:
                raise StoreError(
                    f"The cell ran, but its results could not be stored: {failure}"
                ) from None
            print(f"Its variables could not be stored: {failure}", file=sys.stderr)


def _put_back(rechoosing: "Rechoosing", error: BaseException | None) -> None:
    """After a CUDA error the GPU gives nothing back, and the cell's own error is the cause."""
    try:
        rechoosing.put_back()
    except RuntimeError as failure:
        cause = f"{type(error).__name__}: {_text_of(error)[:2000]} " if error else ""
        raise TransferError(f"{cause}Its tensors could not be read back: {failure}") from None


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
