"""A search on Slurm, from its card to the Runs tab and a served model."""

import pytest
from lab.test_lab_runs import Runs
from playwright.sync_api import expect
from support.harness import eventually
from support.lab import Notebook, Server, button

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.cluster]

LOAD = "%load_ext jupyter_gpu_lab\nimport os\nfrom jupyter_gpu_lab import report"
SEARCH = """%%submit --search lr=1e-5:1e-1:log --trials 7 --max-parallel 1 --maximize quality
level = [6, 5, 4, 3, 0, 9, 1][int(os.environ['GPULAB_TASK'])]
assert level != 1 or os.path.exists('mended')
def model(x): return level * x
for epoch in range(10):
    report(step=epoch, quality=level + epoch / 10, heat=epoch % 3)"""


def test_trials_are_compared_kept_served_and_rerun(slurm, page):
    server = Server(slurm)
    server.set_preferences(refreshSeconds=1, notifyWhenEnded=False)
    notebook = Notebook(page, server, LOAD, SEARCH, name="search.ipynb")
    notebook.run(0, 1)
    card = notebook.card(1)
    expect(button(card, "Rerun unfinished tasks")).to_be_visible(timeout=240_000)
    job = card.get_attribute("data-job")
    notebook.screenshot("lost-trial")

    notebook.command("gpulab:show-runs")
    runs = Runs(page)
    expect(runs.row(f"{job}_4")).to_contain_text("Pruned")
    expect(runs.row(f"{job}_6")).to_contain_text("Failed")
    runs.header("quality.best").click()
    runs.header("quality.best").click()
    expect(runs.rows.first).to_have_attribute("data-run", f"{job}_5")
    for task in (5, 4):
        runs.row(f"{job}_{task}").get_by_role("checkbox").click()
    assert runs.differences("Results")["quality.best"] == ["9.9", "0.2"]
    notebook.screenshot("trials")
    runs.row(f"{job}_4").get_by_role("checkbox").click()
    button(runs.selection, "Keep as model…").click()
    page.locator(".jp-Dialog").get_by_label("Name").fill("scaler")
    notebook.answer("Keep")
    expect(runs.selection).to_contain_text("scaler@1")
    notebook.screenshot("trial")

    notebook.command("docmanager:open", {"path": "search.ipynb"})
    slurm.write("mended", "")
    button(card, "Rerun unfinished tasks").click()
    again = notebook.card(1).nth(1)
    expect(again).to_contain_text("7 completed")
    expect(button(again, "Rerun unfinished tasks")).to_have_count(0)
    values = [run["values"] for run in server.api("runs")["runs"]]
    assert len({run["lr"] for run in values if run["task"] == 6}) == 1

    notebook.command("gpulab:new-job")
    form = page.locator(".gpulab-templates")
    button(form, "serve").click()
    form.get_by_label("job", exact=True).select_option(label="Model scaler@1")
    notebook.screenshot("serve")
    button(form, "Submit").click()
    served = eventually(lambda: server.api("jobs?state=active")["jobs"])[0]["id"]
    eventually(lambda: list(slurm.home.glob(f"jobs/{served}/tasks/0/0/endpoint.json")), 120)
