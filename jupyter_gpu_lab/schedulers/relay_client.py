"""`python3 client.py PROGRAM ARGUMENTS`: has the relay, whose socket is beside it, run a program.

It is copied into the container and run by whatever Python the image has, so it imports nothing of
ours and uses no recent feature.
"""

import array
import json
import os
import signal
import socket
import sys


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    request = {
        "argv": sys.argv[1:],
        "environment": dict(os.environ),
        "cwd": os.path.realpath("/proc/self/cwd"),
        "umask": os.umask(0o077),
    }
    files = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0, 1, 2]))]
    try:
        with socket.socket(socket.AF_UNIX) as relay:
            relay.connect(os.path.join(os.path.dirname(__file__), "socket"))
            relay.sendmsg([b"\0"], files)
            relay.sendall(json.dumps(request).encode() + b"\n")
            status, complaint = json.loads(relay.makefile().readline())
    except (OSError, ValueError):
        # These are Slurm's words for a request that may have been carried out.
        complaint = "receive failure: the relay to the host is gone. Restart your server."
        status = 1
    if complaint:
        print(f"{sys.argv[1]}: error: {complaint}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
