"""`interrupt()` and `peek()`, on cells that need no library."""

import json

import pytest
from support.harness import RESET, eventually

pytestmark = pytest.mark.slow

COUNTING = """
print("began")
a = b = 0
try:
    while True:
        a += 1
        time.sleep(0.002)
        items.append(a)
        b += 1
finally:
    print("cleaned up")
    tidy = True
"""
UNTIL_GO = "print('began')\nwhile not os.path.exists('go'): time.sleep(0.02)\n"


@pytest.fixture
def kernel(shared_kernel, shared_local):
    (shared_local.cwd / "go").unlink(missing_ok=True)
    shared_kernel.ok(RESET + "import os, time, jupyter_gpu_lab as gpulab; items = []")
    return shared_kernel


def start(kernel, cell, options=""):
    kernel.ok(f"%%submit --as run {options}\n{cell}")
    eventually(lambda: "began" in kernel.value("run.logs()"))


def test_an_interrupt_runs_finally_and_keeps_the_variables(kernel, shared_local):
    start(kernel, COUNTING, "--nproc-per-node 2")
    assert kernel.value(
        "(seen := run.peek('a', 'b, items'))['a'] == seen['b'] == len(seen['items'])"
    )
    assert kernel.value("items") == []
    kernel.ok("run.interrupt()")
    assert kernel.value("run.state.value") == "cancelled"
    for rank in (0, 1):
        logs = kernel.value(f"run.logs({rank})")
        assert "cleaned up" in logs and "KeyboardInterrupt" in logs and "runner/" not in logs
        assert logs.count("], line 6") == 1
    said = kernel.ok("run.pull()").said
    assert "ended as cancelled. These are its variables from 20" in said and "], line 6." in said
    assert kernel.value("tidy and a == b == len(items) >= seen['a']")
    facts = shared_local.jobs()[0]
    assert (facts["message"], facts["kept"]["line"]) == ("It was interrupted.", 6)
    assert "pull() gives" in kernel.refused("run.result()")
    assert "has ended as cancelled" in kernel.refused("run.interrupt()")
    assert "has ended as cancelled" in kernel.refused("run.peek('a')")


def test_a_cell_may_catch_the_interrupt_and_go_on(kernel, shared_local):
    cell = "try:\n    print('began'); time.sleep(600)\nexcept KeyboardInterrupt:\n    caught = 1\n"
    start(kernel, cell + UNTIL_GO)
    assert "caught the interrupt, and goes on" in kernel.ok("%jobs interrupt run").said
    assert not shared_local.jobs()[0]["stopping"]
    shared_local.write("go", "")
    assert kernel.value("(run.wait().value, run.result()['caught'])") == ("completed", 1)


def test_ranks_that_are_stuck_are_ended_and_the_work_is_kept(kernel, shared_local):
    cell = """
import ctypes
items.append(1)
lock = ctypes.create_string_buffer(64)
libc = (ctypes.PyDLL if os.environ["RANK"] == "1" else ctypes.CDLL)(None)  # the one keeps the GIL
libc.pthread_mutex_lock(lock)
print("began", flush=True) or libc.pthread_mutex_lock(lock)
"""
    start(kernel, cell, "--nproc-per-node 2")
    eventually(lambda: kernel.value("run.logs(1)"))
    assert kernel.value("run.peek('items')['items']") == [1]
    kernel.ok("run.interrupt(); run.pull('items')")
    facts = shared_local.jobs()[0]
    assert facts["state"] == "cancelled" and "did not stop within 20 s" in facts["message"]
    assert kernel.value("items") == [1] and facts["kept"]["line"] == 8
    for rank in (0, 1):
        stack = json.loads(
            (shared_local.home / f"jobs/{facts['id']}/tasks/0/0/stack-{rank}.json").read_text()
        )
        assert stack["main"][-1]["place"].endswith("line 8")
    eventually(lambda: not shared_local.processes())


def test_a_peek_that_cannot_be_answered_leaves_the_job_unharmed(kernel, shared_local):
    kernel.ok("""
import numpy as np
class Box:
    def size(self): return scale * len(self.held)
box, scale, array = Box(), 10, np.zeros(4)
""")
    cell = f"""
box.held, numbers = [1, 2], (n for n in range(3))
array += 1; box.size()
def wait(inner=7):
    {UNTIL_GO.replace(chr(10), chr(10) + "    ")}
wait()
total = sum(numbers)
del numbers
"""
    start(kernel, cell)
    assert "no variable 'boxx' so far. Did you mean box?" in kernel.refused("run.peek('boxx')")
    assert "Cannot copy 'numbers' (generator" in kernel.refused("run.peek('box', 'numbers')")
    assert "names of variables" in kernel.refused("run.peek('box.held')")
    assert "no name" in kernel.refused("run.peek()")
    assert "in quotes" in kernel.refused("run.peek(box)")
    kernel.ok("seen = run.peek('box', 'inner', 'array')")
    assert kernel.value("(type(seen['box']) is Box, seen['box'].size(), seen['inner'])") == (
        True,
        20,
        7,
    )
    assert kernel.value("(seen['array'].sum().item(), array.sum().item(), vars(box))") == (4, 0, {})

    kernel.ok("%%submit --after run --as later\nx = 1")
    assert "is pending" in kernel.refused("later.peek('x')")
    assert "cancel()" in kernel.refused("later.interrupt()")
    kernel.ok("later.cancel()")
    shared_local.write("go", "")
    kernel.ok("run.wait(); run.pull()")
    assert kernel.value("(total, array.sum().item(), box.held, run.logs())") == (
        3,
        4,
        [1, 2],
        "began\n",
    )
    assert not list(shared_local.home.glob(f"jobs/{kernel.value('run.id')}/tasks/0/snapshots/*"))


def test_a_sweep_is_interrupted_whole(kernel):
    kernel.ok(f"%%submit --as run --sweep n=1,2 --max-parallel 1\nitems.append(n)\n{UNTIL_GO}")
    eventually(lambda: "began" in kernel.value("run.logs()"))
    assert "one task: run[0].peek()" in kernel.refused("run.peek('n')")
    kernel.ok("run.interrupt(); run[0].pull()")
    assert kernel.value("(items, run[1].state.value, run[1].logs())") == ([1], "cancelled", "")


def test_a_command_and_its_children_get_sigint(shared_local):
    script = "trap 'echo tidied; exit' INT; echo began; sleep 600"
    job = shared_local.submit("--", "bash", "-c", script)
    eventually(lambda: "began" in shared_local.gpulab("logs", job).stdout)
    assert "cancelled" in shared_local.gpulab("interrupt", job).stdout
    assert shared_local.gpulab("logs", job).stdout == "began\ntidied\n"


def test_a_cancel_keeps_nothing(kernel):
    start(kernel, COUNTING)
    kernel.ok("run.cancel()")
    assert kernel.value("run.logs()") == "began\n"
    assert "ended as cancelled" in kernel.refused("run.pull()")


def test_a_function_shows_its_locals_and_takes_an_interrupt(kernel):
    kernel.ok("""
def count():
    print("began")
    for turn in range(10**6): time.sleep(0.01)
run = gpulab.submit(count)
""")
    eventually(lambda: "began" in kernel.value("run.logs()"))
    assert kernel.value("run.peek('turn')['turn'] < run.peek('turn')['turn']")
    kernel.ok("run.interrupt()")
    assert kernel.value("(run.state.value, 'KeyboardInterrupt' in run.logs())") == (
        "cancelled",
        True,
    )


def test_outliving_sigterm_changes_nothing_else(kernel):
    """A child dies of it though it has only just been forked, and so does a worker that gets it alone."""
    ran = kernel.run("""%%submit --wait
import multiprocessing
for _ in range(20):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
    child.start(); child.terminate(); child.join()
print(child.exitcode)
os.kill(os.getpid(), 15); time.sleep(600)
""")
    assert ran.stdout == "-15\n" and "killed by SIGTERM" in ran.evalue


def test_a_cell_that_asks_for_an_attempt_that_it_cannot_have_keeps_its_work(kernel):
    ran = kernel.run("%%submit --wait\nitems.append(1)\ngpulab.checkpoint.requeue()")
    assert "ended as timeout" in ran.evalue and kernel.value("items") == [1]
