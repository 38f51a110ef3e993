"""The disk is full or slow, and files are damaged or deleted."""

import random
import re
import shutil
import sys
import threading
import time

import pytest
from support.faults import GATED, begin, fails, finishes_once, small_disk_for
from support.harness import eventually
from support.live import LIVE
from support.notebooks import notebook_text, printed

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.jobs.job import unwrap
from jupyter_gpu_lab.store import files

pytestmark = pytest.mark.slow


def test_the_folder_of_a_running_job_is_deleted(anywhere):
    kernel = begin(anywhere)
    shutil.rmtree(anywhere.folders()[0])
    assert "deleted" in kernel.refused("run.state")
    eventually(lambda: not anywhere.processes())


@pytest.fixture
def small_disk(local):
    with small_disk_for(local) as leave:
        yield leave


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
    eventually(lambda: '"completed"' in (unwrap(job).folder.path / "host.json").read_text())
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
                (lambda job: unwrap(job).rows()[0].get("n", 31415)): 31415,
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
    slurm.ok("scontrol", "release", job)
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
    slurm.ok("scontrol", "release", job)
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
    local.ok("gpulab", "gc")
    assert not local.folders() and not list(local.home.glob("blobs/*"))


@pytest.mark.long
def test_the_disk_is_full_at_a_peek_and_an_interrupt(local, small_disk):
    kernel = begin(local, cell="\nimport os; big = os.urandom(1_000_000)" + GATED)
    small_disk(100_000)
    assert "goes on" in kernel.refused("run.peek('big')")
    small_disk(0)
    assert "Make room" in kernel.refused("run.interrupt()")
    small_disk(100_000)
    kernel.client.execute("run.interrupt()")
    (folder,) = local.folders()
    eventually(lambda: "is full. Make room" in local.gpulab("logs", folder.name).stdout)
    small_disk(4_000_000)
    kernel.ok("run.wait(200); run.pull()")
    assert kernel.value("(run.state.value, len(big))") == ("cancelled", 1_000_000)


@pytest.mark.long
def test_the_disk_is_full_for_curves_labels_the_index_and_a_model(local, small_disk):
    cell = "for n in range(3000): gpulab.report(loss=n)\nprint('reported'); open('done', 'w')\n"
    cell += "while os.path.exists('go'): time.sleep(0.05)\n"
    cell += "gpulab.report(loss=-1); big = os.urandom(1_000_000)"
    kernel = begin(local, cell=GATED + cell)
    small_disk(0)
    local.write("go", "")
    eventually((local.cwd / "done").exists)
    small_disk(3_000_000)
    (local.cwd / "go").unlink()
    assert kernel.value("run.wait(200).value") == "completed"
    eventually(lambda: not local.processes())
    kernel.ok("%jobs tag run old")
    for room in (0, 500_000):
        small_disk(room)
        assert "The job still has it" in kernel.refused("run.keep('big', 'big')")
    small_disk(0)
    assert "No space left" in kernel.refused("%jobs tag run new")
    row = "gpulab.runs()[['x', 'loss.last', 'tags']].values.tolist()[0]"
    assert kernel.value(row)[:2] == [42, -1] and "old" in kernel.value(row)[2]
    small_disk(2_000_000)
    assert kernel.value("run.keep('big', 'big')") == "big@1"
    assert kernel.value("gpulab.load('big') == run.result()['big']")
    assert [path.name for path in (local.home / "models").iterdir()] == ["big"]


@pytest.mark.long
def test_the_disk_is_full_under_live_workers(local, small_disk):
    (kernel := local.kernel()).ok("import os; seen = []\n%alloc --as held")
    kernel.ok(LIVE + "seen.append(0); made = os.urandom(1_000_000)")
    kernel.ok("big = os.urandom(1_000_000)")
    for room in (500_000, 0):
        small_disk(room)
        assert kernel.refused(LIVE + "seen.append(len(big))")
        assert kernel.refused("%alloc pull made")
    small_disk(5_000_000)
    assert kernel.ok(LIVE + "seen.append(len(big)); print(seen)").stdout == "[0, 1000000]\n"
    kernel.ok("%alloc release")
    kernel.ok("%alloc pull")
    assert kernel.value("(seen, len(made))") == ([0, 1_000_000], 1_000_000)


@pytest.mark.long
def test_the_disk_is_full_as_a_notebook_and_a_trial_end(local, small_disk):
    local.write("whole.ipynb", notebook_text(GATED + "print('x' * 100_000); open('done', 'w')"))
    kernel = begin(local, "--search k=0:9 --trials 1 --minimize x", GATED + "open('tried', 'w')")
    kernel.ok("%submit whole.ipynb --as whole")
    eventually(lambda: "began" in kernel.value("whole.logs()"))
    small_disk(0)
    local.write("go", "")
    eventually(lambda: (local.cwd / "done").exists() and (local.cwd / "tried").exists())
    time.sleep(3)  # for both to meet the full disk. If they have not, the test only shows less
    small_disk(4_000_000)
    ends = kernel.value("[(job.wait(200).value, job.result()['x']) for job in (run, whole)]")
    assert ends == [("completed", 42)] * 2
    assert "x" * 100_000 in printed(local, kernel.value("whole.id"))[0]
