"""Time and memory at the usual size of a sweep, an output and a cell, and at ten times that."""

import time
from typing import Any

from measuring import workspace

PEAK = "int(next(l for l in open('/proc/self/status') if 'VmHWM' in l).split()[1]) / 1e3"


def sweep(kernel: Any, size: int) -> None:
    kernel.ok(f"%%submit --as run --sbatch=--hold --sweep n=range({size})\npass")
    kernel.ok("run.cancel(); run.wait(); run.table()")


def output(kernel: Any, size: int) -> None:
    kernel.ok(f"%%submit --as run\nfor _ in range({size} * 100): print('x' * 9999)")
    kernel.ok(f"run.wait(); assert len(run.logs()) == {size} * 10**6")


def cell(kernel: Any, size: int) -> None:
    kernel.ok("%%submit --wait\n" + "".join(f"v{n} = {n} + 1\n" for n in range(size)))


for title, measure, usual in (
    ("a sweep: submit, cancel and table (tasks)", sweep, 500),
    ("output: print and read back (MB)", output, 20),
    ("a cell: submit and pull (lines and variables)", cell, 500),
):
    rows = []
    for size in (usual, 10 * usual):
        with workspace() as place:
            kernel = place.kernel()
            kernel.ok("import pandas\nget_ipython().run_line_magic('submit', '--wait -- true')")
            before, began = kernel.value(PEAK), time.perf_counter()
            measure(kernel, size)
            rows.append((time.perf_counter() - began, kernel.value(PEAK) - before))
    print(f"{title}: {usual:,} and {10 * usual:,}")
    for name, small, large in zip(("seconds", "kernel's growth, MB"), *rows, strict=True):
        print(f"  {name:20} {small:8.1f} {large:8.1f}  {large / max(small, 0.1):5.1f}x", flush=True)
