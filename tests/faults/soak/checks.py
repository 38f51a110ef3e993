"""The soak's invariants. Each function yields the faults that it finds."""

import os
import subprocess
import sys
import time

import nbformat
from kinds import ENDLESS, KINDS, SWEEPS
from parts import HOME, dice, processes, shell

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.jobs.job import unwrap
from jupyter_gpu_lab.store.home import Home

ALL_RUNS = "import jupyter_gpu_lab as gpulab; print(gpulab.runs().to_csv(), end='')"


def _once_empty(look, seconds):
    deadline = time.monotonic() + seconds
    while (found := look()) and time.monotonic() < deadline:
        time.sleep(1)
    return found


def _queued():
    done = subprocess.run(
        ["squeue", "--me", "-ho%A %Z"], capture_output=True, text=True, timeout=60
    )
    return [line for line in done.stdout.splitlines() if line.endswith(os.getcwd())]


def nothing_is_held():
    yield from (f"still running: {each.cmdline()}" for each in _once_empty(processes, 90))
    yield from (f"still in Slurm: {line}" for line in _once_empty(_queued, 60))
    yield from (f"not ended: {job!r}" for job in gpulab.list_jobs() if not job.state.is_final)
    shell.run_line_magic("submit", "--backend local --gpus 4 --as job -- true")
    try:
        shell.user_ns["job"].wait(90)
    except TimeoutError:
        yield "a GPU of this machine is still held"


def each_job(records):
    for record in records:
        try:
            assert not record.faults, record.faults
            _check_state(record)
            _check_results(record)
        except (AssertionError, KeyError, gpulab.GpulabError) as error:
            yield f"{record}, after {record.parent}: {error!r}"


def _tasks(record):
    return range(2 if record.kind in SWEEPS else 1)


def _answer(record, task):
    return record.n * (record.n + 1) // 2 * 3 + task


def _check_state(record):
    kind, state = record.kind, gpulab.get_job(record.job.id).state
    runs = record.evidence("began") + record.evidence("did")
    assert all(path.read_text() in ("", "x") for path in runs), "it ran twice"
    usual = "cancelled" if KINDS[kind][2] == ENDLESS else "completed"
    allowed = {"failed" if kind in ("raises", "crashes") else usual}
    allowed |= {"failed"} if "kill" in record.hit else set()
    allowed |= {"cancelled"} if record.hit - {"kill"} else set()
    if record.allocation and _has_died(record.allocation):
        allowed |= {"failed", "cancelled"}
    message = unwrap(record.job).status().message
    if record.parent and record.parent.hit and "which completed, but" in message:
        allowed |= {"cancelled"}  # Slurm calls a parent failed that is struck after its end record
    if record.parent and record.parent.job.state != "completed":
        kept = {"failed", "completed"} if _was_cancelled_late(record.parent) else {"failed"}
        allowed = {"cancelled"} | allowed & kept
        if record.parent.kind == "search" and message.endswith("did not complete."):
            allowed |= {"failed"}  # Slurm starts it however the trials have ended
    assert state in allowed, f"{state}, not one of {allowed}: {message}"
    if state == "completed" and kind != "search":  # which may lose trials
        wanted = 2 if kind in ("ranks", "sweep") else 1
        assert len(record.evidence("did")) == wanted, "it had not done its work"


def _was_cancelled_late(parent):
    """A search whose trial is killed counts as running for a while, though its children start."""
    return parent.kind == "search" and "cancel" in parent.hit and len(parent.hit) > 1


def _has_died(allocation):
    """One that is released before its death is known counts as cancelled, but has no end record."""
    return allocation.state == "failed" or not unwrap(allocation).folder.task(0).outcome()


def _check_results(record):
    n, kind, job = record.n, record.kind, record.job
    completed = [task for task in _tasks(record) if job[task].state == "completed"]
    for task in completed:
        if kind == "command":
            assert job.logs().replace("Killed\n", "") == f"{n}\n"  # sh says so of its `sleep`
            continue
        result = job[task].result()
        assert result["answer"] == _answer(record, task), result
        assert kind == "notebook" or result["data"] == [*range(n), n], result
    if completed and record.parent and record.parent.kind in SWEEPS:
        assert job.result()["gathered"] == _given_by(record.parent), job.result()
    if kind == "search" and job.state == "completed":
        assert job.result()["answer"] == _given_by(record), "not the best trial"
        assert job.table()["k"].dropna().is_unique, "two trials had the same parameters"
    if kind == "notebook":
        for path in HOME.glob(f"jobs/{job.id}/tasks/0/files/*.ipynb"):
            nbformat.validate(nbformat.read(path, 4))
    if KINDS[kind][2] == ENDLESS:
        _check_kept_work(record)


def _given_by(parent):
    """A sweep gives every task's answer, and a search that of its best trial."""
    done = [_answer(parent, task) for task in (0, 1) if parent.job[task].state == "completed"]
    return done if parent.kind == "sweep" else min(done)


def is_of_one_moment(n, data, total, step):
    return data == [*range(n), *range(1, step + 1)] and total == step * (step + 1) // 2


def _check_kept_work(record):
    """A job that was struck may have kept nothing, but what it has kept is whole."""
    for name in ("data", "total", "step"):
        shell.user_ns.pop(name, None)
    try:
        record.job.pull(force=True)
    except gpulab.JobError:
        assert record.hit, "it has kept nothing"
        return
    if not record.hit or "step" in shell.user_ns:  # or it was stopped before its loop
        kept = shell.user_ns.get("data", record.data), shell.user_ns["total"], shell.user_ns["step"]
        assert is_of_one_moment(record.n, *kept), kept


def runs_agree(records):
    """With the jobs, and with a process that has no index."""
    table = gpulab.runs()
    for record in records:
        for task in _tasks(record):
            job = record.job[task] if record.kind in SWEEPS else record.job
            row = table.loc[job.id].dropna()
            wanted = {"state": job.state.value, "answer": None}
            has_reported = record.kind != "command" and record.evidence(f"began-{task}")
            if has_reported and row.get("loss.last") not in (record.n, record.n + 1):
                yield f"{record}: its curve is lost"
            if record.kind != "command" and job.state == "completed":
                wanted |= {"answer": _answer(record, task), "loss.last": record.n, "n": record.n}
            if record.parent and record.parent.kind in SWEEPS and job.state != "completed":
                del wanted["answer"]  # the parent's may be among its inputs
            if (found := {name: row.get(name) for name in wanted}) != wanted:
                yield f"{record}: runs() has {found}, not {wanted}"
    (HOME / "cache/runs.json").unlink(missing_ok=True)
    anew = subprocess.check_output([sys.executable, "-c", ALL_RUNS], text=True, timeout=600)
    for line in set(anew.splitlines()) ^ set(table.to_csv().splitlines()):
        yield f"runs() differs without its index: {line}"


def all_is_told():
    owing = _once_empty(lambda: [path.name for path in HOME.glob("notify/*")], 400)
    yield from (f"{job_id} still owes a notification" for job_id in owing)


def maybe_keep(record, models):
    is_cell = record.kind in ("cell", "gpu", "ranks", "warm", "search")
    if is_cell and record.job.state == "completed" and dice.random() < 0.2:
        models[record.job.keep("soak", "data")] = [*range(record.n), record.n]


def collect():
    Home(HOME).collect()


def only_models_outlive_the_jobs(models):
    for job in gpulab.list_jobs():
        job.delete()
    for draft in HOME.glob("blobs/.*.draft"):  # a killed writer's, which is spared for a day
        os.utime(draft, (0, 0))
    collect()
    for path in [*HOME.glob("jobs/**/*"), *HOME.glob("blobs/*")]:
        # NFS renames a deleted file while we have it open, as we do the last live workers' log.
        if path.is_file() and not path.name.startswith(".nfs"):
            yield f"left behind: {path}"
    for label, data in models.items():
        if gpulab.load(label) != data:
            yield f"model {label} is not what was kept"
