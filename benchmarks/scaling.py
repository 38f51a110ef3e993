"""Time and memory at ten times the size. Linear growth is a ratio of 10 or less."""

import statistics
import time

from measuring import workspace

PEAK = "int(next(l for l in open('/proc/self/status') if 'VmHWM' in l).split()[1]) / 1e3"
CASES = {
    "an array, read (GB)": ((0.5, 5), "np.random.rand(int(n * 125e6))", "data.sum()"),
    "an array, changed (GB)": ((0.5, 5), "np.random.rand(int(n * 125e6))", "data += 1"),
    "small dicts, read": ((100_000, 1_000_000), "[{'n': i} for i in range(n)]", "len(data)"),
    "small dicts, all changed": (
        (100_000, 1_000_000),
        "[{'n': i} for i in range(n)]",
        "for each in data: each['n'] += 1",
    ),
    "instances, one changed": (
        (100_000, 1_000_000),
        "[Item(i) for i in range(n)]",
        "data[5].n += 1",
    ),
}

for title, (sizes, make, cell) in CASES.items():
    rows = []
    for size in sizes:
        with workspace() as place:
            kernel = place.kernel()
            kernel.ok("import numpy as np\nclass Item:\n    def __init__(self, n): self.n = n")
            kernel.ok(f"%%submit --wait\nn = {size}")
            kernel.ok(f"data = {make}; open('/proc/self/clear_refs', 'w').write('5')")
            before, times = kernel.value(PEAK), []
            for _ in range(3):
                began = time.perf_counter()
                # The job's peak is read as it exits, after its results are stored.
                note = (
                    f"import atexit; atexit.register(lambda: open('peak', 'w').write(str({PEAK})))"
                )
                kernel.ok(f"%%submit --wait --mem 20G --as run\n{note}\n{cell}", timeout=600)
                times.append(time.perf_counter() - began)
                kernel.ok("__import__('time').sleep(1); run.delete()")
            job = float((place.cwd / "peak").read_text())
            rows.append((statistics.median(times), kernel.value(PEAK) - before, job))
    print(f"{title}: {sizes[0]:,} and {sizes[1]:,}")
    for name, small, large in zip(
        ("seconds", "kernel's growth, MB", "job's peak, MB"), *rows, strict=True
    ):
        print(f"  {name:20} {small:8.1f} {large:8.1f}  {large / max(small, 0.1):5.1f}x", flush=True)
