"""A Slurm job, as it sees itself."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ...debug import suppress
from ...errors import SchedulerError
from ...store.records import State
from ..node import JobEnvironment

_COMMAND_SECONDS = 30


class SlurmEnvironment(JobEnvironment):
    has_own_memory_limit = True
    has_grace_time = True
    kill_wait_seconds = 30
    variable_prefixes = ("SLURM_",)

    def hosts(self) -> str:
        listed = os.environ.get("SLURM_JOB_NODELIST")
        return listed if listed and self.spec.resources.nodes > 1 else super().hosts()

    def node_name(self) -> str:
        return os.environ.get("SLURMD_NODENAME") or super().node_name()

    def launcher(self) -> list[str]:
        from .srun import launcher_for

        return launcher_for(self.spec)

    def rank(self) -> int:
        return int(os.environ["SLURM_PROCID"])

    def stop_reason(self, log_offset: int) -> State | None:
        """Slurm sends the same SIGTERM for a cancel, a time limit and a preemption. But first it
        writes the reason in the job's log, which is our stderr, and that needs no controller."""
        from .reasons import state_in_log

        with suppress(OSError):
            log = Path("/proc/self/fd/2").read_bytes()[log_offset:]
            return state_in_log(log.decode(errors="replace"))
        return None

    def seconds_left(self) -> int | None:
        from . import commands
        from .cluster import parse_limit

        with suppress(SchedulerError):
            argv = ["squeue", "-h", "-o%L", "-j", _own_name()]
            return parse_limit(commands.run(argv, _COMMAND_SECONDS).strip()) or None
        return None

    def is_still_running(self) -> bool:
        """Slurm logs a mere `scancel --signal=TERM` as it logs a cancel."""
        from . import commands

        with suppress(SchedulerError):
            argv = ["squeue", "-h", "-o%T", "-j", _own_name()]
            return commands.run(argv, _COMMAND_SECONDS).strip() == "RUNNING"
        return False

    def hearing_preemption(self, on_warning: Callable[[], None]) -> AbstractContextManager[None]:
        from .grace import listening_for_grace

        return listening_for_grace(on_warning)

    def requeue(self) -> None:
        from . import commands

        commands.run(["scontrol", "requeue", _own_name()], _COMMAND_SECONDS)

    def continue_sweep(self, log_offset: int) -> None:
        from .scheduler import Slurm

        if self.stop_reason(log_offset) is not State.CANCELLED:
            Slurm(self.folder.home, _COMMAND_SECONDS).send_more(self.folder)


def _own_name() -> str:
    """An array's last element has the array's own id, which would name them all."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]
