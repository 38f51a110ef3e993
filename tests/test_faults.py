"""Under each fault: no job runs twice, no finished result is lost, no wrong value is loaded, no
failure shows as success, nothing stays running, and the message names the cause."""

import json
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest
from conftest import missing
from harness import REPO, eventually

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.store import files

pytestmark = pytest.mark.slow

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


def cluster(*words):
    subprocess.run([REPO / "tools/test-cluster", *words], check=True, timeout=120)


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


@pytest.mark.parametrize("backend", ["slurm", pytest.param("local", marks=pytest.mark.long)])
def test_the_kernel_dies_at_each_step_of_a_submit_and_a_pull(slurm, backend):
    cell = f"%%submit --backend {backend}\nopen(f'ran-{{step}}', 'a').write('x'); y = step * 2"
    assert killed_at_each_step(slurm, cell) > 15
    slurm.configure(slurm_timeout=5)  # also how long a submit may still be under way
    jobs = eventually(lambda: all(j["state"] in FINAL for j in slurm.jobs()) and slurm.jobs(), 200)
    done = [job["id"] for job in jobs if job["state"] == "completed"]
    cut = [job["message"] for job in jobs if job["state"] != "completed"]
    assert cut and all("cut short" in message for message in cut)
    assert [path.read_text() for path in slurm.cwd.glob("ran-*")] == ["x"] * len(done) != ["x"]
    assert killed_at_each_step(slurm, f"del step\n%jobs pull {done[0]}\nassert y == 2 * step") > 5
    (kernel := slurm.kernel()).ok("!gpulab gc")
    answers = kernel.value(f"sorted(gpulab.get_job(job).result()['y'] for job in {done})")
    assert answers == sorted(2 * int(path.name[4:]) for path in slurm.cwd.glob("ran-*"))
    eventually(lambda: not slurm.processes())


@pytest.mark.parametrize(
    "sbatch",
    [
        pytest.param('/usr/bin/sbatch "$@" >/dev/null; exec sleep 60', id="hangs after accepting"),
        pytest.param(
            '/usr/bin/sbatch "$@"; echo Socket timed out >&2; exit 1', id="loses the reply"
        ),
        pytest.param('/usr/bin/sbatch "$@" >/dev/null; /usr/bin/sbatch "$@"', id="queues it twice"),
    ],
)
def test_sbatch(slurm, sbatch):
    stand_in(slurm, "sbatch", sbatch)
    slurm.configure(slurm_timeout=5)
    kernel = begin(slurm)
    time.sleep(3)
    shutil.rmtree(slurm.home / "cache", ignore_errors=True)
    assert kernel.value("run.state.value") == "running"
    finishes_once(slurm, kernel)


def test_sbatch_accepts_a_job_after_we_gave_up(slurm):
    stand_in(slurm, "sbatch", 'for a; do s=$j; j=$a; done; cp "$s" late.sh; exec sleep 60')
    slurm.configure(slurm_timeout=3)
    assert "did not answer" in slurm.kernel().refused(f"%%submit{GATED}")
    assert slurm.command("/usr/bin/sbatch", "--wait", "late.sh").returncode == 1
    assert not slurm.folders() and not (slurm.cwd / "runs").exists()


@pytest.mark.parametrize(
    "squeue", ["echo 'squeue: error: Unexpected' >&2; exit 1", "exec sleep 60"]
)
def test_squeue_fails_or_hangs(slurm, squeue):
    stand_in(slurm, "squeue", squeue)
    slurm.configure(slurm_timeout=4)
    kernel = begin(slurm)
    eventually(lambda: kernel.value("run.state.value") == "unknown")
    assert "Slurm did not answer" in slurm.jobs()[0]["message"]
    finishes_once(slurm, kernel)


def test_the_job_is_purged_where_there_is_no_accounting(slurm):
    stand_in(slurm, "squeue", '[ -e purged ] || exec /usr/bin/squeue "$@"')
    stand_in(slurm, "sacct", "echo Slurm accounting storage is disabled >&2; exit 1")
    finishes_once(slurm, kernel := begin(slurm))
    kernel.ok("%%submit --as waiting --sbatch=--hold\npass")
    kernel.kill()
    slurm.command("scancel", (slurm.folders()[-1] / "queued.json").read_text().split('"')[3])
    slurm.write("purged", "")
    eventually(lambda: [job["state"] for job in slurm.jobs()] == ["failed", "completed"])
    assert "taken out of the queue" in slurm.jobs()[0]["message"]


@pytest.mark.disruptive
@pytest.mark.parametrize("daemon", ["slurmctld", "slurmdbd", "node1"])
def test_a_daemon_stops_and_is_restarted(slurm, daemon):
    kernel = begin(slurm, "--sbatch=--nodelist=node1")
    slurm.configure(slurm_timeout=3)
    # A controller that is killed forgets its last seconds, and drains the node when it returns.
    cluster("stop" if daemon == "slurmctld" else "kill", daemon)
    time.sleep(2)  # until a new job's state is asked of Slurm
    try:
        shutil.rmtree(slurm.home / "cache", ignore_errors=True)
        assert slurm.jobs()[0]["state"] == ("unknown" if daemon == "slurmctld" else "running")
    finally:
        cluster("start", daemon)
    finishes_once(slurm, kernel)


def runners(workspace):
    """Oldest first: the leader, then any ranks' supervisors, then the workers."""
    every = map(psutil.Process, workspace.processes())
    ours = [each for each in every if each.cmdline()[2:4] == ["-m", "jupyter_gpu_lab.runner"]]
    return sorted(ours, key=lambda each: (len(each.parents()), each.pid))


@pytest.mark.parametrize(
    ("options", "victim", "words"),
    [
        pytest.param("", -1, "SIGKILL", id="the worker"),
        pytest.param("", 0, "without leaving a result", id="the supervisor"),
        pytest.param("--nproc-per-node 2", -1, "SIGKILL", id="a rank"),
        pytest.param("--nproc-per-node 2", "supervisor", "launcher", id="a rank's supervisor"),
        pytest.param("--nproc-per-node 2", 0, "without leaving a result", id="the ranks' leader"),
    ],
)
def test_a_process_is_killed(anywhere, options, victim, words):
    kernel = begin(
        anywhere, options, "\nimport subprocess; subprocess.Popen(['sleep', '999'])" + GATED
    )
    eventually(lambda: (anywhere.cwd / "runs").read_text() == "x" * (1 + bool(options)))
    found = runners(anywhere)
    (found[-1].parent() if victim == "supervisor" else found[victim]).kill()
    fails(anywhere, kernel, words)


@pytest.mark.parametrize("then", ["finish", "cancel"])
def test_the_local_host_is_killed(local, then):
    kernel = begin(local)
    (host := runners(local)[0].parent()).kill()
    psutil.wait_procs([host], 5)
    assert kernel.value("run.state.value") == "running"
    if then == "finish":
        finishes_once(local, kernel)
    else:
        assert kernel.value("(run.cancel(), run.state.value)") == (None, "cancelled")
        eventually(lambda: not local.processes())


def test_a_suspended_job_goes_on(slurm):
    kernel = begin(slurm)
    for action in ("suspend", "resume"):
        argv = ["scontrol", action, slurm.jobs()[0]["slurm_id"]]
        subprocess.run(argv, env=slurm.environment, check=True, timeout=60)
        shutil.rmtree(slurm.home / "cache", ignore_errors=True)
        assert slurm.jobs()[0]["state"] == "running"
    finishes_once(slurm, kernel)


def test_the_folder_of_a_running_job_is_deleted(anywhere):
    kernel = begin(anywhere)
    shutil.rmtree(anywhere.folders()[0])
    assert "deleted" in kernel.refused("run.state")
    eventually(lambda: not anywhere.processes())


@pytest.fixture
def small_disk(local):
    """Fills the disk under the job folder, but for so many bytes."""
    local.home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", local.home]).returncode:
        missing("needs root, to mount a small disk")

    def leave(room):
        with open(local.home / "filler", "ab", buffering=0) as filler:
            with suppress(OSError):
                filler.write(bytes(2**24))
            filler.truncate(filler.seek(0, 2) - room)

    yield leave
    eventually(lambda: not local.processes())
    subprocess.run(["umount", "--lazy", local.home], check=True, timeout=30)


def test_the_disk_is_full_at_the_submit(local, small_disk):
    (kernel := local.kernel()).ok("import os; data = os.urandom(100_000)")
    for room in (0, 4096, 50_000):
        small_disk(room)
        assert "No space left" in kernel.refused("%%submit\nlen(data)")
        assert not local.folders() and not list(local.home.glob("blobs/*"))


@pytest.mark.parametrize("room", [0, 100_000])
def test_the_disk_is_full_at_the_result(local, small_disk, room):
    kernel = begin(local, cell=GATED + "big = os.urandom(1_000_000); open('done', 'w').close()")
    small_disk(room)
    local.write("go", "")
    eventually((local.cwd / "done").exists)
    eventually(lambda: "is full. Make room" in kernel.value("run.logs()"))
    assert kernel.value("run.state.value") == "running"
    small_disk(4_000_000)
    finishes_once(local, kernel)
    assert kernel.value("len(run.result()['big'])") == 1_000_000


def test_the_disk_is_full_as_the_job_fails(local, small_disk):
    kernel = begin(local, cell=GATED + "os.abort()")
    small_disk(0)
    local.write("go", "")
    fails(local, kernel, "")
    # A block that the job gave back may have left room for the record.
    assert re.search("is full|SIGABRT", kernel.refused("run.result()"))


def grow(items):
    items.append(bytearray(range(256)) * 5000)
    print("grown")
    return {"items": items, "n": 31415}


EXPECTED = {"items": [1, bytearray(range(256)) * 5000], "n": 31415}


def damages(data, dice):
    yield None
    yield b""
    yield data[: len(data) // 2]
    yield b"[]"
    for _ in range(12 if data else 0):  # one character changed for another of its kind
        at = dice.randrange(len(data))
        yield data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    yield data.replace(b"31415", b"31416").replace(b'"completed"', b'"failed"')


def test_each_stored_file_is_lost_cut_or_changed(home, monkeypatch):
    job, dice = gpulab.submit(grow, [1], wait=True), random.Random(0)
    eventually(lambda: '"completed"' in (job._folder.path / "host.json").read_text())
    monkeypatch.setattr(files, "FILE_DELAY", 0)
    shutil.copytree(home, whole := home.with_name("whole"))
    paths = [path.relative_to(whole) for path in whole.rglob("*") if path.is_file()]
    assert {"job.json", "result.json", "end.json", "output-0.jsonl"} < {p.name for p in paths}
    refusals = 0
    for path in paths:
        for data in damages((whole / path).read_bytes(), dice):
            (home / path).unlink() if data is None else (home / path).write_bytes(data)
            for look, expected in {
                (lambda job: job.result()): EXPECTED,
                (lambda job: job._rows()[0].get("n", 31415)): 31415,
                (lambda job: type(job.logs())): str,
            }.items():
                try:
                    assert look(gpulab.get_job(job.id)) == expected, path
                except gpulab.GpulabError as error:
                    refusals += 1
                    assert job.id in str(error) or path.name in str(error), (path, error)
            shutil.rmtree(home)
            shutil.copytree(whole, home)
    assert refusals > 100


@pytest.mark.parametrize("pattern", ["blobs/*", "jobs/*/job.json"])
def test_the_inputs_are_damaged_in_the_queue(slurm, pattern):
    (kernel := slurm.kernel()).ok("factor = 1001")
    kernel.ok("%%submit --as run --sbatch=--hold\nopen('answer', 'w').write(str(factor * 7))")
    job = slurm.jobs()[0]["slurm_id"]
    for path in slurm.home.glob(pattern):
        data = path.read_bytes()
        path.write_bytes(data.replace(b"* 7", b"* 8") if "job.json" in pattern else data[::-1])
    slurm.command("scontrol", "release", job)
    eventually(lambda: not slurm.command("squeue", "-hj", job).stdout)
    assert "damaged" in slurm.jobs()[0]["message"] and slurm.jobs()[0]["state"] != "completed"
    assert not (slurm.cwd / "answer").exists()


def hide_for_a_moment(paths):
    """As NFS does, until its cache of the folder expires."""
    for path in (paths := list(paths)):
        path.rename(path.with_name(f".{path.name}"))
    assert paths
    show = lambda: [path.with_name(f".{path.name}").rename(path) for path in paths]  # noqa: E731
    threading.Timer(2.5, show).start()


@pytest.mark.parametrize(
    "pattern", ["jobs/*/tasks/0/0/end.json", "jobs/*/tasks/0/0/result.json", "blobs/*"]
)
def test_results_are_slow_to_show(slurm, pattern):
    finishes_once(slurm, kernel := begin(slurm))
    eventually(lambda: not slurm.command("squeue", "-hj", slurm.jobs()[0]["slurm_id"]).stdout)
    shutil.rmtree(slurm.home / "cache", ignore_errors=True)
    hide_for_a_moment(slurm.home.glob(pattern))
    kernel.ok("again = gpulab.get_job(run.id); again.wait(); again.pull()")
    assert kernel.value("x") == 42


@pytest.mark.parametrize("pattern", ["jobs/*/job.json", "blobs/*"])
def test_inputs_are_slow_to_show(slurm, pattern):
    (kernel := slurm.kernel()).ok(f"%%submit --as run --sbatch=--hold{GATED}")
    job = slurm.jobs()[0]["slurm_id"]
    hide_for_a_moment(hidden := list(slurm.home.glob(pattern)))
    slurm.command("scontrol", "release", job)
    eventually(lambda: all(path.exists() for path in hidden))
    finishes_once(slurm, kernel)


SUBMITS = """
import sys, jupyter_gpu_lab as gpulab
data = bytearray(range(256)) * 8000
for n in range(6):
    job = gpulab.submit(lambda: data + bytes([n]), wait=True)
    again = job.rerun()
    job.delete()
    assert again.wait() == "completed" and again.result() == data + bytes([n]), again.logs()
    again.delete()
"""
COLLECTS = """
import os, pathlib
from jupyter_gpu_lab.store.home import Home
while not os.path.exists("go"):
    Home(pathlib.Path(os.environ["GPULAB_HOME"])).collect()
    __import__("time").sleep(0.005)
"""


def test_gc_deletes_and_two_submitters_at_once(local):
    collector = local.start([sys.executable, "-c", COLLECTS])
    submitters = [local.start([sys.executable, "-c", SUBMITS]) for _ in range(2)]
    statuses = [each.wait(200) for each in submitters]
    local.write("go", "")
    assert [*statuses, collector.wait(30)] == [0, 0, 0]
    eventually(lambda: not local.processes())
    local.gpulab("gc")
    assert not local.folders() and not list(local.home.glob("blobs/*"))


def test_an_interrupt_during_a_submit_leaves_no_job(slurm):
    stand_in(slurm, "sbatch", '/usr/bin/sbatch --hold "$@" >id; exec sleep 60')
    kernel = slurm.kernel()

    def interrupt():
        eventually(lambda: (slurm.cwd / "id").exists() and (slurm.cwd / "id").read_text())
        kernel.process.send_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    assert kernel.run(f"%%submit{GATED}").error == "KeyboardInterrupt"
    assert not slurm.folders()
    assert not slurm.command("squeue", "-hj", (slurm.cwd / "id").read_text().strip()).stdout


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.long)])
def test_a_soak_with_random_kills(slurm, count):
    done = slurm.command(sys.executable, REPO / "tests/soak.py", count, timeout=60 + 6 * count)
    assert done.returncode == 0, done.stderr[-3000:]
    print(report := json.loads(done.stdout))
    assert not report["faults"] and sum(report["states"].values()) == count
    assert report["struck"] >= count / 10 and report["states"]["completed"] > count / 4
