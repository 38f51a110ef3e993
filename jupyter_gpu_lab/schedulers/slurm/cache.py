"""One answer from Slurm serves a user's kernels, servers and shells on a host until it expires."""

import fcntl
import math
import os
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...debug import note_swallowed, suppress
from ...errors import SchedulerError
from ...store.blobs import digest_of
from ...store.files import make_folder, open_private, read_cache, write_json
from .commands import locate
from .errors import class_named


class Answer(NamedTuple):
    asked: float
    value: Any
    error: SchedulerError | None
    stamp: float = math.inf  # `asked` by the file server's clock; infinite if this call asked


class Cache:
    """Each host has its own: hosts that share a home need not share a cluster, or a clock."""

    def __init__(self, home: Path, cluster: str | None = None) -> None:
        self._home, self._cluster = home, cluster

    @cached_property
    def _folder(self) -> Path:
        settings = [os.environ.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER")]
        key = repr([os.uname().nodename, self._cluster, locate("squeue"), *settings])
        return self._home / "cache" / f"slurm-{digest_of([key.encode()])[:8]}"

    def get(self, name: str, max_age: float, ask: Callable[[], Any]) -> Answer:
        """The saved answer if it is young enough, and otherwise that of `ask`.

        Of many processes that find it too old at once, one takes the lock and asks. The others wait
        for the lock, and then find its answer. A failure is kept like any answer, so that an outage
        is not met with more queries.
        """
        path = self._folder / f"{name}.json"
        if answer := _read(path, max_age):
            return answer
        lock = None
        try:
            with suppress(OSError):  # with no locks, or no space, we only ask more often
                make_folder(self._folder)
                lock = open_private(path.with_suffix(".lock"), os.O_RDWR)
                fcntl.flock(lock, fcntl.LOCK_EX)
            return _read(path, max_age) or _ask_and_save(path, ask)
        finally:
            if lock is not None:
                os.close(lock)

    def forget(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / f"{name}.json").unlink()


def _ask_and_save(path: Path, ask: Callable[[], Any]) -> Answer:
    asked = time.time()
    try:
        answer = Answer(asked, ask(), None)
    except SchedulerError as error:
        note_swallowed(error)
        answer = Answer(time.time(), None, error)
    record = {"asked": answer.asked, "saved": time.time(), "value": answer.value, "error": None}
    if answer.error:
        record |= {"error": str(answer.error), "class": type(answer.error).__name__}
    with suppress(OSError):
        write_json(path, record)
    return answer


def _read(path: Path, max_age: float) -> Answer | None:
    with suppress(KeyError, TypeError, OSError):
        written = path.stat().st_mtime  # first, so that a newer answer can only seem older
        saved = read_cache(path)
        if saved and abs(time.time() - saved["saved"]) < max_age:
            error = class_named(saved.get("class"))(saved["error"]) if saved["error"] else None
            took = saved["saved"] - saved["asked"]
            return Answer(saved["asked"], saved["value"], error, stamp=written - took)
    return None
