"""The submitting half of a scheduler. `node.py` has the half that runs inside the job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..resources import Resources
from ..store.folder import JobFolder
from ..store.records import Site, Spec, State
from .partitions import OpenPartition, Partition


@dataclass
class Report:
    """What the scheduler says of one task."""

    state: State
    reason: str = ""
    never: bool = False  # pending, for a reason that waiting will not remove
    estimate: float | None = None  # when it is expected to start


class Scheduler(Protocol):
    def directives(self, spec: Spec) -> list[str]:
        """The lines that head the script."""

    def submit(self, folder: JobFolder) -> None:
        """Queue the folder's script. After an error nothing is left queued."""

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        """A task that the scheduler has forgotten is left out. `urgent` asks for fresher news."""

    def state_in_log(self, log: str) -> State | None:
        """How it ended a job, if it says so in the job's log."""

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        """Called after the folder has been marked."""


class Backend(Scheduler, Protocol):
    """A scheduler with resources of its own."""

    def check(self, resources: Resources, site: Site) -> list[str]:
        """Refuse what can never run, spell names as the cluster does, and return remarks."""

    def cluster_for(self, resources: Resources) -> str | None:
        """The name of the cluster that a request would go to, if it has one that can be learned."""

    def overview(self, usual: Resources) -> list[Partition]:
        """What each partition has free, and its queue, where the usual request goes."""

    def open_partitions(self, usual: Resources) -> list[OpenPartition]:
        """The overview of those that the user may use, with their accounts and QOS."""
