"""Tests that run inside tools/nfs-cluster, as its ordinary user. test_nfs.py starts them."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from meaning.test_hardware import DIGITS
from support import keeping, searching, second_device
from support.harness import BIN, Workspace, eventually

UNTIL_GO = "import os, time\nprint('began')\nwhile 'go' not in os.listdir(): time.sleep(0.2)\n"
HOG = "b'x' * 900_000_000"
CLOCK_AHEAD = "import time; real = time.time; time.time = lambda: real() + {}"


def workspace_in(folder):
    workspace = Workspace(Path(tempfile.mkdtemp(dir=folder)), "slurm", "user")
    del workspace.environment["SLURM_CONF"]
    workspace.start_quickly()
    workspace.environment["IPYTHONDIR"] = "/tmp/ipython"  # or it complains of a full quota too
    return workspace


@pytest.fixture(scope="module")
def place():
    yield (workspace := workspace_in("/home/user"))
    workspace.close()


@pytest.fixture(scope="module")
def kernel(place):
    return place.kernel()


def end_of(kernel, name="run"):
    """Its state, and what it says of its cause."""
    state = kernel.value(f"{name}.wait(200).value")
    return state, kernel.run(f"{name}.result()").evalue


def test_the_main_job(kernel):
    kernel.ok("import socket, numpy as np; weights = np.zeros(300_000); view = weights[:2]")
    ran = kernel.ok("%%submit --gpus 1 --wait\nweights += 1; print(socket.gethostname()[:4])")
    assert ran.stdout == "node\n" and kernel.value("view.tolist()") == [1, 1]


@pytest.mark.long
def test_the_digits_notebook(place):
    second_device.add_to(place)
    kernel = place.kernel()
    for cell in DIGITS:
        kernel.ok(cell)
    ran = kernel.ok(
        "%%submit --gpus 1 --mem 1500M --wait\nfor _ in range(3): train()\nprint(device)"
    )
    assert ran.stdout == "npu\n" and kernel.value("(device, accuracy() > 0.7)") == ("cpu", True)
    kernel.kill()


@pytest.mark.long
def test_every_way_to_stop_a_job_and_see_into_it(place):
    kernel = place.kernel()
    keeping.stop_and_look_inside(place, kernel, "--mem 900M", minutes=3)
    kernel.kill()


@pytest.mark.long
def test_a_stop_with_no_warning_keeps_the_work(place, kernel):
    """With cgroups, Slurm's SIGTERM goes to the supervisors, and not to their workers."""
    kernel.ok(f"%%submit --nodes 2 --as run\nreached = 1\n{UNTIL_GO}")
    eventually(lambda: kernel.value("run.logs()"), 120)
    place.ok("scancel", place.jobs()[0]["slurm_id"])
    kernel.ok("run.wait(); run.pull()")
    assert kernel.value("reached") == 1


def test_output_shows_while_the_job_runs(place, kernel):
    def release(ran):
        if "began" in ran.stdout and not (place.cwd / "go").exists():
            place.write("go", "")

    kernel.ok(f"%%submit --wait --as run\n{UNTIL_GO}", on_message=release)
    (place.cwd / "go").unlink()
    assert kernel.value("run.logs()") == "began\n"


def test_quick_failures(kernel):
    kernel.ok("%submit --as command -- sh -c 'echo why; exit 3'")
    assert (
        kernel.run("%%submit --wait --as run\nprint('so far'); 1 / 0").error == "ZeroDivisionError"
    )
    assert "so far" in kernel.value("run.logs()")
    state, words = end_of(kernel, "command")
    assert (state, kernel.value("command.logs()")) == ("failed", "why\n") and "status 3" in words
    assert "Its log ends" in kernel.refused("%submit --wait --module nothere -- true")


def test_a_sweep_and_a_job_after_it(place, kernel):
    kernel.run("%submit --wait --as run --sweep n=range(5) -- sh -c 'echo $0; [ $0 != --n=3 ]'")
    assert kernel.value("[run[n].state.value[0] for n in range(5)]") == list("cccfc")
    eventually((place.home / "jobs" / kernel.value("run.id") / "packed.zip").exists)
    assert kernel.value("[run[n].logs() for n in (0, 3)]") == ["--n=0\n", "--n=3\n"]
    kernel.ok("%%submit --as first -w node1\nitems = [1]")
    assert kernel.ok("%%submit --after first -w node2 --wait\nprint(items)").stdout == "[1]\n"


@pytest.mark.long
def test_a_search_with_a_killed_trial():
    place = workspace_in("/home/user")
    try:
        rows = searching.search_with_a_killed_trial(place, 40, "--mem 400M", seconds=1000)
    finally:
        place.close()
    assert any(row["state"] == "pruned" for row in rows)


def test_a_requeue(kernel):
    cell = "from jupyter_gpu_lab import checkpoint as c\nsaved = c.folder() / 'n'\nprint(c.attempt())\n"
    cell += "if not saved.exists(): saved.write_text('7'); c.requeue()\nn = saved.read_text()"
    assert kernel.ok(f"%%submit --wait --requeue 1\n{cell}").stdout == "0\n1\n"
    assert kernel.value("n") == "7"


def test_ranks_on_two_nodes(kernel):
    kernel.ok("%submit -N 2 --as run -- sh -c 'echo $RANK; [ $RANK = 0 ] && sleep 600'")
    state, words = end_of(kernel)
    assert (state, kernel.value("run.logs(1)")) == ("failed", "1\n") and "Rank 1" in words


@pytest.mark.parametrize(
    "cell",
    [
        pytest.param(f"hog = {HOG}", id="itself"),
        pytest.param(
            f"import concurrent.futures as f\ndef hog(): return len({HOG})\nf.ProcessPoolExecutor(1).submit(hog).result()",
            id="a child",
        ),
    ],
)
@pytest.mark.parametrize("held", [False, True], ids=["queued", "in an allocation"])
def test_memory_kills(kernel, cell, held):
    kernel.ok("%alloc --mem 150M --wait" if held else "pass")
    kernel.ok(f"%%submit --as run {'' if held else '--mem 150M'}\n{cell}")
    state, words = end_of(kernel)
    assert state == "out_of_memory" and "--mem" in words, words
    if held:  # which goes on, and whose next failure is its own
        kernel.ok("%submit --as run -- false")
        assert end_of(kernel)[0] == "failed"
        kernel.ok("%alloc release")


def test_a_memory_kill_on_another_rank(kernel):
    hog = f'[ $RANK = 0 ] && exec sleep 600; exec /usr/bin/python3 -c "{HOG}"'
    kernel.ok(f"script = {hog!r}\n%submit -N 2 --mem 150M --as run -- sh -c $script")
    state, words = end_of(kernel)
    assert state == "out_of_memory" and "Rank 1" in words, words


def test_an_allocation_shares_out_its_gpus(place, kernel):
    kernel.ok("%alloc --gpus 2 --wait --as held")
    for name in "ab":
        kernel.ok(
            f"%submit --gpus 1 --as {name} -- sh -c 'echo $CUDA_VISIBLE_DEVICES; exec sleep 600'"
        )
    eventually(lambda: sorted(kernel.value("[a.logs(), b.logs()]")) == ["0\n", "1\n"], 120)
    kernel.ok("a.cancel()")
    assert kernel.ok("%%submit --gpus 1 --wait\nprint(6 * 7)").stdout == "42\n"
    kernel.ok("%alloc release")
    assert kernel.value("[job.wait(90).value for job in (a, b, held)]") == ["cancelled"] * 3


def test_a_held_lock_reads_as_taken(place):
    from jupyter_gpu_lab.schedulers import locks

    lock = locks.take(path := place.root / "lock")
    assert locks.is_taken(path)
    os.close(lock)
    assert not locks.is_taken(path)


@pytest.mark.parametrize("skew", [300, -300])
def test_the_notebooks_clock_is_wrong(kernel, skew):
    kernel.ok(CLOCK_AHEAD.format(skew))
    try:
        assert kernel.ok("%submit --wait -- echo done").stdout == "done\n"
        kernel.ok("%submit --hold --as run -- true\n%submit --as other -- sleep 600")
        eventually(lambda: "Held" in kernel.ok("%jobs").said)
        kernel.ok("run.cancel(); other.cancel()")
        assert kernel.value("[job.wait(60).value for job in (run, other)]") == ["cancelled"] * 2
    finally:
        kernel.ok("time.time = real")


@contextmanager
def quota_of(spare_kibibytes):
    def limit(amount):
        argv = ["on", "server", "setquota", "-u", "user", "0", str(amount), "0", "0", "/export"]
        subprocess.run(argv, check=True, timeout=60)

    report = ["on", "server", "quota", "-vwu", "user", "--local-only"]
    used = subprocess.check_output(report, text=True, timeout=60)
    limit(int(used.splitlines()[-1].split()[1]) + spare_kibibytes)
    try:
        yield
    finally:
        limit(0)


FILL = "print('filling')\nwith open('filler', 'wb', buffering=0) as file:\n    while True: file.write(bytes(2**16)); os.fsync(file.fileno())"


def test_a_job_fails_at_its_quota(place, kernel):
    with quota_of(3000):
        ran = kernel.run(f"%%submit --wait --as run\nimport os\n{FILL}")
        assert ran.error and "filling" in ran.stdout and "Disk quota exceeded" in ran.evalue
        state, words = end_of(kernel)
        assert state == "failed" and "is full (Disk quota exceeded)" in words
        assert "OSError" in kernel.value("run.logs()")
    (place.cwd / "filler").unlink()


def test_results_wait_for_room_and_a_submit_is_warned(place, kernel):
    kernel.ok("import os; data = os.urandom(2_000_000)")
    with quota_of(3000):
        ran = kernel.ok("%%submit --as run\ndouble = data[::-1]")
        assert "your quota" in ran.stderr and "Its results may not fit" in ran.stderr
        eventually(lambda: "is full. Make room" in kernel.value("run.logs()"), 120)
        kernel.ok("data = data * 2")
        ran = kernel.run("%%submit\nlen(data)")
        assert "They may not fit" in ran.stderr and "Disk quota exceeded" in ran.evalue
    assert kernel.value("(run.wait(120).value, len(run.result()['double']))") == (
        "completed",
        2_000_000,
    )


def test_the_quota_fills_while_a_job_waits(place, kernel):
    kernel.ok("%submit --hold --as run -- true")
    slurm_id = place.ok("squeue", "-ho%A", "-tPD")
    with quota_of(0):
        place.as_admin("scontrol", "release", slurm_id)
        state, words = end_of(kernel)
    assert state == "failed" and "Disk quota exceeded" in words


def test_runs_shows_at_once_what_another_host_changed(kernel):
    kernel.ok("%%submit --wait --as run\nimport os; scores = {'loss': 0.5}")
    job, home = kernel.value("(run.id, os.environ['GPULAB_HOME'])")
    for number in range(3):
        kernel.ok("gpulab.runs(); gpulab.runs()")  # in the index, and in this host's NFS cache
        note = [BIN / "gpulab", "note", job, f"number {number}"]
        argv = ["on", "node1", "runuser", "-u", "user", "--", "env", f"GPULAB_HOME={home}", *note]
        subprocess.run(argv, check=True, timeout=120)
        row = kernel.value("gpulab.runs().loc[[run.id], ['note', 'scores.loss']].values.tolist()")
        assert row == [[f"number {number}", 0.5]]


def test_doctor(place):
    done = place.gpulab("doctor")
    assert done.returncode == 0 and "locks: they work" in done.stdout, done.stdout
    with quota_of(1000):
        assert "FAIL quota: your quota has room for" in place.gpulab("doctor").stdout
    subprocess.run(
        ["on", "node1", "mount", "-o", "remount,bind,ro", "/home"], check=True, timeout=60
    )
    try:
        place.configure(defaults="-w node1")
        assert "cannot write in" in place.gpulab("doctor").stdout
    finally:
        place.configure()
        subprocess.run(
            ["on", "node1", "mount", "-o", "remount,bind,rw", "/home"], check=True, timeout=60
        )


@pytest.mark.long
def test_curves_show_live_and_hosts_keep_models_at_once(place, kernel):
    from jupyter_gpu_lab.store.curves.reading import read_curves
    from jupyter_gpu_lab.store.folder import JobFolder

    kernel.ok("%%submit --wait --as made\nmodel = [1]")
    kernel.ok(f"""%%submit --as run --nodes 2
gpulab.report(a=1); gpulab.report(b=2)
{UNTIL_GO}kept = [made.keep("m", "model") for _ in range(8)]""")
    folder = JobFolder(place.home / "jobs" / kernel.value("run.id"))
    eventually(lambda: list(read_curves(folder)) == ["a", "b"], 200)
    place.write("go", "")
    kernel.ok("kept = [made.keep('m', 'model') for _ in range(8)]; run.wait(200)")
    (place.cwd / "go").unlink()
    kept = kernel.value("kept + run.result()['kept'] + run.result(rank=1)['kept']")
    assert sorted(kept) == sorted(f"m@{number}" for number in range(1, 25))
    assert kernel.value(f"[gpulab.load(label) for label in {kept}]") == [[1]] * 24
