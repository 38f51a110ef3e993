"""Which allocations are this notebook's. It reads folders, and never asks the scheduler."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from ..config import GpuLab
from ..debug import suppress
from ..errors import GpulabError
from ..store.files import names_in
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.owners import Owner, owner_of, write_owner
from . import notebook

_ENDING = {"cancel", "closed", "ended"}  # marks in an allocation's folder


def own_allocations(settings: GpuLab) -> list[JobFolder]:
    """Newest first. One that was killed with no record is among them until its state is asked."""
    home = Home(settings.home_path)
    listed = map(home.folder, sorted(names_in(home.allocations), reverse=True))
    return [folder for folder in listed if _is_open(folder) and is_own(folder)]


def own_allocation(settings: GpuLab) -> JobFolder | None:
    """The newest that this notebook holds or waits for."""
    return next(iter(own_allocations(settings)), None)


def _is_open(allocation: JobFolder) -> bool:
    names = set(names_in(allocation.path))
    if "job.json" not in names or names & _ENDING:
        return False
    with suppress(GpulabError):
        return not allocation.task(0).has_ended()
    return False


def this_owner() -> Owner:
    """A command that a cell starts inherits the notebook's name, but is not its kernel."""
    path = _notebook_path()
    cwd = ""
    with suppress(OSError):
        cwd = os.getcwd()
    return Owner(path, _inode(path), _connection_file(), os.uname().nodename, os.getpid(), cwd)


def is_own(allocation: JobFolder) -> bool:
    """Whether it is this notebook's, held or ended. The record follows a rename or a new kernel.

    One that an older release held, and that names no notebook, is everybody's as it was then.
    """
    owner = owner_of(allocation)
    if owner is None:
        return True
    process = (os.uname().nodename, os.getpid(), _notebook_path())
    if (owner.host, owner.pid, owner.notebook) == process and owner.kernel == _connection_file():
        return True  # the usual case, which every live cell pays for
    me = this_owner()
    if not _is_same(owner, me):
        return _runs_in(allocation)
    # A command that a cell has started takes nothing over.
    if me.kernel or not (owner.notebook or _lives(owner)):
        if not me.inode and owner.inode:  # Jupyter has named this kernel after a console of its
            me = replace(me, notebook=owner.notebook, inode=owner.inode)
        if me != owner:
            with suppress(OSError):
                write_owner(allocation, me)
    return True


def owner_name(allocation: JobFolder) -> str:
    path = notebook_of(owner_of(allocation))
    return Path(path).name if path else "another console or program"


def notebook_of(owner: Owner | None) -> str | None:
    """Its path, under any new name that it has been given in the same folder.

    Another inode at the old path may mean only that git or an editor has replaced the file.
    """
    if owner is None:
        return None
    if owner.notebook and owner.inode and _inode(owner.notebook) != owner.inode:
        with suppress(OSError):
            for path in map(str, Path(owner.notebook).parent.glob("*.ipynb")):
                if _inode(path) == owner.inode:
                    return path
    return owner.notebook


def unended_jobs_in(allocation: JobFolder) -> list[JobFolder]:
    """Those that were sent to it and have recorded no end, oldest first."""
    home, found = Home(allocation.home), []
    later = [each for each in reversed(home.ids()) if each > allocation.id]
    for folder in map(home.folder, later):
        with suppress(GpulabError):  # it is being submitted, or is damaged
            if folder.spec.allocation == allocation.id and not folder.task(0).has_ended():
                found.append(folder)
    return found


def _is_same(owner: Owner, me: Owner) -> bool:
    if me.kernel and me.kernel == owner.kernel:
        return True
    if owner.notebook and me.notebook:
        if owner.notebook == me.notebook:
            return notebook_of(owner) == me.notebook  # and not a second Untitled.ipynb
        return bool(owner.inode) and owner.inode == me.inode
    if owner.notebook or me.notebook:
        return False
    if not me.kernel and _is_started_by(owner):
        return True
    # With no name to go by, one that starts where the owner did, once that is gone, takes over.
    return bool(owner.kernel) == bool(me.kernel) and owner.cwd == me.cwd and not _lives(owner)


def _is_started_by(owner: Owner) -> bool:
    import psutil

    with suppress(psutil.Error):
        ancestors = {os.getpid(), *(each.pid for each in psutil.Process().parents())}
        return owner.host == os.uname().nodename and owner.pid in ancestors
    return False


def _lives(owner: Owner) -> bool:
    """A kernel that was restarted is another process, with the same connection file."""
    import psutil

    if owner.host != os.uname().nodename:
        return True  # for all that we can tell
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []  # a zombie has none
        if words and process.pid == owner.pid:
            return True
        if owner.kernel and any(word.endswith(owner.kernel) for word in words):
            return True
    return False


def _runs_in(allocation: JobFolder) -> bool:
    """Whether this process is a job in the allocation, whose own jobs go there too.

    A whole notebook's run in place instead, and its `%alloc release` is not for this one.
    """
    if os.environ.get("GPULAB_IN_PLACE"):
        return False
    with suppress(GpulabError, KeyError):
        return allocation.sibling(os.environ["GPULAB_JOB"]).spec.allocation == allocation.id
    return False


def _notebook_path() -> str | None:
    """As VS Code or Jupyter's server names it. A console's session has a name too, but no file."""
    in_editor = getattr(notebook.shell(), "user_ns", {}).get("__vsc_ipynb_file__")
    path = in_editor if isinstance(in_editor, str) else os.environ.get("JPY_SESSION_NAME", "")
    return path if path.endswith(".ipynb") or os.path.isfile(path) else None


def _inode(path: str | None) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino if path else None
    return None


def _connection_file() -> str | None:
    module = sys.modules.get("ipykernel.kernelapp")
    if module is None or not module.IPKernelApp.initialized():
        return None
    return module.IPKernelApp.instance().abs_connection_file
