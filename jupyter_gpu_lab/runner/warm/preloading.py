"""Does a job's imports ahead of it, as its worker would have, and checks that they can be forked.

An import is refused if it leaves a thread, an open file or a process. That is also how a started
GPU driver shows. It is refused too if it asks for what only the job has: its GPUs, its id, its
shell, or the user's own modules. The job then does that import itself.
"""

import gc
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ...debug import suppress
from ...garbage import as_permanent
from ...gpus import vendors
from ...schedulers.choice import environment_of
from ...schedulers.node import GPU_SLOTS
from ...state.analysis.user_modules import is_own
from ...state.settings import transfer
from ...state.settings.seeding import GeneratorObjects
from ...store.folder import JobFolder
from .. import worker
from .installed import Installed

# What each job's processes import, at their start or as the shell starts.
_OURS = (
    *("jupyter_gpu_lab.runner.cell", "psutil", "bdb"),
    *(f"IPython.core.{name}" for name in ("oinspect", "magics", "logger")),
)
_JOBS_OWN_VARIABLES = {vendors.NVIDIA, *vendors.VARIABLES, GPU_SLOTS} | {
    f"GPULAB_{name}" for name in ("JOB", "TASK", "ATTEMPT", "CHECKPOINTS", "FILES", "TENSORBOARD")
}
# The worker patches these as they are imported, before another module can take names from them.
_PATCHED_AT_IMPORT = ("tqdm.notebook", "tqdm.autonotebook")
_STATELESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random")


class Refused(Exception):
    """`module` is empty if no job of this environment can be forked."""

    def __init__(self, module: str, why: str) -> None:
        self.module, self.why = module, why


@dataclass(frozen=True)
class Preloaded:
    installed: Installed
    variables: dict[str, str]  # that the imports added to the environment
    generators: GeneratorObjects  # that they made


def preload(job: JobFolder, modules: Sequence[str]) -> Preloaded:
    """Afterwards the environment, the directory and `sys.path` are again as they were."""
    notebooks_path = (job.spec.inputs or {}).get("preloads", {}).get("path", [])
    with as_permanent(), _as_in_the_worker(job):
        installed, variables = Installed([*sys.path, *notebooks_path]), set(os.environ)
        sys.meta_path.insert(0, installed)
        with _checked(""):
            for name in _OURS:
                importlib.import_module(name)
            environment_of(job)  # for its imports
        added_folders = set(os.environ.get("PYTHONPATH", "").split(os.pathsep)) - {""}
        if modules and not added_folders <= set(notebooks_path):
            raise Refused(modules[0], "PYTHONPATH has a folder that the notebook's path lacks")
        sys.path[:] = notebooks_path
        had_multiprocessing = "multiprocessing" in sys.modules
        for name in modules:
            with _checked(name), _without_shell(name):
                importlib.import_module(name)
        if "multiprocessing" in sys.modules and not had_multiprocessing:
            sys.modules["__mp_main__"] = _alias_of_main()
        sys.meta_path.remove(installed)
        installed.finish()
        added = {name: os.environ[name] for name in os.environ.keys() - variables}
        return Preloaded(installed, added, GeneratorObjects(gc.get_objects()))


@contextmanager
def _as_in_the_worker(job: JobFolder) -> Iterator[None]:
    environment, path, cwd = dict(os.environ), list(sys.path), os.getcwd()
    worker.set_environment(job, job.spec.env)
    worker.open_streams()  # a log handler may keep one
    os.chdir(job.spec.cwd)
    os.environ["PWD"] = job.spec.cwd
    for name in _JOBS_OWN_VARIABLES & os.environ.keys():
        # Compiled code still sees it. To copy all of `os.environ` is then not to read it.
        os.putenv(name, os.environ.pop(name))
    yield
    transfer.set_environment(dict.fromkeys(os.environ) | environment)
    os.chdir(cwd)
    sys.path[:] = path
    tempfile.tempdir = None  # the folder may be gone by the time of a job


@contextmanager
def _checked(module: str) -> Iterator[None]:
    files, modules, path = _open_files(), set(sys.modules), list(sys.path)
    try:
        with _variables_read() as read:
            yield
    except Refused:
        raise
    except Exception as error:  # the job will say so in its own way
        raise Refused(module, f"it raised {type(error).__name__}") from None
    new = sys.modules.keys() - modules
    faults = {
        "it read a variable that differs by job": read & _JOBS_OWN_VARIABLES,
        "it left a file open": _open_files() - files,
        "it left a thread or a process": _has_company(),
        "it changed sys.path": sys.path != path,
        "it imported a module of the user's": any(is_own(sys.modules[name]) for name in new),
        "it imported a module that jobs patch": new.intersection(_PATCHED_AT_IMPORT),
    }
    for why, found in faults.items():
        if found:
            raise Refused(module, why)


@contextmanager
def _variables_read() -> Iterator[set[str]]:
    """The names that are looked up in `os.environ`, whether or not they are set."""
    environ: Any = os.environ
    encode, read = environ.encodekey, set[str]()

    def encode_and_note(name: str) -> bytes:
        read.add(name)
        return encode(name)

    environ.encodekey = encode_and_note
    try:
        yield read
    finally:
        environ.encodekey = encode


@contextmanager
def _without_shell(module: str) -> Iterator[None]:
    """A worker has its shell by now, and `get_ipython` begins by asking whether there is one."""
    from IPython.core.interactiveshell import InteractiveShell

    asked: list[bool] = []
    InteractiveShell.initialized = lambda: asked.append(True)
    try:
        yield
    finally:
        del InteractiveShell.initialized  # the inherited method shows again
    if asked:
        raise Refused(module, "it looked for IPython's shell")


def _open_files() -> set[tuple[str, str]]:
    files = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own
            files.add((descriptor, os.readlink(f"/proc/self/fd/{descriptor}")))
    return {each for each in files if each[1] not in _STATELESS_FILES}


def _has_company() -> bool:
    """Threads are counted after a fork, for which OpenBLAS ends its own. It starts them again."""
    import psutil

    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    process = psutil.Process()
    return process.num_threads() > 1 or bool(process.children())


def _alias_of_main() -> ModuleType:
    """`multiprocessing` gives `__main__` a second name as it is imported, under which spawned
    processes send back the cell's classes. But the shell has yet to make the cell's `__main__`."""
    alias = ModuleType("__mp_main__")
    vars(alias)["__getattr__"] = lambda name: getattr(sys.modules["__main__"], name)
    return alias
