"""Scenarios for stacks and the debugger, which run on any backend, on NFS, and in an image."""

import re

from support.harness import Ran, eventually

TORCH_BARRIER = "import torch.distributed as d; d.init_process_group('gloo'); barrier = d.barrier"
# For where torch is not installed, or costs too much: no rank passes until all four have come.
FILE_BARRIER = "barrier = barrier_of_files"
_FILE_BARRIER = """\
import os, time
def barrier_of_files():
    open(f"arrived-{os.environ['RANK']}", "w").close()
    time.sleep(0 if sum(name.startswith("arrived-") for name in os.listdir()) == 4 else 900)
"""
_ONE_ASLEEP = """\
import os, time
{barrier}
if os.environ["RANK"] == "2":
    time.sleep(900)
barrier()
"""
TWO_CALLS_DOWN = """\
def inner(batch):
    scaled = [each * 7 for each in batch]
    return scaled[10]

def outer(count):
    batch = list(range(count))
    return inner(batch)
"""


def debug(kernel, line, *commands):
    """Runs a line that opens the debugger, types the commands, and quits. Gives all it showed."""
    typed, ran = [*commands, "quit"], Ran()
    reply = kernel.client.execute_interactive(
        line,
        output_hook=lambda message: ran.messages.append((message["msg_type"], message["content"])),
        stdin_hook=lambda _: kernel.client.input(typed.pop(0)),
        allow_stdin=True,
        stop_on_error=False,
        timeout=240,
    )
    assert not typed, f"{reply['content'].get('evalue')}\n{ran.said}\n{ran.stdout}"
    return re.sub(r"\x1b\[[0-9;]*m", "", f"{ran.said}\n{ran.stdout}")


def stack_once(kernel, job, *texts):
    """The first report that has all these texts. Until then the job may not even have started."""
    reports = [""]

    def has_them():
        reports.append(kernel.run(f"%jobs stack {job}").said)
        return all(text in reports[-1] for text in texts)

    try:
        eventually(has_them, 120)
    except AssertionError:
        raise AssertionError(reports[-1]) from None
    return reports[-1].strip()


def stacks_point_at_the_sleeping_rank(workspace, kernel, options="", barrier=FILE_BARRIER):
    """With one of four ranks asleep before a barrier. `options` must not count the ranks."""
    kernel.ok(_FILE_BARRIER)
    cell = f"%%submit --as stuck --ntasks 4 {options}\n{_ONE_ASLEEP.format(barrier=barrier)}"
    number = kernel.ok(cell).of_kind("execute_input")[0]["execution_count"]
    asleep = f"Rank 2, unlike most:\n  Cell In[{number}], line 5\n    time.sleep(900)\n"
    waiting = f"Ranks 0, 1, 3:\n  Cell In[{number}], line 6\n    barrier()\n"
    try:
        report = stack_once(kernel, "stuck", asleep, waiting)
        assert report.index(asleep) < report.index(waiting)
        assert asleep in workspace.gpulab("stack", kernel.value("stuck.id")).stdout
        assert kernel.value("stuck.state.value") == "running"
    finally:
        kernel.ok("stuck.cancel()")
        for mark in workspace.cwd.glob("arrived-*"):
            mark.unlink()


def a_later_kernel_prints_a_local(workspace, kernel, options=""):
    """The debugger runs in a new kernel, which has nothing of the one that submitted."""
    kernel.ok(TWO_CALLS_DOWN)
    kernel.ok(f"%%submit --as failed {options}\nouter(3)")
    assert kernel.value("failed.wait(240).value") == "failed"
    job_id = kernel.value("failed.id")
    later = workspace.kernel()
    shown = debug(later, f"%jobs debug {job_id}", "p scaled", "up", "p count, batch")
    later.kill()
    assert "raised IndexError" in shown and "return scaled[10]" in shown, shown
    assert "[0, 7, 14]" in shown and "(3, [0, 1, 2])" in shown, shown
