"""Runs inside tools/nfs-cluster, where Linux itself kills what uses too much memory."""

import os
import subprocess
import tempfile
from pathlib import Path

from support.grading import class_in
from support.harness import Workspace

HOG = "b'x' * 900_000_000"
WORKER = f"import subprocess\nsubprocess.run(['python3', '-c', {HOG!r}], check=True)"


def test_a_memory_kill_is_named_and_costs_only_that_notebook():
    subprocess.run(["modprobe", "fuse"], check=True, timeout=60)
    os.chmod("/dev/fuse", 0o666)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):  # udev's, which Apptainer needs
        os.symlink(f"/proc/self/fd/{number}", f"/dev/{name}")
    workspace = Workspace(Path(tempfile.mkdtemp(dir="/home/user")), "slurm", "user")
    del workspace.environment["SLURM_CONF"]
    workspace.start_quickly()
    course = class_in(workspace)
    course.add_second_notebook()
    course.submit_both("kernel", square=HOG)
    course.submit_both("worker", square=WORKER)
    # With no --mem, grading has no limit of its own to poll.
    done = workspace.gpulab(*course.words()[:4], "--mem-per-cpu=500M", timeout=1200)
    assert course.scores() == {"kernel": 4, "worker": 4}, done.stdout + done.stderr
    for student in course.scores():
        notes = course.rows()[student]["notes"]
        assert notes == "Cell 3 of p1.ipynb used more memory than the job had."
