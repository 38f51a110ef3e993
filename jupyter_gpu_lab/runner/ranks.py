"""Starts a supervisor for each rank, and ends them all when one fails."""

import math
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from ..debug import note_command, suppress
from ..schedulers.launchers import ranks_that_end
from ..schedulers.processes import describe_exit, die_with_parent
from ..schedulers.script import runner_command
from ..store import nfs
from ..store.files import names_in, touch
from ..store.records import End
from ..store.stacks import KINDS
from .context import Context
from .ends import RankEnd, storing_mark
from .environment import rendezvous_address

_SETTLE_SECONDS = 2  # after a failure, for its cause's record to show on this node
_RECORD_SECONDS = 60  # after a clean exit, for the ranks' records to show
_STORING_SECONDS = 1800  # after a failure, for ranks that are storing their variables
_TEARDOWN_SECONDS = 8
_TICK, _REMOTE_LOOK_SECONDS = 0.03, 0.5
_FAILURES = ("failed", "killed", "out_of_memory")
_END_FILE = re.compile(r"end-(\d+)\.json")


@contextmanager
def run_ranks(context: Context, is_stopping: Callable[[], bool]) -> Iterator[End]:
    """Yields the attempt's end, to be recorded before any ranks that are left are stopped."""
    with closing(_Ranks(context, _launch(context))) as ranks:
        context.attempt.reserve().fill()
        ranks.wait(is_stopping)
        yield ranks.end()


def _launch(context: Context) -> list[subprocess.Popen]:
    spec = context.spec
    is_alone = spec.resources.ranks == 1 and spec.launcher == "ranks" and not spec.distributed
    address = "" if is_alone else rendezvous_address(context)
    command = runner_command(spec, context.folder.path)
    command += [str(context.task.index), str(context.attempt.number), address]
    launcher = context.scheduler.launcher()
    note_command(launcher + command)
    if launcher:
        return [subprocess.Popen(launcher + command)]
    return [
        subprocess.Popen(command, env=os.environ | {"RANK": str(rank)}, preexec_fn=die_with_parent)
        for rank in range(spec.resources.ranks)
    ]


class _Ranks:
    """When one rank fails, the others soon fail too, in their next collective. Those errors are
    echoes, and one of them can well be recorded first. So an echo ends the wait only if no other
    failure follows it within moments, and it is reported only if there is no better cause.

    Python's ranks get those moments after any failure, since they may be about to store theirs."""

    def __init__(self, context: Context, processes: list[subprocess.Popen]) -> None:
        self._context, self._attempt, self._processes = context, context.attempt, processes
        self._count = context.spec.resources.ranks
        self._awaited = ranks_that_end(context.spec)
        self._stores_variables = context.spec.kind in KINDS  # a result, or its frames'
        self._ends: dict[int, RankEnd] = {}
        self._bad_status = 0  # of the launcher, or of a supervisor that we started

    def wait(self, is_stopping: Callable[[], bool]) -> None:
        pause = _REMOTE_LOOK_SECONDS if nfs.is_remote(self._context.folder.home) else _TICK
        give_up_at = math.inf
        while time.monotonic() < give_up_at:
            statuses = [process.poll() for process in self._processes]
            self._bad_status = next(filter(None, statuses), 0)
            self._read_ends()
            failure, stopping = self._first_failure(), is_stopping()
            if not self._missing():
                break
            if failure and not failure.is_echo and not stopping and not self._stores_variables:
                break
            if stopping:
                self._mark("stopping")
            all_exited = None not in statuses
            if (failure and not stopping) or self._bad_status or all_exited:
                patience = _SETTLE_SECONDS if failure or self._bad_status else _RECORD_SECONDS
                give_up_at = min(give_up_at, time.monotonic() + patience)
            time.sleep(pause)
        if self._stores_variables:
            self._wait_for_storing(is_stopping, pause)
        self._read_ends()

    def _wait_for_storing(self, is_stopping: Callable[[], bool], pause: float) -> None:
        """A cell that raised keeps what it had assigned, though another rank was done first."""
        give_up_at = time.monotonic() + _STORING_SECONDS
        while not is_stopping() and time.monotonic() < give_up_at:
            marks = set(names_in(self._attempt.path))
            self._read_ends()
            statuses = [process.poll() for process in self._processes]
            is_launched = None in statuses and not any(statuses)
            if not is_launched or marks.isdisjoint(map(storing_mark, self._missing())):
                return
            time.sleep(pause)

    def end(self) -> End:
        failure, missing = self._first_failure(), self._missing()
        paused = [end for end in self._ends.values() if end.outcome == "requeue"]
        paused = self._interrupted() or paused
        supervisor_died = self._bad_status and len(self._ends) < self._count
        if failure and not (failure.is_echo and (paused or supervisor_died)):
            return replace(failure.as_attempts_end(), time=time.time())
        if paused:
            return replace(paused[0].as_attempts_end(), time=time.time())
        if not missing:
            return End("completed", time.time())
        how = describe_exit(self._bad_status)
        words = f"Rank {missing[0]} left no record, and the ranks' launcher {how}."
        return End("killed", time.time(), words, missing[0])

    def close(self) -> None:
        if len(self._ends) < self._count:
            self._mark("abandoned")
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        for process in self._processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                process.terminate()  # a launcher then kills its ranks
                with suppress(subprocess.TimeoutExpired):
                    process.wait(2)

    def _read_ends(self) -> None:
        for match in filter(None, map(_END_FILE.fullmatch, names_in(self._attempt.path))):
            rank = int(match[1])
            fields = None if rank in self._ends else self._attempt.read(f"end-{rank}")
            if fields:
                # By the file server's clock, since the nodes' own differ.
                written = nfs.modified(self._attempt.end_path(rank))
                self._ends[rank] = replace(RankEnd(**fields), time=written)

    def _missing(self) -> list[int]:
        return [rank for rank in self._awaited if rank not in self._ends]

    def _first_failure(self) -> RankEnd | None:
        """An echo comes last, whatever its time."""
        failures = [end for end in self._ends.values() if end.outcome in _FAILURES]
        return min(failures, key=lambda end: (end.is_echo, end.time), default=None)

    def _interrupted(self) -> list[RankEnd]:
        """First any that had to be ended, since its message says more."""
        ends = [end for end in self._ends.values() if end.outcome == "cancelled"]
        return sorted(ends, key=lambda end: (end.is_echo, end.rank))

    def _mark(self, name: str) -> None:
        with suppress(OSError):
            touch(self._attempt.path / name)
