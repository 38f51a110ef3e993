"""The Lab extension with bad input, many cards and floods of output."""

import json
import re
import site
import sys

import nbformat
import pytest
from playwright.sync_api import expect
from support.harness import BIN, eventually
from support.lab import HIDE, Notebook, Server, button, until

from jupyter_gpu_lab.views.card import MIME

pytestmark = pytest.mark.slow

LOAD = "%load_ext jupyter_gpu_lab"
# A real kernel without the package, which only a .pth file brings into the tests' environment.
WITHOUT = f"""import sys
sys.path += {site.getsitepackages()}
from ipykernel.kernelapp import launch_new_instance
launch_new_instance()"""


@pytest.fixture(scope="module")
def lab(shared_local):
    for name, language in {"bare": "python", "other": "julia"}.items():
        folder = shared_local.private / ".local/share/jupyter/kernels" / name
        folder.mkdir(parents=True)
        argv = [sys.executable, "-S", "-c", WITHOUT, "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": name, "language": language}
        (folder / "kernel.json").write_text(json.dumps(spec))
    return Server(shared_local)


@pytest.fixture
def server(lab):
    lab.set_preferences(refreshSeconds=1, resources="")
    yield lab
    lab.stop_work()


def saved_card(job, **changes):
    card = {"version": 1, "id": job, "ended": True, "output": True} | changes
    data = {MIME: card, "text/html": "<b>As saved</b>", "text/plain": "As saved"}
    return nbformat.v4.new_code_cell("0", outputs=[nbformat.v4.new_output("display_data", data)])


def test_what_cannot_be_submitted_says_why_and_keeps_its_text(server, page):
    cells = ["x = 1  # <b>", " \n", "%%submit --time 5\n", until("free")]
    notebook = Notebook(page, server, *cells, name="bad.ipynb", kernel="bare")
    session = "jupyterapp.shell.currentWidget.sessionContext"

    def refusal(index):
        notebook.select(index)
        notebook.command("gpulab:submit-cell")
        return said()

    def said():
        text = notebook.answer(re.compile("Close|Dismiss"))
        assert notebook.sources() == cells
        expect(page.locator(".jp-Dialog, .jp-OutputArea-output")).to_have_count(0)
        return text

    assert "The cell is empty" in refusal(1) and "The cell is empty" in refusal(2)
    assert "not installed in this kernel" in refusal(0)
    notebook.run(3, wait=False)
    page.wait_for_function(f"{session}.session.kernel.status == 'busy'")
    notebook.select(0)
    notebook.command("gpulab:submit-cell", wait=False)
    eventually(lambda: notebook.source(0).startswith("%%submit"))  # it has its place in the queue
    server.workspace.write("free", "")
    assert "not installed in this kernel" in said()
    page.evaluate(f"{session}.changeKernel({{name: 'other'}}).then(() => 0)")
    assert "this one runs julia" in refusal(0)
    page.evaluate(f"{session}.shutdown()")
    assert "has no kernel" in refusal(0)


def test_without_the_server_extension(local, page):
    server = Server(local, "--ServerApp.jpserver_extensions=jupyter_gpu_lab=False")
    notebook = Notebook(page, server, until("go") + "print('all', 'done')")
    notebook.command("apputils:activate-command-palette")
    page.locator(".lm-CommandPalette-input").fill("submit cell")
    page.locator(".lm-CommandPalette-item", has_text="Submit Cell as a Job").click()
    cell = notebook.cell(1)
    expect(cell.get_by_text("The server extension is off")).to_have_count(1)
    expect(cell).to_contain_text("Running")
    notebook.screenshot("off")
    local.write("go", "")
    expect(cell).to_contain_text(re.compile("Completed.*all done", re.S))

    # What the click wrote is enough for a notebook that runs with no front end.
    notebook.save()
    ran = local.command(
        BIN / "jupyter-nbconvert", "--execute", "--to=html", "--stdout", "test.ipynb"
    )
    assert ran.returncode == 0, ran.stderr
    assert "as of 20" in ran.stdout and len(local.jobs()) == 2


SCRIPTED = """%%submit
from IPython.display import HTML, display
display(HTML("<i>rich</i><script>window.ran = (window.ran ?? 0) + 1</script>"))
display({"application/json": {"loss": float("nan")}}, raw=True)"""


def test_trust_and_cards_of_other_places(server, page):
    notebook = Notebook(page, server, LOAD, SCRIPTED, name="mine.ipynb")
    notebook.run(0, 1)
    expect(notebook.card(1).locator("i")).to_have_text("rich")
    page.wait_for_function("window.ran >= 1")  # the user's own cell is trusted
    job = notebook.card(1).get_attribute("data-job")
    expect(notebook.card(1)).to_contain_text("Completed")

    foreign = [saved_card("j00000000000"), saved_card(job, version=2), saved_card('");boom("')]
    notebook = Notebook(page, server, saved_card(job), *foreign, name="theirs.ipynb")
    expect(notebook.card(0).locator("i")).to_have_text("rich")
    assert page.evaluate("window.ran") is None
    expect(notebook.cell(1)).to_contain_text(re.compile("As saved.*deleted, or was run elsewhere"))
    for index in (2, 3):
        expect(notebook.cell(index)).to_contain_text(re.compile("As saved.*cannot follow"))
    notebook.screenshot("elsewhere")

    # Away from its cell, a job's results go to the notebook that made it.
    notebook.command("gpulab:show-jobs", {"job": job})
    button(page.locator(".gpulab-detail"), "Load results").click()
    expect(page.locator(".jp-toast-message", has_text="Pulled from job")).to_be_visible()
    assert page.evaluate("jupyterapp.shell.currentWidget.context.path") == "mine.ipynb"

    notebook.command("launcher:create")
    expect(page.locator(".jp-LauncherCard", has_text="TensorBoard")).to_be_visible()
    page.locator(".jp-LauncherCard", has_text="GPU Lab Tour").click()
    page.wait_for_function("jupyterapp.shell.currentWidget.context?.path == 'gpulab-tour.ipynb'")
    assert "%%submit" in (server.workspace.cwd / "gpulab-tour.ipynb").read_text()


def test_fifty_cards_share_one_request(server, page):
    local = server.workspace
    words = ("--sweep", "n=range(50)", "--max-parallel", "1", "--", "sh", "-c", "sleep 600")
    sweep = local.submit(*words)
    ids = [f"{sweep}_{task}" for task in range(50)]  # each is a job to the page, at one's cost
    notebook = Notebook(page, server, *(saved_card(i, ended=False) for i in ids), name="50.ipynb")
    expect(notebook.card(0)).to_contain_text("Running")
    expect(notebook.card(1)).to_contain_text("Pending")
    notebook.save()
    page.wait_for_timeout(1000)  # Lab draws the other cells when it is idle

    # The page's own clock is stepped, so that the count does not depend on the machine's speed.
    asked = []
    page.on("request", lambda r: "gpulab/api" in r.url and asked.append(r))
    page.clock.install()
    with page.expect_response("**/gpulab/api/status*"):
        pass
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 0.5)

    def requests_in(intervals):
        page.wait_for_timeout(500)
        asked.clear()
        for _ in range(intervals):
            page.clock.run_for(1000)
            page.wait_for_timeout(100)
            for request in asked:
                request.response().finished()
            page.wait_for_timeout(100)
        return list(asked)

    made = requests_in(6)
    assert 1 <= len(made) <= 6
    for request in made:
        assert "/status" in request.url and set(ids) <= set(request.post_data_json["jobs"])
    page.evaluate(HIDE, True)
    assert requests_in(6) == []
    page.evaluate(HIDE, False)
    assert requests_in(2)
    assert not notebook.is_changed()


FLOOD = f"""%%submit
from IPython.display import clear_output
from tqdm.auto import tqdm
for block in tqdm(range(100)):
    print((f"{{block:99}}\\n") * 10_000, end="")
print("the", "end")
{until("drained")}
for n in range(3):  # each fits in an answer, but together they are too much for the card
    print(("." * 99 + "\\n") * 400 + f"part {{n}}")
    while not os.path.exists(f"seen {{n}}"): time.sleep(0.1)
clear_output(wait=True)
print("\\r1%", end="", flush=True); print("\\r100%")"""


def test_a_flood_of_output_is_not_sent_to_the_page(server, page):
    notebook = Notebook(page, server, LOAD, FLOOD, name="flood.ipynb")
    answers = []
    page.on("response", lambda r: "gpulab/api/status" in r.url and answers.append(r))
    notebook.run(0, 1)
    card = notebook.card(1)
    expect(card).to_contain_text("the end")
    expect(card.locator(".gpulab-outputs progress")).to_have_attribute("value", "100")
    expect(card).to_contain_text("Some output is left out")
    job = card.get_attribute("data-job")
    assert server.api(f"jobs/{job}")["files"]["tasks/0/0/output-0.jsonl"] > 10**8
    assert max(len(answer.body()) for answer in list(answers)) < 100_000
    notebook.screenshot("flood")
    server.workspace.write("drained", "")
    for n in range(3):
        expect(card).to_contain_text(f"part {n}")
        assert len(card.inner_text()) < 110_000
        server.workspace.write(f"seen {n}", "")
    expect(card.locator(".gpulab-outputs")).to_have_text("100%")
    expect(card).to_contain_text("Completed")
    assert len(json.dumps(notebook.save())) < 50_000


def test_an_everywhere_cell_is_known_by_its_place_in_the_notebook(server, page):
    """Edited, it replaces itself though it assigns no name. Deleted, it is dropped."""
    cells = [LOAD, "%%everywhere\nprint('first', 'text')", "%%submit --wait\n6 * 7"]
    notebook = Notebook(page, server, *cells, "%everywhere", name="everywhere.ipynb")
    notebook.run(0, 1)
    edit = (
        "text => { jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel.source = text; }"
    )
    page.evaluate(edit, "%%everywhere\nprint('second', 'text')")
    notebook.run(1, 2, 3)
    expect(notebook.cell(2)).to_contain_text("second text")
    expect(notebook.cell(2)).not_to_contain_text("first text")
    notebook.screenshot("everywhere")
    notebook.select(1)
    notebook.command("notebook:delete-cell")
    notebook.run(1)
    expect(notebook.cell(1).locator(".jp-OutputArea-executeResult")).to_contain_text("42")
    expect(notebook.cell(1)).not_to_contain_text("second text")
