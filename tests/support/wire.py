"""A network link that a test can delay, stall, and cut at a chosen moment."""

import queue
import socket
import threading
import time
from contextlib import suppress


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Wire:
    """Carries each connection to `listener` on to the socket that `connect` gives.

    `delay` is the round trip's, in seconds. `sent` counts the bytes that went "up" and "down".
    """

    def __init__(self, listener, connect):
        self.delay, self.sent, self.cuts = 0, {"up": 0, "down": 0}, 0
        self._listener, self._connect, self._ends = listener, connect, []
        self._is_down, self._cut_at, self._flowing = False, {}, threading.Event()
        self._flowing.set()
        _in_thread(self._accept)

    def cut(self):
        """Drops its connections and all that is under way, and takes no more until `mend`."""
        self._is_down, self._cut_at = True, {}
        ends, self._ends = self._ends, []
        _hang_up(*ends)
        self._flowing.set()
        self.cuts += 1

    def cut_after(self, size, direction="up"):
        """Cuts once that many more bytes have gone that way."""
        self._cut_at = {direction: self.sent[direction] + size}

    def stall(self):
        """As a closed lid does: nothing arrives, and neither end is told."""
        self._flowing.clear()

    def mend(self):
        self._is_down = False
        self._flowing.set()

    def close(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_thread(self._join, self._listener.accept()[0])

    def _join(self, near):
        if self._is_down:
            near.close()
            return
        with near, suppress(OSError), self._connect() as far:
            self._ends += [near, far]
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            up = threading.Thread(target=self._carry, args=(near, far, "up"), daemon=True)
            up.start()
            self._carry(far, near, "down")
            up.join()

    def _carry(self, source, target, direction):
        under_way = queue.SimpleQueue()  # SSH's own window bounds it

        def take():
            with suppress(OSError):
                while data := source.recv(2**18):
                    under_way.put((time.monotonic() + self.delay / 2, data))
            under_way.put((0, b""))

        _in_thread(take)
        with suppress(OSError):
            while True:
                due, data = under_way.get()
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                self._flowing.wait()
                if not data:
                    break
                self.sent[direction] += len(data)
                if self.sent[direction] >= self._cut_at.get(direction, float("inf")):
                    self.cut()
                target.sendall(data)
        _hang_up(source, target)
