"""What users stored with format 1 still opens. The hub's own formats are tested with the hub."""

import json
import shutil
import sys

import nbformat
import pytest
from playwright.sync_api import expect
from support.harness import REPO
from support.lab import Notebook, Server
from support.stored import give_our_paths

from jupyter_gpu_lab.store.folder import JobFolder

FIXTURES = REPO / "tests/fixtures"
NOTEBOOK = json.loads((FIXTURES / "card-1.ipynb").read_text())
JOB = NOTEBOOK["cells"][-1]["outputs"][0]["metadata"]["gpulab"]["job"]

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(local):
    shutil.copytree(FIXTURES / "home-1", local.home)
    return local


def assert_has_the_results(kernel):
    assert kernel.value("(box.items, box.size(), mode.name, scaled(2))") == ([1, 2], 2, "FAST", 6)
    assert kernel.value("(weights.tolist(), tail.tolist())") == ([1, 2, 3], [2, 3])
    assert kernel.value("(layer.weight.tolist(), frame.a.tolist())") == ([[2, 2]], [1, 5])


def test_a_job_folder(stored):
    assert [(job["id"], job["state"]) for job in stored.jobs()] == [(JOB, "completed")]
    assert stored.gpulab("logs", JOB).stdout == "trained\n"
    kernel = stored.kernel()
    if sys.version_info[:2] != (3, 11):
        assert "stored by Python 3.11" in kernel.refused(f"%jobs pull {JOB}")
        return
    kernel.ok(f"%jobs pull {JOB}")
    assert_has_the_results(kernel)


def move_here(workspace):
    """The stored job, and its script, with this machine's paths."""
    shutil.copytree(FIXTURES / "home-1-rerun", workspace.home)
    (folder,) = map(JobFolder, workspace.folders())
    give_our_paths(folder, workspace)
    script = (folder.path / "script.sh").read_text().replace("/usr/bin/python3", sys.executable)
    return folder, script.replace("/tmp/example/home", str(workspace.home))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it was stored by Python 3.11")
def test_a_job_is_pulled_and_rerun_and_runs_from_its_old_script(local):
    folder, script = move_here(local)
    kernel = local.kernel()
    kernel.ok(f"old = gpulab.get_job({folder.id!r}); old.pull()")
    assert_has_the_results(kernel)
    printed = kernel.value("old.logs()")
    assert printed.startswith("['a', 'b'] True 0.3333 ")

    kernel.ok("del box, weights, layer, frame, mode, tail, scaled")
    kernel.ok("again = old.rerun(); again.wait(); again.pull(force=True)")
    assert kernel.value("again.logs()") == printed
    assert_has_the_results(kernel)

    shutil.rmtree(folder.path / "tasks")  # as it was while it waited in the queue
    assert local.command("bash", local.write("script.sh", script)).returncode == 0
    assert local.gpulab("logs", folder.id).stdout == printed


def test_a_template(local):
    done = local.gpulab("submit", "--wait", "--template", FIXTURES / "template-1.toml", FIXTURES)
    assert done.stdout == f"{FIXTURES} a b 2 0.5 true fast x y z\n", done.stderr


def test_a_card(stored, page):
    notebook = Notebook(page, Server(stored), *map(nbformat.from_dict, NOTEBOOK["cells"]))
    card = notebook.card(len(NOTEBOOK["cells"]) - 1)
    expect(card).to_contain_text("Completed")
    expect(card).to_contain_text("trained")
    expect(card.get_by_role("button", name="Load results")).to_be_visible()
