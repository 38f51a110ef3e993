"""Jobs are followed, stopped and explained, and every end has its true name."""

import os
import signal
import stat
import subprocess
import sys

import pytest
from support.harness import BIN, REPO, eventually

pytestmark = pytest.mark.slow

UNTIL_GO = "import os, time\nprint('began')\nwhile not os.path.exists('go'): time.sleep(0.05)\n"


def started(kernel, options="", cell=UNTIL_GO, name="run"):
    kernel.ok(f"%%submit --as {name} {options}\n{cell}")
    eventually(lambda: "began" in kernel.value(f"{name}.logs()"))


def end_of(kernel, name="run"):
    return kernel.value(f"{name}.wait(150).value")


def test_outputs_arrive_while_the_job_runs(anywhere):
    def release(ran):
        if "began" in ran.stdout and any(
            "shown" in str(m) for m in ran.of_kind("display_data")[1:]
        ):
            anywhere.write("go", "")

    cell = (
        "%%submit --wait\nimport os\ndisplay('shown'); os.system('echo from C >&2')\n"
        + UNTIL_GO
        + "7"
    )
    ran = anywhere.kernel().ok(cell, on_message=release, timeout=60)
    assert ran.stdout == "began\n" and "from C" in ran.stderr
    assert ran.of_kind("execute_result")[0]["data"]["text/plain"] == "7"


def test_the_card_is_live_and_keeps_text_as_text(local):
    kernel = local.kernel()
    first = kernel.ok("%%submit --as run -J '<b>x</b>'\nprint('<i>')\n" + UNTIL_GO)
    assert first.stdout == "" and str(local.home) not in str(first.messages)
    local.write("go", "")

    def finished():
        message = kernel.client.get_iopub_msg(timeout=30)
        html = message["content"].get("data", {}).get("text/html", "")
        return "Completed" in html and html

    html = eventually(finished)
    assert "&lt;b&gt;x" in html and "&lt;i&gt;" in html and "run.pull()" in html


def test_interrupting_wait_detaches(anywhere):
    kernel, sent = anywhere.kernel(), []

    def interrupt(ran):
        if "began" in ran.stdout and not sent:
            sent.append(kernel.interrupt())

    ran = kernel.run("%%submit --wait --as run\n" + UNTIL_GO + "x = 5", on_message=interrupt)
    job = kernel.value("run.id")
    assert ran.error == "KeyboardInterrupt"
    assert f"%jobs wait {job}" in ran.traceback and "run.cancel()" in ran.traceback
    assert kernel.value("run.state == 'running'")
    anywhere.write("go", "")
    assert kernel.ok(f"%jobs wait {job}").stdout == "began\n"
    assert kernel.value("x") == 5


def test_cancel_leaves_nothing_running(anywhere):
    kernel = anywhere.kernel()
    daemon = "import subprocess; subprocess.run(['setsid', '-f', 'sleep', '600'])\n"
    started(kernel, "--gpus 1", daemon + UNTIL_GO)
    assert "Cancel it" in kernel.refused("run.delete()")
    assert "call wait() first" in kernel.refused("run.result()")
    assert kernel.run("run.wait(0.1)").error == "TimeoutError"
    kernel.ok("%jobs cancel run")
    assert kernel.value("run.state.value") == "cancelled"
    eventually(lambda: not anywhere.processes(), 20)
    assert kernel.value("run.logs()") == "began\n"
    anywhere.write("go", "")
    kernel.ok("again = run.rerun()")
    assert end_of(kernel, "again") == "completed"
    eventually(lambda: not anywhere.processes(), 20)
    kernel.ok("run.delete(); again.delete()")
    assert not anywhere.folders() and not list(anywhere.home.glob("blobs/*"))


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("import ctypes; print('last words'); ctypes.string_at(0)", "SIGSEGV"),
        ("import os; print('last words'); os._exit(0)", "exited in the middle"),
    ],
)
def test_a_crash_is_a_failure(anywhere, cell, words):
    ran = anywhere.kernel().run(f"%%submit --wait\n{cell}")
    assert ran.error == "JobError" and words in ran.evalue and ran.stdout == "last words\n"


def test_out_of_memory(anywhere):
    kernel = anywhere.kernel()
    kernel.ok(
        "%%submit --as run --mem 200M\nimport time; hog = b'x' * 600_000_000; time.sleep(100)"
    )
    assert end_of(kernel) == "out_of_memory"
    assert "--mem" in kernel.refused("run.result()")


def test_local_time_limit_keeps_the_output(local):
    kernel = local.kernel()
    started(kernel, "--time 4s")
    assert end_of(kernel) == "timeout"
    assert "time limit of 4s" in kernel.refused("run.result()")
    assert kernel.value("run.logs()") == "began\n"


def test_slurm_time_limit_and_outside_cancel(slurm):
    kernel = slurm.kernel()
    started(kernel, "--time 5", name="slow")
    started(kernel, name="other")
    other, slow = (job["slurm_id"] for job in slurm.jobs())
    slurm.as_admin("scontrol", "update", f"job={slow}", "EndTime=now+1")
    slurm.ok("scancel", other)
    assert end_of(kernel, "other") == "cancelled"
    assert end_of(kernel, "slow") == "timeout"
    assert slurm.gpulab("logs", slow).stdout == "began\n"

    # Slurm forgets ended jobs. Accounting still knows, and without it the job's log does.
    fake = slurm.write("bin/squeue", "#!/bin/sh\n")
    fake.chmod(0o755)
    slurm.environment["PATH"] = f"{fake.parent}:{slurm.environment['PATH']}"
    for _ in ("with sacct", "without"):
        for saved in [*slurm.home.glob("jobs/*/tasks/0/final.json"), *slurm.home.glob("cache/*/*")]:
            saved.unlink()
        eventually(lambda: [job["state"] for job in slurm.jobs()] == ["cancelled", "timeout"])
        disabled = "#!/bin/sh\necho Slurm accounting storage is disabled >&2; exit 1"
        slurm.write("bin/sacct", disabled).chmod(0o755)


@pytest.mark.disruptive
def test_node_failure(slurm):
    kernel = slurm.kernel()
    started(kernel, "--sbatch=--nodelist=node2")
    slurm.as_admin("scontrol", "update", "node=node2", "state=down", "reason=test")
    try:
        assert end_of(kernel) == "node_failure"
    finally:
        resume = ["scontrol", "update", "node=node2", "state=resume"]
        subprocess.run(resume, env=slurm.environment, timeout=60)  # it may be back already
        eventually(lambda: slurm.command("sinfo", "-hnnode2", "-pgpu", "-o%t").stdout == "idle\n")


@pytest.mark.disruptive
def test_a_controller_that_is_down_is_an_error_and_loses_nothing(slurm):
    kernel = slurm.kernel()
    started(kernel, cell=UNTIL_GO + "x = 1")
    slurm.configure(slurm_timeout=2)
    slurm.as_admin(REPO / "tools/test-cluster", "stop", "slurmctld")
    try:
        assert "Slurm" in kernel.refused("%%submit\nprint('not locally')")
        assert len(slurm.folders()) == 1
        eventually(lambda: slurm.jobs()[0]["state"] == "unknown")
        slurm.write("go", "")
        eventually(lambda: slurm.jobs()[0]["state"] == "completed")
    finally:
        slurm.as_admin(REPO / "tools/test-cluster", "start", "slurmctld")
    kernel.ok("run.pull()")
    assert kernel.value("x") == 1


def test_a_killed_local_job_is_a_failure(local):
    kernel = local.kernel()
    started(kernel)
    for pid in local.processes():
        os.kill(pid, signal.SIGKILL)
    assert end_of(kernel) == "failed"


def test_pending_jobs_say_why(slurm):
    kernel = slurm.kernel()
    kernel.ok("%%submit --sbatch=--begin=now+3600\npass")
    ran = kernel.run("%%submit --wait -A course --gpus 2\npass")
    assert "could never start" in ran.evalue and "gres/gpu=1" in ran.evalue
    listing = kernel.ok("%jobs").said
    assert "earliest start time" in listing and "expects it to start in 59m" in listing


@pytest.fixture(scope="module")
def refusing(shared_slurm):
    return shared_slurm.kernel()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--gpu 1", "Did you mean --gpus?"),
        ("--gpus 9", "the largest in partition gpu has 4 GPUs"),
        ("--gpus h100:1", "The cluster has: a100"),
        ("--gpus 3 --nodes 2", "do not divide"),
        ("--nodes 3", "partition gpu has 2"),
        ("--mem 1T", "31.2 GiB of memory"),
        ("-c 99", "16 CPUs"),
        ("-p short -t 2h", "allows 30m"),
        ("-p shrot", "Did you mean short?"),
        ("-A nobody", "Invalid account"),
        ("--sbatch=--constraint=nope", "Invalid feature"),
        ("--profile big", "There is no profile"),
        ("--after 99999999", "There is no job"),
        ("--sweep x=[]", "has no values"),
        ("--sweep x=range(10**12)", "more than 10,000"),
        ("--image nope.sif", "There is no image"),
        ("-i nope", "'nope': it is not defined"),
    ],
)
def test_refusals_leave_no_job(shared_slurm, refusing, options, words):
    assert words in refusing.refused(f"%%submit {options}\npass")
    assert not shared_slurm.folders()


def test_options_reach_slurm_and_text_stays_text(slurm):
    nasty = "a b'\"%j $(touch pwned) `x` #|;\n训练"
    slurm.home = slurm.root / "ho me %x$(y)'训练\nz"
    slurm.environment["GPULAB_HOME"] = str(slurm.home)
    slurm.configure(profiles={"Big": "--gpus 1 --time 2h --mem 1.5G --env A=1"})
    kernel = slurm.kernel()
    kernel.ok(f"import os, subprocess; text = {nasty!r}; os.mkdir(text); os.chdir(text)")
    kernel.ok("""%%submit --wait --as run --profile big -G A100:2 -c 2 -J $text --env B=$text --mail-user a@b.c
shown = subprocess.getoutput("scontrol show job $SLURM_JOB_ID"); env = dict(os.environ); cwd = os.getcwd()
""")
    shown, env, cwd = kernel.value("(shown, env, cwd)")
    for part in ("TimeLimit=02:00:00", "MinMemoryNode=1.50G", "CPUs/Task=2", "MailUser=a@b.c"):
        assert part in shown
    assert (env["A"], env["B"], env["SLURM_JOB_NAME"]) == ("1", nasty, nasty.replace("\n", " "))
    assert env["CUDA_VISIBLE_DEVICES"].count(",") == 1 and cwd.endswith(nasty)
    assert slurm.jobs()[0]["name"] == nasty and not list(slurm.root.rglob("pwned"))
    assert list(slurm.home.glob("jobs/*/scheduler-0-0.log"))
    assert stat.S_IMODE(slurm.folders()[0].stat().st_mode) == 0o700


def test_dry_run_queues_nothing(slurm):
    kernel = slurm.kernel()
    kernel.ok("used = 1; unused = 2")
    said = kernel.ok("%%submit --dry-run --gpus 2 -t 90m\nused").said
    assert "#SBATCH --gres=gpu:2" in said and "#SBATCH --time=90" in said
    assert "used (int)" in said and "unused" not in said and not slurm.folders()


def test_environment_modules(slurm):
    slurm.write("modules/tool/1.0", "#%Module\nsetenv TOOL_VERSION 1.0\n")
    slurm.environment["MODULEPATH"] = str(slurm.cwd / "modules")
    kernel = slurm.kernel()
    assert kernel.ok("%submit --wait --module tool/1.0 -- printenv TOOL_VERSION").stdout == "1.0\n"
    assert "nothere" in kernel.refused("%submit --wait --module nothere -- true")


def test_scripts_and_commands(anywhere):
    """Through the installed program, with its exit status and pipes."""
    anywhere.write("src/helper.py", "N = 3")
    anywhere.write(
        "src/train.py", "import sys, helper\nprint(__name__, sys.argv[1:])\nsys.exit(helper.N)"
    )
    done = anywhere.command("gpulab", "submit", "--wait", "-t", "5m", "src/train.py", "--lr", "a b")
    assert (done.returncode, done.stdout) == (1, "__main__ ['--lr', 'a b']\n")
    assert "exited with status 3" in done.stderr
    job = anywhere.ok("gpulab", "submit", "--", "echo", "$HOME", "*")
    assert anywhere.command("gpulab", "logs", "--follow", job).stdout == "$HOME *\n"
    again = anywhere.ok("gpulab", "rerun", job)
    assert anywhere.command("gpulab", "logs", "-f", again).returncode == 0
    assert anywhere.command("gpulab", "rm", job, again).returncode == 0
    assert [each["state"] for each in anywhere.jobs()] == ["failed"]
    assert "train.py" in anywhere.command("gpulab", "jobs").stdout
    for words in (["logs", job], ["submit", "nope.py"], ["jbos"], ["submit"], ["logs"]):
        done = anywhere.command("gpulab", *words)
        assert done.returncode and done.stderr.count("\n") == 1, done.stderr


def test_functions_from_a_plain_program(anywhere):
    program = anywhere.write(
        "program.py",
        """
import jupyter_gpu_lab as gpulab
SCALE = 3
def grow(items, n=1):
    items.append(n * SCALE)
    return items
mine = [1]
job = gpulab.submit(grow, mine, time="5m", env={"A": 1})
sweep = gpulab.submit(grow, [], sweep={"n": [1, 2]}, wait=True)
broken = gpulab.submit(grow, None)
print(job.wait(), job.result(), mine, sweep.results(), broken.wait(), len(gpulab.list_jobs()))
broken.result()
""",
    )
    done = anywhere.command(sys.executable, program)
    assert done.stdout == "completed [1, 3] [1] [[3], [6]] failed 3\n", done.stderr
    assert "JobError" in done.stderr and "AttributeError" in done.stderr


def test_doctor(slurm):
    done = slurm.gpulab("doctor")
    assert done.returncode == 0 and "sees Python" in done.stdout, done.stdout
    # A job folder that only this process's own mount namespace has.
    hidden = 'mount -t tmpfs none "$HOME" && GPULAB_HOME=$HOME/h exec setpriv --reuid=$0 --regid=$0 --clear-groups "$@"'
    argv = ["unshare", "--mount", "sh", "-c", hidden, slurm.user, BIN / "gpulab", "doctor"]
    done = subprocess.run(
        argv, env=slurm.environment, cwd=slurm.cwd, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 1 and "Point GPULAB_HOME at a file system" in done.stdout


def test_a_damaged_job_does_not_break_the_list(local):
    good, bad = (local.submit("--", "true") for _ in range(2))
    eventually(lambda: not local.processes())
    (local.home / "jobs" / bad / "job.json").write_text("{")
    assert [(job["id"], job["name"]) for job in local.jobs()] == [
        (bad, "(damaged)"),
        (good, "true"),
    ]
    assert local.gpulab("rm", bad).returncode == 0
