"""A program at the far end of a link, with a clean pipe each way.

The user's login shell, which may be tcsh or fish, is given only `exec /bin/sh`. That reads one
script from us, in which every argument is quoted, and prints a mark before it starts the program.
All before the mark is a profile's chatter.
"""

import json
import os
import shlex
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from ..debug import suppress
from .errors import LinkError, ProgramMissing, last_words

START_SECONDS = 90  # a profile that loads modules on a busy login node is slow
_BUFFER_BYTES = 2**20
_LINK_LOST = 255  # ssh's own status

# Slurm and modules are often only in a login shell's environment. So one runs on the side, where
# it cannot touch our pipes, and prints its variables. It gets its command as input, since tcsh
# takes no other option with -l, and a profile may `exec zsh`. The empty lines answer any `read`.
_PROFILE = """\
eval "$(printf '\\n\\n\\n%s\\n' "exec /bin/sh -c 'echo; echo {mark}; export -p; echo {mark}'" |
  "${{SHELL:-/bin/sh}}" -l 2>/dev/null |
  LC_ALL=C sed -n '/^{mark}$/{{
:next
n
/^{mark}$/q
p
b next
}}')" 2>/dev/null
"""
# In braces, so that sh has read it all before it starts, and reads no further.
_SCRIPT = """\
{{
{profile}cd
command -v {program} >/dev/null || {{ echo; echo {mark} missing; exit 127; }}
echo; echo {mark} starting
exec {command} 3<&0 4>&1 </dev/null >&2
}}
"""


class Session:
    """The program reads `writer` on its descriptor 3, and writes `reader` on 4.

    What it prints is kept for `failure`. When the link dies, reading ends and writing raises
    `ConnectionError`.
    """

    def __init__(self, host: str, start_ssh: Callable[..., subprocess.Popen]) -> None:
        self.host = host
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        (up, its_input), (down, its_output) = socket.socketpair(), socket.socketpair()
        with up, its_input, down, its_output:
            for end in (up, its_output):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            self.process = start_ssh(stdin=its_input, stdout=its_output, stderr=self._errors)
            self.reader: IO[bytes] = open(os.dup(down.fileno()), "rb")  # noqa: SIM115
            self.writer: IO[bytes] = open(os.dup(up.fileno()), "wb")  # noqa: SIM115
        self._ending = threading.Lock()
        self.chatter = b""
        self._waited: float | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.kill()
        self.close()

    def begin(self, argv: Sequence[str], seconds: float, in_profile: bool) -> None:
        mark = f"gpulab{os.urandom(8).hex()}"
        script = _SCRIPT.format(
            profile=_PROFILE.format(mark=mark) if in_profile else "",
            program=shlex.quote(argv[0]),
            command=shlex.join(argv),
            mark=mark,
        )
        with self.within(seconds):
            self.write(os.fsencode(script))
            while line := self.reader.readline(2**16):
                if line == f"{mark} starting\n".encode():
                    return
                if line == f"{mark} missing\n".encode():
                    raise ProgramMissing(f"{self.host} has no program {argv[0]}.")
                self.chatter = (self.chatter + line)[-2000:]
        if self._waited is None and self._status() == _LINK_LOST:
            raise self.failure()
        said = last_words(self.chatter.decode(errors="replace") + self.printed())
        how = f"in {seconds:g} s" if self._waited else "before it ended"
        raise LinkError(
            f"Your shell on {self.host} ran no command {how} ({said or 'it said nothing'}). "
            "Unless the link is down, its profile waits for input, exits or starts another "
            "shell: have it do so only when interactive."
        )

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Ends the session if the block takes longer, so that any read or write in it returns."""

        def give_up() -> None:
            self._waited = seconds
            self.kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def write(self, data: bytes) -> None:
        """If the program has gone, the next read says why."""
        with suppress(ConnectionError):
            self.writer.write(data)
            self.writer.flush()

    def send(self, value: object) -> None:
        self.write(json.dumps(value).encode() + b"\n")

    def receive(self) -> Any:
        line = self.reader.readline()
        if not line.endswith(b"\n"):
            raise self.failure()
        return json.loads(line)

    def printed(self) -> str:
        """The end of what ssh and the program printed."""
        if self._errors.closed:
            return ""
        size = os.fstat(self._errors.fileno()).st_size
        return os.pread(self._errors.fileno(), 8000, max(size - 8000, 0)).decode(errors="replace")

    def _status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(5)
        return None

    def failure(self) -> LinkError:
        """Why the pipes have closed."""
        host, status, said = self.host, self._status(), self.printed()
        if self._waited:
            return LinkError(f"{host} gave no answer in {self._waited:g} s. Try again.")
        if "Session open refused" in said:
            return LinkError(
                f"{host} allows no more sessions on one connection (its MaxSessions). "
                "Shut down a kernel that uses it."
            )
        if status is None or status < 0 or status == _LINK_LOST:
            return LinkError(f"The link to {host} was lost. Your jobs go on meanwhile.")
        return LinkError(
            f"Our program on {host} ended ({last_words(said) or f'status {status}'}). "
            f"Type `gpulab connect {host}` in a terminal. If that fails too, files may have been "
            "purged: first delete the folder ssh in GPULAB_HOME there (~/.gpulab/ssh)."
        )

    def kill(self) -> None:
        """Also ends a read or write in another thread.

        Killing ssh is not enough: the master holds its descriptors for as long as a dead link
        goes unnoticed. So the pipes are sockets, which can be shut down from this end.
        """
        self.process.kill()
        with self._ending:
            for pipe in (self.reader, self.writer):
                with suppress(OSError, ValueError):  # it is closed
                    _shut_down(pipe)

    def close(self) -> None:
        """The program sees the end of its input."""
        with self._ending, suppress(OSError, ValueError):
            _shut_down(self.writer)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.kill()
        self.process.wait(30)
        with self._ending:
            for file in (self.reader, self.writer, self._errors):
                with suppress(OSError):  # what was unsent is lost
                    file.close()


def _shut_down(pipe: IO[bytes]) -> None:
    with socket.socket(fileno=os.dup(pipe.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)
