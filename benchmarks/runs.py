"""`runs()` over 500 and 5,000 jobs, and what recording a submit for it costs.

It needs no cluster. The jobs are copies of twenty real ones, under TMPDIR.
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import Workspace

from jupyter_gpu_lab.store.home import Home

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5
SIZES = (500, 5000)
SET_UP = """
from jupyter_gpu_lab import report
config = {"rate": 0.1, "batch": 32, "model": {"width": 64, "depth": 2, "kind": "mlp"}}
def train(config):
    for step in range(20):
        report(step=step, loss=(loss := config["rate"] / (step + 1)))
    return {"loss": loss, "accuracy": 1 - loss}
"""
CALLS = """
import json, sys, time, pandas
from jupyter_gpu_lab import runs
pandas.DataFrame([{"a": 1}]).astype("Int64")
seconds = []
for _ in range(2):
    began = time.perf_counter()
    table = runs()
    seconds.append(time.perf_counter() - began)
    assert table["scores.loss"].count() == table["loss.best"].count() == int(sys.argv[1])
print(json.dumps(seconds))
"""
RECORDING = """
import time, jupyter_gpu_lab.jobs.submission.recording as recording
usual, seconds = recording.record_run, []
def timed(*arguments):
    began = time.perf_counter()
    usual(*arguments)
    seconds.append(time.perf_counter() - began)
recording.record_run = timed
large = dict.fromkeys(range(1_000_000), 0.5)
"""


def filled(place: Workspace, size: int) -> Home:
    home, originals = Home(place.root / f"home-{size}"), place.folders()
    for number in range(size):
        shutil.copytree(originals[number % len(originals)], home.create().path, dirs_exist_ok=True)
    return home


def two_calls(place: Workspace, home: Home, size: int) -> list[float]:
    """In a new process."""
    environment = place.environment | {"GPULAB_HOME": str(home.path)}
    return json.loads(place.ok(sys.executable, "-c", CALLS, size, env=environment))


def measure_calls(place: Workspace) -> None:
    homes = {size: filled(place, size) for size in SIZES}
    rounds: dict[int, list[list[float]]] = {size: [] for size in SIZES}
    for _ in range(ROUNDS):
        for size, home in homes.items():
            shutil.rmtree(home.path / "cache", ignore_errors=True)
            rounds[size].append([*two_calls(place, home, size), two_calls(place, home, size)[0]])
    firsts = []
    print(f"runs() (medians of {ROUNDS})")
    for size in SIZES:
        first, second, anew = map(statistics.median, zip(*rounds[size], strict=True))
        firsts.append(first)
        print(
            f"  {size:5,} jobs: first call {first:.3f} s, second {second:.3f} s "
            f"({second / first:.2f}x), in a new process {anew:.3f} s ({anew / first:.2f}x)"
        )
    print(f"  ten times the jobs take {firsts[1] / firsts[0]:.1f}x the time")


def measure_recording(kernel: object) -> None:
    kernel.ok(RECORDING)
    print("Recording a submit, while its job starts (medians of 5)")
    for cell in ("x = 1", "scores = train(config)", "n = len(large)"):
        for _ in range(5):
            kernel.ok(f"%%submit --wait\n{cell}")
        print(f"  {cell:24} {statistics.median(kernel.value('seconds[-5:]')) * 1e3:.1f} ms")


with tempfile.TemporaryDirectory(prefix="gpulab-benchmark-") as root:
    place = Workspace(Path(root), "local")
    try:
        kernel = place.kernel()
        kernel.ok(SET_UP)
        for number in range(20):
            kernel.ok(f"config['rate'] = {number + 1} / 100")
            kernel.ok("%%submit --wait --tag trial\nscores = train(config)")
        measure_calls(place)
        measure_recording(kernel)
    finally:
        place.close()
