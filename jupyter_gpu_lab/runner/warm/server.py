"""The warm process: `python -m jupyter_gpu_lab.runner.warm.server ALLOCATION DESCRIPTOR`.

Each request names a job, and brings a line for the answer. That is the host's `pid`, or else the
module that was `refused`, or `stale`. After either of those this process exits.
"""

import json
import os
import signal
import socket
import sys
from pathlib import Path

from ... import debug
from ...store.folder import JobFolder
from .forked import become_host
from .preloading import Preloaded, Refused, preload


def serve(allocation: JobFolder, requests: socket.socket) -> None:
    """Between requests it sleeps in `recv`."""
    preloaded: Preloaded | None = None
    while True:
        data, descriptors, _, _ = socket.recv_fds(requests, 2**16, 1)
        if not data:
            return
        request = json.loads(data)
        job = allocation.sibling(request["job"])
        with socket.socket(fileno=descriptors[0]) as line:
            line.set_inheritable(False)
            try:
                preloaded = preloaded or preload(job, request["modules"])
            except Refused as refusal:
                line.send(json.dumps({"refused": refusal.module, "why": refusal.why}).encode())
                return
            if not preloaded.installed.is_same_for(job.spec):
                line.send(json.dumps({"stale": True}).encode())
                return
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no host is left a zombie
            if os.fork() == 0:
                requests.close()
                become_host(job, line, preloaded)


def main() -> None:
    allocation = JobFolder(Path(sys.argv[1]))
    debug.log_in(allocation.home)
    requests = socket.socket(fileno=int(sys.argv[2]))
    requests.set_inheritable(False)
    serve(allocation, requests)
    os._exit(0)  # the libraries' exit handlers are for the jobs to run


if __name__ == "__main__":
    main()
