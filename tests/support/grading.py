"""An instructor's nbgrader course, with one assignment whose marks are known."""

import csv
import importlib.util
import json
import subprocess
from contextlib import contextmanager

import nbformat
from conftest import missing
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from support.harness import BIN
from support.hub import APPTAINER, IMAGE

SOLUTION = "### BEGIN SOLUTION\n{}\n### END SOLUTION"
DOUBLE, SQUARE = "def double(x): return 2 * x", "def square(x): return x * x"
HIDDEN = """\
assert square(2) == 4
### BEGIN HIDDEN TESTS
assert square(int(open("number.txt").read())) == 49, "hidden-" + "test"
### END HIDDEN TESTS"""
CONFIG = """\
c = get_config()
c.LateSubmissionPlugin.penalty_method = "zero"
"""
ON_TIME, LATE = "2026-11-01 09:00:00.000000 UTC", "2026-11-03 09:00:00.000000 UTC"


def _cell(make, source, name, points=None, solution=False):
    marks = {"schema_version": 3, "grade_id": name, "solution": solution, "locked": not solution}
    marks |= {"grade": points is not None} | ({"points": points} if points else {})
    return make(source, metadata={"nbgrader": marks})


def _source():
    """1 point for `double`, 2 for `square`, and 4 for an essay."""
    cells = [
        _cell(new_code_cell, SOLUTION.format(DOUBLE), "double", solution=True),
        _cell(new_code_cell, "assert double(3) == 6", "test_double", 1),
        _cell(new_code_cell, SOLUTION.format(SQUARE), "square", solution=True),
        _cell(new_code_cell, HIDDEN, "test_square", 2),
        _cell(new_markdown_cell, "Because.", "essay", 4, solution=True),
    ]
    kernel = {"name": "python3", "language": "python", "display_name": "Python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def class_in(workspace):
    if not IMAGE.exists():
        missing("needs Apptainer and the test image: run `sudo tools/test-image`")
    if not importlib.util.find_spec("nbgrader"):
        missing("needs the extra `grading`")
    return Class(workspace)


class Class:
    def __init__(self, workspace, roster=("absent",)):
        self.workspace, self.root = workspace, workspace.cwd
        workspace.environment["PATH"] += f":{APPTAINER}/tools/bin"
        self.file = self.write(
            "courses/dl.toml",
            f'instructors = ["{workspace.user}"]\nroster = "roster.csv"\n'
            f'account = "research"\nimage = "{IMAGE}"\n',
        )
        self.write("courses/roster.csv", "\n".join(["username", *roster]))
        self.write("nbgrader_config.py", CONFIG)
        self.write("source/ps1/p1.ipynb", nbformat.writes(_source()))
        self.write("source/ps1/number.txt", "7")
        workspace.ok(BIN / "nbgrader", "generate_assignment", "ps1")
        with self.gradebook() as book:
            book.update_or_create_assignment("ps1", duedate="2026-11-02 00:00:00")

    def write(self, name, text):
        path = self.workspace.write(name, text)
        self.workspace.hand_over(*(each for each in path.parents if self.root in each.parents))
        return path

    @contextmanager
    def gradebook(self):
        from nbgrader.api import Gradebook

        with Gradebook(f"sqlite:///{self.root}/gradebook.db") as book:
            yield book

    def submit(self, student, double=DOUBLE, square=SQUARE, essay=None, edit=None, at=ON_TIME):
        """As `nbgrader collect` leaves it. `edit` may change the cells."""
        notebook = nbformat.read(self.root / "release/ps1/p1.ipynb", 4)
        notebook.cells[0].source, notebook.cells[2].source = double, square
        notebook.cells[4].source = essay or notebook.cells[4].source
        if edit:
            edit(notebook.cells)
        self.write(f"submitted/{student}/ps1/timestamp.txt", at)
        self.write(f"submitted/{student}/ps1/submission_secret.txt", student.encode().hex())
        return self.write(f"submitted/{student}/ps1/p1.ipynb", json.dumps(notebook))

    def add_second_notebook(self):
        self.write("source/ps1/p2.ipynb", nbformat.writes(_source()))
        self.workspace.ok(BIN / "nbgrader", "generate_assignment", "ps1", "--force")

    def submit_both(self, student, **first):
        """The second notebook earns its 3 points."""
        self.write(f"submitted/{student}/ps1/p2.ipynb", self.submit(student).read_text())
        self.submit(student, **first)

    def words(self, *options):
        return ["course", "grade", self.file, "ps1", "--mem", "600M", *options]

    def grade(self, *options, status=0):
        done = self.workspace.gpulab(*self.words(*options), timeout=1500)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(self, *options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return self.workspace.start([BIN / "gpulab", *self.words(*options)], **pipes)

    def scores(self):
        """From the gradebook, after penalties."""
        with self.gradebook() as book:
            found = book.assignment_submissions("ps1")
            return {each.student.id: each.score - each.late_submission_penalty for each in found}

    def rows(self):
        with open(self.root / "ps1-grades.csv") as file:
            return {row["student_id"]: row for row in csv.DictReader(file)}

    def feedback(self, student):
        return (self.root / f"feedback/{student}/ps1/p1.html").read_text()

    def outputs(self, student, cell):
        notebook = nbformat.read(self.root / f"autograded/{student}/ps1/p1.ipynb", 4)
        return notebook.cells[cell].outputs
