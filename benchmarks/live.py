"""`%%submit --live` beside ipyparallel's %%px, and what idle workers cost.

    sudo python benchmarks/live.py [one] [four] [idle]
    sudo tools/nfs-cluster 4.2 python benchmarks/live.py

The second compares a job folder on NFS with one on the same disk without it.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from forward import FORWARD, MODEL, engines
from measuring import Workspace, compare, workspace

from support.harness import free_port  # isort: skip (measuring has put the tests on the path)

LIVE, PX = "%%submit --live\n", "%%px\n"
ROUNDS = 101
ALL_REDUCE = FORWARD.replace("print(", "torch.distributed.all_reduce(y)\nprint(")
IDLE_SECONDS = 30


def timer(kernel: Any, code: str) -> Callable[[], float]:
    """The first runs fill caches. The pause lets the other rival's processes fall idle."""

    def run() -> float:
        time.sleep(0.05)
        began = time.perf_counter()
        kernel.ok(code, timeout=600)
        return time.perf_counter() - began

    for _ in range(3):
        run()
    return run


def against_px(title: str, px: Any, live: Any, code: str) -> None:
    compare(title, ROUNDS, {"%%px": timer(px, PX + code), "--live": timer(live, LIVE + code)})


def one_rank(px: Any, live: Any) -> None:
    live.ok("%alloc --gpus 1 --mem 4G --time 30 --wait")
    with engines(px, 1):
        px.ok(PX + MODEL)
        live.ok(LIVE + MODEL)
        against_px("A trivial cell", px, live, "answer = 1 + 1")
        against_px("A forward pass", px, live, FORWARD)
        live.ok("%alloc restart")
        live.ok(MODEL)
        against_px("The same, with a model from the notebook", px, live, FORWARD)
    live.ok("%alloc release\n%reset -f")


def four_ranks(px: Any, live: Any) -> None:
    live.ok("%alloc --nodes 2 --gpus 4 --mem 4G --time 30 --wait")
    with engines(px, 4):
        px.ok("px_cluster.connect_client_sync()[:].scatter('rank', range(4), flatten=True).get()")
        meet = f"init_method='tcp://127.0.0.1:{free_port()}', rank=rank, world_size=4"
        px.ok(f"{PX}{MODEL}torch.distributed.init_process_group('gloo', {meet})")
        live.ok(f"{LIVE}{MODEL}torch.distributed.init_process_group('gloo')")
        against_px("A forward pass and an all-reduce on 4 ranks", px, live, ALL_REDUCE)
    live.ok("%alloc release")


def processes_of(place: Any, job_id: str) -> list[psutil.Process]:
    """The workers, and all that serves them: their host, leader, launcher and supervisors."""
    found = map(psutil.Process, place.processes())
    return [each for each in found if job_id in " ".join(each.cmdline())]


def idle(place: Any, live: Any) -> None:
    live.ok("%alloc --nodes 2 --gpus 4 --time 30 --wait")
    live.ok("%%submit --live --as workers\nimport os\ntotal = 0")
    processes = processes_of(place, live.value("workers.id"))
    for start in (0, 200, 1200):
        cell = "total += {n}\nsquares = [n * n for n in range({n})]\nprint(total)"
        for n in range(start, 200 if start == 0 else start + 1000):
            live.ok(LIVE + cell.format(n=n % 50))
        sizes = [each.memory_full_info().uss / 2**20 for each in processes]
        print(f"After {n + 1:4} cells, {len(sizes)} processes hold {sum(sizes):.2f} MB", flush=True)
    before = [sum(each.cpu_times()[:2]) for each in processes]
    time.sleep(IDLE_SECONDS)
    used = [sum(each.cpu_times()[:2]) - then for each, then in zip(processes, before, strict=True)]
    percents = [100 * each / IDLE_SECONDS for each in used]
    print(f"Idle: {sum(percents) / 4:.2f}% of a core for each of 4 workers, with all that serves")
    print(f"  them. The busiest process uses {max(percents):.2f}%")
    live.ok("%alloc release")


def on_nfs() -> None:
    kernels = {}
    for name, folder in {"local disk": "/scratch/user", "NFS": "/home/user"}.items():
        place = Workspace(Path(tempfile.mkdtemp(dir=folder)), "slurm", "user")
        del place.environment["SLURM_CONF"]
        kernels[name] = kernel = place.kernel()
        kernel.ok("%alloc --gpus 1 --mem 1G --wait")
        kernel.ok(LIVE + MODEL, timeout=600)
    for title, code in {"A trivial cell": "answer = 1 + 1", "A forward pass": FORWARD}.items():
        compare(title, 31, {name: timer(kernel, LIVE + code) for name, kernel in kernels.items()})


if "GPULAB_TEST_NFS" in os.environ:
    on_nfs()
    sys.exit()
parts = sys.argv[1:] or ["one", "four", "idle"]
with workspace() as opened:
    px_kernel, live_kernel = opened.kernel(), opened.kernel()
    if "one" in parts:
        one_rank(px_kernel, live_kernel)
    if "four" in parts:
        four_ranks(px_kernel, live_kernel)
    if "idle" in parts:
        idle(opened, live_kernel)
