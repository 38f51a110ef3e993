"""`python -m jupyter_gpu_lab.tensorboard_proxy.serve SOCKET LOGDIR`: TensorBoard with no port.

The web server listens on a Unix socket. The fast loader can only listen on a port, which any user
of the node could read, so it is used only inside a network namespace of our own.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Any

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 0x1


def _leave_the_network() -> None:
    """Move into a new network namespace that has only a loopback interface.

    An ordinary user may make one only inside a new user namespace. There we map our ids to
    themselves, so that files look as they did. The loopback starts out down, so we bring it up.
    """
    user, group = os.getuid(), os.getgid()
    if sys.platform != "linux" or ctypes.CDLL(None).unshare(_NEW_USER | _NEW_NETWORK):
        raise OSError("user namespaces are not allowed")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))  # struct ifreq


def _can_leave_the_network() -> bool:
    """Tried in a child, since there is no way back from an attempt that half works."""
    child = os.fork()
    if child == 0:
        try:
            _leave_the_network()
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def _end_with(parent: int) -> None:
    """With the fast loader, which is in our process group. Only Linux has a signal for this."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(path: str, logdir: str) -> int:
    parent = os.getppid()
    private = _can_leave_the_network()
    if private:
        _leave_the_network()
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()

    from tensorboard import program
    from werkzeug.serving import make_server

    class Server(program.TensorBoardServer):
        def __init__(self, application: Any, flags: Any) -> None:
            self._server = make_server(f"unix://{path}", 0, application, threaded=True)

        def serve_forever(self) -> None:
            self._server.serve_forever()

        def get_url(self) -> str:
            return "http://localhost:0/"  # TensorBoard insists on a port for its own records

    board = program.TensorBoard(server_class=Server)
    fast = "auto" if private else "false"
    board.configure([None, "--logdir", logdir, "--reload_interval=2", f"--load_fast={fast}"])
    return board.main()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
