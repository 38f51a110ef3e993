"""Runs the host's Slurm clients for a container that has none, as the same user.

Binding the clients into an image fails on an older glibc. Instead the image gets small stand-ins,
which hand their arguments and open files to this relay over a private Unix socket.
"""

import json
import os
import shlex
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..debug import note_command, suppress
from ..store.files import make_folder

SLURM_CLIENTS = (
    *("sbatch", "squeue", "scancel", "sinfo", "scontrol", "srun"),
    *("sacct", "sacctmgr", "sshare", "sprio", "sstat"),
)
_MAX_REQUEST_BYTES = 8 * 2**20  # the kernel allows less for a command and its environment
_GRACE_SECONDS = 10

Environment = dict[str, str]


class Relay(socketserver.ThreadingUnixStreamServer):
    """`folder` is private. `translate` turns a caller's environment into one for the host."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder: Path, translate: Callable[[Environment], Environment]) -> None:
        self.folder, self.translate = folder, translate
        self.programs: dict[str, str] = {}
        super().__init__(str(folder / "socket"), _Call, bind_and_activate=False)

    def offer(self, names: Iterable[str], folder: Path) -> None:
        """Write a stand-in into `folder` for each of these programs that the host has."""
        make_folder(folder)
        for name in names:
            if program := shutil.which(name):
                self.programs[name] = program
                client = shlex.join(["python3", "-IS", str(self.folder / "client.py"), name])
                (folder / name).write_text(f'#!/bin/sh\nexec {client} "$@"\n')
                (folder / name).chmod(0o700)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        peer = request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return struct.unpack("iII", peer)[1] == os.getuid()


def start_relay(folder: Path, translate: Callable[[Environment], Environment]) -> Relay:
    """Serve in a thread, on a socket in `folder`, with the client's script beside it."""
    relay = Relay(folder, translate)
    relay.server_bind()
    (folder / "socket").chmod(0o600)
    relay.server_activate()
    shutil.copyfile(Path(__file__).with_name("relay_client.py"), folder / "client.py")
    threading.Thread(target=relay.serve_forever, args=[3600], daemon=True).start()
    return relay


class _Call(socketserver.StreamRequestHandler):
    server: Relay

    def handle(self) -> None:
        _, files, _, _ = socket.recv_fds(self.connection, 1, 3)
        try:
            process = self._start(json.loads(self.rfile.readline(_MAX_REQUEST_BYTES)), files)
        except (OSError, ValueError, LookupError, TypeError) as error:
            self._answer(127, f"the relay cannot run it: {error}")
            return
        finally:
            for file in files:
                os.close(file)
        threading.Thread(target=self._end_with_caller, args=[process], daemon=True).start()
        status = process.wait()  # bounded by the caller's own timeout
        self._answer(status if status >= 0 else 128 - status)

    def _start(self, request: dict[str, Any], files: list[int]) -> subprocess.Popen:
        name, *arguments = request["argv"]
        if name not in self.server.programs:
            raise ValueError(f"it offers only {', '.join(self.server.programs)}")
        stdin, stdout, stderr = files
        note_command(request["argv"], "relayed")
        return subprocess.Popen(
            [self.server.programs[name], *arguments],
            env=self.server.translate(dict(request["environment"])),
            cwd=request["cwd"] if os.path.isdir(request["cwd"]) else "/",
            umask=request["umask"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )

    def _end_with_caller(self, process: subprocess.Popen) -> None:
        """The caller sends nothing more, so this read returns only once it has gone."""
        with suppress(OSError):
            self.connection.recv(1)
        for how in (signal.SIGTERM, signal.SIGKILL):
            if process.returncode is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, how)
                    process.wait(_GRACE_SECONDS)

    def _answer(self, status: int, complaint: str = "") -> None:
        with suppress(OSError):
            self.wfile.write(json.dumps([status, complaint]).encode() + b"\n")
