"""Requeued jobs, and held allocations."""

import pytest
from support.harness import TORCH, eventually

pytestmark = pytest.mark.slow

EARLIER_CELLS = """
import copy, os, time, torch
from jupyter_gpu_lab import checkpoint
torch.manual_seed(0)
x = torch.randn(64, 4)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))

def train(model, pause_at=None):
    optimizer, first = torch.optim.Adam(model.parameters()), 0
    saved = checkpoint.folder() / "state.pt"
    if saved.exists():
        first, weights, moments, dice = torch.load(saved)
        model.load_state_dict(weights); optimizer.load_state_dict(moments); torch.set_rng_state(dice)
    print("from step", first)
    for step in range(first, 20):
        while step == pause_at and not checkpoint.attempt() and not checkpoint.requested():
            time.sleep(0.05)
        # Slurm may warn a one-minute job as soon as it starts, and each later attempt too.
        if step == pause_at and not checkpoint.attempt():
            torch.save((step, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()), saved)
            checkpoint.requeue()
        optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()

unbroken = copy.deepcopy(model)
torch.manual_seed(1); train(unbroken); torch.manual_seed(1)
"""
SAME = "all(torch.equal(a, b) for a, b in zip(model.parameters(), unbroken.parameters()))"


def test_a_requeued_job_ends_with_the_same_weights(anywhere):
    kernel = anywhere.kernel(imported=TORCH)
    kernel.ok(EARLIER_CELLS)
    limit = "1" if anywhere.backend == "slurm" else "24s"
    ran = kernel.ok(
        f"%%submit --wait --requeue 2 --time {limit} --as run\ntrain(model, pause_at=7)"
    )
    assert ran.stdout == kernel.value("run.logs()") == "from step 0\nfrom step 7\n"
    assert kernel.value(SAME)


@pytest.mark.disruptive
def test_a_preempted_job_goes_on(slurm):
    kernel = slurm.kernel(imported=TORCH)
    kernel.ok(EARLIER_CELLS)
    kernel.ok("%%submit --requeue 1 -p spare --gpus 4 --as run\ntrain(model, pause_at=7)")
    eventually(lambda: "from step 0" in kernel.value("run.logs()"))
    kernel.ok("time.sleep(3)")  # it reaches step 7
    kernel.ok("%submit --wait --gpus 4 --sbatch=--nodelist=node2 -- true")
    kernel.ok("run.wait(200); run.pull()")
    assert kernel.value("run.logs()") == "from step 0\nfrom step 7\n" and kernel.value(SAME)


def test_a_cell_that_ignores_the_warning_is_requeued_at_the_limit(slurm):
    kernel = slurm.kernel()
    cell = "import time\nprint(n := gpulab.checkpoint.attempt())\ntime.sleep(0 if n else 600)"
    kernel.ok(f"%%submit --requeue 1 --time 10 --as run\n{cell}")
    eventually(lambda: kernel.value("run.logs()"))
    slurm.as_admin("scontrol", "update", f"job={slurm.jobs()[0]['slurm_id']}", "EndTime=now+1")
    assert kernel.value("(run.wait(200).value, run.logs())") == ("completed", "0\n1\n")


def test_a_job_cancelled_from_outside_is_not_requeued(slurm):
    kernel = slurm.kernel()
    cell = "from jupyter_gpu_lab import checkpoint as c\nprint('began')\nwhile not c.requested(): __import__('time').sleep(0.01)\nc.requeue()"
    kernel.ok(f"%%submit --requeue 3 --as run\n{cell}")
    eventually(lambda: kernel.value("run.logs()"))
    slurm.ok("scancel", slurm.jobs()[0]["slurm_id"])
    assert kernel.value("(run.wait(90).value, run.logs())") == ("cancelled", "began\n")


def test_attempts_run_out(local):
    kernel = local.kernel()
    ran = kernel.run(
        "%%submit --wait --requeue 1 --nproc-per-node 2 --as run\nprint('try'); gpulab.checkpoint.requeue()"
    )
    assert ran.stdout == "try\ntry\n" and "after 2 attempts" in ran.evalue
    assert kernel.value("run.state.value") == "timeout"


WHERE = "import os, socket; job, gpus = os.environ.get('SLURM_JOB_ID'), os.environ.get('CUDA_VISIBLE_DEVICES')\n"


def test_cells_run_inside_a_held_allocation(slurm):
    kernel = slurm.kernel()
    kernel.ok("%alloc --nodes 2 --gpus 4 --time 10 --wait")
    assert "held already" in kernel.ok("%alloc --nodes 2 --gpus 4 --time 10").said
    (held,) = slurm.jobs()
    assert "allocation" in kernel.ok("%jobs").said

    hold = "print(gpus)\nwhile not os.path.exists('go'): __import__('time').sleep(0.05)"
    for name in "abc":
        kernel.ok(f"%%submit --gpus 1 --as {name}\n{WHERE}{hold}")
    given = lambda: sorted(filter(None, kernel.value("[j.logs() for j in (a, b, c)]")))  # noqa: E731
    eventually(lambda: len(given()) == 2)
    assert len(set(given())) == 2
    assert kernel.value("sorted(j.state.value for j in (a, b, c))") == [
        "pending",
        "running",
        "running",
    ]
    slurm.write("go", "")
    assert kernel.value("{(j.wait(), j.result()['job'])[1] for j in (a, b, c)}") == {
        held["slurm_id"]
    }

    kernel.ok(f"%%submit --nodes 2 --gpus 4 --wait --as ranks\n{WHERE}print(socket.gethostname())")
    assert kernel.value("(job, gpus.count(','), ranks.logs(3))") == (held["slurm_id"], 1, "node2\n")
    ran = kernel.ok(f"%%submit --mem 1G --wait\n{WHERE}")
    assert "does not fit" in ran.said and kernel.value("job") != held["slurm_id"]

    kernel.ok("%%submit --as cut\nprint('began'); __import__('time').sleep(600)")
    eventually(lambda: kernel.value("cut.logs()"))
    assert kernel.value("cut.id") in kernel.ok("%alloc release").said
    assert kernel.value("cut.wait(60).value") == "cancelled"
    eventually(lambda: not slurm.command("squeue", "-hj", held["slurm_id"]).stdout)
    assert "No allocation" in kernel.ok("%alloc").said


def test_an_idle_allocation_releases_itself_without_a_kernel(anywhere):
    anywhere.configure(allocation_idle_minutes=0.05)
    kernel = anywhere.kernel()
    kernel.ok("%alloc --gpus 1")
    kernel.ok("%submit -- sleep 5")  # longer than the idle limit: busy is not idle
    kernel.kill()
    eventually(lambda: [job["state"] for job in anywhere.jobs()] == ["completed"] * 2)
    inner, held = anywhere.jobs()
    assert inner["allocation"] == held["id"] and "idle" in held["message"]
    eventually(lambda: not anywhere.processes())
