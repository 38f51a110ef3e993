"""The job folder on NFS, beside the same disk without it.

Run it inside the cluster that has both: sudo tools/nfs-cluster 4.2 python benchmarks/nfs.py
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from measuring import Workspace, compare, timed

from support.lab import Server  # isort: skip (measuring has put the tests on the path)

CELL = "%%submit --wait --gpus 1\nanswer = 1 + 1"
CHATTY = "import time\nfor _ in range({}): print(time.time()); time.sleep({})"
SECONDS = 30


def place_in(folder: str) -> Any:
    place = Workspace(Path(tempfile.mkdtemp(dir=folder)), "slurm", "user")
    del place.environment["SLURM_CONF"]
    return place


def calls_so_far() -> int:
    """All that the server has had, from every host."""
    argv = ["on", "server", "cat", "/proc/net/rpc/nfsd"]
    text = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=60).stdout
    return int(re.findall(r"^rpc (\d+)", text, re.M)[0])


def call_rate(title: str) -> None:
    before, began = calls_so_far(), time.monotonic()
    time.sleep(SECONDS)
    rate = (calls_so_far() - before) / (time.monotonic() - began)
    print(f"{title}: {rate:.1f} NFS calls a second", flush=True)


def trivial(title: str, local: Any, nfs: Any) -> None:
    rivals = {"local disk": lambda: timed(local, CELL), "NFS": lambda: timed(nfs, CELL)}
    for rival in rivals.values():
        rival()  # the first fills caches
    compare(title, 9, rivals)


def output_lag(kernel: Any) -> None:
    seen: dict[str, float] = {}

    def note(ran: Any) -> None:
        for line in ran.stdout.split("\n")[:-1]:
            seen.setdefault(line, time.time() - float(line))

    kernel.ok("%%submit --wait\n" + CHATTY.format(30, 0.7), on_message=note)
    lags = seen.values()
    print(f"Output lags {statistics.median(lags):.2f} s at the median, {max(lags):.2f} s at worst")


def watched(title: str, kernel: Any, cell: str, then: str = "pass") -> None:
    """The rate for the watcher and the job together, once the job has started."""
    kernel.ok("pass")
    watcher = threading.Thread(target=lambda: (kernel.ok(cell), kernel.ok(then)))
    watcher.start()
    time.sleep(10)
    call_rate(title)
    watcher.join()


def from_a_page(place: Any) -> None:
    """Asks as JupyterLab does for one card, every two seconds."""
    server = Server(place)
    command = ["/usr/bin/python3", "-c", CHATTY.format(SECONDS + 15, 1)]
    view = {"id": place.gpulab("submit", "--", *command).stdout.strip(), "rank": 0}

    def ask() -> None:
        for _ in range(SECONDS // 2 + 6):
            output = server.api("status", "POST", body={"views": [view]})["views"][0]["output"]
            view.update(attempt=output["attempt"], offset=output["offset"])
            time.sleep(2)

    page = threading.Thread(target=ask)
    page.start()
    time.sleep(10)
    call_rate("The same from a page")
    page.join()


if "GPULAB_TEST_NFS" not in os.environ:
    sys.exit(__doc__)
print(f"NFS {os.environ['GPULAB_TEST_NFS']}")
nfs_place = place_in("/home/user")
local, nfs = place_in("/scratch/user").kernel(), nfs_place.kernel()
trivial("A trivial cell, queued", local, nfs)
for each in (local, nfs):
    each.ok("%alloc --gpus 1 --wait")
trivial("A trivial cell in an allocation", local, nfs)
time.sleep(5)
call_rate("An idle allocation, with its card")
for each in (local, nfs):
    each.ok("%alloc release")
output_lag(nfs)
long_job = CHATTY.format(SECONDS + 12, 1)
watched("A job that prints each second, under --wait", nfs, f"%%submit --wait\n{long_job}")
watched(
    "The same under its card",
    nfs,
    f"%%submit --as run\n{long_job}",
    f"__import__('time').sleep({SECONDS + 18})",
)
watched("The same under wait()", nfs, "run.rerun().wait()")
from_a_page(nfs_place)
