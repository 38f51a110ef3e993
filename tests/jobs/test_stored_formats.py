"""What users stored with format 1 still opens. The hub's own formats are tested with the hub."""

import json
import shutil
import sys
from importlib import import_module
from inspect import signature

import nbformat
import pytest
from playwright.sync_api import expect
from support.harness import REPO
from support.lab import Notebook, Server

from jupyter_gpu_lab.state.pickling.moved import present_name

FIXTURES = REPO / "tests/fixtures"
NOTEBOOK = json.loads((FIXTURES / "card-1.ipynb").read_text())
JOB = NOTEBOOK["cells"][-1]["outputs"][0]["metadata"]["gpulab"]["job"]

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(local):
    shutil.copytree(FIXTURES / "home-1", local.home)
    return local


def test_a_job_folder(stored):
    assert [(job["id"], job["state"]) for job in stored.jobs()] == [(JOB, "completed")]
    assert stored.gpulab("logs", JOB).stdout == "trained\n"
    kernel = stored.kernel()
    if sys.version_info[:2] != (3, 11):
        assert "stored by Python 3.11" in kernel.refused(f"%jobs pull {JOB}")
        return
    kernel.ok(f"%jobs pull {JOB}")
    assert kernel.value("(box.items, box.size(), mode.name, scaled(2))") == ([1, 2], 2, "FAST", 6)
    assert kernel.value("(weights.tolist(), tail.tolist())") == ([1, 2, 3], [2, 3])
    assert kernel.value("(layer.weight.tolist(), frame.a.tolist())") == ([[2, 2]], [1, 5])


def test_the_functions_that_pickles_name():
    rows = (FIXTURES / "loaders-1.txt").read_text().splitlines()[1:]
    assert len(rows) > 40
    for module, name, count in map(str.split, rows):
        module, name = present_name(f"jupyter_gpu_lab.state.{module}", name)
        function = getattr(import_module(module), name)
        signature(function).bind(*range(int(count)))


def test_a_template(local):
    done = local.gpulab("submit", "--wait", "--template", FIXTURES / "template-1.toml", FIXTURES)
    assert done.stdout == f"{FIXTURES} a b 2 0.5 true fast x y z\n", done.stderr


def test_a_card(stored, page):
    notebook = Notebook(page, Server(stored), *map(nbformat.from_dict, NOTEBOOK["cells"]))
    card = notebook.card(len(NOTEBOOK["cells"]) - 1)
    expect(card).to_contain_text("Completed")
    expect(card).to_contain_text("trained")
    expect(card.get_by_role("button", name="Load results")).to_be_visible()
