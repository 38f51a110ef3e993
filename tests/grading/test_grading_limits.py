"""A submission that passes a limit, and marks that the container could have cost."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest
from conftest import missing
from nbformat.v4 import new_code_cell, new_notebook, new_output
from support.grading import SQUARE, class_in
from support.harness import CLUSTER_CONF, REPO

from jupyter_gpu_lab.containers.scratch import scratch_folder

WAIT = "\n__import__('time').sleep(600)"
FORKS = "import subprocess\nheld = [subprocess.Popen(['sleep', '600']) for _ in range(530)]"
DISK = "import os\nfor n in 'ab': os.posix_fallocate(os.open(n, os.O_CREAT | 1), 0, 11 * 2**30)"
SHARED = "with open('/dev/shm/x', 'wb') as f:\n    for _ in range(90): f.write(bytes(2**24))"
HOLDS = """\
import sys
from jupyter_gpu_lab.containers.scratch import scratch_folder
with scratch_folder(sys.argv[1]) as folder:
    (folder / "shut").mkdir(); (folder / "shut/file").touch(); (folder / "shut").chmod(0)
    print(folder, flush=True); input()"""


def test_the_next_job_removes_a_killed_jobs_folder_and_no_other(tmp_path):
    (tmp_path / "kept").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDS, tmp_path], **pipes) as job:
        theirs = job.stdout.readline().strip()
        os.symlink(tmp_path / "kept", theirs + "link")
        with scratch_folder(str(tmp_path)):
            assert os.path.exists(theirs)
        job.send_signal(signal.SIGKILL)
    with scratch_folder(str(tmp_path)):
        assert not os.path.exists(theirs)
    assert sorted(os.listdir(tmp_path)) == [os.path.basename(theirs) + "link", "kept"]


def test_marks_that_the_container_may_have_cost_are_named():
    pytest.importorskip("nbgrader")
    from jupyter_gpu_lab.grading import causes

    def notes(*outputs):
        marks = {"nbgrader": {"grade": True, "solution": False, "points": 1}}
        cell = new_code_cell(outputs=causes.without_our_warnings(outputs), metadata=marks)
        return " ".join(causes.notes_on(new_notebook(cells=[cell]), "p1"))

    def warned(text):
        return new_output("stream", name="stderr", text=text)

    def raised(name, text):
        return new_output("error", ename=name, evalue=text, traceback=[])

    workers = "/t/dataloader.py:4: UserWarning: This DataLoader will create 2 worker\n  self.c()\n"
    fonts = "Matplotlib is building the font cache; this may take a moment.\n"
    assert notes(warned(workers), warned(fonts)) == ""
    assert notes(warned(f"{fonts}a.py:1: FutureWarning: old\n")).endswith("to stderr: 'old'.")
    assert notes(warned("first"), raised("AssertionError", "")) == ""
    assert "network" in notes(raised("URLError", "[Errno -3] Temporary failure in name resolution"))
    assert "--data" in notes(raised("FileNotFoundError", "No such file: '/datasets/a'"))
    assert notes(raised("FileNotFoundError", "No such file: 'mine.csv'")) == ""


@pytest.mark.slow
@pytest.mark.long
def test_a_limit_costs_only_the_rest_of_that_notebook(slurm):
    if shutil.disk_usage(tempfile.gettempdir()).free < 30 * 2**30:
        missing("needs 30 GiB of free disk")
    course = class_in(slurm)
    course.add_second_notebook()
    shuts = f"{SQUARE}\nimport os; os.chmod('.', 0)"
    work = {"forks": FORKS + WAIT, "disk": DISK + WAIT, "shared": SHARED + WAIT, "a, b": shuts}
    for student, square in work.items():
        course.submit_both(student, square=square)
    course.grade("--student", "A, B")
    said = course.grade("--mem", "1300M")
    assert course.scores() == dict.fromkeys(work, 4), said
    assert "Nobody passed test_square of p1.ipynb." in said
    notes = {student: row["notes"] for student, row in course.rows().items()}
    assert notes["forks"] == "Cell 3 of p1.ipynb started over 512 processes."
    assert notes["disk"] == "Cell 3 of p1.ipynb wrote over 20 GiB of files."
    assert notes["shared"] == "Cell 3 of p1.ipynb used over 1.3 GiB of memory."
    assert not slurm.processes()


@pytest.mark.slow
@pytest.mark.long
def test_with_cgroups_and_nfs():
    if os.geteuid() or not CLUSTER_CONF.exists() or platform.machine() != "x86_64":
        missing("needs root and the test cluster's packages, on amd64")
    inner = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/grading/with_cgroups.py"]
    argv = [REPO / "tools/nfs-cluster", "3", sys.executable, *inner]
    done = subprocess.run(argv, cwd=REPO, capture_output=True, text=True, timeout=1600)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
