"""Kernels and processes are killed under peeks, kept work, models, live workers and notebooks."""

import json
import os
import signal

import psutil
import pytest
from support.faults import FINAL, GATED, begin, fails, finishes_once, killed_at_each_step, runners
from support.harness import Driver, eventually
from support.live import LIVE
from support.notebooks import notebook_text, printed

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_the_kernel_dies_at_each_step_of_a_peek_a_keep_and_a_listing(local):
    kernel = begin(local, cell="\nmodel = [7] * 1000" + GATED)
    job = f"import jupyter_gpu_lab as gpulab\nrun = gpulab.get_job({kernel.value('run.id')!r})\n"
    assert killed_at_each_step(local, job + "assert run.peek('model')['model'] == [7] * 1000") > 5
    finishes_once(local, kernel)
    assert killed_at_each_step(local, job + "run.keep('m', 'model')") > 10
    assert killed_at_each_step(local, job + "%jobs tag run a b\ngpulab.runs()") > 10
    kept = [each for each in local.ok("gpulab", "models", "list", "m").split() if "m@" in each]
    assert kernel.value(f"all(gpulab.load(name) == [7] * 1000 for name in {['m', *kept]})")
    assert kernel.value("gpulab.runs(tag=['a', 'b'])['x'].tolist()") == [42]


def test_the_worker_dies_as_it_answers_a_peek(local):
    fatal = "\nclass Fatal:\n    def __reduce__(self): os.kill(os.getpid(), 9)\nfatal = Fatal()"
    kernel = begin(local, cell=fatal + GATED)
    assert "stopped before it could answer" in kernel.refused("run.peek('fatal')")
    fails(local, kernel, "SIGKILL")
    assert not list(local.home.glob("jobs/*/tasks/0/snapshots/*"))


def test_all_of_a_jobs_processes_die_after_a_snapshot(slurm):
    """As when its node loses power, so nothing records the end."""
    kernel = begin(slurm, "--time 1 --gpus 1", "\nreached = 7" + GATED)
    eventually(lambda: list(slurm.home.glob("jobs/*/tasks/0/0/kept.json")), 120)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in slurm.processes():
            os.kill(pid, number)
    kernel.kill()
    (kernel := slurm.kernel()).ok("(run := gpulab.list_jobs()[0]).wait(200)")
    assert "These are its variables from" in kernel.ok("run.pull()").said
    assert kernel.value("(reached, 'x' in globals(), run.state != 'completed')") == (7, False, True)


@pytest.mark.parametrize("victim", ["kernel", "worker", "leader"])
def test_a_process_of_a_whole_notebook_is_killed(anywhere, victim):
    inner = "%%submit --as inner\nimport time; open('inner', 'w'); time.sleep(999)"
    held = "open('pid', 'w').write(str(__import__('os').getpid())); inner.id" + GATED
    anywhere.write("whole.ipynb", notebook_text("%load_ext jupyter_gpu_lab", inner, held))
    (kernel := anywhere.kernel()).ok("%submit whole.ipynb --as run")
    job = kernel.value("run.id")
    eventually(lambda: "began" in "".join(printed(anywhere, job)), 120)
    eventually((anywhere.cwd / "inner").exists)
    its_kernel = psutil.Process(int((anywhere.cwd / "pid").read_text()))
    worker = its_kernel.parent()
    {"kernel": its_kernel, "worker": worker, "leader": worker.parent()}[victim].kill()
    if (victim, anywhere.backend) == ("leader", "slurm"):  # with no cgroups, Slurm misses this one
        anywhere.ok("gpulab", "cancel", anywhere.jobs()[0]["id"])
    fails(anywhere, kernel, "without leaving a result" if victim == "leader" else "SIGKILL")
    eventually(lambda: all(each["state"] in FINAL for each in anywhere.jobs()), 120)
    assert "began" in printed(anywhere, job)[2]


@pytest.mark.parametrize("victim", ["supervisor", "leader", "allocation"])
def test_a_process_above_live_workers_is_killed(anywhere, victim):
    Driver(anywhere).use(0, 0)
    (kernel := anywhere.kernel()).ok("seen = []\n%alloc --gpus 2 --wait --as held")
    ran = kernel.ok("%%submit --live --as workers\nimport os; seen.append(1); print(os.getpid())")
    worker = psutil.Process(int(ran.stdout.split()[0]))
    above = {"supervisor": worker.parent(), "allocation": runners(anywhere)[0]}
    workers = kernel.value("workers.id")
    leaders = [each for each in runners(anywhere) if workers in " ".join(each.cmdline())]
    above.get(victim, leaders[0]).kill()
    eventually(lambda: kernel.value("workers.state.is_final"), 120)
    eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert "%alloc" in kernel.refused(LIVE + "seen.append(2)")
    if victim != "allocation":
        kernel.ok("%alloc restart")
        assert kernel.ok(LIVE + "print(seen)").stdout.startswith("[]\n")
        kernel.ok("%alloc release")
    eventually(lambda: not anywhere.processes())
    kernel.ok("held.wait(200)")  # one that left no end record is given a minute for it to show
    kernel.ok("%submit --gpus 2 --wait -- true")


@pytest.mark.parametrize("cell", ["--live --as run\npass", "--as run" + GATED], ids=["live", "job"])
def test_a_job_ends_with_its_allocation_though_its_host_has_died(anywhere, cell):
    (kernel := anywhere.kernel()).ok("%alloc --wait --as held")
    kernel.ok("%%submit " + cell)
    eventually(lambda: kernel.value("run.state == 'running'"))
    held, job = (anywhere.home / "jobs" / each for each in kernel.value("[held.id, run.id]"))
    eventually((job / "tasks/0/0/start.json").exists)
    for record in (job / "host.json", held / "served.json"):
        os.kill(json.loads(record.read_text())["pid"], signal.SIGKILL)
    eventually(lambda: not anywhere.processes(), 30)
    assert kernel.value("run.wait(200).is_final")


def test_the_kernel_dies_at_each_step_of_a_live_cell_and_of_a_pull(local):
    local.environment["JPY_SESSION_NAME"] = str(local.write("one.ipynb", "{}"))
    (kernel := local.kernel()).ok("%alloc --wait")
    kernel.ok(LIVE + "seen = []")
    assert killed_at_each_step(local, LIVE + "seen.append(step)") > 10
    assert killed_at_each_step(local, "%alloc pull seen\nassert seen == sorted(set(seen))") > 10
    (kernel := local.kernel()).ok("%alloc release")
    kernel.ok("%alloc pull seen")
    assert kernel.value("seen and seen == sorted(set(seen))")
    eventually(lambda: not local.processes())


def test_a_thread_rebinds_a_name_between_two_runs_of_a_live_cell(local):
    (kernel := local.kernel()).ok("rate = 1\n%alloc --wait")
    kernel.ok("""import os, threading, time
def follow():
    global rate
    while not os.path.exists("go"): time.sleep(0.05)
    rate = 2; os.remove("go")
threading.Thread(target=follow).start()""")
    assert kernel.ok(LIVE + "print(rate)").stdout == "1\n"
    go = local.write("go", "")
    eventually(lambda: not go.exists())
    assert kernel.ok(LIVE + "print(rate)").stdout == "2\n"
    kernel.ok("%alloc release")


@pytest.mark.parametrize("then", ["finish", "die"])
def test_the_host_of_a_job_in_an_allocation_is_killed(anywhere, then):
    """The allocation lives on, so the scheduler has nothing to say of it."""
    (kernel := anywhere.kernel()).ok("%alloc --wait")
    kernel.ok(f"%%submit --as run{GATED}")
    eventually(lambda: kernel.value("run.logs()"))
    record = json.loads((anywhere.folders()[-1] / "host.json").read_text())
    os.kill(record["pid"], signal.SIGKILL)
    kernel.ok("%submit --wait -- true")
    assert kernel.value("run.state.value") == "running"
    if then == "die":
        os.kill(record["leaders"]["0"][0], signal.SIGKILL)
        assert kernel.value("run.wait(100).value") == "failed"
        assert "were killed" in kernel.refused("run.result()")
    else:
        anywhere.write("go", "")
        assert kernel.value("(run.wait(100).value, run.result()['x'])") == ("completed", 42)
    kernel.ok("%alloc release")
    eventually(lambda: not anywhere.processes())


def test_a_parent_is_killed_between_its_end_record_and_its_exit(slurm):
    """To stage that, its script is run by hand while Slurm holds it, and it is then cancelled."""
    (kernel := slurm.kernel()).ok("%%submit --as run --sbatch=--hold\nx = 42")
    (parent,) = slurm.folders()
    kernel.ok("%%submit --after run --as child\ny = x + 1")
    slurm.ok("bash", parent / "script.sh")
    assert kernel.value("run.wait(100).value") == "completed"
    (slurm_id,) = json.loads((parent / "queued.json").read_text())["ids"]
    slurm.ok("scancel", slurm_id)
    assert kernel.value("child.wait(100).value") == "cancelled"
    assert "which completed, but" in kernel.refused("child.result()")
    assert kernel.value("((again := child.rerun()).wait(100).value, again.result()['y'])") == (
        "completed",
        43,
    )


def test_a_job_is_sent_to_an_allocation_that_then_dies(slurm):
    (kernel := slurm.kernel()).ok("%alloc --wait")
    held = list(slurm.processes())
    for pid in held:
        os.kill(pid, signal.SIGSTOP)
    kernel.ok("%%submit --as run\nx = 42")
    for pid in held:
        os.kill(pid, signal.SIGKILL)
    assert kernel.value("run.wait(100).value") == "cancelled"
    assert "failed before this job could start" in kernel.refused("run.result()")
    assert kernel.value("run.rerun().wait(100).value") == "completed"


def test_an_allocations_leader_is_killed_under_a_job_and_live_workers(slurm):
    """Without cgroups, Slurm no longer sees their processes."""
    (kernel := slurm.kernel()).ok("%alloc --wait")
    kernel.ok("%%submit --live\nseen = 1")
    kernel.ok(f"%%submit --as run{GATED}")
    eventually(lambda: kernel.value("run.logs()"))
    os.kill(json.loads((slurm.folders()[0] / "served.json").read_text())["pid"], signal.SIGKILL)
    eventually(lambda: not slurm.processes())
    assert kernel.value("run.wait(100).value") in ("failed", "cancelled")
