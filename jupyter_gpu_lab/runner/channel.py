"""The worker's line to its supervisor.

A message is a line of JSON: `pid` and `listens` once it is ready, an `output` for each display,
a live worker's `reply` to each request, and at the end `outcome` and `message`. An image may hold
an older release's worker, so these keep their form.
"""

import json
import os
import socket
import sys
import threading
from typing import Any

from ..debug import suppress


class Channel:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._lock = threading.RLock()
        self._owner = os.getpid()

    def is_ours(self) -> bool:
        """False in a forked child, which must not talk over the worker."""
        return os.getpid() == self._owner

    def send(self, **message: Any) -> None:
        """Returns once the supervisor has taken it, and all that was printed before it."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # the cell may have closed or replaced it
                stream.flush()
        if self.is_ours():
            line = json.dumps(message, default=_plain).encode() + b"\n"
            with self._lock:
                self._control.sendall(line)
                self._control.recv(1)


def _plain(value: object) -> object:
    """What display data can hold that JSON cannot."""
    if isinstance(value, bytes):
        import base64

        return base64.b64encode(value).decode()
    if isinstance(value, set | frozenset):
        return list(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return repr(value)
