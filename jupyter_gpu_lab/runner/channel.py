"""The worker's line to its supervisor."""

import json
import os
import socket
import sys
import threading
from typing import Any

from ..debug import suppress


class Channel:
    def __init__(self, control: socket.socket) -> None:
        self._control, self._lock, self._owner = control, threading.RLock(), os.getpid()
        control.set_inheritable(False)

    def is_ours(self) -> bool:
        """False in a forked child, which must not talk over the worker."""
        return os.getpid() == self._owner

    def send(self, **message: Any) -> None:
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
