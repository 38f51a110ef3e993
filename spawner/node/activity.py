"""Whether a server is at work although nobody is typing. The idle culler cannot see that."""

import json
import os
from typing import Any

from jupyter_gpu_lab.gpus.idle import IDLE_PERCENT
from jupyter_gpu_lab.gpus.readings import Sample
from jupyter_gpu_lab.spawner.node.plan import Plan
from jupyter_gpu_lab.spawner.node.talk import request

_BUSY_CORES = 0.5


def has_busy_kernel(server_url: str) -> bool:
    status, body = request(f"{server_url}api/kernels?no_track_activity=1")
    try:
        return status == 200 and any(k["execution_state"] == "busy" for k in json.loads(body))
    except (ValueError, LookupError, TypeError):  # the command is some other server
        return False


class GpuWatch:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sampler: Any = None

    def is_working(self) -> bool:
        if not (self._plan.gpus or self._plan.shards):
            return False
        if self._sampler is None:
            from jupyter_gpu_lab.gpus.sampler import Sampler

            self._sampler = Sampler(os.getpid(), rows=4)
        return is_working(self._sampler.sample(), shared=bool(self._plan.shards))


def is_working(sample: Sample, shared: bool) -> bool:
    """MIG gives no utilisation, and a shard's includes other people's: there, ask our CPUs too."""
    driving = (sample["cpu"] or 0) > _BUSY_CORES
    for gpu in sample["gpus"]:
        rate = gpu["utilisation"]
        if rate is None and driving:
            return True
        if rate is not None and rate >= IDLE_PERCENT and (driving or not shared):
            return True
    return False
