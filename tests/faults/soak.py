"""Submits mixed jobs while killing at random, then checks each against what really happened.

`python soak.py COUNT`, as a user of the test cluster. test_faults_processes.py runs it.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from IPython import InteractiveShell

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.jobs.job import unwrap

AT_ONCE = 10
# Each run leaves its own evidence, outside the job folder.
BEGIN = 'note = lambda word: open(f"{word}-{n}-{os.environ.get(\'RANK\', 0)}-{os.environ[\'GPULAB_TASK\']}", "a").write("x")\n'
BEGIN += "note('began'); time.sleep(pause)\n"
WORK = "data.append(n); answer = sum(data) * 3 + int(os.environ['GPULAB_TASK']); note('did')"
KINDS = {
    "cell": ("", WORK),
    "gpu": ("--gpus 1", WORK),
    "ranks": ("--nodes 2", WORK),
    "sweep": ("--sweep k=0,1", WORK),
    "after": ("--after parent", WORK),
    "raises": ("", "1 / 0"),
    "crashes": ("", "os.abort()"),
}
dice, shell = random.Random(0), InteractiveShell.instance()


def submit(n, earlier):
    kind, backend = dice.choice([*KINDS, "cell", "command"]), dice.choice(["slurm", "local"])
    parent = earlier[-1] if earlier and earlier[-1]["kind"] == "command" else None
    if kind == "after" and not (parent and not parent["job"].state.is_final):
        kind = "cell"
    backend = parent["backend"] if kind == "after" else backend
    pause = dice.random() * 2
    shell.user_ns.update(
        n=n, pause=pause, data=list(range(n)), parent=parent and parent["job"], job=None
    )
    if kind == "command":
        script = f"printf x >>began-{n}-0-0; sleep {pause}; printf x >>did-{n}-0-0; echo {n}"
        shell.run_line_magic("submit", f"--backend {backend} --as job -- sh -c '{script}'")
    else:
        options, cell = KINDS[kind]
        shell.run_cell_magic("submit", f"--backend {backend} --as job {options}", BEGIN + cell)
    record = {"n": n, "kind": kind, "backend": backend, "job": shell.user_ns["job"], "hit": set()}
    return record | {"parent": parent if kind == "after" else None}


def strike(record):
    job, how = record["job"], dice.choice(["kill", "kill", "kill", "cancel", "scancel"])
    if how == "cancel":
        job.cancel()
    elif how == "scancel" and record["backend"] == "slurm":
        subprocess.run(["scancel", "--quiet", *unwrap(job).folder.scheduler_ids], timeout=60)
    elif victims := processes(job.id):
        how = "kill"
        with suppress(psutil.Error):
            dice.choice(victims).kill()
    else:
        return
    record["hit"].add(how)


def processes(word):
    mine = [
        p for p in psutil.process_iter(["cmdline", "uids"]) if p.info["uids"].real == os.getuid()
    ]
    folder = f"{os.environ['GPULAB_HOME']}/jobs/{word}"
    return [p for p in mine if folder in " ".join(p.info["cmdline"] or ())]


def check(record):
    n, kind, job, hit = (record[key] for key in ("n", "kind", "job", "hit"))
    state = gpulab.get_job(job.id).state
    began, did = (list(Path().glob(f"{word}-{n}-*")) for word in ("began", "did"))
    assert all(path.read_text() == "x" for path in began + did), "it ran twice"
    allowed = {"failed" if kind in ("raises", "crashes") else "completed"}
    allowed |= {"failed"} if "kill" in hit else set()
    allowed |= {"cancelled"} if hit - {"kill"} else set()
    if record["parent"] and record["parent"]["job"].state != "completed":
        allowed = {"cancelled"} | allowed & {"failed"}
    assert state in allowed, f"{state}, not one of {allowed}: {unwrap(job).status().message}"
    if state == "completed":
        assert len(did) == (2 if kind in ("ranks", "sweep") else 1), "it had not done its work"
    for task in range(2 if kind == "sweep" else 1):
        if job[task].state != "completed":
            continue
        if kind == "command":
            assert job.logs() == f"{n}\n"
        else:
            result = job[task].result()
            assert result["answer"] == n * (n + 1) // 2 * 3 + task and result["data"] == [
                *range(n),
                n,
            ]
    return state.value


def main(count):
    shell.run_cell("%load_ext jupyter_gpu_lab\nimport os, time")
    records, live = [], []
    while len(records) < count or live:
        live = [record for record in live if not record["job"].state.is_final]
        if len(records) < count and len(live) < AT_ONCE:
            with suppress(gpulab.JobError):  # its parent has just failed
                records.append(submit(len(records), records))
                live.append(records[-1])
                if dice.random() < 0.4:
                    strike(dice.choice(live))
        else:
            time.sleep(0.1)
    deadline = time.monotonic() + 30
    while processes("") and time.monotonic() < deadline:
        time.sleep(0.5)
    states, faults = Counter(), []
    for record in records:
        try:
            states[check(record)] += 1
        except (AssertionError, gpulab.GpulabError) as error:
            faults.append(f"{record}: {error}")
    faults += [f"still running: {each.info['cmdline']}" for each in processes("")]
    struck = sum(bool(record["hit"]) for record in records)
    print(json.dumps({"states": states, "struck": struck, "faults": faults}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
