"""What is done to jobs while they run."""

import subprocess
from contextlib import suppress

from checks import is_of_one_moment
from parts import dice, kill_one, processes

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.jobs.job import unwrap


def strike(record, held):
    job, how = record.job, dice.choice(["kill", "kill", "kill", "cancel", "scancel"])
    if how == "cancel":
        job.cancel()
    elif record.allocation:
        held.strike()
        return
    elif how == "scancel" and record.backend == "slurm":
        subprocess.run(["scancel", "--quiet", *unwrap(job).folder.scheduler_ids], timeout=60)
    elif victims := processes(job.id):
        how = "kill"
        kill_one(victims)
    else:
        return
    record.hit.add(how)


def steer(record):
    """Once an endless job is in its loop, peeks at it and then interrupts it."""
    if not record.kind.startswith("interrupted") or record.is_stopped:
        return
    if len(record.evidence("looped")) < (2 if "ranks" in record.kind else 1):
        return
    try:
        seen = record.job.peek("data", "total", "step")
        if not is_of_one_moment(record.n, **seen):
            record.faults.append(f"a peek gave {seen}")
    except gpulab.GpulabError as error:
        record.faults += [f"a peek failed: {error}"] * (not record.hit)
    with suppress(gpulab.JobError):  # it has been struck, and has ended
        record.job.interrupt()
        record.is_stopped = True
