"""A search that loses a trial and its kernel, for any cluster."""

import os

from jupyter_gpu_lab.schedulers.slurm.queue import names_by_task
from jupyter_gpu_lab.store.folder import JobFolder
from support.harness import eventually

CELL = """
import math, os, time
from jupyter_gpu_lab import report
task = os.environ["GPULAB_TASK"]
with open(f"ran-{task}", "x") as file:
    file.write(repr((lr, opt, depth)))
if task == "5":
    open("doomed", "w").close()
    time.sleep(3000)
floor = abs(math.log10(lr) + 3) + (opt == "sgd") + abs(depth - 3) / 4
for epoch in range(10):
    report(step=epoch, loss=floor + 1 / (epoch + 1))
"""
SPACE = "--search lr=1e-5:1e-1:log --search opt=adam,sgd --search depth=1:6 --minimize loss"


def search_with_a_killed_trial(place, count, options="", seconds=300):
    """Returns its rows. Until it has ended, nothing looks at the job."""
    kernel = place.kernel()
    kernel.ok(f"%%submit --as run {SPACE} --trials {count} --max-parallel 4 {options}{CELL}")
    job = kernel.value("run.id")
    kernel.kill()
    eventually(lambda: "doomed" in os.listdir(place.cwd), seconds)
    folder = JobFolder(place.home / "jobs" / job)
    place.ok("scancel", "--signal=KILL", "--full", names_by_task(folder)[5])
    others = [folder.task(task) for task in range(count) if task != 5]
    eventually(lambda: all(task.has_ended() for task in reversed(others)), seconds)

    kernel = place.kernel()
    assert kernel.value(f"(run := gpulab.get_job({job!r})).wait(200).value") == "completed"
    rows = kernel.value("run.table().fillna(-1).to_dict('records')")
    points = [repr((row["lr"], row["opt"], row["depth"])) for row in rows]
    assert points == [(place.cwd / f"ran-{task}").read_text() for task in range(count)]
    assert len(set(points)) == count
    assert rows[5]["state"] not in ("completed", "pruned") and rows[5]["loss"] == -1
    for row in rows[:5] + rows[6:]:
        last = row["pruned_at"] if row["state"] == "pruned" else 9
        assert row["loss"] == row["floor"] + 1 / (last + 1) and row["epoch"] == last
    assert _most_at_once([task.latest() for task in others]) <= 4
    best = min((row for row in rows if row["state"] == "completed"), key=lambda row: row["loss"])
    kernel.ok("run.pull()")
    assert kernel.value("(lr, floor)") == (best["lr"], best["floor"])
    kernel.kill()
    return rows


def _most_at_once(attempts):
    spans = [(attempt.start()["time"], attempt.end().time) for attempt in attempts]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)
