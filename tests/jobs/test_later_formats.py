"""What users stored with job formats 2 to 5, and with the files that came with those, still opens.

`home-5` is a GPULAB_HOME as one notebook left it, without its cache and its live workers' secret.
Each job is named for what it holds, and its cell is in its `job.json`.
"""

import json
import shutil
import sys

import nbformat
import pytest
from playwright.sync_api import expect
from support.harness import REPO, RESET
from support.inspecting import debug
from support.lab import Notebook, Server
from support.stored import give_our_paths

from jupyter_gpu_lab.notifications.outbox import Outbox
from jupyter_gpu_lab.spawner.state import read_state
from jupyter_gpu_lab.store.folder import JobFolder
from jupyter_gpu_lab.store.records import Site

FIXTURES = REPO / "tests/fixtures"
FOLDERS = {each.spec.name: each for each in map(JobFolder, FIXTURES.glob("home-5/jobs/*"))}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stored(shared_local):
    shutil.copytree(FIXTURES / "home-5", shared_local.home)
    (shared_local.home / "tidied").touch()  # or a rerun would have the others packed, as old
    shared_local.environment["JPY_SESSION_NAME"] = "/tmp/example/work/train.ipynb"
    return shared_local


@pytest.fixture
def kernel(stored, torch_kernel):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("they were stored by Python 3.11")
    torch_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    for name in filter(str.isidentifier, FOLDERS):
        torch_kernel.ok(f"{name} = gpulab.get_job({FOLDERS[name].id!r})")
    return torch_kernel


def test_the_requests_and_how_they_ended(stored):
    states = {job["id"]: job["state"] for job in stored.jobs()}
    assert {name: (f.read("job")["format"], states[f.id]) for name, f in FOLDERS.items()} == {
        **dict.fromkeys(["packed", "patches", "card", "ranks"], (1, "completed")),
        "train: live workers": (1, "completed"),
        "train: allocation": (1, "cancelled"),
        "kept": (1, "timeout"),
        "frames": (1, "failed"),
        "site": (2, "completed"),
        "everywhere": (3, "completed"),
        "alerts": (4, "completed"),
        "search": (5, "completed"),
    }
    assert FOLDERS["site"].spec.site == Site(srun=["--cpu-bind=none"], rendezvous_host="{host}")
    alerts, outbox = FOLDERS["alerts"].spec, Outbox(FOLDERS["alerts"])
    assert (alerts.stop_idle, alerts.notify, len(outbox.urls()), outbox.unsent()) == (
        1800,
        1,
        1,
        [],
    )
    assert outbox.message("end")["title"] == 'Job "alerts" completed'


def test_the_results_of_each_format(kernel):
    results = "[dict(job.result()) for job in (site, alerts)]"
    assert kernel.value(results) == [{"answer": 42}, {"answer": "told"}]
    assert kernel.value("everywhere.result()['total']") == 26
    widths = [FOLDERS["search"].parameters(task)["width"] for task in range(2)]
    assert kernel.value("[trial.result()['loss'] for trial in search]") == [10 * n for n in widths]
    kernel.ok("search.pull()")
    assert kernel.value("loss") == 10 * min(widths)


def test_a_rerun_runs_the_stored_everywhere_cell(stored, kernel):
    give_our_paths(JobFolder(stored.home / "jobs" / FOLDERS["everywhere"].id), stored)
    kernel.ok("again = gpulab.get_job(everywhere.id).rerun(); again.wait()")
    assert kernel.value("again.result()['total']") == 26


def test_a_packed_sweep(kernel):
    assert FOLDERS["packed"].pack.path.exists()
    assert not list(FOLDERS["packed"].path.glob("tasks/*/*/result.json"))
    assert kernel.value("[task.result()['total'] for task in packed]") == [11, 12, 13, 14, 15]
    kernel.ok("packed[3].pull()")
    assert kernel.value("(base, packed[3].logs())") == ([10, 4], "task 4\n")


def test_packed_patches(kernel):
    kernel.ok("patches.pull()")
    assert kernel.value("rows") == [
        {"n": n, "items": [n, str(n)], "half": n / 2} for n in range(60)
    ]
    assert kernel.value("all(row['items'] is items for row, items in zip(rows, lists))")
    assert kernel.value("(seen, box.size)") == ({0, 1}, 2)


def test_what_was_kept_before_a_time_limit(kernel):
    kernel.ok("kept.pull()")
    assert kernel.value("(history, epoch)") == ([0, 1], 1)
    assert "time.sleep(0.1)" in kernel.ok("%jobs stack kept").said


def test_several_ranks_results(kernel):
    kernel.ok("ranks.pull()")
    assert kernel.value("(type(weights).__name__, rank)") == ("Tensor", 0)
    assert kernel.value("weights.tolist()") == [0, 2, 4, 6, 8, 10]
    assert kernel.value("ranks.result(rank=1)['rank']") == 1
    assert "rank 1\n" in kernel.value("ranks.logs(rank=1)")


def test_a_failures_frames(kernel):
    shown = debug(kernel, "%jobs debug frames", "p half, by", "up", "p before * 2")
    assert "return sum(half) / by" in shown and "([1.0, 2.0], 0)" in shown and "'setset'" in shown


def test_what_live_workers_stored(kernel):
    kernel.ok("%alloc pull made counts")
    assert kernel.value("made") == [{"steps": 2}, "in the workers"]
    assert kernel.value("made[0] is counts")


def test_a_card_with_its_outputs_after_it(stored, page):
    (cell,) = json.loads((FIXTURES / "card-1-with-outputs.ipynb").read_text())["cells"]
    notebook = Notebook(page, Server(stored), nbformat.from_dict(cell))
    expect(notebook.card(0).get_by_role("button", name="Load results")).to_be_visible()
    expect(notebook.card(0).locator(".gpulab-curves")).to_contain_text("loss")
    for text in ("trained", "a figure"):
        expect(notebook.card(0).get_by_text(text, exact=True)).to_be_visible()
        shown = notebook.cell(0).locator(".jp-OutputArea").first.get_by_text(text, exact=True)
        expect(shown.filter(visible=True)).to_have_count(1)


def test_a_templates_later_keys(local):
    shutil.copytree(FIXTURES / "models-1", local.home / "models")
    template = FIXTURES / "template-1-more-keys.toml"
    done = local.gpulab("submit", "--wait", "--template", template, "--set", f"code={template}")
    assert done.stdout == f"resnet18 digits {template.name} table@1\n", done.stderr


def test_a_busy_servers_state():
    job = read_state(json.loads((FIXTURES / "server-state-1-busy.json").read_text()))
    assert (job.id, job.host, job.port, job.busy) == ("4242", "node1", 40247, True)
