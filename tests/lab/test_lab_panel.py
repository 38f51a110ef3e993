"""The submit button and its dialog, the list of jobs, a job's tab and files, and the template form."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.harness import eventually
from support.lab import Notebook, Server, button, until

from jupyter_gpu_lab.jobs.reports import written
from jupyter_gpu_lab.store.folder import JobFolder
from jupyter_gpu_lab.store.packing import pack

pytestmark = pytest.mark.slow

LOAD = "%load_ext jupyter_gpu_lab"
SUBMIT = re.compile("Submit this cell as a job")


@pytest.fixture(scope="module")
def lab(shared_local):
    shared_local.configure(profiles={"big": "--gpus 2 --time 20m"})
    return Server(shared_local)


@pytest.fixture
def server(lab):
    lab.set_preferences(refreshSeconds=1, notifyWhenEnded=False)
    yield lab
    lab.stop_work()


def newest(server):
    return server.api("jobs?limit=1")["jobs"][0]


def ended(server, job):
    eventually(lambda: server.api(f"jobs/{job}")["state"] == "completed")
    return job


def test_the_button_and_its_dialog(server, page):
    page.set_viewport_size({"width": 1024, "height": 900})
    long = f"%%submit --dry-run --time 5m --env NOTE={'long' * 20}"
    cells = [LOAD, "%%submit --wait\na = 1", "import math\nb = a + 1", "c = b + 1", "print(c)"]
    notebook = Notebook(page, server, *cells, f"# why\n{long}\nd = 1", name="Untitled.ipynb")
    page.evaluate("jupyterapp.shell.currentWidget.context.rename('sums.ipynb')")
    dialog = page.locator(".jp-Dialog")

    def menu(index, item):
        notebook.select(index)
        button(notebook.cell(index), "Choose the job's resources").click()
        page.locator(".lm-Menu-item", has_text=item).click()

    def has_source(index, text):
        eventually(lambda: notebook.source(index) == text)

    # A line that names no resources leaves the button its GPU.
    notebook.run(0, 1)
    menu(2, "Submit and Wait")
    expect(notebook.card(2)).to_contain_text("Completed")
    assert notebook.source(2) == f"%%submit --gpus 1 --wait\n{cells[2]}"
    assert (newest(server)["gpus"], newest(server)["name"]) == (1, "sums: b = a + 1")

    menu(3, "Submit with Resources")
    dialog.get_by_label("Time limit").fill("5m")
    dialog.get_by_label("Memory on each node").fill("512")
    expect(dialog).to_contain_text("512 with no unit is 512 MiB. For 512 GiB, write 512G.")
    dialog.get_by_label("Profile").select_option("big")
    expect(dialog.locator("code")).to_have_text("%%submit --profile big --mem 512")
    expect(dialog.get_by_placeholder("2, from the profile")).to_have_value("")
    notebook.screenshot("profile")
    dialog.get_by_label("Profile").select_option("")
    expect(dialog.locator("code")).to_have_text("%%submit --gpus 1 --mem 512")
    dialog.get_by_label("Profile").select_option("big")
    dialog.get_by_label("Memory on each node").fill("")
    dialog.get_by_label("Wait for the job").check()
    notebook.answer("Submit")
    has_source(3, f"%%submit --profile big --wait\n{cells[3]}")
    page.keyboard.press("Control+z")
    has_source(3, cells[3])
    notebook.run(4)  # as Run All would, while the job is still to come
    expect(notebook.cell(4).locator(".jp-OutputArea-output")).to_have_text("3")
    assert newest(server)["resources"] == "2 GPUs, 20m"

    notebook.select(5)
    button(notebook.cell(5), SUBMIT).click()
    has_source(5, f"{long}\n# why\nd = 1")
    expect(notebook.cell(5)).to_have_class(re.compile("jp-toolbar-overlap"))
    expect(button(notebook.cell(5), SUBMIT)).to_be_visible()
    expect(notebook.cell(5).locator(".jp-OutputArea-output")).to_contain_text("On this machine")
    menu(5, "Always Wait")
    notebook.screenshot("long-line")
    notebook.command("gpulab:submit-menu")
    notebook.screenshot("wait-menu")
    page.keyboard.press("Escape")
    menu(4, "Submit with Resources")
    expect(dialog.locator("code")).to_have_text("%%submit --time 5m --wait")
    dialog.get_by_label("Wait for the job").uncheck()
    expect(dialog.locator("code")).to_have_text("%%submit --time 5m")
    notebook.answer("Cancel")


WRITE = """mkdir -p out "$GPULAB_CHECKPOINTS"
echo 'loss 0.1' >'out/a #1 <b>.txt'
echo weights >model.pt
echo '<script>document.title = "ran"</script>hello' >"$GPULAB_CHECKPOINTS/page.html"
"""


def test_the_list_the_tabs_and_the_form(server, page):
    local = server.workspace
    local.write("write.sh", WRITE)
    cell = f"%%submit -J slow\n{until('never')}"
    notebook = Notebook(page, server, LOAD, cell, name="Study.ipynb")
    notebook.run(0, 1)
    expect(notebook.card(1)).to_contain_text("Running")
    notebook.save()

    notebook.command("gpulab:new-job")
    form = page.locator(".gpulab-templates")
    button(form, "shell").click()
    form.get_by_label("script", exact=True).fill("write.sh")
    form.get_by_label("Resources").fill("--mem 512")
    expect(form).to_contain_text("512 with no unit is 512 MiB")
    notebook.screenshot("form")
    button(form, "cuda").click()
    expect(form.get_by_label("Resources")).to_have_value("")
    button(form, "shell").click()
    button(form, "Submit").click()

    detail = page.locator(".gpulab-detail")
    expect(detail.locator(".gpulab-files td:first-child")).to_have_text(
        ["model.pt", "out/a #1 <b>.txt", "tasks/0/checkpoints/page.html"]
    )
    expect(detail).to_contain_text(f"Working folder{local.cwd}")
    expect(detail).to_contain_text(f"script{local.cwd}/write.sh")
    expect(detail.locator(".gpulab-card")).to_contain_text("Completed")
    notebook.command("gpulab:show-jobs")
    side = page.get_by_role("region", name="Jobs and GPUs")
    names = side.locator(".gpulab-row .gpulab-name")
    expect(names.nth(0)).to_have_text("slow")
    expect(names.nth(1)).to_have_text("write.sh")
    notebook.screenshot("files")
    side.get_by_label("Search jobs").fill("study")
    expect(names).to_have_text(["slow"])

    with page.expect_download() as download:
        detail.get_by_label("Download model.pt").click()
    assert download.value.suggested_filename == "model.pt"
    assert Path(download.value.path()).read_text() == "weights\n"
    with page.expect_popup() as popup:  # the file browser does not reach the job's own folder
        detail.locator(".gpulab-link", has_text="page.html").click()
    expect(popup.value.locator("body")).to_contain_text("hello")
    assert popup.value.title() != "ran"
    popup.value.close()
    detail.locator(".gpulab-link", has_text="out/a #1").click()
    expect(page.locator(".jp-FileEditor")).to_contain_text("loss 0.1")

    tabs = page.locator("#jp-main-dock-panel .lm-TabBar-tabLabel")
    titles = ["Study.ipynb", "New Job", "write.sh", "a #1 <b>.txt"]
    expect(tabs).to_have_text(titles)

    def layout():
        saved = server.request("lab/api/workspaces")[1]["workspaces"]["values"]
        return str([each["data"].get("layout-restorer:data") for each in saved])

    eventually(lambda: "<b>.txt" in layout())
    page.goto(f"{server.url}lab")
    expect(tabs).to_have_text(titles)
    tabs.get_by_text("New Job").click()
    expect(form.get_by_label("script", exact=True)).to_have_value("write.sh")
    button(form, "Reset").click()
    expect(form.get_by_label("Resources")).to_have_value("")


MAKE = """mkdir -p made/deep made/.hidden made/env "$GPULAB_CHECKPOINTS"
touch made/.hidden/a made/env/pyvenv.cfg made/deep/output made/later "made/$(printf '\\377')"
cp -p before made/copy; ln -s ../before made/link; head -c 3000000 /dev/zero >made/large
touch "$GPULAB_CHECKPOINTS/last" made/open.ipynb made/result.ipynb
"""


def test_only_what_changed_while_it_ran_is_listed_and_sent(server):
    local = server.workspace
    os.utime(local.write("before", "old"), (1, 1))
    local.write("made/.ipynb_checkpoints/open-checkpoint.ipynb", "")
    job = ended(server, local.submit("--", "bash", "-c", MAKE))
    local.write("after", "")
    local.write("made/later", "written again")

    def listed():
        files = server.api(f"jobs/{job}/files")["files"]
        return [(file["place"], file["name"], file["path"]) for file in files]

    names = ["made/copy", "made/deep/output", "made/large", "made/result.ipynb"]
    wanted = [("work", name, name) for name in names] + [("job", "tasks/0/checkpoints/last", None)]
    assert listed() == wanted
    eventually(lambda: not local.processes())
    pack(JobFolder(local.home / "jobs" / job))
    assert listed() == wanted

    assert server.api(f"jobs/{job}/files/work/made/copy") == "old"
    assert server.api(f"jobs/{job}/files/work/made/deep/output") == ""
    assert server.api(f"jobs/{job}/files/work/made/large?download=1") == "\0" * 3_000_000
    for other in ("work/before", "work/made/link", "job/env.json", "work/..%2Fserver.log"):
        status, body = server.request(f"gpulab/api/jobs/{job}/files/{other}")
        assert status == 404 and "is not among the files" in body["message"]
    for path in ("files", "files/work/made/copy"):
        assert server.request(f"gpulab/api/jobs/{job}/{path}", token=False)[0] == 403


def test_a_list_that_is_cut_says_so(server):
    many = f"mkdir many; cd many; touch $(seq {written.MAX_FILES + 1})"
    job = ended(server, server.workspace.submit("--", "bash", "-c", many))
    answer = server.api(f"jobs/{job}/files")
    assert answer["cut"] and len(answer["files"]) == written.MAX_FILES
