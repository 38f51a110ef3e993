"""Runs a job that is a command, a template's shell script, or a Python script."""

import atexit
import marshal
import os
import signal
import sys
from types import ModuleType
from typing import NoReturn

from .. import checkpoint, debug
from ..errors import GpulabError
from ..schedulers.processes import describe_exit
from ..store.folder import JobFolder
from ..store.records import DESKTOP_PLAN, TEMPLATE_SCRIPT
from . import boards
from .debugging import postmortem
from .exiting import flush_open_files, leave_mpi


def run_program(folder: JobFolder, task: int) -> NoReturn:
    """The worker becomes the program, whose exit status is its outcome."""
    spec = folder.spec
    argv = list(spec.argv)
    if spec.kind == "template":
        os.environ["GPULAB_PYTHON"] = sys.executable  # the image's, if we are in one
        argv = ["bash", str(folder.task(task).files / TEMPLATE_SCRIPT)]
    if DESKTOP_PLAN in spec.files:
        from .desktop.session import run_desktop

        run_desktop(folder, task, argv)
    if "MPLBACKEND" not in spec.env:
        _drop_inline_figures()
    if spec.sweep:
        argv += [f"--{name}={value}" for name, value in folder.parameters(task).items()]
    if spec.kind == "script":
        _run_script(folder, argv)
    _run_command(argv)


def _drop_inline_figures() -> None:
    """A kernel sets MPLBACKEND for itself. A program has no notebook to draw in, and its Python
    may lack that backend. Nor may it open a window, which nobody would be there to close."""
    if "inline" in os.environ.get("MPLBACKEND", ""):
        del os.environ["MPLBACKEND"]
        if "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ:
            os.environ["MPLBACKEND"] = "agg"


def _run_command(argv: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    debug.note_command(argv[:1], "as the job's command")  # its arguments are the user's
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        raise GpulabError(f"Cannot run {argv[0]!r}: {error.strerror}.") from None


def _run_script(folder: JobFolder, argv: list[str]) -> NoReturn:
    """As `python script.py` would, but from the source as it was at the submit."""
    import threading

    from ..state.analysis.user_modules import SnapshotFinder

    spec = folder.spec
    snapshot = marshal.loads(folder.blobs().read((spec.inputs or {})["snapshot"]))
    path, source = snapshot.pop("__main__")
    SnapshotFinder(snapshot, job=folder.path).install()
    sys.argv = argv
    sys.path[:0] = [os.path.dirname(path), *filter(None, [spec.packages])]
    sys.modules["__main__"] = main = ModuleType("__main__")
    main.__file__ = path
    status = _execute(source, path, main)
    boards.close_writers()
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush_open_files()
    if status == 0:
        leave_mpi()
    os._exit(status)


def _execute(source: bytes, path: str, main: ModuleType) -> int:
    """Returns the status that Python would exit with."""
    import linecache
    import traceback
    from importlib.util import decode_source

    try:
        code = compile(source, path, "exec", dont_inherit=True)
        # With no time of modification, tracebacks keep these lines though the file has changed.
        linecache.cache[path] = (len(source), None, decode_source(source).splitlines(True), path)
        exec(code, vars(main))
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except checkpoint._Requeue:
        raise
    except BaseException as error:
        scripts_frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(error.with_traceback(scripts_frames))
        postmortem.note_failure(error, vars(main))
        flush_open_files()
        # Before its exit handlers, which can make other ranks fail, and seem to be the first.
        postmortem.keep("failed", f"The script {describe_exit(1)}.")
        return 1
    return 0
