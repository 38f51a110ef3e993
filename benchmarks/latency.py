"""From the call to the result in hand: bare sbatch, this project, and submitit."""

import argparse
import shutil
import statistics
from typing import Any

from measuring import FLOOR, compare, timed, workspace

SETUP = """
import submitit
executor = submitit.SlurmExecutor("submitit")
executor.update_parameters(time=10, mem="8G")
def by_submitit(function, *arguments):
    job = executor.submit(function, *arguments)
    while not job.paths.result_pickle.exists():  # sooner than its own once-a-second look
        time.sleep(0.005)
    return job.result()
def peak():
    return int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1]) * 1024
"""
OURS = "%%submit --wait --mem 8G\nanswer = "


def trivial(kernel: Any, rounds: int) -> None:
    compare(
        "A trivial cell",
        rounds,
        {
            "bare sbatch": lambda: timed(kernel, "floor('answer = 1 + 1')"),
            "jupyter-gpu-lab": lambda: timed(kernel, OURS + "1 + 1"),
            "submitit": lambda: timed(kernel, "by_submitit(lambda: 1 + 1)"),
        },
    )
    free = statistics.median(timed(kernel, "%%submit\npass") for _ in range(rounds))
    print(f"The kernel is free {free:.3f} s after a background submit")
    sweeps = []
    for _ in range(5):
        sweeps.append(timed(kernel, "%%submit --as run --sweep n=range(100) --sbatch=--hold\npass"))
        kernel.ok("run.cancel()")
    print(f"A sweep of 100 tasks is submitted in {statistics.median(sweeps):.3f} s")


def gigabyte(place: Any, kernel: Any, rounds: int) -> None:
    def stored() -> int:
        return sum(path.stat().st_size for path in place.home.rglob("*") if path.is_file())

    def first() -> float:
        kernel.ok("for job in gpulab.list_jobs(): job.delete()")
        return timed(kernel, OURS + "data.sum()")

    def repeat() -> float:
        kernel.ok(OURS + "data.sum()")
        return timed(kernel, OURS + "data.sum()")

    def with_submitit() -> float:
        seconds = timed(kernel, "by_submitit(np.sum, data)")
        shutil.rmtree(place.cwd / "submitit")
        return seconds

    kernel.ok(
        "import numpy as np; data = np.random.rand(125_000_000); np.save('data', data); os.sync()"
    )
    kernel.ok("open('/proc/self/clear_refs', 'w').write('5')")
    before = kernel.value("peak()")
    first()
    size = stored()
    kernel.ok(OURS + "data.sum()")
    print(f"The kernel's peak memory grew by {(kernel.value('peak()') - before) / 1e6:.1f} MB")
    print(f"The repeat wrote {(stored() - size) / 1e3:.0f} kB")
    floor = """floor("import numpy; answer = numpy.load('data.npy').sum()")"""
    compare(
        "A cell that reads a 1 GB array",
        rounds,
        {
            "bare sbatch": lambda: timed(kernel, floor),
            "jupyter-gpu-lab, first": first,
            "jupyter-gpu-lab, again": repeat,
            "submitit": with_submitit,
        },
    )


def small_dicts(kernel: Any, rounds: int, count: int) -> None:
    """Ours changes the notebook's own dicts. submitit gives new ones."""

    def with_new_data(code: str) -> float:
        kernel.ok(f"data = None; data = [{{'n': i}} for i in range({count})]", timeout=600)
        seconds = timed(kernel, code)
        kernel.ok(f"assert data == [{{'n': i + 1}} for i in range({count})]", timeout=600)
        return seconds

    kernel.ok("def add_one(data):\n    for each in data: each['n'] += 1\n    return data")
    cell = "%%submit --wait --mem 8G\nfor each in data: each['n'] += 1"
    compare(
        f"{count:,} small dicts, all changed",
        rounds,
        {
            "submitit": lambda: with_new_data("data = by_submitit(add_one, data)"),
            "jupyter-gpu-lab": lambda: with_new_data(cell),
        },
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["trivial", "gigabyte", "dicts"])
    parser.add_argument("--dicts", type=int, default=1_000_000, help="how many")
    options = parser.parse_args()
    with workspace() as place:
        kernel = place.kernel(load=False)
        print(f"%load_ext takes {timed(kernel, '%load_ext jupyter_gpu_lab'):.3f} s")
        kernel.ok("import jupyter_gpu_lab as gpulab" + FLOOR + SETUP)
        cold = timed(kernel, "%%submit\npass")
        print(f"A kernel's first submit frees it after {cold:.3f} s")
        if options.only in (None, "trivial"):
            trivial(kernel, 31)
        if options.only in (None, "gigabyte"):
            gigabyte(place, kernel, 15)
        if options.only in (None, "dicts"):
            small_dicts(kernel, 5, options.dicts)
