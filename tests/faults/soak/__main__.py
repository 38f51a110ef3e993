"""Submits mixed jobs while killing at random, then checks each against what really happened.

`python tests/faults/soak COUNT URL [SEED]`, as a user of a cluster. Notifications go to URL. Its
last line is a report, which `support.faults.soak` judges.
"""

import json
import logging
import sys
import time
from collections import Counter
from contextlib import suppress

import checks
from held import Held
from kinds import choose, submit
from parts import dice, shell
from strikes import steer, strike

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.server.notifier import Notifier

AT_ONCE = 10
JOBS_FOR_AN_ALLOCATION = 60


def run(count, url, held, models):
    records, going = [], []
    while len(records) < count or going:
        for record in [each for each in going if each.job.state.is_final]:
            going.remove(record)
            checks.maybe_keep(record, models)
        for record in going:
            steer(record)
        if len(records) == count or len(going) == AT_ONCE:
            time.sleep(0.2)
            continue
        with suppress(gpulab.JobError):  # its parent or its allocation has just failed
            records.append(submit(len(records), *choose(going), held, url))
            going.append(records[-1])
        if going and dice.random() < 0.4:
            strike(dice.choice(going), held)
        if dice.random() < 0.15:
            held.run_live_cell(len(records))
        if dice.random() < 0.05:
            held.strike()
        if dice.random() < 0.1:  # so the index holds entries of every age, and gc meets every stage
            gpulab.runs()
            checks.collect()
        if len(records) % JOBS_FOR_AN_ALLOCATION == 0:
            held.release()
    held.release()
    return records


def main(count, url, seed="0"):
    began, held, models = time.monotonic(), Held(), {}
    dice.seed(int(seed))
    shell.run_cell("%load_ext jupyter_gpu_lab\nimport itertools, os, time")
    Notifier(logging.getLogger("soak")).start()  # as the Jupyter server does
    records = run(int(count), url, held, models)
    faults = [*held.faults, *checks.nothing_is_held(), *checks.each_job(records)]
    faults += [*checks.runs_agree(records), *checks.all_is_told()]
    report = {
        "states": Counter(record.job.state.value for record in records),
        "kinds": Counter(record.kind for record in records),
        "struck": sum(bool(record.hit) for record in records),
        "allocations": held.counts,
        "models": len(models),
        "told": {each.name: each.job.state.value for each in records if each.notifies},
    }
    if not faults:  # or the jobs are left, to be looked at
        faults += checks.only_models_outlive_the_jobs(models)
    print(json.dumps(report | {"seconds": round(time.monotonic() - began), "faults": faults}))


if __name__ == "__main__":
    main(*sys.argv[1:])
