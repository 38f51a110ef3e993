"""Starts a supervisor for each rank, and ends them all when one fails."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace

from ..debug import note_command, suppress
from ..schedulers import launchers
from ..schedulers.processes import describe_exit, die_with_parent
from ..schedulers.script import runner_command
from ..store import nfs
from ..store.files import names_in, touch
from ..store.folder import Attempt, JobFolder, Task
from ..store.records import End
from .variables import rendezvous_address

# What the other ranks raise when one of them goes away.
_ECHO = re.compile(r"gloo|NCCL|Connection (reset|closed)|Broken pipe|Dist\w+Error|SIGTERM", re.I)
_SETTLE_SECONDS, _TEARDOWN_SECONDS = 2, 8
_TICK, _REMOTE_LOOK_SECONDS = 0.03, 0.5
_FAILURES = ("failed", "killed", "out_of_memory")


def first_failure(ends: list[End]) -> End:
    """An error that only echoes another's comes last, whatever its time."""
    return min(ends, key=lambda end: (bool(_ECHO.search(end.message)), end.time))


class Ranks:
    def __init__(self, folder: JobFolder, task: Task, attempt: Attempt) -> None:
        spec, self._attempt = folder.spec, attempt
        self._count = spec.resources.ranks
        self._awaited = launchers.ranks_that_end(spec)
        self._ends: dict[int, End] = {}
        is_alone = self._count == 1 and spec.launcher == "ranks" and not spec.distributed
        where = [str(task.index), str(attempt.number), "" if is_alone else rendezvous_address(spec)]
        command = runner_command(spec, folder.path) + where
        launcher = launchers.launcher_for(spec)
        note_command(launcher + command)
        if launcher:
            self._processes = [subprocess.Popen(launcher + command)]
        else:
            self._processes = [
                subprocess.Popen(
                    command, env=os.environ | {"RANK": str(n)}, preexec_fn=die_with_parent
                )
                for n in range(self._count)
            ]
        attempt.reserve().fill()
        self._look_seconds = _REMOTE_LOOK_SECONDS if nfs.is_remote(folder.home) else _TICK

    def __enter__(self) -> "Ranks":
        return self

    def _are_done(self) -> bool:
        return all(rank in self._ends for rank in self._awaited)

    def _read_ends(self) -> list[End]:
        """The failures so far."""
        for name in names_in(self._attempt.path):
            match = re.fullmatch(r"end-(\d+)\.json", name)
            if (
                match
                and (rank := int(match[1])) not in self._ends
                and (end := self._attempt.end(rank))
            ):
                # By the file server's clock, since the nodes' own differ.
                self._ends[rank] = replace(end, time=nfs.modified(self._attempt.end_path(rank)))
        return [end for end in self._ends.values() if end.outcome in _FAILURES]

    def wait(self, is_stopping: Callable[[], bool]) -> End:
        give_up = float("inf")
        while time.monotonic() < give_up:
            statuses = [process.poll() for process in self._processes]
            failures = self._read_ends()
            if self._are_done():
                break
            if is_stopping():
                with suppress(OSError):
                    touch(self._attempt.path / "stopping")
            elif failures and not _ECHO.search(first_failure(failures).message):
                break
            if (failures and not is_stopping()) or any(statuses) or None not in statuses:
                # The cause's record may be unwritten yet, or slow to show on this node.
                patience = _SETTLE_SECONDS if failures or any(statuses) else 60
                give_up = min(give_up, time.monotonic() + patience)
            time.sleep(self._look_seconds)
        failures = self._read_ends()
        waiting = [end for end in self._ends.values() if end.outcome == "requeue"]
        status = next((status for status in statuses if status), 0)
        is_lost = status and len(self._ends) < self._count  # a supervisor died, and left no record
        if failures and not (
            (waiting or is_lost) and _ECHO.search(first_failure(failures).message)
        ):
            return replace(first_failure(failures), time=time.time())
        if waiting:
            return replace(waiting[0], time=time.time())
        if self._are_done():
            return End("completed", time.time())
        lost = next(rank for rank in self._awaited if rank not in self._ends)
        words = f"Rank {lost} left no record, and the ranks' launcher {describe_exit(status)}."
        return End("killed", time.time(), words, lost)

    def __exit__(self, *_: object) -> None:
        if len(self._ends) < self._count:
            with suppress(OSError):
                touch(self._attempt.path / "abandoned")
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        for process in self._processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                process.terminate()  # srun then kills its tasks
                with suppress(subprocess.TimeoutExpired):
                    process.wait(2)
