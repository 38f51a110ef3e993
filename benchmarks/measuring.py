"""Paired timings in a real kernel, as an ordinary user on the test cluster."""

import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.harness import CLUSTER_CONF, CLUSTER_USER, Workspace  # noqa: E402

# The floor: sbatch, and a file that says the answer is ready.
FLOOR = """
import os, shlex, subprocess, sys, time
def floor(code):
    write = "; open('draft', 'w').write(str(answer)); import os; os.rename('draft', 'answer')"
    command = shlex.join([sys.executable, "-c", code + write])
    argv = ["sbatch", "--mem=8G", "-o/dev/null", "--wrap", command]
    subprocess.run(argv, check=True, capture_output=True)
    while not os.path.exists("answer"):
        time.sleep(0.005)
    os.remove("answer")
"""
_round = {"phase": 0.0}


@contextmanager
def workspace() -> Iterator[Any]:
    if not CLUSTER_CONF.exists():
        sys.exit("Start the test cluster first: sudo tools/test-cluster up")
    opened = Workspace(Path(tempfile.mkdtemp(prefix="gpulab-benchmark-")), "slurm", CLUSTER_USER)
    try:
        yield opened
    finally:
        opened.close()
        shutil.rmtree(opened.root)


def timed(kernel: Any, code: str) -> float:
    """Slurm schedules once a second, so the floor swings: a round's rivals all start at one
    random point of that second."""
    time.sleep(1 + (_round["phase"] - time.time()) % 1)
    began = time.perf_counter()
    kernel.ok(code, timeout=600)
    return time.perf_counter() - began


def compare(title: str, rounds: int, rivals: dict[str, Callable[[], float]]) -> None:
    """Each round runs every rival, in a random order. The first is the one to divide by."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        _round["phase"] = random.random()
        for name in random.sample(list(rivals), len(rivals)):
            times[name].append(rivals[name]())
    medians = {name: statistics.median(each) for name, each in times.items()}
    base = next(iter(medians.values()))
    print(f"{title} (medians of {rounds})")
    for name, median in medians.items():
        low, high = min(times[name]), max(times[name])
        print(
            f"  {name:22} {median:6.3f} s  {median / base:5.2f}x   ({low:.2f} to {high:.2f})",
            flush=True,
        )
