"""What the cluster has free, and what is waiting for it."""

from typing import Any

from ..config import GpuLab
from ..schedulers.choice import backend_named, choose_backend
from ..schedulers.slurm import access


def overview(settings: GpuLab) -> dict[str, Any]:
    backend = choose_backend(settings.backend)
    return {"backend": backend, "partitions": backend_named(backend, settings).overview()}


def choices(settings: GpuLab) -> dict[str, Any]:
    """The overview of the partitions that the user may use, with their accounts and QOS."""
    view = overview(settings)
    is_slurm = view["backend"] == "slurm"
    rules = access.permissions(settings.home_path, settings.slurm_timeout) if is_slurm else {}
    unruled = {"open": True, "accounts": [], "qos": []}
    every = [each | rules.get(each["name"], unruled) for each in view["partitions"]]
    return view | {"partitions": [each for each in every if each.pop("open")]}
