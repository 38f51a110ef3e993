"""The GPUs that this kernel or server can see, sampled only while someone looks."""

import os
import threading
import time
from typing import TypedDict

from ...config import GpuLab
from ...debug import without_urls
from ...gpus.readings import NodeReadings
from ...gpus.sampler import INTERVAL, Sampler
from ...schedulers.choice import own_seconds_left
from .advice import CHART_POINTS, node_view
from .records import GpuView

_FORGET_SECONDS = 300


class SessionSummary(TypedDict):
    utilisation: list[int | None]  # by GPU
    seconds_left: float | None
    defaults: str
    profiles: dict[str, str]


class SessionGpus:
    """One sample serves everyone who asks within an interval."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sampler = Sampler(os.getpid(), rows=CHART_POINTS)
        self._latest: NodeReadings | None = None

    def read(self, with_history: bool = True) -> GpuView:
        with self._lock:
            latest = self._recent_sample()
            rows = list(self._sampler.history.rows) if with_history else None
            node = node_view(latest, rows)
        return GpuView(title="This session", state="running", asked=None, nodes=[node], advice=None)

    def _recent_sample(self) -> NodeReadings:
        if self._latest:
            age = time.time() - self._latest["time"]
            if age <= INTERVAL / 2:
                return self._latest
            if age > _FORGET_SECONDS:  # a chart would draw a line across the gap
                self._sampler = Sampler(os.getpid(), rows=CHART_POINTS)
        self._latest = self._sampler.sample()
        return self._latest

    def summary(self, settings: GpuLab) -> SessionSummary:
        """For a status bar, and for a submit that names no resources."""
        (node,) = self.read(with_history=False)["nodes"]
        return {
            "utilisation": [gpu["utilisation"] for gpu in node["gpus"]],
            "seconds_left": own_seconds_left(settings),
            "defaults": without_urls(settings.defaults),
            "profiles": {name: without_urls(line) for name, line in settings.profiles.items()},
        }
