"""The Runs tab, the list of models, and their routes."""

import csv
import re

import pytest
from playwright.sync_api import expect
from support.harness import eventually
from support.lab import Notebook, Server, button

pytestmark = pytest.mark.slow

SETUP = """%load_ext jupyter_gpu_lab
from dataclasses import dataclass

@dataclass
class Config:
    rate: float
    steps: int = 10

class Line:
    slope = 0.0
    def __call__(self, x):
        return self.slope * x

def train(model, config):
    for _ in range(config.steps):
        model.slope -= config.rate * GRADIENT
    return {"loss": (model.slope - 3) ** 2}
"""
# The second notebook has a bug, which makes its runs learn more slowly.
GRADIENTS = {"right": "2 * (model.slope - 3)", "wrong": "(model.slope - 3)"}
CELL = "%%submit\nmodel = Line()\nscores = train(model, config)"
CURVE = """%%submit --sweep rate=0.5,0.9 --tag curves
from jupyter_gpu_lab import report
for step in range(30):
    report(step=step, error=rate**step)
seed, constructor = 2**63 + int(10 * rate), float("nan")
"""
NOTE = '=1+1, "<b>plain</b>"\nsecond line'


@pytest.fixture
def server(local):
    server = Server(local)
    server.set_preferences(refreshSeconds=1, notifyWhenEnded=False)
    return server


class Runs:
    def __init__(self, page):
        self.page = page
        self.tab = page.locator("#gpulab-runs-tab")
        self.grid = self.tab.get_by_role("grid")
        self.rows = self.grid.locator("[data-run]")
        self.count = self.tab.get_by_role("status").first
        self.filter = self.tab.get_by_label("Filter runs")
        self.selection = self.tab.get_by_role("region", name="Selected runs")

    def header(self, name):
        return self.grid.get_by_role("columnheader", name=name, exact=True)

    def row(self, run):
        return self.grid.locator(f'[data-run="{run}"]')

    def differences(self, group):
        expect(self.selection.get_by_label(group, exact=True)).to_be_visible()
        rows = self.selection.get_by_label(group, exact=True).locator("tr").all_inner_texts()
        return {name: values for name, *values in (row.split("\t") for row in rows[1:])}

    def export(self):
        with self.page.expect_download() as download:
            button(self.tab, "Export CSV").click()
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


def wait_for_runs(server, count):
    def states():
        return [run["values"]["state"] for run in server.api("runs")["runs"]]

    eventually(lambda: states() == ["completed"] * count, 300)


def submit_each(page, server, name, rates):
    """Edits the settings and runs the same cell again, as a person would."""
    notebook = Notebook(
        page, server, SETUP.replace("GRADIENT", GRADIENTS[name]), "", CELL, name=f"{name}.ipynb"
    )
    notebook.run(0)
    edit = "text => jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel.setSource(text)"
    for rate in rates:
        page.evaluate(edit, f"config = Config(rate={rate})")
        notebook.run(1, 2)
    notebook.save()
    return notebook


@pytest.mark.parametrize("each", [2, pytest.param(10, marks=pytest.mark.long)])
def test_the_best_run_is_found_compared_kept_and_loaded(server, page, each):
    rates = [0.2, 0.01, 0.05, 0.15, 0.02, 0.12, 0.08, 0.03, 0.1, 0.18][:each]
    submit_each(page, server, "right", rates)
    notebook = submit_each(page, server, "wrong", rates[::-1])
    wait_for_runs(server, 2 * each)
    _, worst, *_, best = (job["id"] for job in server.workspace.jobs())

    notebook.command("launcher:create")
    page.locator(".jp-LauncherCard", has_text="Runs").click()
    runs = Runs(page)
    expect(runs.count).to_have_text(f"{2 * each} of {2 * each} runs")
    expect(runs.header("config.rate")).to_be_visible()
    expect(runs.header("config.steps")).to_have_count(0)  # the same in all
    runs.header("scores.loss").click()
    expect(runs.rows.first).to_have_attribute("data-run", best)
    runs.rows.first.get_by_role("checkbox").click()
    runs.header("scores.loss").click()
    expect(runs.rows.first).to_have_attribute("data-run", worst)
    runs.rows.first.get_by_role("checkbox").click()

    assert runs.differences("Inputs") == {"config.rate": ["0.2", "0.01"]}
    losses = [float(text) for text in runs.differences("Results")["scores.loss"]]
    assert losses == pytest.approx([9 * 0.6**20, 9 * 0.99**20], rel=1e-5)
    expect(runs.selection.locator('[data-sign="-"]')).to_contain_text(GRADIENTS["right"])
    expect(runs.selection.locator('[data-sign="+"]')).to_contain_text(f"* {GRADIENTS['wrong']}")
    notebook.screenshot("runs")

    # Its notebook is not open, so a kernel is started for this.
    sessions = len(server.request("api/sessions")[1])
    runs.rows.first.get_by_role("checkbox").click()
    button(runs.selection, "Keep as model…").click()
    dialog = page.locator(".jp-Dialog")
    expect(dialog.get_by_label("Variable")).to_have_value("model")
    dialog.get_by_label("Name").fill("a/b")
    button(dialog, "Keep").click()
    expect(dialog).to_contain_text("cannot name a model")
    notebook.screenshot("keep")
    dialog.get_by_label("Name").fill("Line")
    notebook.answer("Keep")
    expect(runs.selection).to_contain_text("line@1")
    assert len(server.request("api/sessions")[1]) == sessions

    button(runs.selection, "Open job").click()
    button(page.locator(".gpulab-detail"), "Delete").click()
    notebook.answer("Delete")
    notebook.command("gpulab:show-runs")
    expect(runs.count).to_have_text(f"{2 * each - 1} of {2 * each - 1} runs")
    assert server.workspace.gpulab("gc").returncode == 0

    server.stop_work()
    fresh = Notebook(page, server, "", "print(model(1))", name="fresh.ipynb")
    fresh.command("gpulab:show-jobs")
    page.locator("#gpulab-sidebar").get_by_text("Models", exact=True).click()
    row = page.get_by_role("table", name="Models").get_by_role("row", name="line@1")
    expect(row).to_contain_text(re.compile(f"Line.*{best} .deleted.*config.rate=0.2"))
    fresh.screenshot("models")
    button(row, "Load…").click()
    fresh.answer("Load")
    expect(fresh.cell(1).get_by_text('model = load("line@1")')).to_be_visible()
    fresh.run(2)
    printed = fresh.cell(2).locator(".jp-OutputArea-output")
    expect(printed).not_to_be_empty()
    assert float(printed.inner_text()) == pytest.approx(3 - 3 * 0.6**10)

    fresh.command("gpulab:show-models")
    button(row, "Remove").click()
    fresh.answer("Remove")
    expect(page.locator("#gpulab-models-tab")).to_contain_text("No models yet")


def test_labels_filters_columns_and_results_by_keyboard(server, page):
    notebook = Notebook(page, server, "%load_ext jupyter_gpu_lab", CURVE, "print(seed)")
    notebook.run(0, 1)
    wait_for_runs(server, 2)
    job = server.workspace.jobs()[0]["id"]
    notebook.command("apputils:activate-command-palette")
    page.keyboard.type("compare runs")
    page.locator(".lm-CommandPalette-item", has_text="Show and Compare Runs").click()
    runs, dialog, press = Runs(page), page.locator(".jp-Dialog"), page.keyboard.press
    expect(runs.row(f"{job}_0")).to_contain_text(str(2**63 + 5))

    button(runs.tab, "Refresh").focus()
    for key in ("Tab", "ArrowDown", "Space", "Shift+ArrowDown"):
        press(key)
    expect(runs.selection.locator('[data-curve="error"] .gpulab-curve-line')).to_have_count(2)
    assert runs.differences("Results")["seed"] == [str(2**63 + 5), str(2**63 + 9)]
    notebook.screenshot("runs-curves")
    runs.grid.focus()
    for key in ("Tab", "Enter"):
        press(key)
    expect(dialog.get_by_label("Tags")).to_be_focused()
    expect(dialog.get_by_label("Tags")).to_have_value("curves")
    dialog.get_by_label("Tags").fill(" <i>a</i> , ")
    press("Enter")
    expect(runs.grid.locator(".gpulab-tag")).to_have_text(["<i>a</i>"] * 2)

    runs.row(f"{job}_1").click()
    expect(runs.selection.locator('[data-curve="error"] .gpulab-curve-line')).to_have_count(1)
    button(runs.selection, "Note…").click()
    dialog.get_by_label("Note").press_sequentially(NOTE)
    notebook.answer("Save")
    runs.filter.fill("PLAIN rate > 0.6")
    expect(runs.count).to_have_text("1 of 2 runs")
    button(runs.tab, "Columns").click()
    chooser = runs.tab.get_by_role("region", name="Columns")
    chooser.get_by_label("seconds").uncheck()
    chooser.get_by_label("notebook").check()
    notebook.screenshot("runs-columns")
    (line,) = runs.export()
    assert (line["id"], line["note"], line["seed"]) == (f"{job}_1", f"'{NOTE}", str(2**63 + 9))
    assert line["notebook"].endswith("test.ipynb") and "seconds" not in line
    runs.filter.fill("rat < 1")
    expect(runs.tab.get_by_role("alert")).to_contain_text('No column is named "rat"')
    button(runs.tab, "Clear the filters").click()

    button(runs.selection, "Load…").click()
    dialog.get_by_label("Variable").select_option("seed")
    notebook.answer("Load")
    expect(page.locator(".Toastify")).to_contain_text(f"Pulled from job {job}_1: seed")
    notebook.run(2)
    expect(notebook.cell(2).locator(".jp-OutputArea-output")).to_have_text(str(2**63 + 9))

    notebook.command("gpulab:show-runs")
    button(runs.selection, "Clear selection").click()
    press("Enter")
    expect(page.locator(f"#gpulab-job-{job}_1 .gpulab-card")).to_contain_text("Completed")

    one = [f"{job}_0"]
    for method, path, body, status in [
        ("GET", "runs/compare", None, 400),
        ("GET", "runs/compare?runs=" + ",".join(one * 51), None, 400),
        ("GET", f"runs/compare?runs={job}_0,j00000000000", None, 404),
        ("POST", "runs/labels", {"runs": [*one, "j00000000000"], "add": ["b"]}, 404),
        ("POST", "runs/labels", {"runs": one, "add": ["b" * 65]}, 400),
        ("POST", "runs/labels", {"runs": one, "add": ["b"], "note": "b" * 10**5}, 400),
        ("POST", "runs/labels", {"runs": "all"}, 400),
        ("POST", "runs/csv", {"runs": ["j00000000000"]}, 404),
        ("DELETE", "models/line", None, 400),
        ("DELETE", "models/line@1", None, 400),
    ]:
        answer = server.request(f"gpulab/api/{path}", method, body=body)
        assert answer[0] == status and answer[1]["message"], (path, answer)
        assert server.request(f"gpulab/api/{path}", method, token=False, body=body)[0] == 403
    for path in ("runs", "models"):
        assert server.request(f"gpulab/api/{path}", token=False)[0] == 403
    assert [run["values"]["tags"] for run in server.api("runs")["runs"]] == [["<i>a</i>"]] * 2


@pytest.mark.long
def test_five_thousand_runs(server, page):
    cell = "%%submit --sweep a=values --sweep b=half --max-parallel 1 --as run\nc = a * b"
    setup = "%load_ext jupyter_gpu_lab\nvalues, half = list(range(100)), list(range(50))"
    notebook = Notebook(page, server, setup, cell, "run.cancel()")
    notebook.run(0, 1, 2)
    notebook.command("gpulab:show-runs")
    runs = Runs(page)
    expect(runs.count).to_have_text("5000 of 5000 runs")
    assert runs.rows.count() < 60
    runs.header("a").click()
    runs.header("a").click()
    page.keyboard.press("Control+End")
    expect(runs.rows.last).to_have_attribute("aria-rowindex", "5001")
    expect(runs.rows.last).to_be_in_viewport()
    expect(runs.rows.last).to_have_attribute("data-run", re.compile("_49$"))
    page.keyboard.press("Control+a")
    expect(runs.selection).to_contain_text("5000 runs selected")
    assert len(runs.differences("Inputs")["b"]) == 50
    notebook.screenshot("runs-many")
    assert len(runs.export()) == 5000
    runs.filter.fill("a >= 90 b = 7")
    expect(runs.count).to_have_text("10 of 5000 runs")
    eventually(lambda: "gpulab-runs" in str(server.request("lab/api/workspaces")[1]))
    page.reload()
    expect(runs.count).to_have_text("10 of 5000 runs")
    expect(runs.header("a")).to_have_attribute("aria-sort", "descending")


@pytest.mark.long
def test_what_a_function_returned_is_kept_and_loaded(server, page):
    cell = "from jupyter_gpu_lab import load, submit\nsubmit(lambda n: [n] * 2, 7);"
    notebook = Notebook(page, server, cell, 'print(result, load("pair"))')
    notebook.run(0)
    wait_for_runs(server, 1)
    notebook.command("gpulab:show-runs")
    runs = Runs(page)
    runs.rows.first.click()
    button(runs.selection, "Keep as model…").click()
    page.locator(".jp-Dialog").get_by_label("Name").fill("pair")
    notebook.answer("Keep")
    expect(runs.selection).to_contain_text("pair@1")
    button(runs.selection, "Load…").click()
    notebook.answer("Load")
    expect(notebook.cell(1).get_by_text("result = get_job")).to_be_visible()
    notebook.run(2)
    expect(notebook.cell(2).locator(".jp-OutputArea-output")).to_have_text("[7, 7] [7, 7]")
