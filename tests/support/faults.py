"""What the fault suite shares.

Under each fault: no job runs twice, no finished result is lost, no wrong value is loaded, no
failure shows as success, nothing stays running, and the message names the cause.
"""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil

import jupyter_gpu_lab as gpulab
from support.harness import REPO, Driver, eventually

GATED = """
import os, time
open("runs", "a").write("x"); print("began")
while not os.path.exists("go"): time.sleep(0.05)
x = 42
"""
FINAL = {state.value for state in gpulab.State if state.is_final}


def begin(workspace, options="", cell=GATED):
    (kernel := workspace.kernel()).ok(f"%%submit --as run {options}{cell}")
    eventually(lambda: "began" in kernel.value("run.logs()"))
    return kernel


def finishes_once(workspace, kernel):
    workspace.write("go", "")
    assert kernel.value("(run.wait(200).value, run.result()['x'])") == ("completed", 42)
    assert (workspace.cwd / "runs").read_text() == "x"
    eventually(lambda: not workspace.processes())


def fails(workspace, kernel, words):
    assert kernel.value("run.wait(200).value") == "failed"
    assert words in kernel.refused("run.result()")
    eventually(lambda: not workspace.processes())


def stand_in(workspace, name, body):
    workspace.write(f"bin/{name}", f"#!/bin/sh\n{body}").chmod(0o755)
    workspace.environment["PATH"] = f"{workspace.cwd}/bin:{workspace.environment['PATH']}"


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


def runners(workspace):
    """Oldest first: the leader, then any ranks' supervisors, then the workers."""
    every = map(psutil.Process, workspace.processes())
    ours = [each for each in every if each.cmdline()[2:4] == ["-m", "jupyter_gpu_lab.runner"]]
    return sorted(ours, key=lambda each: (len(each.parents()), each.pid))


def soak(workspace, count, seconds):
    """Runs tests/faults/soak, on idle GPUs. SOAK_SEED in the environment gives another mix."""
    from support.notifications import Listener

    Driver(workspace).use(0, 0, 0, 0)
    with closing(Listener()) as listener:
        words = [count, listener.url, os.environ.get("SOAK_SEED", 0)]
        done = workspace.command(
            sys.executable, REPO / "tests/faults/soak", *words, timeout=seconds
        )
    assert done.returncode == 0, done.stderr[-3000:]
    print(report := json.loads(done.stdout.splitlines()[-1]))
    assert not report["faults"], "\n".join(report["faults"])
    assert sum(report["states"].values()) == count
    assert report["struck"] >= count / 10 and report["states"]["completed"] > count / 4
    for name, state in report["told"].items():
        ends = [each for each in listener.titles() if f'"{name}"' in each and "idle" not in each]
        assert len(ends) == 1, (name, ends)
        if "not completed" not in ends[0]:  # as a search may say, though it has completed
            assert ends[0].endswith("completed") == (state == "completed"), (state, ends)


@contextmanager
def small_disk_for(workspace):
    """Gives a function that fills the disk under the job folder, but for so many bytes."""
    from conftest import missing

    home = workspace.home
    home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", home]).returncode:
        missing("needs root, to mount a small disk")

    def leave(room):
        with open(home / "filler", "ab", buffering=0) as filler:
            with suppress(OSError):
                filler.write(bytes(2**24))
            filler.truncate(filler.seek(0, 2) - room)

    try:
        yield leave
        eventually(lambda: not workspace.processes())
    finally:
        (home / "filler").unlink(missing_ok=True)
        workspace.close()
        subprocess.run(["umount", "--lazy", home], check=True, timeout=30)
