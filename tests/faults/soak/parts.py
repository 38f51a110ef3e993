"""What the soak's modules share."""

import os
import random
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from IPython import InteractiveShell

import jupyter_gpu_lab as gpulab

HOME = Path(os.environ["GPULAB_HOME"])
BACKENDS = ["slurm", "local"]
dice, shell = random.Random(), InteractiveShell.instance()


@dataclass(eq=False)
class Record:
    """A job, and what was done to it."""

    n: int
    kind: str
    backend: str
    job: gpulab.Job
    data: list  # the notebook's own object, which a pull changes
    notifies: bool
    parent: "Record | None"
    allocation: gpulab.Job | None
    hit: set = field(default_factory=set)  # "kill", "cancel" or "scancel"
    is_stopped: bool = False
    faults: list = field(default_factory=list)  # those seen while it ran

    @property
    def name(self):
        return f"soak-{self.n}"

    def evidence(self, word):
        """The files that its runs have left outside the job folder."""
        return list(Path("evidence", str(self.n)).glob(f"{word}-*"))

    def __str__(self):
        return f"{self.n}, {self.job.id} ({self.kind}, {self.backend}, hit by {sorted(self.hit)})"


def processes(job_id=""):
    """Those of one job, or of all. A notebook's kernel has the folder only in its environment."""
    folder, found = f"{HOME}/jobs/{job_id}", []
    for process in psutil.process_iter(["uids"]):
        if process.info["uids"].real == os.getuid():
            with suppress(psutil.Error):
                words = [*process.cmdline(), process.environ().get("GPULAB_CHECKPOINTS", "")]
                found += [process] * (folder in " ".join(words))
    return found


def kill_one(victims):
    with suppress(psutil.Error):
        dice.choice(victims).kill()
