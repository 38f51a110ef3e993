"""What the cluster has free, and what is waiting for it."""

from typing import Any

from ..config import GpuLab
from ..schedulers.choice import backend_named, choose_backend
from ..schedulers.slurm.access import accounts_for, own_access
from ..schedulers.slurm.rights import Access


def overview(settings: GpuLab) -> dict[str, Any]:
    backend = choose_backend(settings.backend)
    return {"backend": backend, "partitions": backend_named(backend, settings).overview()}


def choices(settings: GpuLab) -> dict[str, Any]:
    """The overview of the partitions that the user may use, with their accounts and QOS."""
    view = overview(settings)
    is_slurm = view["backend"] == "slurm"
    access = own_access(settings.home_path, settings.slurm_timeout) if is_slurm else Access()
    every = [each | {"accounts": accounts_for(access, each["name"])} for each in view["partitions"]]
    return view | {"partitions": [each for each in every if each["accounts"] is not None]}
