"""What an allocation needs to know of its live workers, which are a job that never ends itself."""

import math
import time

from ...debug import suppress
from ...errors import GpulabError
from ...store import live, nfs
from ...store.folder import JobFolder

_LOOK_SECONDS, _REMOTE_LOOK_SECONDS = 0.5, 2


class Idling:
    def __init__(self, workers: JobFolder) -> None:
        self._workers, self._log = workers, live.RequestReader(workers)
        self._pause = _REMOTE_LOOK_SECONDS if nfs.is_remote(workers.home) else _LOOK_SECONDS
        self._looked_at = -math.inf
        self._is_idle = self._was_asked = False

    def is_idle(self, afresh: bool) -> bool:
        """Whether they have run no cell since the last look. Once asked to store, they stay so."""
        if not self._was_asked and (afresh or time.monotonic() > self._looked_at + self._pause):
            self._looked_at = time.monotonic()
            has_run = any(request["kind"] == "cell" for request in self._log.read())
            with suppress(GpulabError, OSError):
                self._is_idle = not has_run and live.activity_of(self._workers) == "idle"
        return self._is_idle

    def ask_to_store(self) -> None:
        """They end once they have. On a full disk it is tried again at the next call."""
        if not self._was_asked:
            with suppress(OSError):
                live.ask_to_store(self._workers, "their allocation was idle")
                self._was_asked = True
