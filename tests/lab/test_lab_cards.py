"""What a card says is true: in an export, under an edited cell, after a reload and after Stop."""

import re
from html.parser import HTMLParser

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from support.harness import Driver, eventually
from support.lab import Notebook, Server, button, until

pytestmark = pytest.mark.slow

LOAD = "%load_ext jupyter_gpu_lab"
EDIT = (
    "([n, text]) => { jupyterapp.shell.currentWidget.model.cells.get(n).sharedModel.source = text }"
)
CHANGED = "The cell has changed since this job was submitted"
IDLE_SOON = "import jupyter_gpu_lab.jobs.reports.advice as advice; advice.IDLE_SECONDS = 1"


@pytest.fixture(scope="module")
def lab(shared_local):
    Driver(shared_local).use(0, 0)
    (shared_local.private / "jupyter_server_config.py").write_text(IDLE_SOON)
    return Server(shared_local)


@pytest.fixture
def server(lab):
    lab.set_preferences(refreshSeconds=1)
    yield lab
    lab.stop_work()


class Exported(HTMLParser):
    """What a reader sees of an export's outputs."""

    def __init__(self, html):
        super().__init__()
        self.text, self.pictures, self.rows = "", 0, []
        for output in html.split('<div class="jp-OutputArea jp-Cell-outputArea">')[1:]:
            self.feed(output.split('<div class="jp-Cell ')[0].split("</main>")[0])

    def handle_starttag(self, tag, attributes):
        self.pictures += tag == "img" and dict(attributes)["src"].startswith("data:image/png")
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.text += data
        if self.lasttag in ("td", "b") and self.rows and data.strip():
            self.rows[-1].append(data.strip())

    def has_row(self, *cells):
        return any(row[: len(cells)] == list(cells) for row in self.rows)


SHOWING = """%%submit -J shows
import pandas, PIL.Image
display(PIL.Image.new("RGB", (160, 40), "teal"))
print("a <b>line</b>")
pandas.DataFrame({"loss": [0.25]}, index=["first"])"""
SWEEP = "%%submit --sweep lr=2,10,0,4 -J search\nloss = 20 / lr"


def test_exports_and_a_sweeps_table(server, page):
    notebook = Notebook(page, server, LOAD, SHOWING, SWEEP, "", name="shows.ipynb")
    notebook.run(0, 1, 2)
    card = notebook.card(2)
    expect(card.get_by_role("progressbar", name="4 of 4 tasks have ended")).to_be_visible()
    tasks = card.locator("tbody th")
    for column, order in [("lr", "2031"), ("loss", "1302"), ("loss", "0312"), ("Task", "0123")]:
        button(card, column).click()
        expect(tasks).to_have_text(list(order))
    button(card, "loss").click()
    expect(card.get_by_role("columnheader", name="loss")).to_have_attribute(
        "aria-sort", "ascending"
    )

    eventually(lambda: len(notebook.save()["cells"][1]["outputs"]) == 4)
    expect(notebook.cell(1).locator(".jp-OutputArea img:visible")).to_have_count(1)
    notebook.screenshot("cards-sorted")

    def check(html):
        seen = Exported(html)
        assert seen.pictures == 1 and seen.text.count("a <b>line</b>") == 1
        assert not re.search(r"base64|</?(t[a-z]+|style|div|img)\b", seen.text), seen.text
        assert seen.has_row("first", "0.25")
        assert seen.has_row("Task", "State", "lr", "loss") and seen.has_row("1", "completed", "10")

    def export():
        return server.request("nbconvert/html/shows.ipynb?sanitize_html=true")[1]

    check(export())
    saved = nbformat.read(notebook.path, 4)
    nbformat.validate(saved)
    check(HTMLExporter(sanitize_html=True).from_notebook_node(saved)[0])  # with nothing of ours

    # Once the job is gone, the page shows what was saved.
    job = notebook.card(1).get_attribute("data-job")
    as_a_kernel_draws_it = server.api(f"jobs/{job}/card")
    server.api(f"jobs/{job}", "DELETE")
    expect(notebook.cell(1)).to_contain_text("This is the card as it was saved")
    expect(notebook.cell(1).locator(".gpulab-saved-output img")).to_be_visible()
    notebook.screenshot("cards-as-saved")
    saved.cells[1].outputs = [nbformat.v4.new_output("display_data", as_a_kernel_draws_it)]
    nbformat.write(saved, notebook.path)
    check(export())


def test_an_edited_cell_other_resources_and_a_conflict(server, page):
    old = "%%submit --time 5m -J sums\nscore = 1\nprint('old', 'é')"
    notebook = Notebook(page, server, LOAD, old, "score = error = 7", "score, error")
    notebook.run(0, 1, 2)
    cards, dialog = notebook.card(1), page.locator(".jp-Dialog")
    button(cards, "Load results").click()
    expect(dialog).to_contain_text("its own value for score")
    notebook.screenshot("cards-conflict")
    assert not re.search(r"Error|pull\(|force", notebook.answer("Keep Mine"))
    notebook.run(3)
    expect(notebook.cell(3)).to_contain_text("(7, 7)")
    expect(cards).not_to_contain_text(CHANGED)

    button(cards, "Rerun with…").click()
    expect(dialog.get_by_label("Time limit")).to_have_value("5m")
    dialog.get_by_label("Time limit").fill("soon")
    dialog.get_by_label("Memory on each node").fill("1 GB")
    button(dialog, "Rerun").click()
    expect(dialog.get_by_role("alert")).to_contain_text("--time")
    notebook.screenshot("cards-resources")
    dialog.get_by_label("Time limit").fill("2h")
    notebook.answer("Rerun")
    expect(cards.nth(1)).to_contain_text(re.compile("Completed.*1 GiB, 2h.*old é", re.S))

    page.evaluate(EDIT, [1, old.replace("old", "new").replace("5m", "6m")])
    expect(cards).to_contain_text([CHANGED, CHANGED])
    button(cards.first, "Rerun").click()
    expect(dialog).to_contain_text("The cell has changed")
    notebook.screenshot("cards-edited")
    notebook.answer("Rerun Old Job")
    expect(cards.nth(2)).to_contain_text(re.compile(f"{CHANGED}.*old é", re.S))
    button(cards.first, "Rerun").click()
    notebook.answer("Run Edited Cell")
    expect(cards).to_have_count(1)
    expect(cards).to_contain_text(re.compile("6m.*new é", re.S))
    expect(cards).not_to_contain_text(CHANGED)


EPOCHS = f"""%%submit --wait --gpus 1 -J epochs
from IPython.display import clear_output
print("warming", "up")
clear_output(wait=True)
for epoch in range(1, 15):
    print("epoch", epoch)
    if epoch == 5: exec({until("go on")!r})"""


def test_a_reload_during_wait_shows_the_rest(server, page):
    cells = [LOAD, "%%submit --wait\nprint('all', 'here')", EPOCHS]
    notebook = Notebook(page, server, *cells, name="waits.ipynb")
    notebook.run(0, 1)
    notebook.run(2, wait=False)
    cell, card = notebook.cell(2), notebook.card(2)
    expect(cell).to_contain_text("epoch 5")
    expect(card.get_by_text("Idle GPUs")).to_be_visible()
    expect(page.locator(".gpulab-status")).to_contain_text("1 with idle GPUs")
    expect(card).not_to_contain_text("epoch 5")  # it is the cell's own, while that waits
    notebook.save()
    eventually(lambda: "waits.ipynb" in str(server.request("lab/api/workspaces")[1]))
    page.reload()
    expect(card).to_contain_text("epoch 5")
    page.locator(".gpulab-status").click()
    expect(page.locator(".gpulab-row").get_by_text("Idle GPUs")).to_be_visible()
    notebook.screenshot("cards-reloaded")
    server.workspace.write("go on", "")
    expect(card).to_contain_text(re.compile("Completed.*epoch 14", re.S))
    assert re.findall(r"epoch (\d+)", cell.inner_text()) == [str(n) for n in range(1, 15)]
    notebook.command("gpulab:show-jobs")
    side = page.get_by_role("region", name="Jobs and GPUs")
    side.get_by_role("heading", name="GPUs").click()
    side.get_by_label("Whose GPUs are shown").select_option(card.get_attribute("data-job"))
    expect(side.locator(".gpulab-value")).to_have_text(["mean 0%"])
    expect(side.get_by_role("meter")).to_have_count(0)
    notebook.screenshot("cards-ended")
    eventually(lambda: "epoch 14" in str(notebook.save()["cells"][2]["outputs"]))
    assert notebook.save()["cells"][1]["outputs"][1]["output_type"] == "stream"


COUNTING = """%%submit --wait -J counts
import time
steps = 0
try:
    while True:
        steps += 1; print("step", steps); time.sleep(0.2)
finally:
    print("cleaned", "up")"""
ASLEEP = "%%submit --time 30s -J asleep\nimport time\ntime.sleep(600)"


def test_stop_keeps_the_work_of_a_job_that_the_cell_no_longer_waits_for(server, page):
    notebook = Notebook(page, server, LOAD, COUNTING, "steps > 1", ASLEEP, name="stop.ipynb")
    notebook.run(0, 3)
    notebook.run(1, wait=False)
    cell, card = notebook.cell(1), notebook.card(1)
    expect(cell).to_contain_text("step 2")
    notebook.command("notebook:interrupt-kernel")
    expect(card).to_contain_text("step 2")
    expect(cell).to_contain_text("goes on")
    button(card, "Cancel").click()
    assert "use Stop" in notebook.answer("Keep It")
    button(card, "Stop").click()
    notebook.answer("Stop Job")
    expect(card).to_contain_text(re.compile(r"kept as of .*line [56].*cleaned up", re.S))
    button(card, "Load kept work").click()
    expect(card).to_contain_text(re.compile("Pulled .*steps"))
    notebook.run(2)
    expect(notebook.cell(2)).to_contain_text("True")
    notebook.screenshot("cards-stopped")

    notebook.select(3)
    timed_out = notebook.card(3)
    timed_out.scroll_into_view_if_needed()
    expect(timed_out).to_contain_text(re.compile(r"Timeout.*reached .*line 3.*%jobs stack", re.S))
    notebook.screenshot("cards-timeout")
