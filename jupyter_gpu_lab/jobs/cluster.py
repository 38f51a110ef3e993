"""What the cluster has free, and what is waiting for it."""

from typing import Any

from ..config import GpuLab
from ..schedulers.choice import backend_named, choose_backend


def overview(settings: GpuLab) -> dict[str, Any]:
    backend = choose_backend(settings.backend)
    return {"backend": backend, "partitions": backend_named(backend, settings).overview()}
