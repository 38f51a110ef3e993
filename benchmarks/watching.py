"""What it costs to watch: sampling GPUs, asking the scheduler, and listing jobs."""

import shutil
import subprocess
import threading
import time
from typing import Any

import psutil
from measuring import compare, workspace

from support.harness import Driver  # isort: skip
from support.lab import Server  # isort: skip


def sampling(place: Any) -> None:
    """The CPU time of a job's whole supervisor, of which sampling is a part."""
    Driver(place).use(*[50] * 8)
    place.gpulab("submit", "--backend", "local", "--gpus", "8", "--", "sleep", "100")
    time.sleep(10)

    def spent() -> float:
        every = map(psutil.Process, place.processes())
        (runner,) = [each for each in every if "jupyter_gpu_lab.runner" in each.cmdline()]
        stats = [f"/proc/{runner.pid}/task/{thread.id}/schedstat" for thread in runner.threads()]
        return sum(int(open(path).read().split()[0]) for path in stats) / 1e9  # noqa: SIM115

    before = spent()
    time.sleep(60)
    print(f"Supervising a job and sampling 8 GPUs takes {(spent() - before) / 60:.3%} of a core")


def queries(place: Any) -> None:
    for name in ("squeue", "sacct", "sinfo", "scontrol", "sacctmgr"):
        fake = f'#!/bin/sh\necho {name} >>{place.cwd}/calls; exec /usr/bin/{name} "$@"'
        place.write(f"bin/{name}", fake).chmod(0o755)
    place.environment["PATH"] = f"{place.cwd}/bin:{place.environment['PATH']}"
    server, kernels, done = Server(place), [place.kernel() for _ in range(3)], threading.Event()
    for n in range(200):  # eight run; the rest wait for GPUs
        kernels[n % 3].ok("%%submit --gpus 1\nimport time; time.sleep(900)")

    def client() -> None:
        while not done.wait(2):
            server.api("jobs?limit=200")

    def per_minute(seconds: int) -> float:
        calls = place.write("calls", "")
        time.sleep(seconds)
        return calls.read_text().count("\n") * 60 / seconds

    clients = [threading.Thread(target=client) for _ in range(10)]
    for each in clients:
        each.start()
    print(f"200 live jobs, 3 kernels and 10 clients: {per_minute(120):g} queries a minute")
    done.set()
    for each in clients:
        each.join()
    time.sleep(10)
    print(f"With no client, the kernels still up: {per_minute(60):g} queries a minute")
    place.command("scancel", "--me")


def listing(places: dict[int, Any]) -> None:
    servers = {}
    for count, place in places.items():
        place.gpulab("submit", "--wait", "--", "true")
        (model,) = place.folders()
        time.sleep(1)
        for n in range(count - 1):
            shutil.copytree(model, model.with_name(f"j{n:011}"))
        subprocess.run(["chown", "-R", place.user, place.home], check=True, timeout=120)
        servers[count] = Server(place)

    def page(count: int) -> float:
        began = time.perf_counter()
        assert len(servers[count].api("jobs")["jobs"]) == 50
        return time.perf_counter() - began

    compare("A page of 50 jobs", 51, {f"out of {n:,}": lambda n=n: page(n) for n in places})


if __name__ == "__main__":
    with workspace() as small, workspace() as large:
        listing({500: small, 5000: large})
    for measure in (sampling, queries):
        with workspace() as place:
            measure(place)
