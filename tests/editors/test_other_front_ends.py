"""Front ends other than JupyterLab: one that has only standard MIME types, and Notebook 7."""

import json
import os
import queue
import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from playwright.sync_api import expect
from support.harness import Driver, eventually
from support.lab import SHOTS, Server, button, until

pytestmark = pytest.mark.slow

WIDGET = "application/vnd.jupyter.widget-view+json"
LOG = """import os
from tensorboard.summary import Writer
writer = Writer("logs"); writer.add_scalar("my-loss", 1, 0); writer.close()"""


class Editor:
    """Talks to a kernel as VS Code's Jupyter extension does, and shows only HTML.

    That names its cells by URIs, and drops every message that does not answer one of them.
    """

    def __init__(self, kernel):
        self.client = kernel.client
        self.cells, self.displays, self.ended, self.comms = [], {}, set(), []

    def run(self, code):
        """Gives the id of the cell's last display."""
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": False}
        cell = {"cellId": f"vscode-notebook-cell:/a.ipynb#W{len(self.cells)}"}
        message = self.client.session.msg("execute_request", content, metadata=cell)
        self.cells.append(message["header"]["msg_id"])
        self.client.shell_channel.send(message)
        eventually(lambda: self.read() and self.cells[-1] in self.ended)
        self.client.complete("pri")  # as the user types
        return next(reversed(self.displays), None)

    def read(self):
        with suppress(queue.Empty):
            while message := self.client.get_iopub_msg(timeout=0.05):
                request, content = message["parent_header"].get("msg_id"), message["content"]
                if request not in self.cells:
                    continue
                assert message["msg_type"] != "error", content
                if content.get("execution_state") == "idle":
                    self.ended.add(request)
                elif message["msg_type"] == "comm_open":
                    self.comms.append(content["comm_id"])
                elif message["msg_type"].endswith("display_data"):
                    self.displays[content["transient"].get("display_id")] = content["data"]
        return self.displays or True

    def shows(self, display, text):
        eventually(lambda: text in self.read()[display]["text/html"])


def fetch(url):
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=150)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode()


def test_a_card_and_the_gpus_stay_live_with_only_standard_types(local):
    driver = Driver(local)
    driver.use(11)
    editor = Editor(local.kernel())
    card = editor.run(f"%%submit --gpus 1 --as run\nprint('epoch 1')\n{until('go')}")
    gpus = editor.run("%gpus run")
    editor.shows(card, "epoch 1")
    editor.shows(gpus, "11%")
    driver.use(77)
    editor.shows(gpus, "77%")
    assert WIDGET not in editor.displays[gpus]

    seen = {"comm_id": editor.comms[-1], "data": {"method": "custom", "content": {"seen": True}}}
    editor.client.shell_channel.send(editor.client.session.msg("comm_msg", seen))
    eventually(lambda: WIDGET in editor.read()[gpus])  # its widgets were only slow to load

    table = editor.run("%gpus run")
    local.write("go", "")
    editor.shows(card, "Completed")
    editor.shows(table, "mean ")


def test_a_kernel_with_no_server_has_a_private_board(local, page):
    kernel = local.kernel()
    kernel.ok(LOG)
    shown = kernel.ok("%board logs").of_kind("display_data")[0]["data"]
    url, root, port = re.search(r"((http://127.0.0.1:(\d+))/\S+)", shown["text/plain"]).groups()
    page.set_content(shown["text/html"])
    expect(page.frame_locator("iframe").locator("metrics-main-view")).to_contain_text("my-loss")

    runs = url.partition("?")[0] + "data/runs"
    assert fetch(runs)[0] == 200
    for path in ("/", "/data/runs", "/wrong/data/runs", "//data/runs"):
        assert fetch(root + path)[0] == 403
    if os.geteuid() == 0:  # another user, who has read the link in the saved notebook
        script = f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {port})\n"
        script += f"c.request('GET', {runs.removeprefix(root)!r}); print(c.getresponse().status)"
        argv = [sys.executable, "-c", script]
        other = subprocess.run(argv, user="nobody", capture_output=True, text=True, timeout=60)
        assert other.stdout.strip() == "403", other.stderr

    assert root in kernel.ok("%board --tab").said  # the same one
    helpers = psutil.Process(kernel.process.pid).children(recursive=True)
    secret = url.split("/")[3]
    assert not any(secret in " ".join(each.cmdline()) for each in helpers)
    kernel.kill()
    eventually(lambda: not any(map(_lives, helpers)))


def _lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_boards_link_suits_the_front_end(local):
    runtime = local.private / "runtime"
    runtime.mkdir()
    (runtime / f"jpserver-{os.getpid()}.json").write_text(json.dumps({"base_url": "/node/a/80/"}))
    local.environment["JUPYTER_RUNTIME_DIR"] = str(runtime)
    kernel = local.kernel()
    kernel.ok(f"%env JPY_PARENT_PID={os.getpid()}")
    assert "at /node/a/80/proxy/" in kernel.ok("%board").said

    editor = Editor(kernel)
    editor.run("%env GPULAB_BASE_URL=/")  # VS Code can use a kernel of our server's
    editor.shows(editor.run("%board"), 'href="http://127.0.0.1:')
    editor.run("%env VSCODE_PROXY_URI=https://code.example/proxy/{{{{port}}}}/")
    editor.shows(editor.run("%board"), 'href="https://code.example/proxy/')
    assert "port}" not in editor.displays[None]["text/html"]


def test_notebook_7(local, page):
    driver = Driver(local)
    driver.use(11)
    server = Server(local, "--JupyterNotebookApp.expose_app_in_browser=True")
    server.leave_out("")
    submit = f"%%submit --gpus 1 --as run\nprint('epoch 1')\n{until('go')}score = 41 + 1"
    cells = map(nbformat.v4.new_code_cell, ["%load_ext jupyter_gpu_lab", submit, "%gpus run"])
    kernel = {"kernelspec": {"name": "python3", "display_name": "python3"}}
    notebook = nbformat.v4.new_notebook(cells=list(cells), metadata=kernel)
    local.write("test.ipynb", nbformat.writes(notebook))
    page.goto(f"{server.url}notebooks/test.ipynb?token={server.token}")
    ready = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    page.wait_for_function(f"window.jupyterapp && {ready}", polling=200)
    assert page.evaluate("jupyterapp.name") == "Jupyter Notebook"
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")

    card = page.locator(".jp-Notebook .gpulab-card")
    expect(card).to_contain_text("epoch 1")
    driver.use(77)
    expect(page.locator(".jp-Notebook .gpulab-value")).to_have_text(["77%"])
    job = local.folders()[0].name
    page.evaluate("job => jupyterapp.commands.execute('gpulab:show-jobs', {job})", job)
    expect(page.locator(f"#gpulab-job-{job}")).to_be_visible()  # a tab, in JupyterLab
    if SHOTS:
        page.screenshot(path=Path(SHOTS, "notebook-7.png"))
    local.write("go", "")
    expect(card).to_contain_text("Completed")
    button(card, "Load results").click()
    expect(card).to_contain_text(re.compile("pulled", re.I))
