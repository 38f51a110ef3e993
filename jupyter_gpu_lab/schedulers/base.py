"""What every backend offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..resources import Resources
from ..store.folder import JobFolder
from ..store.records import Site, Spec, State

REQUEUE_EXIT = 75  # the runner's exit status when it wants another attempt


@dataclass
class Report:
    """What the scheduler says of one task."""

    state: State
    reason: str = ""
    never: bool = False  # pending, for a reason that waiting will not remove
    estimate: float | None = None  # when it is expected to start


def blank_partition(name: str) -> dict[str, Any]:
    """An entry of `Backend.overview`. `gpus` holds a tally like the others for each type."""
    tallies = {key: {"total": 0, "busy": 0, "free": 0} for key in ("nodes", "cpus", "memory")}
    queues = {key: {"running": 0, "pending": 0} for key in ("jobs", "my_jobs")}
    return {"name": name, "default": False, "seconds": None, "gpus": {}} | tallies | queues


class Scheduler(Protocol):
    def directives(self, spec: Spec) -> list[str]:
        """The lines that head the script."""

    def submit(self, folder: JobFolder) -> None:
        """Queue the folder's script. After an error nothing is left queued."""

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        """A task that the scheduler has forgotten is left out. `urgent` asks for fresher news."""

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        """Called after the folder has been marked."""


class Backend(Scheduler, Protocol):
    """A scheduler with resources of its own."""

    def check(self, resources: Resources, site: Site) -> list[str]:
        """Refuse what can never run, spell names as the cluster does, and return remarks."""

    def cluster_for(self, resources: Resources) -> str | None:
        """The name of the cluster that a request would go to, if it has one that can be learned."""

    def overview(self, usual: Resources) -> list[dict[str, Any]]:
        """What each partition has free, and its queue, where the usual request goes."""
