"""An allocation in JupyterLab: its card, the status bar, and the ways to submit beside it."""

import re

import pytest
from playwright.sync_api import expect
from support.harness import Driver, eventually
from support.lab import Notebook, Server, button

pytestmark = pytest.mark.slow

HOLD = "%load_ext jupyter_gpu_lab\n%alloc --gpus 1 --time 1h --wait"
LIVE = ["total = 20", "total += 1; total", "%alloc pull total\nprint(2 * total)"]
COUNT = "import time\nprint('began', flush=True)\nfor n in range(10**6): time.sleep(0.1)"


def test_an_allocation_from_its_start_to_its_release(local, page):
    Driver(local).use(40, 0)
    server = Server(local)
    server.set_preferences(refreshSeconds=1)
    cells = [HOLD, "outside = 1", f"%%submit -J counting\n{COUNT}", *LIVE]
    notebook = Notebook(page, server, *cells, name="Untitled.ipynb")
    status, dialog = page.locator(".gpulab-status"), page.locator(".jp-Dialog")
    card = notebook.card(0)

    notebook.run(0)
    expect(card).to_contain_text(re.compile(r"Held by Untitled.ipynb · 5\dm left"))
    page.evaluate("jupyterapp.shell.currentWidget.context.rename('mnist.ipynb')")
    expect(card).to_contain_text("Held by mnist.ipynb")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.wait_until_ready()
    expect(status).to_contain_text(re.compile(r"Allocation: 5\dm left"))

    notebook.select(1)
    notebook.command("gpulab:choose-resources", wait=False)
    dialog.get_by_label("Run in").select_option("live")
    expect(dialog.locator("code")).to_have_text("%%submit --live")
    notebook.screenshot("dialog-live")
    dialog.get_by_label("Run in").select_option("queue")
    notebook.screenshot("dialog-queue")
    notebook.answer("Submit")
    expect(notebook.card(1)).to_contain_text("Completed")
    expect(notebook.card(1)).not_to_contain_text("in the allocation")
    assert notebook.source(1).startswith("%%submit --gpus 1 --queue\n")

    notebook.select(3)
    notebook.command("gpulab:submit-menu")
    notebook.screenshot("menu")
    page.locator(".lm-Menu-item", has_text="Run in Live Workers").click()
    expect(status).to_contain_text("1 live worker idle")
    expect(card).to_contain_text("1 live worker idle")
    notebook.select(4)
    notebook.command("gpulab:submit-cell")  # among live cells, the button writes --live
    assert notebook.source(4) == f"%%submit --live\n{LIVE[1]}"
    expect(notebook.cell(4).locator(".jp-OutputArea-output")).to_have_text("21")

    notebook.run(2)
    expect(notebook.card(2)).to_contain_text(re.compile("in the allocation.*began", re.S))
    expect(status).to_contain_text("1 job running · Allocation")
    notebook.screenshot("allocation")
    button(card, "Release").click()
    notebook.screenshot("release")
    assert re.search('"counting".*live workers will store', notebook.answer("Release"))
    expect(card).to_contain_text("Released the allocation")
    expect(button(notebook.card(2), "Load kept work")).to_be_visible()
    expect(status).not_to_contain_text("Allocation")
    eventually(lambda: not server.api("jobs?state=active")["jobs"])
    notebook.run(5)
    expect(notebook.cell(5).locator(".jp-OutputArea-output").last).to_have_text("42")
    notebook.screenshot("released")
