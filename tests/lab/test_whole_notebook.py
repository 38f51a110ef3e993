"""A whole notebook, submitted from Lab, and its executed copy."""

import nbformat
import pytest
from playwright.sync_api import expect
from support.lab import Notebook, Server, button, until
from support.notebooks import tagged

pytestmark = pytest.mark.slow


def test_it_is_submitted_from_the_menus_and_its_copy_opens(local, page):
    server = Server(local)
    cells = [tagged("lr = 0.5\nname = 'first'"), "print('rate', lr)", until("go"), "print('done')"]
    notebook = Notebook(page, server, *cells, name="analysis.ipynb")
    notebook.save()
    original, dialog = notebook.path.read_bytes(), page.locator(".jp-Dialog")

    page.locator(".jp-DirListing-item", has_text="analysis.ipynb").click(button="right")
    page.get_by_role("menuitem", name="Submit as a Job…").click()
    expect(dialog.get_by_label("name", exact=True)).to_have_attribute("placeholder", "first")
    notebook.answer("Cancel")

    notebook.cell(1).click()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Submit Notebook as a Job…").click()
    dialog.get_by_label("GPUs", exact=True).fill("")
    dialog.get_by_label("lr", exact=True).fill("fast")
    button(dialog, "Submit").click()
    expect(dialog).to_contain_text("--set lr takes a number")
    notebook.screenshot("notebook-dialog")
    dialog.get_by_label("lr", exact=True).fill("0.1")
    button(dialog, "Submit").click()

    card = page.locator(".gpulab-card:visible")
    expect(card).to_contain_text("Running cell 4 of 5: import os, time")
    notebook.screenshot("notebook-card")
    (job,) = server.api("jobs")["jobs"]
    copy = local.cwd / server.api(f"jobs/{job['id']}/notebook", "POST", body={})["path"]
    local.write("go", "")
    expect(card).to_contain_text("Completed")
    button(card, "Open notebook").click()
    outputs = page.locator(".jp-NotebookPanel:visible .jp-OutputArea-output")
    expect(outputs).to_have_text(["rate 0.1", "done"])
    notebook.screenshot("notebook-copy")
    assert copy.name == f"analysis-{job['id']}.ipynb" and notebook.path.read_bytes() == original

    edited = nbformat.read(copy, 4)
    edited.cells.append(nbformat.v4.new_markdown_cell("My notes"))
    nbformat.write(edited, copy)
    server.api(f"jobs/{job['id']}/notebook", "POST", body={})
    assert "My notes" in copy.read_text()
    assert server.request("gpulab/api/notebooks?path=../analysis.ipynb")[0] == 400
    assert server.request("gpulab/api/notebooks", "POST", token=False, body={})[0] == 403
