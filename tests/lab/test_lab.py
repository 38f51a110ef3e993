"""The Lab extension on Slurm: the submit button, the card and the sidebar."""

import re

import pytest
from playwright.sync_api import expect
from support.harness import Driver, eventually
from support.lab import UNUSED, Notebook, Server, button, note_queries, until

pytestmark = pytest.mark.slow

LOAD = "%load_ext jupyter_gpu_lab"
PROFILES = {"two GPUs": "--gpus 2 --time 20m"}


@pytest.fixture(scope="module")
def lab(shared_slurm):
    """As under a hub, it has a Slurm job's id and time limit."""
    slurm = shared_slurm
    Driver(slurm).use(87, 64, 0, 0)
    note_queries(slurm)
    own = slurm.ok("sbatch", "--parsable", "-t50", "-o/dev/null", "--wrap=sleep 3000")
    slurm.environment["SLURM_JOB_ID"] = own
    try:
        yield Server(slurm)
    finally:
        slurm.ok("scancel", slurm.environment.pop("SLURM_JOB_ID"))


@pytest.fixture
def server(lab):
    lab.leave_out(UNUSED)
    lab.set_preferences(refreshSeconds=1)
    lab.workspace.configure(profiles=PROFILES)
    yield lab
    lab.stop_work()


MODEL = """import numpy as np, matplotlib.pyplot as plt
from tqdm.auto import trange
x = np.linspace(-1, 1, 50)
model = {"slope": np.zeros(1)}"""
TRAIN = f"""losses = []
for step in trange(100):
    error = model["slope"] * x - 3 * x
    model["slope"] -= (error * x).mean()
    losses.append((error**2).mean())
plt.figure(figsize=(4, 1.5)); plt.plot(losses); plt.show()
print("<b>trained</b>")
{until("trained")}"""


def test_one_click_trains_a_model(server, page):
    slurm = server.workspace
    # Ours comes after a held job, so that it waits for as long as the test wants.
    blocker = slurm.ok("sbatch", "--parsable", "--hold", "--wrap=true")
    slurm.configure(defaults=f"--gpus 1 --time 10m --sbatch=--dependency=afterany:{blocker}")
    try:
        use = 'print("slope", model["slope"].round(3))'
        notebook = Notebook(page, server, MODEL, TRAIN, use, name="train.ipynb")
        notebook.run(0)
        notebook.select(1)
        notebook.cell(1).get_by_role("button", name="Submit this cell as a job").click()
        card = notebook.card(2)
        expect(card).to_contain_text("Pending")
        expect(card).to_contain_text("Waiting for the job that it comes after")
        assert notebook.sources() == [LOAD, MODEL, f"%%submit\n{TRAIN}", use]
        notebook.screenshot("pending")
        notebook.reload()
        expect(card).to_contain_text("Pending")
    finally:
        slurm.ok("scancel", blocker)

    expect(card).to_contain_text("Running")
    expect(card).to_contain_text(re.compile(r"\ds of 10m"))
    expect(card).to_contain_text("<b>trained</b>")
    expect(card.locator(".gpulab-outputs progress")).to_have_attribute("value", "100")
    expect(card.locator(".gpulab-outputs img")).to_be_visible()
    expect(card.get_by_role("img", name="Utilisation of GPU 0")).to_be_visible()
    expect(page.locator(".gpulab-status")).to_contain_text(re.compile(r"GPU 38% · 1 job running"))
    assert not notebook.is_changed()
    notebook.screenshot("running")
    slurm.write("trained", "")
    expect(card).to_contain_text("Completed")
    expect(card).to_contain_text("GPU-hours")
    expect(page.locator(".jp-toast-message")).to_contain_text("Completed: job")
    button(card, "Load results").click()
    expect(card).to_contain_text(re.compile("Pulled from job .*model"))
    notebook.run(3)
    expect(notebook.cell(3)).to_contain_text("slope [3.]")
    notebook.screenshot("completed")

    # No kernel could redraw it after the reload, yet the file says how the job ended.
    notebook.save()
    exported = server.request("nbconvert/html/train.ipynb")[1]
    assert "Completed</b>" in exported and "&lt;b&gt;trained" in exported
    assert "data:image/png" in exported and str(slurm.home) not in exported


def test_a_card_needs_no_kernel(server, page):
    ticking = (
        "%%submit -J ticks\nimport time\nfor n in range(9999): print('tick', n); time.sleep(0.1)"
    )
    notebook = Notebook(page, server, LOAD, ticking, until("never"), name="busy.ipynb")
    notebook.run(0, 1)
    notebook.run(2, wait=False)
    card, status = notebook.card(1), page.locator(".jp-Notebook-ExecutionIndicator")
    expect(card).to_contain_text("tick 0")
    expect(status).to_have_attribute("data-status", "busy")

    def goes_on(card):
        expect(card).to_contain_text(f"tick {card.inner_text().count('tick ') + 25}")

    notebook.save()
    goes_on(card)  # the kernel has redrawn its own card several times meanwhile
    assert not notebook.is_changed()
    button(card, "Cancel").click()
    notebook.answer("Keep It")
    goes_on(card)
    button(card, "Cancel").focus()
    page.keyboard.press("Enter")
    assert "ticks" in notebook.answer("Cancel Job")
    expect(card).to_contain_text("Cancelled")
    expect(status).to_have_attribute("data-status", "busy")

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    button(card, "Rerun").click()
    expect(card).to_have_count(2)
    expect(card.last).to_contain_text("tick 0")
    goes_on(card.last)
    again = card.last.get_attribute("data-job")

    notebook.select(1)
    notebook.command("notebook:clear-cell-output")
    toast = page.locator(".Toastify__toast", has_text="its card is gone")
    expect(toast).to_contain_text(again)
    button(toast, "Cancel Job").click()
    notebook.answer("Cancel Job")
    eventually(lambda: server.api(f"jobs/{again}")["state"] == "cancelled")


def test_the_line_is_written_edited_and_removed(server, page):
    server.leave_out("")  # any of them might claim our keys or our menus
    own = "%%submit -G1 --as run -J 'a --time b' --wait  # mine\nb = a + 1"
    notebook = Notebook(page, server, LOAD, "a = 1", own, "c = 3", name="lines.ipynb")

    def submitted(index, options):
        """The one line is as given, and a new job has come of it."""
        card = notebook.card(index)
        expect(card).to_be_visible()
        page.wait_for_function(
            "seen => [...document.querySelectorAll('.gpulab-card')].some(c => !seen.includes(c.dataset.job))",
            arg=seen,
        )
        seen.append(card.get_attribute("data-job"))
        expect(card).to_contain_text("Completed")
        first, rest = notebook.source(index).split("\n", 1)
        assert first == f"%%submit {options}" and "%%submit" not in rest

    def menu(index, item):
        notebook.select(index)
        notebook.command("gpulab:submit-menu")
        page.get_by_role("menuitem", name=item).click()

    seen = []
    notebook.cell(1).locator(".cm-content").click()
    page.keyboard.press("End")
    page.keyboard.type(" + 1")
    page.keyboard.press("Control+Shift+Enter")
    submitted(1, "--gpus 1")
    notebook.cell(1).locator(".cm-content").click()
    page.keyboard.press("Control+z")
    assert notebook.source(1) == "a = 1 + 1"
    page.keyboard.press("Control+Shift+Z")
    notebook.cell(1).get_by_role("button", name="Submit this cell as a job").dblclick()
    submitted(1, "--gpus 1")
    button(notebook.cell(1), "Choose the job's resources").click()
    notebook.screenshot("menu")
    page.keyboard.press("Escape")
    menu(1, "two GPUs")
    submitted(1, "--profile 'two GPUs'")
    expect(notebook.card(1)).to_contain_text("2 GPUs, 20m")
    menu(1, "Run here again")
    expect(notebook.card(1)).to_have_count(0)
    assert notebook.source(1) == "a = 1 + 1"

    menu(2, "Submit with Resources")
    dialog = page.locator(".jp-Dialog")
    expect(dialog.get_by_label("GPUs", exact=True)).to_have_value("1")
    expect(dialog.get_by_label("Partition")).to_contain_text(
        re.compile(r"short: \d of 4 GPUs free")
    )
    dialog.get_by_label("Partition").select_option("short")
    dialog.get_by_label("Account").select_option("course")
    expect(dialog.get_by_label("QOS").locator("option")).to_have_text(["Default", "onegpu"])
    dialog.get_by_label("Account").select_option("")
    dialog.get_by_label("GPU type").select_option("a100")
    dialog.get_by_label("Time limit").fill("soon")
    expect(button(dialog, "Submit")).to_be_disabled()
    dialog.get_by_label("Time limit").fill("5m")
    notebook.screenshot("resources")
    notebook.answer("Submit")
    submitted(2, "--gpus a100:1 --as run -J 'a --time b' --wait --partition short --time 5m # mine")
    notebook.wait_until_ready()

    notebook.cell(3).locator(".jp-InputPrompt").click(button="right")
    page.get_by_role("menuitem", name="Submit Cell as a Job").click()
    submitted(3, "--gpus a100:1 --partition short --time 5m")
    assert [job["id"] for job in server.api("jobs?limit=5")["jobs"]] == seen[::-1]
    assert len(notebook.sources()) == 4


RANKS = """%%submit --gpus 2 --nproc-per-node 2 -J ranks
import os
print("I am rank", os.environ["RANK"])"""
SWEEP = """%%submit --sweep lr=1,2,0 -J search
print("trying", lr)
loss = 1 / lr if lr != 2 else float("nan")
seed = 2**62 + 1"""


def test_ranks_sweeps_and_conflicts(server, page):
    notebook = Notebook(page, server, LOAD, RANKS, SWEEP, "loss = 7", "loss", name="many.ipynb")
    notebook.run(0, 3, 1, 2)
    card = notebook.card(1)
    expect(card).to_contain_text("I am rank 0")
    card.get_by_label("Rank whose output is shown").select_option("1")
    expect(card.locator(".gpulab-outputs")).to_have_text("I am rank 1")

    card = notebook.card(2)
    expect(card.get_by_role("progressbar", name="3 of 3 tasks have ended")).to_be_visible()
    seed = 2**62 + 1
    expect(card.locator("tbody tr")).to_have_text(
        [f"0Completed11{seed}", f"1Completed2nan{seed}", "2Failed0"]
    )
    button(card, "Show task 2").click()
    expect(card.locator(".gpulab-outputs")).to_contain_text("ZeroDivisionError")
    button(card, "Show task 0").click()
    expect(card.locator(".gpulab-outputs")).to_have_text("trying 1")
    notebook.screenshot("sweep")

    page.evaluate(
        "jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code: 'loss = 8'}).done"
    )
    button(card, "Load results").click()
    assert "loss" in notebook.answer("Overwrite")
    expect(card).to_contain_text("Pulled from job")
    notebook.run(4)
    expect(notebook.cell(4).locator(".jp-OutputArea-output")).to_have_text("1.0")


def test_the_sidebar(server, page):
    slurm, name = server.workspace, "<img src=x onerror=window.hacked=1>"
    cell = f"%%submit --gpus 2 --tensorboard -J '{name}'\nprint({name!r})\n{until('never')}"
    notebook = Notebook(page, server, LOAD, *["0"] * 30, cell, name="far.ipynb")
    rename = "path => jupyterapp.shell.currentWidget.context.rename(path)"
    page.evaluate(rename, "renamed.ipynb")
    notebook.run(0, 31)

    def origins():
        jobs = server.api("status", "POST", body={})["jobs"].values()
        return [job["origin"]["notebook"] for job in jobs if job["origin"]]

    eventually(lambda: origins() == ["renamed.ipynb"])
    page.evaluate(rename, "renamed again.ipynb")
    eventually(lambda: origins() == ["renamed again.ipynb"])
    other = slurm.submit("-J", "from a shell", "--", "true")
    notebook.select(0)
    notebook.command("docmanager:save")
    notebook.command("application:close")
    slurm.write("calls", "")
    for cached in slurm.home.glob("cache/*/overview.json"):
        cached.unlink()

    status = page.locator(".gpulab-status")
    expect(status).to_contain_text(re.compile(r"1 job running · [345]\dm left"))
    status.click()
    side = page.get_by_role("region", name="Jobs and GPUs")
    row, done = side.get_by_role("listitem", name=name), side.locator(f"[data-job={other}]")
    expect(row).to_contain_text("Running")
    expect(done).to_contain_text("Completed")
    expect(done).to_contain_text(re.compile(r"\d KiB"))
    expect(side).to_contain_text(re.compile(r"Your jobs take [\d.]+ KiB"))
    job = row.get_attribute("data-job")
    side.get_by_label("Filter by state").select_option("running")
    expect(side.get_by_role("listitem")).to_have_count(1)
    side.get_by_label("Filter by state").select_option("")
    side.get_by_label("Search jobs").fill("A SHELL")
    expect(side.get_by_role("listitem")).to_have_text([re.compile("from a shell")])
    side.get_by_label("Search jobs").fill("")
    notebook.screenshot("launcher")
    # Only the Cluster section asks about the whole cluster, and it is closed.
    assert "sinfo" not in (slurm.cwd / "calls").read_text()

    button(row, "Go to cell").click()
    expect(notebook.card(31)).to_be_in_viewport()
    expect(notebook.cell(31)).to_have_class(re.compile("jp-mod-active"))

    row.get_by_text(name).click()
    detail = page.locator(".gpulab-detail")
    expect(detail.locator(".gpulab-outputs")).to_have_text(name)
    for text in ("#SBATCH", str(slurm.cwd), "renamed again.ipynb", "while not os.path.exists"):
        expect(detail).to_contain_text(text)

    side.get_by_role("heading", name="Cluster").click()
    expect(side.get_by_role("meter", name="a100 in use")).to_have_count(3)
    assert "sinfo" in (slurm.cwd / "calls").read_text()
    for span in ("hour", "day", "week", "month"):
        with page.expect_response(re.compile(f"timeline.span={span}")):
            side.get_by_label("Period").select_option(span)
        expect(side.get_by_role("img", name=re.compile("Running: at most [1-9]"))).to_be_attached()
    side.get_by_label("Period").select_option("hour")
    side.get_by_text("now", exact=True).scroll_into_view_if_needed()
    notebook.screenshot("cluster")
    side.get_by_role("heading", name="GPUs").click()
    gpus = side.get_by_role("meter", name=re.compile("GPU . Utilisation"))
    expect(gpus).to_have_count(4)
    side.get_by_label("Whose GPUs are shown").select_option(job)
    expect(gpus).to_have_count(2)
    notebook.screenshot("sidebar")

    button(detail, "TensorBoard").click()
    board = page.locator("iframe[title=TensorBoard]")
    expect(board).to_have_attribute("src", re.compile(f"runFilter=.*{job}"))
    expect(board.content_frame.locator("app-header")).to_contain_text("TensorBoard")
    button(row, "Cancel").click()
    assert name in notebook.answer("Cancel Job")
    expect(row).to_contain_text("Cancelled")
    button(done, "Delete").click()
    notebook.answer("Keep It")
    assert server.api(f"jobs/{other}")["state"] == "completed"
    button(done, "Delete").click()
    notebook.answer("Delete")
    expect(done).to_have_count(0)
    assert server.request(f"gpulab/api/jobs/{other}")[0] == 404
    assert page.evaluate("window.hacked") is None


def test_slurm_is_down_and_time_runs_out(server, page):
    slurm = server.workspace
    server.set_preferences(warningMinutes=55, resources="--time 5m")
    notebook = Notebook(page, server, LOAD, "x = 1", name="down.ipynb")
    expect(page.locator(".jp-toast-message")).to_contain_text("This JupyterLab stops at")
    down = slurm.write("down", "")
    try:
        for cached in slurm.home.glob("cache/*/overview.json"):
            cached.unlink()
        notebook.select(1)
        notebook.cell(1).locator(".jp-InputPrompt").click()  # in command mode
        page.keyboard.press("Control+Shift+Enter")
        expect(notebook.cell(1).locator(".jp-OutputArea-output")).to_have_text(
            [re.compile("^SchedulerError: Slurm .*Unable to contact slurm controller")]
        )
        assert notebook.source(1) == "%%submit --time 5m\nx = 1"
        notebook.command("gpulab:choose-resources", wait=False)
        expect(page.locator(".jp-Dialog").get_by_role("alert")).to_contain_text(
            "Slurm did not answer"
        )
        notebook.screenshot("down")
        notebook.answer("Cancel")
    finally:
        down.unlink()
        for cached in slurm.home.glob("cache/*/*.json"):
            cached.unlink()
