"""Records what a job uses on one node. In a thread, since a call to a sick GPU can hang."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from ..debug import suppress
from ..gpus import vendors
from ..store import nfs
from ..store.folder import Attempt
from .context import Context

_HEAD_START = 0.5  # for the worker, so that a short job pays nothing
_SAMPLES_TO_A_REMOTE_WRITE = 6  # a write is about ten calls to a file server


@contextmanager
def sampling(context: Context, rank: int, variables: dict[str, str]) -> Iterator[deque[str]]:
    """The first rank on each host samples for all of them. Yields notes for the rank's output."""
    resources, stop = context.spec.resources, threading.Event()
    on_a_host = resources.ranks if context.scheduler.is_one_machine else resources.ranks_per_node
    node, place = divmod(rank, on_a_host)
    gpus = _gpus_on_host(context, variables)
    if place == 0:
        # Several supervisors are the children of one launcher.
        root = os.getppid() if context.spec.launched_ranks > 1 else os.getpid()
        arguments = (context.attempt, node, root, gpus, stop)
        threading.Thread(target=_sample, args=arguments, daemon=True).start()
    notes: deque[str] = deque()
    if context.spec.stop_idle or context.spec.notify:
        from .alerts.watchdog import start_watchdog

        start_watchdog(context, rank, gpus, notes, stop)
    try:
        yield notes
    finally:
        stop.set()


def _gpus_on_host(context: Context, variables: dict[str, str]) -> str | None:
    """The job's, as a value of CUDA_VISIBLE_DEVICES. None is all that the host has."""
    spec = context.spec
    gpus = os.environ.get(vendors.NVIDIA)
    # Where one machine plays several nodes, a rank's variable has only its node's part.
    if spec.allocation or not context.scheduler.is_one_machine:
        gpus = variables.get(vendors.NVIDIA, gpus)
    return gpus if gpus or spec.resources.gpus or spec.resources.shards else ""


def _sample(
    attempt: Attempt, node: int, root: int, gpus: str | None, stop: threading.Event
) -> None:
    if stop.wait(_HEAD_START):
        return
    from ..gpus.sampler import INTERVAL, Sampler
    from ..store.metrics import MetricsWriter

    sampler, writer = Sampler(root, gpus), MetricsWriter(attempt, node)
    every = _SAMPLES_TO_A_REMOTE_WRITE if nfs.is_remote(attempt.path) else 1
    for number in itertools.count():
        latest = sampler.sample()
        if number % every == 0:
            with suppress(OSError):
                writer.write(latest, sampler.history.rows)
        if stop.wait(INTERVAL):
            return
