"""One answer from Slurm serves all of a user's kernels, servers and shells until it expires."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import SchedulerError
from ...store.blobs import digest_of
from ...store.files import make_folder, open_private, read_cache, write_json


class Answer(NamedTuple):
    asked: float
    value: Any
    error: str | None


class Cache:
    def __init__(self, home: Path) -> None:
        cluster = os.environ.get("SLURM_CONF", "") + os.environ.get("SLURM_CONF_SERVER", "")
        self._folder = home / "cache" / f"slurm-{digest_of([os.fsencode(cluster)])[:8]}"

    def get(self, name: str, max_age: float, ask: Callable[[], Any]) -> Answer:
        """A failure is kept like any answer, so that an outage is not met with more queries."""
        path = self._folder / f"{name}.json"
        if answer := _read(path, max_age):
            return answer
        lock = None
        try:
            with suppress(OSError):  # with no locks, or no space, we only ask more often
                make_folder(self._folder)
                fcntl.flock(
                    lock := open_private(path.with_suffix(".lock"), os.O_RDWR), fcntl.LOCK_EX
                )
            if answer := _read(path, max_age):
                return answer
            asked = time.time()
            try:
                answer = Answer(asked, ask(), None)
            except SchedulerError as error:
                answer = Answer(time.time(), None, str(error))
            with suppress(OSError):
                write_json(path, answer._asdict() | {"saved": time.time()})
            return answer
        finally:
            if lock is not None:
                os.close(lock)

    def forget(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / f"{name}.json").unlink()


def _read(path: Path, max_age: float) -> Answer | None:
    with suppress(KeyError, TypeError):
        if (saved := read_cache(path)) and abs(time.time() - saved["saved"]) < max_age:
            return Answer(saved["asked"], saved["value"], saved["error"])
    return None
