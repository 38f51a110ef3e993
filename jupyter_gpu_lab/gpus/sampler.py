"""Samples one node: its GPUs, and the CPU and memory of a tree of processes."""

import socket
import time
from typing import Any

from .devices import Gpus
from .history import MAX_ROWS, History
from .host import TreeUsage

INTERVAL = 1.5


class Sampler:
    def __init__(self, root: int, wanted: str | None = None, rows: int = MAX_ROWS) -> None:
        self._gpus = None if wanted == "" else Gpus(wanted)
        self._tree, self._node = TreeUsage(root), socket.gethostname()
        self.history = History(rows)

    def sample(self) -> dict[str, Any]:
        """The readings now, with the totals so far."""
        cores, memory = self._tree.read()
        gpus = self._gpus.read() if self._gpus else []
        sample = {
            "node": self._node,
            "time": time.time(),
            "cpu": cores,
            "ram": memory,
            "gpus": gpus,
        }
        (history := self.history).add(sample)
        return sample | {
            "problem": self._gpus.problem if self._gpus else "",
            "total": history.total,
            "open": history.open,
            "joules": history.joules,
            "busy_at": history.busy_at,
        }
