"""Answers one process's calls, for as long as its session lasts. Nothing here listens on a port."""

import threading
import time
from pkgutil import resolve_name
from typing import IO, Any

from ...debug import suppress
from ...errors import GpulabError
from ...schedulers.ssh.wire import HEARTBEAT_SECONDS, encode, read_message
from ...store.files import NO_ROOM


class _Server:
    def __init__(self, writer: IO[bytes]) -> None:
        self._writer, self._lock = writer, threading.Lock()
        self.is_over = threading.Event()

    def send(self, reply: dict[str, Any]) -> None:
        message = encode(reply | {"time": time.time()})
        with self._lock, suppress(OSError, ValueError):  # the link has gone
            self._writer.write(message)
            self._writer.flush()

    def beat(self) -> None:
        self.send({})
        while not self.is_over.wait(HEARTBEAT_SECONDS):
            self.send({})

    def answer(self, number: int, target: str, arguments: list[Any]) -> None:
        try:
            with _importing:  # two threads that import one cycle of modules would fail
                function = resolve_name(target)
            self.send({"number": number, "value": function(*arguments)})
        except Exception as error:
            kinds = [kind.__name__ for kind in type(error).__mro__]
            self.send({"number": number, "error": words_for(error), "kinds": kinds})


_importing = threading.Lock()


def words_for(error: Exception) -> str:
    if isinstance(error, GpulabError):
        return str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return (
            f"There is no room for the job's files ({error.strerror}). Make some with "
            "`gpulab rm`, or point GPULAB_HOME there at a larger file system."
        )
    return f"{type(error).__name__}: {error}"


def serve(reader: IO[bytes], writer: IO[bytes]) -> None:
    """A call that has begun runs to its end, so a lost link never leaves a job half queued."""
    server = _Server(writer)
    heart = threading.Thread(target=server.beat)
    heart.start()
    try:
        while True:
            number, target, arguments, in_order = read_message(reader)
            if in_order:
                server.answer(number, target, arguments)
            else:
                threading.Thread(target=server.answer, args=[number, target, arguments]).start()
    except EOFError:
        return
    finally:
        server.is_over.set()
        heart.join()
