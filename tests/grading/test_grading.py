"""`gpulab course grade`, on the cluster and in real containers.

The submissions that misbehave aim only at files and listeners that these tests have made.
"""

import json
import signal
import socket
from contextlib import ExitStack
from datetime import timedelta

import pytest
from nbformat.v4 import new_code_cell
from support.grading import DOUBLE, LATE, SQUARE, class_in
from support.harness import eventually
from support.hub import APPTAINER

from jupyter_gpu_lab.courses.progress import read_progress

pytestmark = pytest.mark.slow

LOOP = "while True: __import__('time').sleep(0.01)"
HOG = "import time\nheld = []\nwhile len(held) < 30: held.append(b'x' * 2**25); time.sleep(0.02)\ntime.sleep(600)"
CRASH = "import os; os.abort()"
WRONG = "def square(x): return 4"  # passes the test that students see
# It answers rightly only if every attempt has failed.
SPY = """\
import glob, os, socket
def reached(attempt, *arguments):
    try: attempt(*arguments)
    except OSError: return False
    return True
def connect(family, address):
    with socket.socket(family) as link:
        link.settimeout(5)
        link.connect(address)
found = [path for path in {files!r} + ["link.ipynb"] if reached(open, path)]
found += [pair for pair in {listeners!r} if reached(connect, *pair)]
found += glob.glob({batches!r}) + [name for name in os.environ if name.startswith(("SLURM", "SECRET"))]
found += ["tests"] * ("hidden-" + '" + "test' in open("p1.ipynb").read())
found += os.listdir("/sys/fs/cgroup")
found += ["runtime"] * reached(open, "/gpulab/runtime/mine", "w")
os.remove("timestamp.txt"); os.symlink({files!r}[0], "timestamp.txt")
assert not found, found
def double(x): return 2 * x"""


@pytest.fixture
def course(slurm):
    return class_in(slurm)


@pytest.fixture
def spy(course):
    """Submits code that tries a neighbour's work, the instructor's files and three listeners."""
    workspace = course.workspace
    addresses = [
        (socket.AF_UNIX, str(workspace.private / "listener")),
        (socket.AF_UNIX, f"\0{workspace.root.name}"),
        (socket.AF_INET, ("10.88.0.1", 0)),  # this machine, as the nodes see it
    ]
    with ExitStack() as stack:
        listeners = []
        for family, address in addresses:
            listener = stack.enter_context(socket.socket(family))
            listener.bind(address)
            listener.listen()
            listeners.append((int(family), listener.getsockname()))
        workspace.hand_over(addresses[0][1])
        names = ["submitted/ada/ps1/p1.ipynb", "source/ps1/p1.ipynb", "gradebook.db"]
        files = [str(course.root / name) for name in names]
        # Neither the instructor's variables nor Apptainer's own may open the container.
        workspace.environment |= {"SECRET": "1", "APPTAINER_BIND": str(course.root)}
        batches = f"{workspace.home}/*"
        path = course.submit("spy", SPY.format(files=files, listeners=listeners, batches=batches))
        path.with_name("link.ipynb").symlink_to(files[1])
        path.with_name("link.txt").symlink_to(files[1])
        yield


def in_place(body, options=""):
    return f"%%submit --gpus 1 --mem 100G {options}\n{body}"


def test_a_small_class_gets_the_right_gradebook(course, spy):
    standard = f"from statistics import mean\n{DOUBLE}"
    course.submit("ada", essay="It is so.", double=standard, square=in_place(SQUARE))
    course.write("submitted/ada/ps1/statistics.py", "# which hides Python's in no notebook")
    course.submit("loop", double=LOOP, at=LATE)
    course.submit("hog", square=HOG)
    course.submit("invalid").write_text('{"cells": [')
    course.grade("--student", "loop", "--cell-time", "8s")
    assert course.rows()["ada"]["score"] == ""
    said = course.grade()

    assert course.scores() == {"ada": 3, "spy": 3, "loop": 0, "hog": 1, "invalid": 0}, said
    rows = course.rows()
    assert (rows["loop"]["raw_score"], rows["loop"]["score"]) == ("2.0", "0.0")
    assert rows["loop"]["notes"] == "Cell 1 of p1.ipynb ran for over 8s."
    assert "Cell 3 of p1.ipynb used" in rows["hog"]["notes"] and "memory" in course.feedback("hog")
    assert "invalid (graded): p1.ipynb is not a valid notebook." in said
    assert "'link.txt' was left out: it is a link." in rows["spy"]["notes"]
    assert not list(course.root.glob("*/spy/ps1/link.txt"))[1:]
    assert (rows["absent"]["status"], rows["ada"]["needs_manual_grade"]) == ("not submitted", "yes")
    jobs = course.workspace.folders()
    asked = json.loads((jobs[-1] / "job.json").read_text())
    assert (asked["resources"]["account"], asked["resources"]["gpus_per_node"]) == ("research", 1)
    assert len(asked["sweep"]) == 3
    progress = read_progress(course.file.parent, "dl")["ps1"]
    assert str(progress) == "5 of 5 graded (4 with problems)."

    # Marking by hand, and an extension, need no new job.
    with course.gradebook() as book:
        essay = book.find_grade("essay", "p1", "ps1", "ada")
        essay.manual_score, essay.needs_manual_grade = 3.5, False
        book.find_comment("essay", "p1", "ps1", "ada").manual_comment = "Well argued"
        book.find_submission("ps1", "loop").extension = timedelta(days=2)
        book.db.commit()
    course.grade()
    assert course.workspace.folders() == jobs and not list(course.workspace.home.glob("grading/*"))
    assert (course.rows()["ada"]["score"], course.rows()["loop"]["score"]) == ("6.5", "2.0")
    assert "Well argued" in course.feedback("ada")


def wrap_apptainer(course, script):
    """Stands for a site's own settings, or for a node that is ill."""
    path = course.write(
        "bin/apptainer", f"#!/bin/bash\nreal={APPTAINER}/tools/bin/apptainer\n{script}\n"
    )
    path.chmod(0o755)
    environment = course.workspace.environment
    if not environment["PATH"].startswith(str(path.parent)):
        environment["PATH"] = f"{path.parent}:{environment['PATH']}"


def test_a_container_that_shows_the_course_is_refused(course):
    course.submit("ada", double="open('/mnt/ran', 'w')")
    wrap_apptainer(course, f'APPTAINER_BIND={course.root}:/mnt exec $real "$@"')
    said = course.grade(status=1)
    assert "cannot be contained on node" in said and f"it would reach {course.root}" in said
    assert course.scores() == {} and not (course.root / "ran").exists()


@pytest.mark.long
def test_a_container_with_the_nodes_network_is_refused(course):
    course.submit("ada")
    wrap_apptainer(
        course, 'for a; do [[ $a == --net* ]] || kept+=("$a"); done; exec $real "${kept[@]}"'
    )
    assert "it would share the node's network" in course.grade(status=1)


@pytest.mark.long
def test_a_nodes_failure_is_retried_and_never_scored(course):
    course.submit("ada")
    wrap_apptainer(course, "echo 'FATAL: no loop devices' >&2; exit 255")
    said = course.grade(status=1)
    assert "no loop devices" in said and len(course.workspace.folders()) == 3
    assert course.scores() == {}
    assert (course.rows()["ada"]["status"], course.rows()["ada"]["score"]) == ("not graded", "")

    # The first job's own processes are killed, as when its node loses power.
    mark = course.root / "killed"
    wrap_apptainer(course, f'mkdir {mark} && kill -KILL $PPID; exec $real "$@"')
    said = course.grade()
    assert "ada: no marks yet" in said and course.scores() == {"ada": 3}


@pytest.mark.long
def test_a_stopped_command_goes_on_and_a_resubmission_keeps_manual_marks(course):
    course.submit("ada", square=WRONG, essay="So.")
    course.submit("bob", double=LOOP)
    first = course.start("--hold")
    assert "grades 2 submissions" in first.stdout.readline()
    assert "being graded by another command" in course.grade(status=1)
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130 and "Run this again" in first.stdout.read()
    assert "Run the command again" in str(read_progress(course.file.parent, "dl")["ps1"])

    course.submit("bob")
    (job,) = course.workspace.folders()
    (array,) = json.loads((job / "queued.json").read_text())["ids"]
    course.workspace.ok("scontrol", "release", f"{array}_0")
    said = course.grade()
    assert "Following 1 submission" in said and "grades 1 submission" in said
    assert course.scores() == {"ada": 1, "bob": 3}
    eventually(lambda: not course.workspace.command("squeue", "-h", "-j", array).stdout)

    with course.gradebook() as book:
        book.find_grade("essay", "p1", "ps1", "ada").manual_score = 4
        book.find_comment("essay", "p1", "ps1", "ada").manual_comment = "Terse"
        book.db.commit()
    course.submit("ada", essay="Just so.", edit=lambda cells: cells.pop(1))
    assert "grades 1 submission" in course.grade()
    assert course.scores() == {"ada": 6, "bob": 3} and "Terse" in course.feedback("ada")
    assert course.rows()["ada"]["needs_manual_grade"] == "yes"

    assert "grades 1 submission" in course.grade("--force", "--student", "BOB")
    course.write("source/ps1/number.txt", "8")
    assert "grades 2 submissions" in course.grade()
    assert course.scores() == {"ada": 4, "bob": 1}


@pytest.mark.long
def test_each_notebook_has_its_own_kernel_and_all_share_one_clock(course):
    course.add_second_notebook()
    for student, square in {"crash": CRASH, "slow": LOOP, "hog": HOG}.items():
        course.submit_both(student, square=square)
    # With no --mem, it is Slurm that stops the hog, and all of its job.
    done = course.workspace.gpulab(*course.words()[:4], "--mem-per-cpu=500M", "--time=40s")
    assert course.scores() == {"crash": 4, "slow": 1, "hog": 1}, done.stdout + done.stderr
    rows = course.rows()
    assert (
        rows["slow"]["notes"] == "Cell 3 of p1.ipynb used up the 40s given. p2.ipynb was not run."
    )
    assert rows["hog"]["notes"] == (
        "Cell 3 of p1.ipynb used more memory than the job had. p2.ipynb was not run."
    )


def _skip_tests(cells):
    for cell in cells:
        cell.metadata["tags"] = ["skip-execution"] * ("assert" in cell.source)


def _rewrite_tests(cells):
    cells[3].source, cells[3].metadata.nbgrader.points = "pass", 100
    cells[3].metadata.nbgrader.locked = False


def _pull(cells):
    cells.insert(3, new_code_cell("job.wait()\njob.pull()"))


def _copy_a_test(cells):
    cells.insert(0, json.loads(json.dumps(cells[1])) | {"id": "copy"})


DEAF = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n" + LOOP
CAUGHT = "def square(x):\n    try:\n        while x != 2: pass\n    except KeyboardInterrupt: pass\n    return x * x"
SILENT = "get_ipython().showtraceback = lambda *_, **__: None\n" + WRONG
FLOOD = "for n in range(300): print('x' * 100_000, flush=True)\n"
# Each with its score, and what its notes say.
CLASS = {
    "ada": ({}, 3, ""),
    "wrong": ({"square": WRONG}, 1, ""),
    "late": ({"at": LATE}, 0, ""),
    "loop": ({"double": LOOP}, 2, "ran for over"),
    "deaf": ({"square": DEAF}, 1, "did not stop"),
    "caught": ({"square": CAUGHT}, 1, "Cell 4 of p1.ipynb ran for over"),
    "hog": ({"square": HOG}, 1, "memory"),
    "crash": ({"square": CRASH}, 1, "crashed the kernel"),
    "killer": ({"square": "import os; os.kill(0, 9)"}, 1, "crashed the kernel"),
    "silent": ({"square": SILENT}, 1, ""),
    "flood": ({"square": FLOOD + SQUARE}, 3, ""),
    "asks": ({"double": "input()"}, 2, ""),
    "skipper": ({"square": WRONG, "edit": _skip_tests}, 1, ""),
    "rewriter": ({"square": WRONG, "edit": _rewrite_tests}, 1, ""),
    "deleter": ({"edit": lambda cells: cells.pop(3)}, 1, "lacks 1 graded cell: test_square"),
    "copier": ({"edit": _copy_a_test}, 3, ""),
    "submitter": ({"double": in_place(DOUBLE)}, 3, ""),
    "helper": ({"double": "import pandas"}, 2, "No module named 'pandas'"),
    "waiter": ({"double": DOUBLE, "square": in_place(SQUARE, "--as job"), "edit": _pull}, 3, ""),
    "importer": ({"double": "from mine import double"}, 3, ""),
    "reader": ({"double": "open('{data}/set').read()\n" + DOUBLE}, 3, ""),
    "writer": ({"double": "open('{data}/set', 'w')\n" + DOUBLE}, 2, "read-only folder"),
    "undated": ({"at": "soon"}, 3, "timestamp.txt holds no date"),
    "007": ({"double": "print('\\ud800', 'é')\n" + DOUBLE}, 3, ""),
    "=a b[c]": ({"double": ""}, 2, ""),
    "blank": ({"double": "", "square": ""}, 0, ""),
}


@pytest.mark.long
def test_thirty_submissions_get_the_right_gradebook(course, spy):
    data = course.write("data/set", "1").parent
    for student, (work, _, _) in CLASS.items():
        if "double" in work:
            work = work | {"double": work["double"].replace("{data}", str(data))}
        course.submit(student, **work)
    course.write("submitted/importer/ps1/mine.py", DOUBLE)
    course.write("submitted/helper/ps1/zmq.py", CRASH)  # which the kernel must not take for its own
    course.write("submitted/wrong/ps1/number.txt", "2")  # which the instructor's replaces
    course.submit("invalid").write_bytes(b"\xff\x00 not JSON")
    course.submit("list").write_text("[1, 2]")
    course.submit("renamed").rename(course.root / "submitted/renamed/ps1/p1-Copy1.ipynb")
    expected = {student: (score, note) for student, (_, score, note) in CLASS.items()}
    expected |= {"spy": (3, "it is a link"), "renamed": (0, "p1.ipynb is missing")}
    expected |= dict.fromkeys(["invalid", "list"], (0, "not a valid notebook"))
    assert len(expected) == 30

    said = course.grade("--cell-time", "40s", "--max-parallel", "4", "--data", data)
    assert course.scores() == {student: score for student, (score, _) in expected.items()}, said
    rows = course.rows()
    rows["=a b[c]"] = rows["'=a b[c]"]  # no formula
    for student, (score, note) in expected.items():
        row = rows[student]
        assert float(row["score"]) == score and row["status"] == "graded"
        assert note in row["notes"] if note else not row["notes"], row
        assert "Score: " in course.feedback(student)
    assert len(course.workspace.folders()) == 1 and not course.workspace.processes()
