"""The page on which a user waits for their server."""

from functools import cache
from typing import Any

from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.options.form import PAGES
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner

_TEXT = (PAGES / "progress.html").read_text("utf-8")


@cache
def _template(environment: Any) -> Any:
    return environment.from_string(_TEXT)


class ProgressPage(compat.SpawnPendingHandler):
    """JupyterHub's own says "starting up" even after the start has failed or was stopped.

    Ours extends that one, or the admin's in its place.
    """

    def get_template(self, name: str, sync: bool = False) -> Any:
        if name == "spawn_pending.html" and issubclass(compat.spawner_class(self), GpuLabSpawner):
            return _template(compat.page_templates(self))
        return super().get_template(name, sync)
