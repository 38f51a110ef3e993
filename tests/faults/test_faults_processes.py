"""Kernels and a job's own processes are killed."""

import platform
import subprocess
import sys

import psutil
import pytest
from conftest import missing
from support.faults import (
    FINAL,
    GATED,
    begin,
    fails,
    finishes_once,
    killed_at_each_step,
    runners,
    soak,
)
from support.harness import REPO, eventually

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["slurm", pytest.param("local", marks=pytest.mark.long)])
def test_the_kernel_dies_at_each_step_of_a_submit_and_a_pull(slurm, backend):
    cell = f"%%submit --backend {backend}\nopen(f'ran-{{step}}', 'a').write('x'); y = step * 2"
    assert killed_at_each_step(slurm, cell) > 15
    slurm.configure(slurm_timeout=5)  # also how long a submit may still be under way
    jobs = eventually(lambda: all(j["state"] in FINAL for j in slurm.jobs()) and slurm.jobs(), 200)
    done = [job["id"] for job in jobs if job["state"] == "completed"]
    cut = [job["message"] for job in jobs if job["state"] != "completed"]
    assert cut and all("cut short" in message for message in cut)
    assert [path.read_text() for path in slurm.cwd.glob("ran-*")] == ["x"] * len(done) != ["x"]
    assert killed_at_each_step(slurm, f"del step\n%jobs pull {done[0]}\nassert y == 2 * step") > 5
    (kernel := slurm.kernel()).ok("!gpulab gc")
    answers = kernel.value(f"sorted(gpulab.get_job(job).result()['y'] for job in {done})")
    assert answers == sorted(2 * int(path.name[4:]) for path in slurm.cwd.glob("ran-*"))
    eventually(lambda: not slurm.processes())


@pytest.mark.parametrize(
    ("options", "victim", "words"),
    [
        pytest.param("", -1, "SIGKILL", id="the worker"),
        pytest.param("", 0, "without leaving a result", id="the supervisor"),
        pytest.param("--nproc-per-node 2", -1, "SIGKILL", id="a rank"),
        pytest.param("--nproc-per-node 2", "supervisor", "launcher", id="a rank's supervisor"),
        pytest.param("--nproc-per-node 2", 0, "without leaving a result", id="the ranks' leader"),
    ],
)
def test_a_process_is_killed(anywhere, options, victim, words):
    kernel = begin(
        anywhere, options, "\nimport subprocess; subprocess.Popen(['sleep', '999'])" + GATED
    )
    eventually(lambda: (anywhere.cwd / "runs").read_text() == "x" * (1 + bool(options)))
    found = runners(anywhere)
    (found[-1].parent() if victim == "supervisor" else found[victim]).kill()
    fails(anywhere, kernel, words)


@pytest.mark.parametrize("then", ["finish", "cancel"])
def test_the_local_host_is_killed(local, then):
    kernel = begin(local)
    (host := runners(local)[0].parent()).kill()
    psutil.wait_procs([host], 5)
    assert kernel.value("run.state.value") == "running"
    if then == "finish":
        finishes_once(local, kernel)
    else:
        assert kernel.value("(run.cancel(), run.state.value)") == (None, "cancelled")
        eventually(lambda: not local.processes())


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.long)])
def test_a_soak_with_random_kills(slurm, count):
    soak(slurm, count, seconds=400 + 6 * count)


@pytest.mark.long
def test_the_soak_on_nfs(cluster_is_up):
    """Of fewer jobs, since that cluster is slow, and has one core."""
    if platform.machine() != "x86_64":
        missing("needs User-mode Linux, which Debian has only for amd64")
    inner = ["-m", "pytest", "-qs", "--tb=short", "-p", "no:cacheprovider"]
    argv = [REPO / "tools/nfs-cluster", "4.2", "env", "SOAK_JOBS=100", sys.executable, *inner]
    done = subprocess.run([*argv, "tests/faults/soak_on_nfs.py"], cwd=REPO, timeout=1600)
    assert done.returncode == 0
