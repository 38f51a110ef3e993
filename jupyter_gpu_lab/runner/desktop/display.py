"""Starts TigerVNC's X server, closed to everyone else.

It has no TCP port. VNC is on a Unix socket in a private folder, and so needs no password. The X
display's own sockets are open to the whole node, so it asks for a cookie that is in that folder.
"""

import os
import secrets
import select
import socket
import subprocess
from pathlib import Path

from ...debug import suppress
from ...store.files import write_file
from .children import Children

NAME = "X server"
_START_SECONDS = 120
_THIS_HOST, _ANY_HOST = 256, 65535  # Xauthority's FamilyLocal and FamilyWild
# These lead to the screen, or the login, from which the job was submitted.
_OTHER_SESSION = (
    "WAYLAND_DISPLAY",
    "SESSION_MANAGER",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_CURRENT_DESKTOP",
    "XAUTHLOCALHOSTNAME",
)


def vnc_socket(private: Path) -> Path:
    return private / "vnc"


def start_display(children: Children, program: str, private: Path) -> subprocess.Popen:
    """Once it returns, the programs that this process starts appear there."""
    authority, cookie = private / "Xauthority", secrets.token_bytes(16)
    _write_authority(authority, "", cookie)
    reading, writing = os.pipe()
    # With -displayfd it takes a free display itself, which jobs that share a node cannot race for.
    argv = [program, "-displayfd", str(writing), "-auth", str(authority), "-nolisten", "tcp"]
    argv += ["-rfbport=-1", f"-rfbunixpath={vnc_socket(private)}", "-SecurityTypes=None"]
    argv += ["-AlwaysShared", "-noreset", "-geometry", "1280x800", "-depth", "24"]
    with open(reading) as told:
        server = children.start_quietly(NAME, argv, pass_fds=[writing])
        os.close(writing)
        is_told = select.select([told], [], [], _START_SECONDS)[0]
        number = told.readline().strip() if is_told else ""
    if not number:
        with suppress(subprocess.TimeoutExpired):
            server.wait(1)
        raise children.failure_of(NAME, server)
    _write_authority(authority, number, cookie)
    for name in _OTHER_SESSION:
        os.environ.pop(name, None)
    os.environ["DISPLAY"], os.environ["XAUTHORITY"] = f":{number}", str(authority)
    os.environ["XDG_RUNTIME_DIR"], os.environ["XDG_SESSION_TYPE"] = str(private), "x11"
    return server


def _write_authority(path: Path, display: str, cookie: bytes) -> None:
    """As xauth would, which an image may lack. The second entry serves a nested container."""
    fields = (socket.gethostname().encode(), display.encode(), b"MIT-MAGIC-COOKIE-1", cookie)
    entry = b"".join(len(field).to_bytes(2) + field for field in fields)
    write_file(path, [family.to_bytes(2) + entry for family in (_THIS_HOST, _ANY_HOST)])
