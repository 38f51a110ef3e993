"""One answer from Slurm serves a user's kernels, servers and shells on a host until it expires."""

import fcntl
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...debug import note_swallowed, suppress
from ...errors import SchedulerError
from ...store.blobs import digest_of
from ...store.files import make_folder, open_private, read_cache, write_json
from .commands import locate


class Answer(NamedTuple):
    asked: float
    value: Any
    error: str | None
    stamp: float = math.inf  # `asked` by the file server's clock; infinite if this call asked


class Cache:
    """Each host has its own: hosts that share a home need not share a cluster, or a clock."""

    def __init__(self, home: Path, cluster: str | None = None) -> None:
        settings = [os.environ.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER")]
        key = repr([os.uname().nodename, cluster, locate("squeue"), *settings])
        self._folder = home / "cache" / f"slurm-{digest_of([key.encode()])[:8]}"

    def get(self, name: str, max_age: float, ask: Callable[[], Any]) -> Answer:
        """A failure is kept like any answer, so that an outage is not met with more queries."""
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
        answer = Answer(time.time(), None, str(error))
    record = {"asked": answer.asked, "value": answer.value, "error": answer.error}
    with suppress(OSError):
        write_json(path, record | {"saved": time.time()})
    return answer


def _read(path: Path, max_age: float) -> Answer | None:
    with suppress(KeyError, TypeError, OSError):
        written = path.stat().st_mtime  # first, so that a newer answer can only seem older
        if (saved := read_cache(path)) and abs(time.time() - saved["saved"]) < max_age:
            stamp = written - (saved["saved"] - saved["asked"])
            return Answer(saved["asked"], saved["value"], saved["error"], stamp)
    return None
