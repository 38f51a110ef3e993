"""Samples one node: its GPUs, and the CPU and memory of a tree of processes."""

import socket
import time
from functools import cached_property

from .devices import Gpus, find_gpus
from .history import MAX_ROWS, History
from .host import TreeUsage
from .readings import NodeReadings, Sample

INTERVAL = 1.5


class Sampler:
    """`root` is the tree's first process. `wanted` is as for `find_gpus`."""

    def __init__(self, root: int, wanted: str | None = None, rows: int = MAX_ROWS) -> None:
        self._wanted = wanted
        self._tree = TreeUsage(root)
        self.history = History(rows)

    @cached_property
    def _gpus(self) -> Gpus:
        return Gpus([]) if self._wanted == "" else find_gpus(self._wanted)

    def sample(self) -> NodeReadings:
        """The readings now, with the totals so far."""
        gpus = self._gpus.read()
        used = self._tree.read()
        sample = Sample(
            node=socket.gethostname(), time=time.time(), cpu=used.cores, ram=used.memory, gpus=gpus
        )
        history = self.history
        history.add(sample)
        assert history.total is not None and history.idle.busy_at is not None
        return {
            **sample,
            "problem": self._gpus.problem,
            "total": history.total,
            "open": history.open,
            "joules": history.joules,
            "busy_at": history.idle.busy_at,
        }
