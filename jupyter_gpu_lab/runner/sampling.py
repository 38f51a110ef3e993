"""Records what a job uses on one node. In a thread, since a call to a sick GPU can hang."""

import itertools
import os
import threading

from ..debug import suppress
from ..store import nfs
from ..store.folder import Attempt
from ..store.metrics import MetricsWriter
from ..store.records import Spec

_HEAD_START = 0.5  # for the worker, so that a short job pays nothing
_SAMPLES_TO_A_REMOTE_WRITE = 6  # a write is about ten calls to a file server


def start_sampling(
    spec: Spec, attempt: Attempt, rank: int, variables: dict[str, str]
) -> threading.Event:
    """The first rank on each node samples for all of them, until the event is set."""
    resources, stop = spec.resources, threading.Event()
    is_local = spec.backend == "local"
    node, place = divmod(rank, resources.ranks if is_local else resources.ranks_per_node)
    gpus = (os.environ if is_local else os.environ | variables).get("CUDA_VISIBLE_DEVICES")
    if is_local and spec.allocation:
        gpus = variables.get("CUDA_VISIBLE_DEVICES")
    wanted = gpus if resources.gpus or resources.shards or gpus else ""
    root = os.getppid() if spec.launched_ranks > 1 else os.getpid()

    def sample() -> None:
        if stop.wait(_HEAD_START):
            return
        from ..gpus.sampler import INTERVAL, Sampler

        sampler, writer = Sampler(root, wanted), MetricsWriter(attempt, node)
        every = _SAMPLES_TO_A_REMOTE_WRITE if nfs.is_remote(attempt.path) else 1
        for number in itertools.count():
            latest = sampler.sample()
            if number % every == 0:
                with suppress(OSError):
                    writer.write(latest, sampler.history.rows)
            if stop.wait(INTERVAL):
                return

    if place == 0:
        threading.Thread(target=sample, daemon=True).start()
    return stop
