"""The page on which a user waits for their server."""

from typing import Any

from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner
from jupyter_gpu_lab.spawner.web.templates import our_template


class ProgressPage(compat.SpawnPendingHandler):
    """JupyterHub's own says "starting up" even after the start has failed or was stopped.

    Ours extends that one, or the admin's in its place.
    """

    def get_template(self, name: str, sync: bool = False) -> Any:
        if name == "spawn_pending.html" and issubclass(compat.spawner_class(self), GpuLabSpawner):
            return our_template(self, "progress.html")
        return super().get_template(name, sync)
