"""A live worker's process: one shell, in which the notebook's cells run one after another."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from queue import SimpleQueue
from typing import Any

from ...debug import note_swallowed, suppress
from ...errors import GpulabError
from ...schedulers.choice import environment_of
from ...state.analysis.cell_numbers import Place, name_cells
from ...state.records import inputs_of
from ...store.files import touch
from ...store.folder import JobFolder
from ...store.live import LiveRequest, Reply
from .. import boards
from ..cell import error_record, show_interrupt
from ..channel import Channel
from ..context import Context
from ..control.line import Line
from ..control.listener import keep_from_children, start_hidden
from ..ends import end_as_told, storing_mark
from ..environment import rendezvous_address, torchruns_variables
from ..run import PatientBlobs, Run
from ..shell import start_shell
from .interrupts import Interrupts
from .sources import Sources
from .variables import Variables

_WORD_SECONDS = 3  # from a SIGTERM until the supervisor has said that the whole job got one


class LiveWorker:
    """Hold it until the process ends, as it holds the variables."""

    def __init__(self, folder: JobFolder, rank: int, channel: Channel, line: Line) -> None:
        self._folder, self._rank, self._channel, self._line = folder, rank, channel, line
        self._attempt = folder.task(0).attempt(0)
        self._inputs = inputs_of(folder.spec)
        self._cell_files: dict[str, int] = self._inputs.setdefault("cell_files", {})
        self._todo: SimpleQueue[LiveRequest | None] = SimpleQueue()  # None: store, and end
        self._is_told_to_store = threading.Event()
        self._notebooks_cwd = folder.spec.cwd

    def run(self) -> tuple[str, str]:
        """Serve until told to store. Returns the outcome and its message."""
        _ignore_interrupts()
        scratch = tempfile.mkdtemp(prefix="gpulab-")
        try:
            self._start(scratch)
            while request := self._todo.get():
                self._channel.send(reply=self._serve(request))
            with suppress(OSError):
                touch(self._attempt.path / storing_mark(self._rank))
            boards.close_writers()
            self._variables.store()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return "completed", ""

    def _start(self, scratch: str) -> None:
        self._shell = shell = start_shell(self._channel, scratch)
        name_cells(shell, self._inputs)
        shell.set_custom_exc((KeyboardInterrupt,), show_interrupt)
        self._sources = Sources(shell)
        blobs = PatientBlobs(self._folder, self._attempt, self._channel)
        run = Run(self._folder, self._inputs, 0, self._attempt, self._rank, blobs, shell)
        self._variables = Variables(run)
        self._interrupts = Interrupts(run, self._line)
        start_hidden(self._listen)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        keep_from_children(signal.SIGTERM, self._on_sigterm)
        self._channel.send(reply={})

    def _on_sigterm(self, *_: object) -> None:
        """Slurm sends it to every process. Sent to this one alone, it ends it as usual."""
        if not self._is_told_to_store.wait(_WORD_SECONDS):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _listen(self) -> None:
        """In a hidden thread, so that an interrupt is heard while a cell runs."""
        with suppress(EOFError, OSError):
            while True:
                for message in self._line.receive(wait=True):
                    if request := message.get("live"):
                        if request["kind"] == "cell":
                            self._interrupts.expect(request["id"])
                        self._line.send(news="taken")
                        self._todo.put(request)
                    elif "interrupt" in message:
                        self._interrupts.begin(message["interrupt"], message["running"])
                    elif message.get("order") == "store":
                        self._is_told_to_store.set()
                        self._todo.put(None)
        self._todo.put(None)  # a cell has closed our descriptor, so no other will come

    def _serve(self, request: LiveRequest) -> Reply:
        """A fault of ours, or of a value's own pickling code, must not cost the variables."""
        try:
            if request["kind"] == "cell":
                return self._run_cell(request)
            answer = self._variables.answer(request["variables"])
            return Reply(id=request["id"], outcome="done", variables=answer)
        except (Exception, SystemExit) as error:
            note_swallowed(error)
            is_ours = isinstance(error, GpulabError)
            message = str(error) if is_ours else f"{type(error).__name__}: {error}"
            return Reply(id=request["id"], outcome="refused", message=message)
        finally:
            self._interrupts.forget()

    def _run_cell(self, request: LiveRequest) -> Reply:
        self._follow_notebook(request)
        self._cell_files.update(request["variables"].get("cell_files", {}))
        self._variables.before_cell(request["variables"])
        self._sources.share()
        error = self._execute(request["source"], Place.of(request["place"], request["source"]))
        if not self._channel.is_ours():  # the code forked, and this is the child
            os._exit(0)
        boards.flush_curves()
        # IPython can run no cell without them, not even one that would put them back.
        sys.stdout, sys.stderr = sys.stdout or sys.__stdout__, sys.stderr or sys.__stderr__
        reply = Reply(id=request["id"], outcome="done" if error is None else "raised")
        reply["was_interrupted"] = self._interrupts.was_delivered
        if error is not None:
            reply["error"] = record = error_record(error, self._shell.last_traceback)
            text = f"{record['name']}: {record['text']}"
            reply["is_echo"] = end_as_told(self._rank, "failed", text).is_echo
        try:
            reply["variables"] = self._variables.after_cell(error)
        except Exception as failure:  # the cell has run, so this is no refusal
            note_swallowed(failure)
            print(f"[What the cell changed could not be noted: {failure}]", file=sys.stderr)
        self._shell.last_value = None
        self._sources.drop_unused()
        return reply

    def _follow_notebook(self, request: LiveRequest) -> None:
        """Only where the notebook has changed, so that what a live cell has set stays."""
        if request["cwd"] != self._notebooks_cwd:
            os.chdir(request["cwd"])
            os.environ["PWD"] = self._notebooks_cwd = request["cwd"]
        for name, value in request["environment"].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if request["joins_group"] and "WORLD_SIZE" not in os.environ:
            task = self._folder.task(0)
            context = Context(self._folder, task, self._attempt, environment_of(self._folder))
            variables = torchruns_variables(context, self._rank, rendezvous_address(context))
            for name, each in variables.items():
                os.environ.setdefault(name, str(each))

    def _execute(self, source: str, place: Place) -> BaseException | None:
        """Run the user's code, and return what it raised."""
        shell = self._shell
        shell.python_source, shell.last_traceback = shell.transform_cell(source), None
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                with self._interrupts.while_running():
                    done = shell.run_cell_at(place, source)
            finally:
                _ignore_interrupts()
        except KeyboardInterrupt as interrupt:  # just before the code began, or just after it ended
            _ignore_interrupts()
            return interrupt
        return done.error_before_exec or done.error_in_exec


def _ignore_interrupts() -> None:
    """With a handler, since the programs that we start would inherit SIG_IGN."""
    signal.signal(signal.SIGINT, _do_nothing)


def _do_nothing(*_: Any) -> None: ...
