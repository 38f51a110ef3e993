"""Sees that a cancel or a release reaches its host, however long the link is down.

Each is noted in `to-stop/HOST/` until the host has it. A process of its own waits for the link,
since the kernel or the command that asked may be gone by then. `jobs.far.stopping` is the far end.
"""

import fcntl
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Literal

from ...debug import note_swallowed, suppress
from ...errors import GpulabError
from ...ssh.errors import LinkError
from ...store.files import make_folder, names_in, open_private, touch
from .agent import agent_for
from .transfers import retry_pause

Verb = Literal["cancel", "release"]

_STOP = "jupyter_gpu_lab.jobs.far.stopping:stop"
_WAIT_SECONDS = 7 * 86400  # after which the next use of the host starts the wait again
_LONGEST_PAUSE = 30


def _notes(home: Path, host: str) -> Path:
    return home / "to-stop" / host


def noted_stops(home: Path, host: str) -> list[str]:
    """Such as `ID.cancel`, `ID_3.cancel` or `ID.release`."""
    return sorted(name for name in names_in(_notes(home, host)) if not name.startswith("."))


def stop_now(home: Path, host: str, job_id: str, verb: Verb) -> None:
    """After a `LinkError` or an interrupt, it is still done once the link allows."""
    name = f"{job_id}.{verb}"
    with suppress(OSError):  # a full disk here must not keep a job running there
        _note(home, host, name)
    try:
        _send(home, host, name)
    except (LinkError, KeyboardInterrupt):
        send_in_background(home, host)
        raise


def stop_later(home: Path, host: str, job_id: str, verb: Verb) -> None:
    _note(home, host, f"{job_id}.{verb}")
    send_in_background(home, host)


def _note(home: Path, host: str, name: str) -> None:
    make_folder(_notes(home, host))
    touch(_notes(home, host) / name)


def _send(home: Path, host: str, name: str) -> None:
    """The note goes with any answer. A refusal would only be given again."""
    note = _notes(home, host) / name
    try:
        agent_for(host, home).call(_STOP, *name.split("."))
    except GpulabError as error:
        if not isinstance(error, LinkError):
            note.unlink(missing_ok=True)
        raise
    note.unlink(missing_ok=True)


def send_in_background(home: Path, host: str) -> None:
    """Starts the process that sends what is noted, if anything is."""
    if noted_stops(home, host):
        argv = [sys.executable, "-P", "-m", __name__, str(home), host]
        null = subprocess.DEVNULL
        starter = subprocess.Popen(
            argv, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True
        )
        threading.Thread(target=starter.wait, daemon=True).start()  # it forks, and exits


def _send_all(home: Path, host: str, deadline: float) -> None:
    failures = 0
    while (names := noted_stops(home, host)) and time.time() < deadline:
        try:
            _send(home, host, names[0])
        except LinkError as error:
            failures += 1
            time.sleep(retry_pause(error, failures, _LONGEST_PAUSE))
        except GpulabError as error:
            note_swallowed(error)


def _main(home: Path, host: str) -> None:
    if os.fork():  # a kernel that ends takes its children with it
        return
    deadline = time.time() + _WAIT_SECONDS
    # A note that comes as the lock is let go has had its own process turned away. So look again.
    while noted_stops(home, host) and time.time() < deadline:
        with open(open_private(_notes(home, host) / ".lock", os.O_WRONLY), "wb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            _send_all(home, host, deadline)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2])
