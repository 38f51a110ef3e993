"""`%jobs debug`, `%debug` after a failed `--wait`, and `breakpoint()` in a job."""

import subprocess

import pytest
from support import inspecting, second_device
from support.harness import BIN, RESET
from support.inspecting import TWO_CALLS_DOWN, debug

pytestmark = pytest.mark.slow


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET)
    return shared_kernel


def fail(kernel, cell, options=""):
    ran = kernel.run(f"%%submit --wait --as run {options}\n{cell}")
    assert kernel.value("run.state.value") == "failed", ran.said
    return ran


def test_a_later_kernel_prints_a_local_from_two_calls_down(slurm):
    inspecting.a_later_kernel_prints_a_local(slurm, slurm.kernel())


def test_percent_debug_opens_the_jobs_frames(shared_local, kernel):
    number = kernel.ok(TWO_CALLS_DOWN).of_kind("execute_input")[0]["execution_count"]
    cell = "size = 2\ntry:\n    outer(size)\nexcept IndexError as e:\n    raise KeyError(5) from e"
    assert fail(kernel, cell).error == "KeyError"
    commands = [
        "size = 99",
        "exceptions 0",
        "args",
        "ll",
        "up",
        "p inner(list(range(11)))",
        "where",
    ]
    shown = debug(kernel, "%debug", *commands)
    assert "raised KeyError: 5" in shown and f"<Cell In[{number}]>(3)inner()" in shown
    assert "batch = [0, 1]" in shown and "\n70\n" in shown
    assert "jupyter_gpu_lab" not in shown and "Left out" not in shown
    assert kernel.value("size") == 2

    kernel.run("outer(4)")  # the notebook's own error is debugged as ever
    assert "[0, 7, 14, 21]" in debug(kernel, "%debug", "p scaled")

    job_id = kernel.value("run.id")
    assert next(job for job in shared_local.jobs() if job["id"] == job_id)["has_frames"]
    kernel.ok("%jobs rm run --data")
    assert "has been deleted" in kernel.refused("%jobs debug run")
    assert not next(job for job in shared_local.jobs() if job["id"] == job_id)["has_frames"]


def test_what_is_left_out_is_named_and_the_rest_is_kept(shared_local, kernel):
    cell = """\
import numpy as np
class Fragile:
    def __reduce__(self):
        return __import__, ("not_installed_here",)
class Trainer:
    def __init__(self):
        self.step, self.lock, self.data = 41, (n for n in [1]), np.zeros(40_000_000)
    def fit(self):
        huge, batch, fragile = np.zeros(50_000_000), self.data[:3], Fragile()
        ids, log = list(range(200_000)), open("log.txt", "w")
        raise ValueError
Trainer().fit()"""
    fail(kernel, cell)
    commands = ["p self.step + 1", "p batch", "p self.data", "p huge == 0", "p fragile"]
    shown = debug(kernel, "%jobs debug run", *commands)
    for text in (
        "Left out (it keeps up to 256 MiB of variables):",
        "huge in fit (ndarray (50000000,) float64, 381.5 MiB): too large",
        "part of self in fit (generator): it cannot be pickled",
        "ids in fit (list of length 200,000): too long",
        "log in fit (TextIOWrapper): it belongs to the job's process",
        "fragile in fit (Fragile): it cannot be loaded here (ModuleNotFoundError",
        "\n42\n",
        "array([0., 0., 0.])",
        "<left out: ndarray (40000000,) float64, 305.2 MiB: too large>",
        "It needs a value that was left out",
    ):
        assert text in shown, shown
    assert sum(path.stat().st_size for path in shared_local.home.glob("blobs/*")) < 2**20


def test_a_local_that_crashes_the_pickler_spoils_neither_error_nor_result(kernel):
    cell = """\
import os, signal
class Bomb:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)
def work(count):
    bomb = Bomb()
    raise ValueError("the cause")
kept = [1]
work(12345)"""
    assert fail(kernel, cell).evalue == "the cause" and kernel.value("kept") == [1]
    shown = debug(kernel, "%jobs debug run", "p count + 1")
    assert "12346" in shown and "bomb in work (Bomb): the job ended before it was stored" in shown


def test_any_rank_of_a_function(kernel):
    kernel.ok("""\
import os, time
def work():
    mine = [f"of rank {os.environ['RANK']}"]
    open(f"began-{os.environ['RANK']}", "w").close()
    while not all(os.path.exists(f"began-{rank}") for rank in range(3)): time.sleep(0.01)
    if os.environ["RANK"] == "0":
        time.sleep(900)
    raise ValueError
from jupyter_gpu_lab import submit
run = submit(work, ntasks=3)""")
    assert kernel.value("run.wait(240).value") == "failed"
    for rank in (1, 2):
        shown = debug(kernel, f"%jobs debug run --rank {rank}", "p mine")
        assert f"['of rank {rank}']" in shown and f"frames of rank {3 - rank}." in shown
    assert "raised nothing" in kernel.refused("%jobs debug run --rank 0")
    assert "no rank 3" in kernel.refused("%jobs debug run --rank 3")
    inspecting.stack_once(kernel, "run", "Rank 0:", "time.sleep(900)")


def test_a_breakpoint_says_how_to_open_its_line(kernel):
    ran = fail(kernel, "def step(n):\n    twice = n * 2\n    breakpoint()\nstep(21)")
    assert f"%jobs debug {kernel.value('run.id')}" in ran.evalue
    shown = debug(kernel, "%debug", "p twice")
    assert "(4)step()" in shown and "\n42\n" in shown
    cell = "breakpoint(); print('past it')\nimport pdb; pdb.set_trace()"
    ran = fail(kernel, cell, "--env PYTHONBREAKPOINT=0")
    assert ran.stdout == "past it\n" and "set_trace() ends a job" in ran.evalue


def test_a_task_of_a_swept_script_in_a_terminal(shared_local, kernel):
    shared_local.write("tools/shapes.py", "class Box:\n    def fail(self):\n        1 / self.n\n")
    script = "import shapes, sys\nbox = shapes.Box()\nbox.n = int(sys.argv[1][4:])\nbox.fail()\n"
    shared_local.write("tools/main.py", script)
    kernel.run("%submit --wait --as run --sweep n=1,0 tools/main.py")
    job_id = kernel.value("run.id")
    assert f"Job {job_id}_1 raised ZeroDivisionError" in debug(kernel, "%debug")
    assert f"such as {job_id}_1" in kernel.refused("%jobs debug run")
    assert "nothing to debug" in kernel.refused(f"%jobs debug {job_id}_0")
    shared_local.write("tools/shapes.py", "class Box:\n    edited = True\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = shared_local.start([BIN / "gpulab", "debug", f"{job_id}_1"], **pipes)
    shown, _ = process.communicate("p vars(self)\nquit\n", timeout=240)
    assert process.returncode == 0 and "{'n': 0}" in shown and "edited" not in shown


def test_a_cell_that_does_not_run_leaves_no_frames(kernel):
    kernel.run("%%submit --wait --as run\nimport os\nos._exit(3)")
    assert "left no frames" in kernel.ok("%debug").said
    assert "left no frames" in kernel.refused("%jobs debug run")


def test_a_deep_recursion_keeps_both_ends(kernel):
    fail(kernel, "def down(depth):\n    down(depth + 1)\ndown(0)")
    shown = debug(kernel, "%debug", "p depth > 500")
    assert "frames in the middle of its stack were left out" in shown and "\nTrue\n" in shown


@pytest.mark.long
def test_a_local_that_hangs_is_given_up(kernel):
    cell = """\
import time
class Slow:
    def __reduce__(self): time.sleep(900)
def work():
    slow, after = Slow(), [1, 2]
    raise ValueError
work()"""
    fail(kernel, cell)
    shown = debug(kernel, "%debug", "p after")
    assert "slow in work (Slow): pickling it took over 5 s" in shown and "\n[1, 2]\n" in shown


@pytest.mark.long
def test_tensors_from_a_device_are_copies_on_the_cpu(slurm):
    second_device.add_to(slurm)
    kernel = slurm.kernel()
    kernel.ok("""\
import torch
device = "npu" if torch.npu.is_available() else "cpu"
model = torch.nn.Linear(4, 2).to(device)""")
    cell = """\
def step(model, data):
    batch = data[:3].fill_(1)
    loss = model(batch.to(device)).sum()
    loss.backward()
    model(torch.ones(5, 7, device=device))
step(model, torch.empty(20_000_000, 4))"""
    fail(kernel, cell, "--gpus 1 --mem 2G")
    commands = ["p input.shape", "up 3", "p device, batch.sum(), model.bias.grad", "p loss"]
    shown = debug(kernel, "%debug", *commands)
    for text in (
        "torch.Size([5, 7])",
        "('npu', tensor(12.), tensor([3., 3.]))",
        "grad_fn=<SumBackward0>",
        "data in step (Tensor (20000000, 4) torch.float32, 305.2 MiB): too large",
        "On the CPU here, but on npu:0 in the job: model in step, loss in step",
    ):
        assert text in shown, shown
