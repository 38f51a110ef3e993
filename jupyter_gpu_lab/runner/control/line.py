"""The supervisor's line to the thread in a cell's worker that answers requests.

A message is a line of JSON. The supervisor sends a `request`, or an `order`: `warn`, `end` or
`cancel`. After an interrupt or a cancel it kills a silent worker, so the worker sends `wait`, with
the seconds that it needs, and `news`: `signal` to be sent SIGINT, `went on`, or `stuck`.
"""

import json
import os
import socket
from typing import Any

from ...debug import suppress

_KINDS = ("cell", "function", "live")  # the jobs whose worker listens
_VARIABLE = "GPULAB_REQUEST_LINE"  # the descriptor, for the worker


class Line:
    def __init__(self, end: socket.socket) -> None:
        self._end, self._inbox = end, b""

    @classmethod
    def inherited(cls) -> "Line | None":
        """The worker's end."""
        if not (descriptor := os.environ.pop(_VARIABLE, "")):
            return None
        os.set_inheritable(int(descriptor), False)
        return cls(socket.socket(fileno=int(descriptor)))

    def send(self, **message: Any) -> None:
        """It never waits. One that is lost meets a peer that is stuck, or gone."""
        with suppress(OSError):
            flags = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
            self._end.send(json.dumps(message).encode() + b"\n", flags)

    def deliver(self, **message: Any) -> None:
        """It waits, so the message may be of any size."""
        with suppress(OSError):
            self._end.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, wait: bool) -> list[dict[str, Any]]:
        """Raises EOFError once the other end is closed."""
        try:
            data = self._end.recv(2**16, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        if not data:
            raise EOFError
        *lines, self._inbox = (self._inbox + data).split(b"\n")
        return [json.loads(line) for line in lines]


def open_line(kind: str) -> tuple[Line, dict[str, str]]:
    """The supervisor's end, and the variable by which a worker that it forks finds the other."""
    ours, theirs = socket.socketpair()
    if kind not in _KINDS:
        theirs.close()
        return Line(ours), {}
    theirs.set_inheritable(True)  # into an image
    return Line(ours), {_VARIABLE: str(theirs.detach())}
