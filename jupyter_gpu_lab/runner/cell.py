"""Runs a cell or a function: loads the inputs, runs the code, and stores what changed."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .. import checkpoint
from ..debug import suppress
from ..errors import JobError, StoreError, TransferError
from ..resources import format_duration
from ..schedulers.environment import travels
from ..state import chaining, fields, load, setup
from ..state.analysis import variables
from ..state.analysis.user_modules import SnapshotFinder, is_own_path
from ..state.collect import Ran, collect
from ..state.diff.tracker import Tracker
from ..state.importing import after_import
from ..state.pickling.graph import Originals
from ..state.ranks.reading import read_result
from ..state.ranks.records import parted_in
from ..state.records import (
    CALL,
    ERROR,
    LAST,
    PARENT,
    SETUP,
    SWEEP,
    Result,
    inputs_of,
    is_in_module,
    is_variable,
)
from ..state.settings import transfer
from ..store.blobs import Blobs
from ..store.files import ROOM_SECONDS, Bytes, when_there_is_room
from ..store.folder import JobFolder
from ..store.outputs import stream
from ..store.records import ErrorRecord
from . import boards, library_patches
from .channel import Channel
from .hints import hint_for
from .shell import start_shell

if TYPE_CHECKING:  # most jobs have no need of them
    from ..state.hardware.applying import Rechoosing
    from .everywhere import EverywhereCells
    from .rank_run import RankRun

T = TypeVar("T")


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


@dataclass
class _Loaded:
    values: dict[str, Any]  # the inputs, by key
    originals: Originals
    settings: transfer.JobSettings
    tracker: Tracker
    rank_run: "RankRun | None"  # in a job with ranks


class CellRun:
    """One rank's run. Hold it until the process ends, as it holds the inputs."""

    def __init__(self, folder: JobFolder, task: int, attempt: int, rank: int, channel: Channel):
        self.folder, self.spec, self.task, self.rank = folder, folder.spec, task, rank
        self.attempt = folder.task(task).attempt(attempt)
        self.inputs = inputs_of(self.spec)
        self.blobs, self.channel = _PatientBlobs(folder, channel), channel

    def run(self) -> tuple[str, str]:
        """The node's side of a cell's way. Returns the outcome and its message."""
        with self._own_shell():
            self._everywhere = self._everywhere_cells()
            self._loaded = loaded = self._load()
            self._setup.show_notes()
            rechoosing = self._choose_anew(loaded)
            if self.spec.sweep and self.spec.kind == "cell":  # last, to win over a choice
                fields.set_fields(loaded.values[SWEEP][self.task], self.namespace)
            if self._everywhere:
                self._everywhere.finish(rechoosing, loaded.tracker)
                loaded.settings.restart()
            error = self._execute(loaded)
            self._store(loaded, partial(_put_back, rechoosing, error), error)
        return self._outcome(error)

    @contextmanager
    def _own_shell(self) -> Iterator[None]:
        """It has its own IPython folder: the user's startup files have run in the notebook."""
        scratch = tempfile.mkdtemp(prefix="gpulab-")
        try:
            self.shell = start_shell(self.channel, scratch)
            self.namespace = self.shell.user_ns
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _everywhere_cells(self) -> "EverywhereCells | None":
        if not self.inputs.get("everywhere"):
            return None
        from .everywhere import EverywhereCells

        return EverywhereCells(self.shell, self.inputs, self.task, self.rank)

    @_silenced()
    def _load(self) -> _Loaded:
        """Make this process look as the notebook did: its modules, variables and settings."""
        inputs, blobs = self.inputs, self.blobs
        snapshot = load.read_marshalled(blobs, inputs["snapshot"]) if inputs["snapshot"] else {}
        finder = SnapshotFinder(snapshot, self.spec.source, self.folder.path)
        finder.install()
        library_patches.install(finder, self.spec.resources.ranks > 1)
        self.shell.extensions = list(inputs["extensions"])
        settings = transfer.JobSettings(load.read_marshalled(blobs, inputs["surroundings"]))
        settings.prepare(self._choose_path)
        self._setup = setup.JobSetup(self.namespace)
        values, originals = self._load_variables()
        if self._everywhere:
            self._everywhere.loaded(originals.objects)
        self._separate_generators(settings, originals, inherited=False)

        # What happens from here on counts as the job's own doing, and goes back to the notebook.
        tracker = Tracker.start(self.namespace, inputs, values, originals)
        for name in snapshot.keys() - sys.modules.keys():
            after_import(name, tracker.watch_import)
        parents, inherited = self._inherit(values, tracker)
        if parents and self._everywhere:
            self._everywhere.note_parent(parents)
        if parents:
            self._separate_generators(settings, originals, inherited=True)
        if self.spec.sweep:
            self.namespace.update(fields.variables_in(values[SWEEP][self.task]))
        stream = str(self.task) if self.spec.sweep else None
        settings.enter(inherited, stream, self.rank, parted_in(parents))
        return _Loaded(values, originals, settings, tracker, self._rank_run(tracker, parents))

    def _separate_generators(
        self, settings: transfer.JobSettings, originals: Originals, inherited: bool
    ) -> None:
        if (self.rank or self.spec.sweep) and settings.knows_seeds:
            from .generators import Process, separate

            task = self.task if self.spec.sweep else None
            process = Process(self.inputs.get("origin", ""), task, self.attempt.number, self.rank)
            separate(process, originals.objects, self.namespace, inherited)

    def _rank_run(self, tracker: Tracker, parents: Result | None) -> "RankRun | None":
        if not self.spec.distributed:
            return None
        from .rank_run import RankRun

        return RankRun(self.spec, self.attempt, self.rank, tracker, parents)

    def _load_variables(self) -> tuple[dict[str, Any], Originals]:
        inputs, namespace, environment = self.inputs, self.namespace, dict(os.environ)
        may_map = not inputs["exact"]
        values, originals = load.load_inputs(inputs, self.blobs, namespace, may_map=may_map)
        load.import_all(inputs["imports"])
        namespace.update(dict.fromkeys(inputs["placeholders"]))
        for key, value in values.items():
            if is_in_module(key):
                variables.adopt(key, value)
            elif is_variable(key):
                namespace[key] = value
        namespace.update(self.spec.variables)
        self._setup.enter(values.get(SETUP))
        os.environ.update(environment)  # a module may set a default that the notebook overrode
        return values, originals

    def _choose_path(self, notebook: list[str]) -> list[str]:
        """The job's sys.path. An image has its own libraries, and takes only the user's folders."""
        first = [self.spec.packages] if self.spec.packages else []
        if self.spec.image:
            return first + [each for each in notebook if is_own_path(f"{each}/")] + sys.path
        by_modules = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return first + [p for p in by_modules if p and p not in notebook + first] + notebook

    def _inherit(
        self, values: dict[str, Any], tracker: Tracker
    ) -> tuple[Result | None, transfer.Changes | None]:
        """Apply the result of the job that this one comes --after. Returns it, and its settings."""
        named = self.folder.parent()
        if not named:
            return None, None
        parent, task = named
        awaited = parent.spec.tasks if task is None else [task]
        if not all(parent.task(each).is_completed() for each in awaited):
            raise JobError(f"The job that it comes after, {self.spec.after}, did not complete.")
        if PARENT not in values:
            return None, None
        attempt = parent.task(task or 0).latest()
        result = read_result(attempt, inputs_of(parent.spec)) if attempt else None
        if attempt is None or result is None:
            raise StoreError(f"The results of job {self.spec.after} are missing. Rerun it.")
        blobs = parent.blobs()
        blobs.written_after = attempt.end_path()
        return result, chaining.inherit(values[PARENT], result, blobs, self.namespace, tracker)

    def _choose_anew(self, loaded: _Loaded) -> "Rechoosing | None":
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

    def _execute(self, loaded: _Loaded) -> BaseException | None:
        """Run the user's code, and return what it raised."""
        if loaded.rank_run:
            loaded.rank_run.warn_of_parent(self.shell.transform_cell)
        began = time.monotonic()
        error = self._call(loaded.values) if self.spec.kind == "function" else self._run_cell()
        if error is not None and (hint := hint_for(error, self.inputs)):
            print(hint, file=sys.stderr)
        boards.close_writers()
        if isinstance(error, checkpoint._Requeue):
            raise error
        if not self.channel.is_ours():  # the code forked, and this is the child
            os._exit(0)
        if error is not None:  # what a failure left is worth no longer a wait than it took
            self.blobs.patience = min(time.monotonic() - began, ROOM_SECONDS)
        return error

    def _run_cell(self) -> BaseException | None:
        self.shell.python_source = self.shell.transform_cell(self.spec.source)
        done = self.shell.run_cell(self.spec.source, store_history=False)
        return done.error_before_exec or done.error_in_exec

    def _call(self, values: dict[str, Any]) -> BaseException | None:
        import asyncio

        function, arguments = values[CALL]
        point = values[SWEEP][self.task] if self.spec.sweep else {}
        try:
            arguments, keywords = fields.for_call((function, arguments), point, self.namespace)
            value = function(*arguments, **keywords)
            self.shell.last_value = asyncio.run(value) if asyncio.iscoroutine(value) else value
        except BaseException as error:
            self.shell.showtraceback(tb_offset=1)
            return error
        finally:
            self.shell.events.trigger("post_execute")  # shows open figures
        return None

    def _store(
        self, loaded: _Loaded, put_back: Callable[[], None], error: BaseException | None
    ) -> None:
        """Write the result, also after an error: a failed cell keeps what it had assigned."""
        settings, rank_run = loaded.settings, loaded.rank_run
        if rank_run:
            rank_run.mark_storing()
        extras: dict[str, Any] = {} if error is None else {ERROR: error}
        is_function = self.spec.kind == "function"
        if is_function or (self.shell.last_value is not None and self.spec.outputs is None):
            extras[LAST] = self.shell.last_value
        if self.rank == 0 and not is_function and self.spec.outputs is None:
            extras |= self._setup.changes(self.shell.python_source)
        ran = Ran(
            source=self.spec.source,
            extras=extras,
            only=[] if is_function else self.spec.outputs,
            # What a rank's libraries put in the environment describes that rank.
            settings=settings.changes(lambda *each: travels(*each) and not self.spec.distributed),
            extensions=sorted(self.shell.extension_manager.loaded - set(self.inputs["extensions"])),
        )
        if rank_run and self.rank:
            with _silenced():
                self._lost_everywhere(loaded, ran)
                return rank_run.store_other(ran, self.blobs, put_back)
        put_back()
        try:
            with _silenced():
                lost = self._lost_everywhere(loaded, ran)
                store = rank_run.collect if rank_run else partial(collect, loaded.tracker)
                result = store(ran, self.blobs)
                result["lost"] |= lost
            self.blobs.patiently(lambda: self.attempt.write("result", result, True))
        except OSError as failure:
            if error is None:
                raise StoreError(
                    f"The cell ran, but its results could not be stored: {failure}"
                ) from None
            print(f"Its variables could not be stored: {failure}", file=sys.stderr)

    def _lost_everywhere(self, loaded: _Loaded, ran: Ran) -> dict[str, str]:
        cells = self._everywhere
        return cells.prepare_result(loaded.tracker, ran.only) if cells else {}

    def _outcome(self, error: BaseException | None) -> tuple[str, str]:
        if error is None:
            return "completed", ""
        kind, text = type(error), _text_of(error)
        record = ErrorRecord(
            module=kind.__module__,
            name=kind.__qualname__,
            text=text,
            traceback=self.shell.last_traceback,
        )
        with suppress(OSError):  # the end record and the output still say what it was
            self.attempt.write_error(self.rank, record)
        return "failed", f"{kind.__name__}: {text[:2000]}".removesuffix(": ")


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
