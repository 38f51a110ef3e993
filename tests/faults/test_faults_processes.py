"""Kernels and a job's own processes are killed."""

import json
import sys

import psutil
import pytest
from support.faults import FINAL, GATED, begin, fails, finishes_once
from support.harness import REPO, eventually

pytestmark = pytest.mark.slow


# Forks a shell that is killed at its first step, then one killed at its second, until one survives.
KILLED_AT_EACH_STEP = """
import itertools, os, sys
from IPython import InteractiveShell
import jupyter_gpu_lab.magics.managing, jupyter_gpu_lab.magics.submitting
shell = InteractiveShell.instance()
shell.run_cell("%load_ext jupyter_gpu_lab")
for step in itertools.count():
    if not (child := os.fork()):
        steps = itertools.count()
        def hook(event, arguments):
            is_ours = event in ("open", "os.mkdir", "os.rename") and os.environ["GPULAB_HOME"] in str(arguments[0])
            if (is_ours or event == "subprocess.Popen") and os.getpid() == me and next(steps) == step:
                os.kill(me, 9)
        me, shell.user_ns["step"] = os.getpid(), step
        sys.addaudithook(hook)
        os._exit(not shell.run_cell(sys.argv[1]).success)
    if (status := os.waitpid(child, 0)[1]) != 9:
        sys.exit(print("steps", step) or status != 0)
"""


def killed_at_each_step(workspace, cell):
    done = workspace.command(sys.executable, "-c", KILLED_AT_EACH_STEP, cell, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(done.stdout.split("steps")[-1])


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


def runners(workspace):
    """Oldest first: the leader, then any ranks' supervisors, then the workers."""
    every = map(psutil.Process, workspace.processes())
    ours = [each for each in every if each.cmdline()[2:4] == ["-m", "jupyter_gpu_lab.runner"]]
    return sorted(ours, key=lambda each: (len(each.parents()), each.pid))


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
    done = slurm.command(
        sys.executable, REPO / "tests/faults/soak.py", count, timeout=60 + 6 * count
    )
    assert done.returncode == 0, done.stderr[-3000:]
    print(report := json.loads(done.stdout))
    assert not report["faults"] and sum(report["states"].values()) == count
    assert report["struck"] >= count / 10 and report["states"]["completed"] > count / 4
