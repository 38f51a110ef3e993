"""One shared OpenSSH connection to a host, for all of a user's kernels, servers and commands.

Only the login reads the user's SSH config, and we set nothing there that bears on trust.
"""

import fcntl
import os
import re
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..debug import note_command, suppress
from ..errors import OptionError
from ..store.files import open_private, touch
from .errors import LinkError, LoginNeeded, explain_login, login_needed
from .session import START_SECONDS, Session

_HOST = re.compile(r"(\w[\w.@+-]*@)?\w[\w.:+-]*", re.ASCII)
_LOGIN_SECONDS, _ATTENDED_SECONDS, _CONTROL_SECONDS = 45, 600, 15
_MASTER = (
    "ControlMaster=yes",
    "ControlPersist=no",  # it stays all the same, and with this a jump host's errors are shown
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    "ConnectTimeout=20",
    "ClearAllForwardings=yes",  # or it would take the ports of the user's own sessions
    "RemoteCommand=none",
    "LogLevel=VERBOSE",  # says how the login was made
)
_VERBOSE = re.compile(r"Authenticated (to|using|with) ")
_TYPED = re.compile(r'Authenticated .*"(keyboard-interactive|password)"')


def host_name(text: str) -> str:
    """The name as ssh takes it. One that ssh could read as an option is refused."""
    name = text.strip().removeprefix("ssh ").strip()
    if len(name) > 200 or not _HOST.fullmatch(name):
        raise OptionError(
            f"{text[:80]!r} is not a host. Give a name from ~/.ssh/config, or USER@HOSTNAME."
        )
    if re.fullmatch(r"[^:]+:\d*", name):
        raise OptionError(f"Give {name!r} without the colon. A Port goes in ~/.ssh/config.")
    return name


def _private_folder() -> Path:
    """For sockets. A terminal and a kernel may differ in TMPDIR, and a home may be too deep."""
    folder = Path(f"/tmp/gpulab-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise LinkError(f"{folder} is not a folder that only you can use. Have it removed.")
    return folder


def _start_ssh(words: Sequence[str], **options: Any) -> subprocess.Popen:
    note_command(["ssh", *words])
    try:
        return subprocess.Popen(["ssh", *words], **options)
    except FileNotFoundError:
        raise LinkError("There is no `ssh` on PATH. Install OpenSSH's client.") from None


def _run_ssh(words: Sequence[str]) -> subprocess.CompletedProcess:
    """For what ssh answers on this machine."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with _start_ssh(words, errors="replace", start_new_session=True, **pipes) as process:
        try:
            printed, said = process.communicate(timeout=_CONTROL_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            raise LinkError(f"ssh gave no answer in {_CONTROL_SECONDS} s. Try again.") from None
    return subprocess.CompletedProcess(words, process.returncode, printed, said)


class Link:
    """The connection outlives this object and its process. Only `log_in` ever prompts."""

    def __init__(self, host: str) -> None:
        self.host = host_name(host)

    @cached_property
    def _key(self) -> str:
        """Follows the SSH config, so that a name that now means another machine is a new link."""
        done = _run_ssh(["-G", "--", self.host])
        if done.returncode:
            raise explain_login(self.host, done.stderr, attended=False)
        target = re.findall(r"^(?:user|hostname|port|proxyjump) .*", done.stdout, re.MULTILINE)
        return sha256(repr((self.host, target)).encode()).hexdigest()[:16]

    def _file(self, suffix: str) -> Path:
        return _private_folder() / f"{self._key}.{suffix}"

    def _through_master(self, *words: str) -> list[str]:
        """With no config, so no SendEnv. Without a master, ssh would log in anew: here it fails."""
        options = ["-F", os.devnull, "-o", "ProxyCommand=false", "-o", "BatchMode=yes"]
        return [*options, "-S", str(self._file("socket")), *words, "--", self.host]

    def is_open(self) -> bool:
        """Whether the connection is there. A dead one is noticed within about a minute."""
        if not self._file("socket").exists():
            return False
        return _run_ssh(self._through_master("-O", "check")).returncode == 0

    def check(self) -> None:
        """Opens the connection if it is down and keys are enough. Otherwise raises `LinkError`.

        Where a person is needed it does not keep trying, since sites ban those who do.
        """
        if self.is_open():
            return
        if self._file("typed").exists():
            raise login_needed(self.host)
        with self._turn():
            if self._file("typed").exists():
                raise login_needed(self.host)
            if not self.is_open():
                self._open(attended=False)

    def log_in(self) -> None:
        """Opens the connection from a terminal, where ssh asks for whatever it needs."""
        if self.is_open():
            with suppress(LinkError), self.start(["true"], seconds=20, in_profile=False):
                return
            self.close()  # it has died, and ssh does not know yet
        with self._turn():
            if not self.is_open():
                self._open(attended=_can_ask())

    def close(self) -> None:
        """Ends the connection, for every process that uses it."""
        _run_ssh(self._through_master("-O", "exit"))
        self._file("socket").unlink(missing_ok=True)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Only one process logs in at a time."""
        deadline = time.monotonic() + _LOGIN_SECONDS + 5
        with open(open_private(self._file("lock"), os.O_WRONLY), "wb") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise LinkError(f"A login to {self.host} waits in a terminal. Finish it there.")
                time.sleep(0.1)
            yield

    def _open(self, attended: bool) -> None:
        socket, typed = self._file("socket"), self._file("typed")
        socket.unlink(missing_ok=True)  # a killed master leaves it
        settings = _MASTER if attended else (*_MASTER, "BatchMode=yes")
        words = [word for setting in settings for word in ("-o", setting)]
        words += ["-f", "-N", "-S", str(socket), "--", self.host]
        status, said = _run_login(words, attended)
        if status == 0 and not _TYPED.search(said):
            typed.unlink(missing_ok=True)
        elif status == 0:
            touch(typed)
        else:
            error = explain_login(self.host, said, attended)
            if isinstance(error, LoginNeeded) and "Host key" not in said:
                touch(typed)
            raise error

    def start(
        self, argv: Sequence[str], seconds: float = START_SECONDS, in_profile: bool = True
    ) -> Session:
        """Starts a program there, in a login shell's environment. See `Session` for its pipes."""
        self.check()
        words = [*self._through_master("-T"), "exec /bin/sh"]  # any login shell reads this alike
        # In a session of its own, since a kernel's interrupt goes to its whole process group.
        session = Session(self.host, partial(_start_ssh, words, start_new_session=True))
        try:
            session.begin(argv, seconds, in_profile)
        except BaseException:
            session.kill()
            session.close()
            raise
        return session


def _can_ask() -> bool:
    """Whether a person would see ssh's prompts."""
    has_dialog = os.environ.get("SSH_ASKPASS_REQUIRE") in ("force", "prefer")
    return has_dialog or os.isatty(0) and not _is_in_a_cell()


def _is_in_a_cell() -> bool:
    """`!COMMAND` has a terminal, in which nobody can type. Not every editor sets the variable."""
    import psutil

    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            if {"ipykernel", "ipykernel_launcher"} & set(parent.cmdline()):
                return True
    return "JPY_PARENT_PID" in os.environ


def _run_login(words: list[str], attended: bool) -> tuple[int | None, str]:
    """ssh's status and words. Those go to a file, since the master would hold a pipe for ever."""
    seen = {"preexec_fn": _ignore_the_terminal}
    # BatchMode does not reach a jump host's ssh. So that gets no terminal and no dialog either.
    unseen = {"start_new_session": True, "env": os.environ | {"SSH_ASKPASS_REQUIRE": "never"}}
    deadline = time.monotonic() + (_ATTENDED_SECONDS if attended else _LOGIN_SECONDS)
    with tempfile.NamedTemporaryFile() as log, open(log.name, errors="replace") as reader:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        process = _start_ssh(words, stderr=log, **quiet, **(seen if attended else unseen))
        said, status = "", None
        try:
            while status is None and time.monotonic() < deadline:
                time.sleep(0.02)
                status = process.poll()
                for line in reader.readlines():
                    said += line
                    if attended and not _VERBOSE.match(line):  # a banner, or a second factor's menu
                        print(line, end="", file=sys.stderr, flush=True)
        finally:
            if process.poll() is None:
                _end_login(process)
    return status, said


def _ignore_the_terminal() -> None:
    """A jump host's ssh stays in the terminal's process group, and must outlive its signals.

    They are blocked too, since ssh sets handlers of its own while it prompts.
    """
    numbers = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP}
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _end_login(process: subprocess.Popen) -> None:
    """With any jump host's ssh, which may be the one that prompts."""
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.terminate()
    process.terminate()  # unlike a kill, it lets ssh turn the terminal's echo on again
    process.wait(_CONTROL_SECONDS)
