"""Run a notebook cell on a GPU cluster, and get its results back.

In a notebook: `%load_ext jupyter_gpu_lab`, then `%%submit` on top of a cell.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    ConflictError,
    GpulabError,
    JobError,
    JobNotFoundError,
    OptionError,
    SchedulerError,
    StoreError,
    TransferError,
)

if TYPE_CHECKING:
    from .jobs.job import Job, get_job, list_jobs
    from .jobs.models.loading import load
    from .jobs.runs.frame import runs
    from .jobs.submission import submit
    from .runner.reporting import report
    from .store.records import State

__all__ = [
    "ConflictError",
    "GpulabError",
    "Job",
    "JobError",
    "JobNotFoundError",
    "OptionError",
    "SchedulerError",
    "State",
    "StoreError",
    "TransferError",
    "checkpoint",
    "get_job",
    "list_jobs",
    "load",
    "report",
    "runs",
    "submit",
]

# Loaded on first use: every job's runner imports this file too.
_HOMES = {
    "Job": ".jobs.job",
    "get_job": ".jobs.job",
    "list_jobs": ".jobs.job",
    "load": ".jobs.models.loading",
    "runs": ".jobs.runs.frame",
    "submit": ".jobs.submission",
    "report": ".runner.reporting",
    "State": ".store.records",
}


def __getattr__(name: str) -> Any:
    if name == "checkpoint":
        return import_module(".checkpoint", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from .server import GpuLabExtension

    return [{"module": "jupyter_gpu_lab.server", "app": GpuLabExtension}]


def load_ipython_extension(ipython: Any) -> None:
    from .magics import register

    register(ipython)
