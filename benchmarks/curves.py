"""What `report()` costs a loop, and what a long job's curves cost their readers."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from jupyter_gpu_lab import report
from jupyter_gpu_lab.runner import reporting
from jupyter_gpu_lab.store.curves.reading import read_curves, save_curves
from jupyter_gpu_lab.store.folder import JobFolder

ROUNDS, CALLS, MANY = 5, 10_000, 200_000
times: dict[str, list[float]] = {}


def note(title: str, work: Callable[[], object], count: int = 1) -> None:
    began = time.perf_counter()
    work()
    times.setdefault(title, []).append((time.perf_counter() - began) / count)


def loop(start: int, count: int) -> None:
    for step in range(start, start + count):
        report(step, loss=1 / (step + 1), accuracy=0.5)


def one_round(root: str) -> None:
    folder = JobFolder(Path(root, "jobs/j0"))
    folder.spec = SimpleNamespace(tensorboard=None)
    folder.task(0).attempt(0).path.mkdir(parents=True)
    os.environ.pop("GPULAB_CHECKPOINTS", None)
    note("report() outside a job", lambda: loop(0, CALLS), CALLS)
    note("reading a task with no curves", lambda: read_curves(folder))
    os.environ["GPULAB_CHECKPOINTS"] = str(folder.task(0).checkpoints)
    note("report(), the first 10,000", lambda: loop(0, CALLS), CALLS)
    note("report(), the next 200,000", lambda: loop(CALLS, MANY), MANY)
    note("reading those for the first time", lambda: read_curves(folder))
    loop(CALLS + MANY, 100)
    reporting.flush()
    note("reading them again, with 100 more", lambda: read_curves(folder))
    save_curves(folder, 0)
    note("reading them once the job has ended", lambda: read_curves(folder))


for _ in range(ROUNDS):
    with tempfile.TemporaryDirectory() as scratch:
        one_round(scratch)
print(f"Two curves (medians of {ROUNDS})")
for title, each in times.items():
    print(f"  {title:38} {median(each) * 1e6:10.1f} µs")
