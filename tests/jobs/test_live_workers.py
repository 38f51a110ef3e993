"""`%%submit --live`: the workers, their channel, their output, and how they stop."""

import json
import os
import re
import signal
import socket

import pytest
from support.harness import Driver, eventually
from support.live import LIVE, stop_at
from test_software import IMAGE, contained  # noqa: F401

pytestmark = pytest.mark.slow

RANK = "import os, time\nrank = int(os.environ['RANK'])\n"


def workers_folder(place):
    is_live = lambda path: json.loads((path / "job.json").read_text())["kind"] == "live"  # noqa: E731
    return list(filter(is_live, place.folders()))[-1]


@pytest.fixture(scope="module")
def three(shared_kernel):
    """A kernel with three live workers, each of which knows its `rank`."""
    shared_kernel.ok("%alloc --nproc-per-node 3 --time 30")
    shared_kernel.ok("%%submit --live --as workers\n" + RANK)
    return shared_kernel


def test_variables_stay_on_each_rank_and_outlast_an_exception(three):
    three.ok(LIVE + "total = 10 * rank")
    ran = three.run(LIVE + "total += 1\nif rank: {}['key']")
    assert ran.error == "KeyError" and "Ranks 1, 2 raised this:" in ran.traceback
    assert re.search(r"Cell In\[\d+\], line 3", ran.traceback)
    assert "jupyter_gpu_lab/" not in ran.traceback and not ran.stderr
    assert three.ok(LIVE + "print(total)").stdout == "1\n11\n21\n"
    assert three.value("'total' in globals()") is False
    assert three.run(LIVE + "raise SystemExit(3)").error == "SystemExit"
    three.ok(LIVE + "import sys; sys.stdout = None")
    assert "Its variables stay" in three.run(LIVE + "breakpoint()").evalue
    assert three.ok(LIVE + "print(total)").stdout == "1\n11\n21\n"


def test_equal_outputs_are_shown_once(three):
    ran = three.ok(LIVE + "print('hello')\ndisplay([1])\n6 * 7")
    assert ran.meaning == three.ok("print('hello')\ndisplay([1])\n6 * 7").meaning
    assert "The same on all 3 ranks" in ran.said
    ran = three.ok(LIVE + "print('first')\nprint(rank > 0)\nprint('last')")
    assert ran.stdout == "first\nFalse\nlast\nTrue\n"
    assert ran.said.split() == ["[Above:", "rank", "0]", "[Ranks", "1,", "2]"]
    ran = three.ok(LIVE + "print('same')\nif rank == 1: os.system('printf warned >&2')")
    assert (ran.stdout, ran.stderr) == ("same\n", "warned") and "[Rank 1, on stderr]" in ran.said
    ran = three.ok(LIVE + "if rank == 0: print('alone')")
    assert (ran.stdout, ran.said.strip()) == ("alone\n", "")
    ran = three.ok(LIVE + "if rank == 2: os.system('echo from a child')")
    assert (ran.stdout, ran.said.strip()) == ("from a child\n", "[Rank 2]")


def test_a_large_cell_and_a_large_output_arrive_whole(three):
    ran = three.ok(LIVE + f"text = {'é' * 150_000!r}\nif rank == 0: print(text)")
    assert ran.stdout == "é" * 150_000 + "\n"


def test_the_workers_follow_the_notebooks_environment_and_folder(three, shared_local):
    shared_local.write("inner/here.txt", "found")
    three.ok("%env COLOUR=red\n%cd inner")
    ran = three.ok(LIVE + "print(os.environ['COLOUR'], open('here.txt').read())")
    three.ok("%cd ..\ndel __import__('os').environ['COLOUR']")
    assert ran.stdout == "red found\n"
    assert three.ok(LIVE + "print(os.environ.get('COLOUR'))").stdout == "None\n"


def test_stop_interrupts_every_rank_and_keeps_the_variables(three):
    cell = "turns = 0\nprint('going')\nwhile True:\n    turns += 1\n    time.sleep(rank * 100)"
    ran = three.run(LIVE + cell, on_message=stop_at(three, "going"))
    assert ran.error == "KeyboardInterrupt" and "Ranks 0-2 raised this:" in ran.traceback
    assert three.ok(LIVE + "print(turns >= 0)").stdout == "True\n"
    cell = (
        "try:\n    print('going')\n    time.sleep(600)\nexcept KeyboardInterrupt: print('caught')"
    )
    assert three.ok(LIVE + cell, on_message=stop_at(three, "going")).stdout == "going\ncaught\n"


def test_a_stuck_rank_is_named_and_no_cell_runs_until_it_is_free(three, shared_local):
    cell = (
        "import signal\nif rank == 1: signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "open(f'in-{rank}', 'w').close()\n"
        "while not os.path.exists('in-1'): time.sleep(0.05)\nprint('going')\n"
        "while not os.path.exists('free'): time.sleep(0.05)"
    )
    ran = three.run(LIVE + cell, on_message=stop_at(three, "going", "Press stop again"))
    assert ran.error == "KeyboardInterrupt"
    assert "Rank 1 is still running" in ran.stderr and "exists('free')" in ran.stderr
    assert "still running on rank 1" in three.refused(LIVE + "ran_early = True")
    shared_local.write("free", "")
    eventually(lambda: not three.run(LIVE + "pass").error)
    assert three.ok(LIVE + "print('ran_early' in globals())").stdout == "False\n"


def test_the_bell_answers_no_stranger_and_is_not_needed(three, shared_local):
    ready = workers_folder(shared_local) / "tasks/0/0/ready-0.json"
    assert ready.stat().st_mode & 0o077 == 0
    address = json.loads(ready.read_text())
    assert address["host"] == "127.0.0.1"
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        stranger.setblocking(False)
        for guess in (b"", bytes(36), bytes(5000)):
            stranger.sendto(guess, ("127.0.0.1", address["port"]))
        # As behind a firewall: no ring of the kernel's arrives.
        link = "__import__('jupyter_gpu_lab.jobs.live.finding', fromlist='_').current().link"
        three.ok(f"{link}._peers.clear()")
        assert three.ok(LIVE + "print(rank)").stdout == "0\n1\n2\n"
        three.ok(f"{link}._secrets.clear()")
        with pytest.raises(BlockingIOError):
            stranger.recv(100)


def test_the_text_of_old_cells_is_dropped_unless_their_code_lives(three):
    three.ok(LIVE + "def kept():\n    raise ValueError('from the first cell')")
    three.ok("for n in range(45): get_ipython().run_cell_magic('submit', '--live', f'x = {n}')")
    count = "sum(name.startswith('<ipython') for name in __import__('linecache').cache)"
    three.ok(LIVE + f"assert {count} < 40")
    assert "raise ValueError('from the first cell')" in three.run(LIVE + "kept()").traceback


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--sweep lr=1,2", "does not go with --sweep"),
        ("-o loss", "%alloc pull"),
        ("--queue", "does not go with --queue"),
        ("--gpus 2", "has another --gpus"),
        ("--nproc-per-node 2", "has another --nproc-per-node"),
        ("--env A=1", "%alloc restart"),
    ],
)
def test_options_that_do_not_apply_are_refused(three, line, words):
    assert words in three.refused(f"%%submit --live {line}\npass")


def test_what_is_no_cell_is_refused(three):
    three.ok("%%submit --LIVE --wait --nproc-per-node 3\npass")
    assert "runs a cell" in three.refused("%submit --live -- true")
    assert "%%submit line" in three.refused("gpulab.submit(print, live=True)")
    assert "%alloc restart" in three.refused("workers.rerun()")
    assert three.run(LIVE + "x = (").error == "SyntaxError"


def test_a_dead_rank_is_named_and_a_restart_gives_new_workers(three):
    three.ok(LIVE + "old = 1")
    for cell in ("if rank == 1: os.kill(os.getpid(), 11)", "pass"):
        message = three.refused(LIVE + cell)
        assert "Rank 1" in message and "SIGSEGV" in message and "%alloc restart" in message
    assert "3 new live workers" in three.ok("%alloc restart").said
    ran = three.ok(f"%%submit --live --env A=1 --as workers\n{RANK}print('old' in globals())")
    assert ran.stdout == "False\n"
    assert three.ok(LIVE + "print(os.environ['A'])").stdout == "1\n"


def test_idle_workers_store_and_let_the_allocation_go(local):
    local.configure(allocation_idle_minutes=0.1)
    kernel = local.kernel()
    assert "%alloc" in kernel.refused(LIVE + "pass")
    kernel.ok("%alloc --as held\nget_ipython().run_cell_magic('submit', '--live', 'answer = 42')")
    eventually(lambda: kernel.value("str(held.state)") == "completed")
    eventually(lambda: not local.processes())
    assert "%alloc pull" in kernel.refused(LIVE + "pass")
    kernel.ok("%alloc pull answer")
    assert kernel.value("answer") == 42


def test_a_cell_outlives_its_kernel_and_the_next_kernel_can_stop_it(local):
    Driver(local).use(42)
    local.environment["JPY_SESSION_NAME"] = str(local.write("lost.ipynb", "{}"))
    kernel = local.kernel()
    kernel.ok("%alloc --gpus 1 --as held")
    cell = "import time\nkept = 1\nopen('going', 'w').close()\nwhile True: time.sleep(0.1)"
    kernel.client.execute(LIVE + cell)
    eventually((local.cwd / "going").exists)
    kernel.kill()

    kernel, job_id = local.kernel(), workers_folder(local).name
    assert f"%jobs interrupt {job_id}" in kernel.refused(LIVE + "pass")
    assert "while True" in kernel.ok(f"%jobs stack {job_id}").said
    kernel.ok("%submit --wait --gpus 1 -- true")  # it does not wait for the workers' GPU
    eventually(lambda: "42%" in local.gpulab("gpus", job_id).stdout)
    assert "keep their variables" in kernel.ok(f"%jobs interrupt {job_id}").said
    assert kernel.ok(LIVE + "print(kept)").stdout == "1\n"


@pytest.mark.long
def test_the_time_limit_interrupts_a_cell_and_its_work_is_stored(local):
    kernel = local.kernel()
    kernel.ok("%alloc --time 60s")
    message = kernel.refused(LIVE + "import time\nturns = 0\nwhile True: turns += 1; time.sleep(1)")
    assert "about to end" in message and "%alloc pull" in message
    eventually(lambda: not local.processes())
    kernel.ok("%alloc pull turns")
    assert kernel.value("turns") > 1


@pytest.mark.long
@pytest.mark.parametrize("nodes", [1, 2])
def test_workers_store_as_slurm_stops_their_allocation(slurm, nodes):
    kernel = slurm.kernel()
    kernel.ok(f"%alloc --nodes {nodes} --as held")
    kernel.ok(LIVE + "answer = 42")
    slurm.ok("scancel", *json.loads((slurm.folders()[0] / "queued.json").read_text())["ids"])
    eventually(lambda: not slurm.processes())
    kernel.ok("%alloc pull answer")
    assert kernel.value("answer") == 42


@pytest.mark.long
def test_workers_run_in_an_image(contained):  # noqa: F811
    kernel = contained.kernel()
    kernel.ok("import os; start = 5\n%alloc --nodes 2")
    kernel.ok(f"%%submit --live --image {IMAGE}\ntotal = start + int(os.environ['RANK'])")
    ran = kernel.ok(LIVE + "print(open('/etc/image-name').read().strip(), total)")
    assert ran.stdout == "gpulab-test-image 5\ngpulab-test-image 6\n"
    cell = "print('going'); __import__('time').sleep(600)"
    assert kernel.run(LIVE + cell, on_message=stop_at(kernel, "going")).error == "KeyboardInterrupt"
    kernel.ok("%alloc pull total\n%alloc release")
    assert kernel.value("total") == 5


@pytest.mark.long
def test_a_suspended_rank_is_named_and_replaced(local):
    kernel = local.kernel()
    kernel.ok("%alloc --nproc-per-node 2")
    pid = kernel.ok(LIVE + RANK + "if rank: print(os.getpid())").stdout
    os.kill(int(pid), signal.SIGSTOP)
    assert "On rank 1: The worker does not answer" in kernel.refused("%alloc pull rank")
    kernel.ok("%alloc restart")
    kernel.ok(LIVE + "pass")


@pytest.mark.long
def test_a_rank_that_raises_before_a_collective_has_the_others_named(local):
    kernel = local.kernel()
    kernel.ok("%alloc --nproc-per-node 2")
    kernel.ok(LIVE + RANK + "import torch.distributed as dist; dist.init_process_group('gloo')")
    ran = kernel.run(LIVE + "1 / (rank - 1)\ndist.barrier()")
    assert ran.error == "ZeroDivisionError" and "Rank 1 raised" in ran.traceback
    assert "Rank 0 is still running" in ran.stderr and "dist.barrier()" in ran.stderr
    kernel.ok("%alloc restart")
    kernel.ok(LIVE + "pass")


@pytest.mark.long
def test_a_single_worker_can_start_a_process_group(local):
    kernel = local.kernel()
    kernel.ok("%alloc --time 10")
    assert kernel.ok(LIVE + "import os; print('RANK' in os.environ)").stdout == "False\n"
    kernel.ok(LIVE + "import torch.distributed as dist; dist.init_process_group('gloo')")
    assert kernel.ok(LIVE + "print(dist.get_world_size())").stdout == "1\n"
