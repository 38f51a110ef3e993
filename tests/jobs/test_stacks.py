"""`%jobs stack`, and the stacks that a stopped job saves."""

import pytest
from support import inspecting
from support.harness import RESET, eventually
from support.inspecting import stack_once

pytestmark = pytest.mark.slow

# PyDLL keeps the GIL. The second lock of a plain mutex waits for ever, whatever signals come.
STUCK_IN_C = """\
import ctypes
def deadlock():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""
# PR_SET_DUMPABLE: no process of the same user can then trace it, or read its memory.
FORBID_PTRACE = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
LOCK_LINE = "ctypes.PyDLL(None).pthread_mutex_lock(mutex)"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET)
    return shared_kernel


def number_of(ran):
    return ran.of_kind("execute_input")[0]["execution_count"]


def facts_of(workspace, job_id):
    return next(job for job in workspace.jobs() if job["id"] == job_id)


def test_one_of_four_ranks_asleep_before_a_barrier(shared_slurm):
    inspecting.stacks_point_at_the_sleeping_rank(shared_slurm, shared_slurm.kernel(), "--nodes 2")


@pytest.mark.long
def test_the_same_with_torchs_barrier(slurm):
    options = "--nodes 2 --mem 4G"
    inspecting.stacks_point_at_the_sleeping_rank(
        slurm, slurm.kernel(), options, inspecting.TORCH_BARRIER
    )


def test_stuck_in_c_with_no_ptrace(shared_slurm):
    """On the cluster, since a job there is not root's."""
    kernel = shared_slurm.kernels[0] if shared_slurm.kernels else shared_slurm.kernel()
    defined = number_of(kernel.ok(STUCK_IN_C))
    cell = number_of(kernel.ok(f"%%submit --as run\n\n{FORBID_PTRACE}\ndeadlock()"))
    lines = f"""\
  Cell In[{cell}], line 4
    deadlock()
  Cell In[{defined}], line 5, in deadlock
    {LOCK_LINE}
  It is in compiled code"""
    stack_once(kernel, "run", lines)
    kernel.ok("run.cancel()")


def test_a_job_that_is_asked_goes_on_unharmed(shared_local, kernel):
    kernel.ok("""%%submit --as run
import os, threading, time
def wait_for_go():
    while not os.path.exists("go"): time.sleep(0.05)
threading.Thread(target=wait_for_go, name="helper").start()
for each in threading.enumerate()[1:]:
    each.join()
done = True""")
    report = stack_once(kernel, "run", "    each.join()\n", "  Thread helper:")
    assert "threading.py" in report and "jupyter_gpu_lab" not in report
    assert "has ranks 0 to 0" in kernel.refused("%jobs stack run --rank 1")
    assert "To see where it is: %jobs stack" in kernel.refused("%jobs debug run")
    kernel.ok("%%submit --as later --after run\npass")
    assert "has not started" in kernel.refused("%jobs stack later")
    kernel.ok("later.cancel()")
    shared_local.write("go", "")
    assert kernel.value("(run.wait(240).value, run.result()['done'], run.logs())") == (
        "completed",
        True,
        "",
    )
    assert "ended as completed, and saved no stack" in kernel.refused("%jobs stack run")
    assert not list(shared_local.home.glob("jobs/*/tasks/0/0/request-*"))


def test_a_script_is_shown_as_it_was_submitted_and_its_last_line_is_saved(shared_local, kernel):
    path = shared_local.write("train.py", "import time\ndef fit():\n    time.sleep(900)\nfit()\n")
    job_id = shared_local.submit("train.py")
    shared_local.write("train.py", "edited\n" * 4)
    place = f"File {path}:3, in fit"
    stack_once(kernel, job_id, f"{place}\n    time.sleep(900)")
    assert facts_of(shared_local, job_id)["reached"] == ""
    kernel.ok(f"%jobs cancel {job_id}")
    assert facts_of(shared_local, job_id)["reached"] == f"It had reached {place}: time.sleep(900)"
    saved = shared_local.gpulab("stack", job_id).stdout
    assert "ended as cancelled" in saved and place in saved


@pytest.mark.long
def test_a_rank_that_an_interrupt_cannot_stop_saves_its_stack(shared_local, kernel):
    defined = number_of(kernel.ok(STUCK_IN_C))
    cell = "import os, time\ndeadlock() if os.environ['RANK'] == '1' else time.sleep(900)"
    kernel.ok(f"%%submit --as run --ntasks 3\n{cell}")
    stack_once(kernel, "run", "Rank 1, unlike most", "compiled code", "Ranks 0, 2:\n  Cell")
    kernel.ok("run.interrupt(); run.wait(240)")
    reached = facts_of(shared_local, kernel.value("run.id"))["reached"]
    assert reached == f"Rank 1 had reached Cell In[{defined}], line 5, in deadlock: {LOCK_LINE}"
    assert LOCK_LINE in kernel.ok("%jobs stack run").said
    assert "raised KeyboardInterrupt" in inspecting.debug(kernel, "%jobs debug run --rank 2")


def test_an_interrupted_script_is_not_a_failed_one(shared_local, kernel):
    shared_local.write("slow.py", "import time\ndef fit(step):\n    time.sleep(900)\nfit(77)\n")
    kernel.ok("%submit --as run slow.py")
    stack_once(kernel, "run", "time.sleep(900)")
    kernel.ok("run.interrupt()")
    assert kernel.value("run.wait(240).value") == "cancelled"
    assert "\n78\n" in inspecting.debug(kernel, "%jobs debug run", "p step + 1")


def test_a_python_with_no_memfd_as_condas_is(local):
    local.write("site-packages/sitecustomize.py", "import os\ndel os.memfd_create\n")
    local.add_to_path(local.cwd / "site-packages")
    local.write("stuck.py", f"{STUCK_IN_C}deadlock()\n")
    job_id = local.submit("stuck.py")
    assert eventually(lambda: LOCK_LINE in local.gpulab("stack", job_id).stdout)


def test_what_has_no_stack(kernel):
    kernel.ok("%submit --wait --as run -- true")
    assert "not a cell, a function or a script" in kernel.refused("%jobs stack run")
    assert "not a cell, a function or a script" in kernel.refused("%jobs debug run")
    assert "Write: %jobs stack ID" in kernel.refused("%jobs stack")
    assert "not a whole number" in kernel.refused("%jobs stack run --rank two")
    assert kernel.run("%jobs stack nothing").error == "UsageError"


@pytest.mark.long
def test_stacks_are_saved_at_slurms_time_limit(slurm):
    """Slurm's SIGTERM comes to the worker and to its supervisor at once."""
    kernel = slurm.kernel()
    cell = "import os, time\nif os.environ['RANK'] == '1':\n    time.sleep(900)\ntime.sleep(901)"
    number = number_of(kernel.ok(f"%%submit --as run --ntasks 3 --time 1\n{cell}"))
    assert kernel.value("run.wait(200).value") == "timeout"
    reached = facts_of(slurm, kernel.value("run.id"))["reached"]
    assert reached == f"Rank 1 had reached Cell In[{number}], line 4: time.sleep(900)"
    assert f"Ranks 0, 2:\n  Cell In[{number}], line 5" in kernel.ok("%jobs stack run").said
