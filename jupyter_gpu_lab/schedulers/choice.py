"""Which backend a job goes to, and that backend's two halves.

The runner imports this as it starts, so a backend is imported only when it is asked for.
"""

from typing import TYPE_CHECKING

from ..store.folder import JobFolder
from ..store.records import SSH, Spec
from .node import AllocationEnvironment, JobEnvironment

if TYPE_CHECKING:  # the settings need Jupyter, which is slow to import and which an image may lack
    from ..config import GpuLab
    from .base import Backend, Scheduler


def choose_backend(wanted: str) -> str:
    """`auto` is Slurm wherever it is configured, even if it is down."""
    from .slurm import detection

    if wanted == "auto":
        wanted = "slurm" if detection.is_configured() else "local"
    if wanted == "slurm":
        detection.check_installed()
    return wanted


def is_this_machine(backend: str) -> bool:
    """Whether the backend's jobs run where they are submitted, and not on a cluster's nodes."""
    return backend == "local"


def backend_named(name: str, settings: "GpuLab") -> "Backend":
    """The submitting half."""
    if name == "slurm":
        from .slurm.scheduler import Slurm

        return Slurm(settings.home_path, settings.slurm_timeout)
    if name.startswith(SSH):
        from .ssh.scheduler import Ssh

        return Ssh(name.removeprefix(SSH), settings.home_path)
    from .local.scheduler import Local

    return Local(settings.home_path)


def settings_for(backend: str, settings: "GpuLab") -> "GpuLab":
    """For a job on another machine, the settings that describe a site are that machine's."""
    if not backend.startswith(SSH):
        return settings
    from .ssh.scheduler import Ssh

    theirs = Ssh(backend.removeprefix(SSH), settings.home_path).facts()["settings"]
    profiles = theirs["profiles"] | settings.profiles
    return type(settings)(**settings.trait_values(config=True) | theirs | {"profiles": profiles})


def scheduler_for(spec: Spec, settings: "GpuLab") -> "Scheduler":
    """The submitting half for one job, which may be in a held allocation."""
    from .allocation import InAllocation

    backend = backend_named(spec.backend, settings)
    return InAllocation(backend) if spec.allocation and not spec.ssh else backend


def environment_of(folder: JobFolder) -> JobEnvironment:
    """The node's half, for the job that this process is part of."""
    environment: JobEnvironment
    if folder.spec.backend == "slurm":
        from .slurm.node import SlurmEnvironment

        environment = SlurmEnvironment(folder)
    else:
        from .local.node import LocalEnvironment

        environment = LocalEnvironment(folder)
    return AllocationEnvironment(folder, environment) if folder.spec.allocation else environment


def own_seconds_left(settings: "GpuLab") -> float | None:
    """Where a kernel or a server is itself a cluster's job with a time limit, what is left."""
    from .slurm.access import allocation_seconds

    return allocation_seconds(settings.home_path, settings.slurm_timeout)
