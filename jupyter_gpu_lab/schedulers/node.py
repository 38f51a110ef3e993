"""The node's half of a scheduler: what a running job learns from it, and asks of it.

Each backend has a subclass of `JobEnvironment`, and `choice.environment_of` gives a job its own.
These are imported as every job starts, so they import whatever else they need when they need it.
"""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from ..gpus import vendors
from ..store.folder import JobFolder
from ..store.records import State

REQUEUE_EXIT = 75  # the runner's exit status when it wants another attempt
GPU_SLOTS = "GPULAB_GPU_SLOTS"  # which of an allocation's GPUs are a job's, counted from 0


class JobEnvironment(ABC):
    """The defaults suit a scheduler that gives no reasons, and requeues on `REQUEUE_EXIT`."""

    is_one_machine = False  # every rank runs on this host, whatever --nodes says
    has_own_memory_limit = False  # the job's cgroup holds no other job
    has_grace_time = False  # a SIGTERM to a rank may open one, and the scheduler enforces its end
    kill_wait_seconds = 5  # from our SIGTERM to a worker until our SIGKILL
    variable_prefixes: tuple[str, ...] = ()  # of its variables, which override an image's

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.spec = folder.spec

    def hosts(self) -> str:
        """The job's nodes, as they are shown to the user."""
        return socket.gethostname()

    def node_name(self) -> str:
        """The scheduler's name for this node, which need not be a host name."""
        return socket.gethostname()

    @abstractmethod
    def launcher(self) -> list[str]:
        """The words that start a command on every rank.

        With none, the leader starts each rank on this host, with its number in RANK.
        """

    @abstractmethod
    def rank(self) -> int:
        """That of this process, which the launcher started."""

    def gpus_of_node(self, node: int) -> list[str] | None:
        """The job's share of the GPUs that this process was given, or None if that is all."""
        return None

    def stop_reason(self, log_offset: int) -> State | None:
        """Why the scheduler is stopping the job, or None if it has not said.

        `PENDING` means that it is requeuing the job itself. This attempt's part of the scheduler's
        log begins at `log_offset`.
        """
        return None

    def seconds_left(self) -> int | None:
        """Until the scheduler's time limit, which a site may have set. None if none is known."""
        return None

    def is_still_running(self) -> bool:
        """Whether the scheduler is sure to go on with a job that `stop_reason` calls cancelled."""
        return False

    def hearing_preemption(self, on_warning: Callable[[], None]) -> AbstractContextManager[None]:
        """While it is entered, `on_warning` is called if a preemption's grace time begins."""
        return nullcontext()

    def requeue(self) -> None:  # noqa: B027
        """Ask for another attempt, or raise `SchedulerError`."""

    def continue_sweep(self, log_offset: int) -> None:  # noqa: B027
        """Called as a sweep's task ends, to queue any tasks that there was no room for."""


class AllocationEnvironment(JobEnvironment):
    """A job in a held allocation. `outer` launches its ranks, but knows only of the allocation:
    the job's GPUs and limits are those that its `host.Host` gives it."""

    def __init__(self, folder: JobFolder, outer: JobEnvironment) -> None:
        super().__init__(folder)
        self._outer = outer
        self.is_one_machine = outer.is_one_machine
        self.kill_wait_seconds = outer.kill_wait_seconds
        self.variable_prefixes = outer.variable_prefixes

    def hosts(self) -> str:
        return self._outer.hosts()

    def node_name(self) -> str:
        return self._outer.node_name()

    def seconds_left(self) -> int | None:
        return self._outer.seconds_left()

    def launcher(self) -> list[str]:
        return self._outer.launcher()

    def rank(self) -> int:
        return self._outer.rank()

    def gpus_of_node(self, node: int) -> list[str] | None:
        if self.spec.resources.shards:
            return self._outer.gpus_of_node(node)
        slots = list(filter(None, os.environ.get(GPU_SLOTS, "").split(",")))
        given = vendors.given_gpus()
        if given is None:  # they come with the node, and the scheduler knows nothing of them
            return slots or None
        return [given[int(slot)] for slot in slots if int(slot) < len(given)]
