"""JupyterHub's spawner: `c.JupyterHub.spawner_class = "gpulab"`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner

__all__ = ["GpuLabSpawner"]


def __getattr__(name: str) -> Any:
    """Loaded on first use: the node's side is in this package too, and needs no JupyterHub."""
    if name != "GpuLabSpawner":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jupyter_gpu_lab.spawner import spawner
    from jupyter_gpu_lab.spawner.web import routes

    routes.install()
    return spawner.GpuLabSpawner
