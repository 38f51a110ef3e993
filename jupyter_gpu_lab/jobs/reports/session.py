"""The GPUs that this kernel or server can see, sampled only while someone looks."""

import os
import threading
import time
from typing import Any

from ...config import GpuLab
from ...gpus.sampler import INTERVAL, Sampler
from ...schedulers.choice import own_seconds_left
from .advice import CHART_POINTS, node_view

_FORGET_SECONDS = 300


class SessionGpus:
    """One sample serves everyone who asks within an interval."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str, Any] = {"time": 0}

    def read(self, with_history: bool = True) -> dict[str, Any]:
        with self._lock:
            age = time.time() - self._latest["time"]
            if age > _FORGET_SECONDS:
                self._sampler = Sampler(os.getpid(), rows=CHART_POINTS)
            if age > INTERVAL / 2:
                self._latest = self._sampler.sample()
            rows = list(self._sampler.history.rows) if with_history else None
            node = node_view(self._latest, rows)
        return {
            "title": "This session",
            "state": "running",
            "asked": None,
            "nodes": [node],
            "advice": None,
        }

    def summary(self, settings: GpuLab) -> dict[str, Any]:
        """For a status bar, and for a submit that names no resources."""
        (node,) = self.read(with_history=False)["nodes"]
        return {
            "utilisation": [gpu["utilisation"] for gpu in node["gpus"]],
            "seconds_left": own_seconds_left(settings),
            "defaults": settings.defaults,
            "profiles": settings.profiles,
        }
