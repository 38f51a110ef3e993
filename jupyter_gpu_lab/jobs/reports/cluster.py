"""What the cluster has free, and what is waiting for it."""

from typing import Any

from ...config import GpuLab
from ...debug import suppress
from ...errors import OptionError
from ...resources import Resources
from ...schedulers.choice import backend_named, choose_backend
from ...schedulers.slurm.access import accounts_for, own_access
from ...schedulers.slurm.client import Client
from ...schedulers.slurm.rights import Access
from ...schedulers.slurm.sbatch import clusters_in
from ..options.defaults import with_settings
from ..options.request import Options


def _usual(settings: GpuLab) -> Resources:
    """What a job with no options asks for, which may name the cluster."""
    with suppress(OptionError):  # a submit will say what is wrong with them
        return with_settings(Options(), settings).resources()
    return Resources()


def overview(settings: GpuLab) -> dict[str, Any]:
    backend = choose_backend(settings.backend)
    partitions = backend_named(backend, settings).overview(_usual(settings))
    return {"backend": backend, "partitions": partitions}


def choices(settings: GpuLab) -> dict[str, Any]:
    """The overview of the partitions that the user may use, with their accounts and QOS."""
    view, access = overview(settings), Access()
    if view["backend"] == "slurm":
        cluster = clusters_in(_usual(settings))
        access = own_access(Client(settings.home_path, settings.slurm_timeout, cluster))
    every = [each | {"accounts": accounts_for(access, each["name"])} for each in view["partitions"]]
    return view | {"partitions": [each for each in every if each["accounts"] is not None]}
