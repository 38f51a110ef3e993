"""What the fault suite shares.

Under each fault: no job runs twice, no finished result is lost, no wrong value is loaded, no
failure shows as success, nothing stays running, and the message names the cause.
"""

import jupyter_gpu_lab as gpulab
from support.harness import eventually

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
