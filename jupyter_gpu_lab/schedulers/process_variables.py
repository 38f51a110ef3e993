"""Finds the environment variables by which a library points at one process, or at its helper.

A library that starts a service leaves its address there, for child processes to find. Given to a
job, it would tie the job to the kernel's life and host. Brought back, it would lead to nothing.
Libraries choose any names, so this goes by what the values lead to.
"""

import os
import re
import stat
from collections.abc import Iterator

from ..debug import suppress
from ..patterns import lazy_pattern
from ..store.files import read_starting_environment

_PROCESS_WORD = lazy_pattern(r"(?:^|_)(?:P?PID|PROC|PROCESS|MASTER|PARENT|REGISTERED_LIB)(?:_|$)")
_DESCRIPTOR = lazy_pattern(r"(?:^|_)FDS?$")
_OWN_FILE = lazy_pattern(r"/dev/fd/\d|/proc/self/fd/")
_SOCKET_WORD = lazy_pattern(r"\b(?:unix|ipc|sock|socket|tcp)\b")
_PATH = lazy_pattern(r"/[^\s:;,=?]+")
_LOOPBACK = lazy_pattern(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])[:-](\d{2,5})\b")


def points_at_this_process(name: str, value: str) -> bool:
    """By its id, by one of its descriptors, or by a socket file that it or a child listens on.

    An id alone is not enough. A user may name a folder after it, and in a container it is small.
    """
    has_id = re.search(rf"(?<![\d.]){os.getpid()}(?![\d.])", f"{name} {value}")
    if has_id and (_PROCESS_WORD.search(name) or f"/proc/{has_id[0]}/" in value):
        return True
    if _OWN_FILE.search(value) or (_DESCRIPTOR.search(name) and value.isdecimal()):
        return True
    paths = [path for path in _PATH.findall(value) if _is_socket(path)]
    if has_id and _SOCKET_WORD.search(value) and (paths or _LOOPBACK.search(value)):
        return True
    return bool(paths) and not set(_own_addresses()).isdisjoint(map(os.path.realpath, paths))


def names_own_port(name: str, value: str) -> bool:
    """Whether it gives a port on this host on which this process, or a child, listens."""
    ports = _LOOPBACK.findall(value) + [value] * (name.endswith("PORT") and value.isdecimal())
    return bool(ports) and not set(_own_addresses()).isdisjoint(map(int, ports))


def set_since_start() -> set[str]:
    """The variables that this process has set itself. The others were not made for it."""
    inherited: dict[str, str] = {}
    with suppress(OSError):
        inherited = read_starting_environment()
    return {name for name, value in os.environ.items() if inherited.get(name) != value}


def _is_socket(path: str) -> bool:
    with suppress(OSError, ValueError):
        return stat.S_ISSOCK(os.stat(path).st_mode)
    return False


def _own_addresses() -> Iterator[str | int]:
    """The socket files and the ports that this process and its descendants listen on."""
    import psutil

    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            connections = getattr(process, "net_connections", None) or process.connections
            for each in connections("all"):
                if isinstance(address := each.laddr, str):
                    yield address and os.path.realpath(address)
                elif address and each.status == psutil.CONN_LISTEN:
                    yield address.port
