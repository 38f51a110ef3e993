"""An instructor's whole round, from a server that itself runs in the course's image."""

from contextlib import closing

import pytest
from conftest import missing
from support.grading import Class
from support.harness import CLUSTER_USER, Workspace
from support.hub import IMAGE, Hub, lacking

pytestmark = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.long]

PROFILE = {"name": "cpu", "image": "bare", "cpus": 1, "memory": "2G", "time": "20m"}
RUN = """\
import subprocess, sys
done = subprocess.run([sys.executable, "-m", *{words!r}], cwd={cwd!r}, capture_output=True, text=True)
assert done.returncode == 0, done.stdout + done.stderr"""


def test_grading_from_a_server_in_a_container(cluster_is_up):
    if why := lacking():
        missing(why)
    with closing(Hub({"GpuLabSpawner.profiles": [PROFILE]})) as hub:
        (root := hub.home(CLUSTER_USER) / "teaching").mkdir()
        course = Class(Workspace(root, "slurm", CLUSTER_USER))
        course.file.write_text(course.file.read_text().replace(str(IMAGE), "bare"))
        course.submit("ada")
        course.write("exchange/.keep", "")
        hub.start().spawn(CLUSTER_USER)
        grade = ["jupyter_gpu_lab.cli", *map(str, course.words())]
        release = ["nbgrader", "release_feedback", "ps1", "--course=dl"]
        with hub.kernel(CLUSTER_USER) as kernel:
            for words in (grade, [*release, f"--Exchange.root={course.root}/exchange"]):
                kernel.ok(RUN.format(words=words, cwd=str(course.root)))
        assert course.scores() == {"ada": 3}
        assert list(course.root.glob("exchange/dl/feedback/*.html"))
