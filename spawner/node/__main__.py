"""Runs a user's server, and keeps the hub informed. It ends when the hub no longer wants it."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.schedulers.processes import adopt_orphans, describe_exit, kill_descendants
from jupyter_gpu_lab.spawner.node.activity import GpuWatch, has_busy_kernel
from jupyter_gpu_lab.spawner.node.place import prepare, set_path
from jupyter_gpu_lab.spawner.node.plan import FORGOTTEN, LOG_PREFIX, Plan, take_plan
from jupyter_gpu_lab.spawner.node.talk import request, tell_hub
from jupyter_gpu_lab.store.files import read_tail

_HUB_SECONDS = 600  # how long a job that has just started holds its GPUs for a hub that is down
_SAMPLE_SECONDS = 5
_STOP_SECONDS = 20
_LOGS_KEPT = 5
_TAIL_BYTES = 2000


def _insist(**news: Any) -> None:
    """Tells the hub, and tries again while the hub is down."""
    deadline, said = time.monotonic() + _HUB_SECONDS, False
    while True:
        status, body = tell_hub(**news)
        if status == 200:
            return
        if status == FORGOTTEN:
            raise GpulabError("The hub no longer wants this server.")
        words = body[:200].decode(errors="replace")
        complaint = f"The node cannot reach the hub at {os.environ['JUPYTERHUB_API_URL']}: {words}"
        if time.monotonic() > deadline or 400 <= status < 500:
            raise GpulabError(complaint)
        if not said:
            print(complaint, file=sys.stderr, flush=True)
        said = True
        time.sleep(1)


def _choose_address() -> tuple[int, str]:
    """A free port for the server, and the URL at which this node then reaches it."""
    url = urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"])
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    listen = url.netloc.rpartition(":")[0]
    os.environ["JUPYTERHUB_SERVICE_URL"] = url._replace(netloc=f"{listen}:{port}").geturl()
    own = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(listen, listen)
    return port, url._replace(netloc=f"{own}:{port}").geturl()


def _lives_through(server: subprocess.Popen, seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        server.wait(seconds)
    return server.returncode is None


def _stop(server: subprocess.Popen) -> None:
    """Apptainer passes the signal on, and the server then stops its kernels."""
    if server.poll() is None:
        server.terminate()
        _lives_through(server, _STOP_SECONDS)
    kill_descendants()


def _watch(plan: Plan, server: subprocess.Popen, url: str, folder: str) -> None:
    """Reports whether the server has been at work, until it ends."""
    gpus, busy, reported = GpuWatch(plan), False, time.monotonic()
    while _lives_through(server, min(_SAMPLE_SECONDS, plan.report_seconds)):
        busy = gpus.is_working() or busy
        if time.monotonic() >= reported + plan.report_seconds:
            if tell_hub(busy=busy or has_busy_kernel(url)).status == FORGOTTEN:
                raise GpulabError("The hub no longer wants this server.")
            busy, reported = False, time.monotonic()
            with suppress(OSError):
                os.utime(folder)  # or `gpulab gc` would take it for a killed server's


def _serve(plan: Plan) -> int:
    port, url = _choose_address()
    _insist(port=port)  # first: Jupyter gives up on a hub that is down
    # The files go first: Slurm may kill us while we wait for a slow server to stop.
    with ExitStack() as last, ExitStack() as files:
        place = prepare(plan, files)
        server = subprocess.Popen(place.argv, env=place.environment, stdin=subprocess.DEVNULL)
        last.callback(_stop, server)
        while _lives_through(server, 0.05):
            if request(f"{url}api").status:
                _insist(listening=True)
                _watch(plan, server, url, place.folder)
    print(f"The server {describe_exit(server.returncode)}.", file=sys.stderr)
    return int(server.returncode != 0)


def _check(plan: Plan) -> int:
    """For `gpulab doctor`: all but the server itself."""
    url = os.environ["JUPYTERHUB_API_URL"]
    status, words = request(url)
    if not status:
        raise GpulabError(f"It cannot reach the hub at {url}: {words.decode(errors='replace')}")
    with ExitStack() as files:
        prepare(plan, files)
    return 0


def _remove_old_logs(log: Path) -> None:
    with suppress(OSError):
        logs = sorted(log.parent.glob(f"{LOG_PREFIX}*.log"), key=os.path.getmtime)
        for old in set(logs[:-_LOGS_KEPT]) - {log}:
            old.unlink()


def _on_stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)


def main() -> int:
    plan, status = take_plan(), 1
    signal.signal(signal.SIGTERM, _on_stop)
    adopt_orphans()
    set_path(plan)
    _remove_old_logs(Path(plan.log))
    try:
        if not os.path.isdir(os.environ["HOME"]):  # some sites' nodes do not mount it
            os.environ["HOME"] = os.path.dirname(plan.log)
        os.chdir(os.environ["HOME"])
        os.environ["PWD"] = os.environ["HOME"]
        status = _check(plan) if plan.check_only else _serve(plan)
    except (GpulabError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
    if not plan.check_only:
        tell_hub(ended=read_tail(Path(plan.log), _TAIL_BYTES))
    return status


if __name__ == "__main__":
    sys.exit(main())
