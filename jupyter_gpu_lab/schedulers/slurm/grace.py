"""Hears the warning that Slurm gives a preempted job at the start of its grace time.

That SIGTERM goes to the job's steps and not to its batch script, where a job of one rank runs. So
a small step waits beside the job, only to receive it.
"""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...debug import note_command, suppress

_LISTEN = "trap 'echo warned; exit 0' TERM; read -r _"
_ARGV = [
    *("srun", "--overlap", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mpi=none"),
    *("--export=ALL", "--job-name=gpulab-grace", "/bin/sh", "-c", _LISTEN),
]
_EXIT_SECONDS = 2


@contextmanager
def listening_for_grace(on_warning: Callable[[], None]) -> Iterator[None]:
    note_command(_ARGV)
    try:
        step = subprocess.Popen(
            _ARGV, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:  # a site with no srun on its nodes: the job goes on without this warning
        yield
        return

    def listen() -> None:
        if step.stdout and any(b"warned" in line for line in step.stdout):
            on_warning()

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        with suppress(OSError, subprocess.TimeoutExpired):
            if step.stdin:
                step.stdin.close()
            step.wait(_EXIT_SECONDS)
