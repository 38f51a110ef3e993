"""A real JupyterLab under a base URL, and a real Chromium to look at it."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import nbformat

from support import forking
from support.harness import eventually, free_port

BASE = "/user/some%40one/"
SHOTS = os.environ.get("GPULAB_SCREENSHOTS")  # a folder to save screenshots in
# Lab asks Node for yarn's settings several times as it starts. With these, Node exits at once.
NO_NODE = {"NODE_OPTIONS": "--import=data:text/javascript,process.exit()"}
# Parts of Lab that ours has nothing to do with. They take a quarter of a page's loading.
UNUSED = """
audio celltags console csvviewer debugger documentsearch extensionmanager help htmlviewer
inspector logconsole lsp markdownviewer mathjax mermaid metadataform pdf pluginmanager running
settingeditor terminal toc tooltip vega5 video
"""
HIDE = """hidden => {
    Object.defineProperty(document, 'hidden', {value: hidden, configurable: true});
    document.dispatchEvent(new Event('visibilitychange'));
}"""
# Not jupyterlab's own application, which chooses the user's folders as it is imported.
_SERVER = ("jupyter_server.serverapp", "jupyterlab_server", "jupyter_gpu_lab.server.handlers")
# Notes each query, and fails as in an outage while there is a file named down.
_WRAPPER = """#!/bin/sh
echo "{name} $*" >>{folder}/calls
[ -e {folder}/down ] && echo "{name}: error: Unable to contact slurm controller" >&2 && exit 1
exec /usr/bin/{name} "$@"
"""


def _start(workspace, argv, log):
    with open(log, "wb") as file:
        if workspace.starts_as_usual():
            return forking.start(workspace, _SERVER, argv, str(log), str(log), NO_NODE)
        argv = [sys.executable, "-m", *argv]
        return workspace.start(argv, env=workspace.environment | NO_NODE, stdout=file, stderr=file)


class Server:
    def __init__(self, workspace, *options):
        self.workspace, self.token = workspace, os.urandom(12).hex()
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}{BASE}", workspace.root / "server.log"
        argv = ["jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
        argv += [
            f"--ServerApp.base_url={BASE}",
            f"--IdentityProvider.token={self.token}",
            "--expose-app-in-browser",
        ]
        argv += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
        argv += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", *options]
        settings = workspace.private / "lab/user-settings/@jupyterlab/apputils-extension"
        workspace.ok("mkdir", "-p", settings)
        (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
        self.leave_out(UNUSED)
        self.process = _start(workspace, argv, self.log)
        workspace.kernels.append(self)
        eventually(self._is_up, 120)

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return self.request("api/status")[0] == 200

    def request(self, path, method="GET", token=True, body=None):
        headers = {"Authorization": f"token {self.token}"} if token else {}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=150
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        is_json = text and "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(text) if is_json else text

    def api(self, path, method="GET", **options):
        status, body = self.request(f"gpulab/api/{path}", method, **options)
        assert status < 300, (status, body)
        return body

    def leave_out(self, names):
        """These of Lab's own extensions, from pages that are opened later."""
        disabled = {f"@jupyterlab/{name}-extension": True for name in names.split()}
        path = self.workspace.private / "labconfig/page_config.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"buildAvailable": False, "disabledExtensions": disabled}))

    def set_preferences(self, **settings):
        """The Lab extension's, for pages that are opened later."""
        body = {"raw": json.dumps(settings)}
        assert self.request("lab/api/settings/jupyter-gpu-lab:plugin", "PUT", body=body)[0] == 204

    def stop_work(self):
        """Ends its jobs and kernels, for the next test."""
        for job in self.api("jobs?state=active")["jobs"]:
            self.api(f"jobs/{job['id']}/cancel", "POST", body={})
        for session in self.request("api/sessions")[1]:
            assert self.request(f"api/sessions/{session['id']}", "DELETE")[0] in (204, 404)

    def kill(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGKILL)


class Notebook:
    def __init__(self, page, server, *cells, name="test.ipynb", kernel="python3"):
        self.page, self.server, self.path = page, server, server.workspace.cwd / name
        kernel = {"kernelspec": {"name": kernel, "display_name": kernel}}
        made = [
            nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells
        ]
        server.workspace.write(
            name, nbformat.writes(nbformat.v4.new_notebook(cells=made, metadata=kernel))
        )
        page.goto(f"{server.url}lab/tree/{name}?token={server.token}&reset")
        self.wait_until_ready()

    def wait_until_ready(self):
        ready = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        self.page.wait_for_function(ready, polling=200)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def command(self, name, arguments=None, wait=True):
        call = "jupyterapp.commands.execute(name, given ?? {})"
        script = f"async ([name, given]) => {{ {'await' * wait} {call}; }}"
        self.page.evaluate(script, [name, arguments])

    def select(self, index):
        self.page.evaluate(
            "n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n; }", index
        )

    def run(self, *indexes, wait=True):
        for index in indexes:
            self.select(index)
            self.command("notebook:run-cell", wait=wait)

    def cell(self, index):
        return self.page.locator(f'.jp-Notebook .jp-Cell[data-windowed-list-index="{index}"]')

    def source(self, index):
        return self.page.evaluate(
            "n => jupyterapp.shell.currentWidget.model.cells.get(n).sharedModel.source", index
        )

    def sources(self):
        return self.page.evaluate(
            "[...jupyterapp.shell.currentWidget.model.cells].map(cell => cell.sharedModel.source)"
        )

    def card(self, index):
        return self.cell(index).locator(".gpulab-card")

    def is_changed(self):
        return self.page.evaluate("jupyterapp.shell.currentWidget.model.dirty")

    def reload(self):
        self.save()
        # Lab saves its layout a moment after it changes.
        eventually(lambda: self.path.name in str(self.server.request("lab/api/workspaces")[1]))
        self.page.reload()
        self.wait_until_ready()

    def answer(self, name):
        """Presses a button of the one open dialog, and gives what that said."""
        dialog = self.page.locator(".jp-Dialog")
        said = dialog.inner_text()
        button(dialog, name).click()
        dialog.wait_for(state="detached")
        return said

    def save(self):
        self.command("docmanager:save")
        return json.loads(self.path.read_text())

    def screenshot(self, name):
        for theme in ("Dark", "Light") if SHOTS else ():
            self.command("apputils:change-theme", {"theme": f"JupyterLab {theme}"})
            self.page.wait_for_timeout(2500)
            self.page.screenshot(path=Path(SHOTS, f"{name}-{theme.lower()}.png"))


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def until(name):
    """Code that waits for a file."""
    return f"import os, time\nwhile not os.path.exists({name!r}): time.sleep(0.1)\n"


def note_queries(slurm):
    """Lists the workspace's Slurm commands in its file named calls."""
    for name in ("sbatch", "squeue", "sinfo", "sacct", "sacctmgr", "scontrol"):
        slurm.write(f"bin/{name}", _WRAPPER.format(name=name, folder=slurm.cwd)).chmod(0o755)
    slurm.environment["PATH"] = f"{slurm.cwd}/bin:{slurm.environment['PATH']}"
