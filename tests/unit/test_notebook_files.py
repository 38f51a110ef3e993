"""What is said of a notebook and its parameters before the queue."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from support.harness import REPO
from support.notebooks import notebook_text, tagged

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs.options.parser import parse_words
from jupyter_gpu_lab.jobs.reports.summary import summary
from jupyter_gpu_lab.jobs.stored import find_job
from jupyter_gpu_lab.jobs.submission import submit_work
from jupyter_gpu_lab.jobs.submission.work import command_work
from jupyter_gpu_lab.runner.notebook.document import ExecutedCopy

DEFAULTS = (
    "lr: float = 0.1\nn, tag = 3, 'a'\non = True\nsizes = (1, 2)\ncfg = dict(depth=2)\nlate = None"
)
GOOD = notebook_text(tagged(DEFAULTS), "print(lr)")


def preview(text, *words):
    Path("n.ipynb").write_bytes(text if isinstance(text, bytes) else text.encode())
    return submit_work(command_work(parse_words(["--dry-run", "n.ipynb", *words]))).text


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ("lr=1e-3", "lr = 0.001"),
        ("lr= inf", "lr = inf"),
        ("n=007", "n = 7"),
        ("n='auto'", "n = 'auto'"),
        ("tag=1e3", "tag = '1e3'"),
        ("tag=x'); import os #", '''tag = "x'); import os #"'''),
        ("on=No", "on = False"),
        ("sizes=3,4", "sizes = '(3, 4)'"),
        ("sizes=5", "sizes = '(5,)'"),
        ("cfg.depth=4", "cfg.depth = 4"),
        ("late=adam", "late = 'adam'"),
        ("late=0.5", "late = 0.5"),
    ],
)
def test_a_value_is_read_as_its_default_is(home, setting, line):
    assert line in preview(GOOD, "--set", setting).splitlines()


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        (GOOD, "--set rl=1", "no parameter 'rl'.*assigns: lr, n, tag"),
        (GOOD, "--set LR=1", "Did you mean.*lr"),
        (GOOD, "--sweep cfg.deep=1,2", "no parameter 'cfg.deep'"),
        (GOOD, "--set lr=0,1", "takes a number"),
        (GOOD, "--set on=maybe", "takes true or false"),
        (GOOD, "--set lr=1 --sweep lr=1,2", "both set and swept"),
        (GOOD, "--sweep late=[object()]", "is a object"),
        (GOOD, "lr=1", "--set lr=1"),
        (GOOD, "--nproc-per-node 2", "one kernel"),
        (notebook_text("lr = 1"), "--set lr=2", "no cell tagged `parameters`"),
        (notebook_text("x = 1", "for x in:\n  pass"), "", "Code cell 2 .* `for x in:`"),
        (notebook_text("%%submit\nprint 'x'\npass"), "", "Code cell 1 of n.ipynb is not valid"),
        (notebook_text(nbformat.v4.new_markdown_cell("x")), "", "no code"),
        (
            notebook_text("1", kernelspec={"name": "no", "display_name": "", "language": "R"}),
            "",
            "needs the kernel 'no'",
        ),
        ("", "", "empty"),
        (GOOD[:99], "", "JSON breaks at line"),
        (f"<<<<<<< HEAD\n{GOOD}", "", "conflict markers"),
        ("[]", "", "not a valid notebook"),
        (GOOD.replace('"source"', '"sauce"'), "", "not a valid notebook"),
        (b"\x89PNG\xff\x00", "", "not a valid notebook"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_bad_input_is_named(home, text, words, said):
    with pytest.raises(OptionError, match=said):
        preview(text, *words.split())


def test_notebooks_as_people_have_them_are_read(home):
    old = json.loads(notebook_text(tagged("lr = 1"), "pip install torch", "!ls\n%time x = 1"))
    for cell in old["cells"]:
        del cell["id"]
    text = json.dumps(old | {"nbformat_minor": 2}, indent=1).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert "lr = 2" in preview(text.encode(encoding), "--set", "lr=2")


def test_a_value_that_would_not_arrive_is_remarked_on(home):
    text = notebook_text(tagged("lr = 1\nhalf = lr / 2"), "lr = 3", "%%submit -G 1\npass")
    said = preview(text, "--set", "lr=2")
    assert "half keeps what the default of lr gave it" in said
    assert "Code cell 2 assigns lr again" in said and "Code cell 3 asks for a GPU" in said


def test_a_stored_job_opens(home):
    shutil.copytree(REPO / "tests/fixtures/notebook-5", home)
    job, inner = find_job("j2vy00000001"), find_job("j2vy00000002")
    assert summary(job)["cell"] == "It ended in cell 3 of 3: %%submit"
    assert ExecutedCopy(job.folder, 0).document.cells[1].source == "# Parameters\nlr = 0.2"
    assert summary(inner)["message"] == "It ended with its notebook's job, j2vy00000001."
