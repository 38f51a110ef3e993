"""Helpers for leaving no process behind. Linux only."""

import ctypes
import os
import signal
import subprocess

from ..debug import suppress

_SET_DEATH_SIGNAL, _SET_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans() -> None:
    """Descendants stay ours when their parent dies, so `kill_descendants` finds them."""
    _prctl(_SET_SUBREAPER, 1)


def die_with_parent(how: int = signal.SIGKILL) -> None:
    _prctl(_SET_DEATH_SIGNAL, how)


def guard_group(leader: int) -> subprocess.Popen | None:
    """Have a child's process group killed once we are gone, even by SIGKILL.

    Without cgroups, Slurm loses sight of orphans, and they keep their GPUs. Linux's own death
    signal reaches only the child, and not what the child has started. So a shell joins the group
    and reads a pipe that only we hold. However we end, the pipe closes, and it kills the group.
    The caller must keep the result, since dropping it closes the pipe too.
    """
    with suppress(OSError):  # the child does this too, but may not have got to it
        os.setpgid(leader, leader)
    with suppress(OSError):
        argv = ["/bin/sh", "-c", "trap '' TERM INT USR2; read -r _; kill -s KILL 0"]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, process_group=leader)
    return None


def process_exists(pid: int) -> bool:
    """Of one of the user's own."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def kill_descendants() -> None:
    import psutil

    for _ in range(10):  # one may fork as we go
        children = psutil.Process().children(recursive=True)
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        if not children:
            return
        psutil.wait_procs(children, timeout=0.5)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    return f"was killed by signal {-status}"
