"""Desktops: real TigerVNC, openbox and xterm, seen through a real server in Chromium."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from conftest import missing
from playwright.sync_api import expect
from support.harness import BIN, REPO, eventually
from support.hub import APPTAINER, IMAGE, Hub, Lab, lacking
from support.lab import Notebook, Server, button
from websocket import WebSocketBadStatusException, create_connection

from jupyter_gpu_lab.runner.desktop.software import find_software
from jupyter_gpu_lab.store.desktop import Address
from jupyter_gpu_lab.store.files import read_json

pytestmark = pytest.mark.slow

# A green terminal, which keeps each line that is typed into it, and ends at "bye".
TYPIST = """#!/bin/sh
echo "$DISPLAY $XAUTHORITY" >display
exec xterm -bg '#008000' -fg white -geometry 60x16 -e sh -c '
  echo "A window on $(hostname)"
  while read -r line && [ "$line" != bye ]; do echo "$line" >>typed; done'
"""
# The middle of the green pixels, in the page's coordinates.
FIND_WINDOW = """() => {
    const canvas = document.querySelector('.gpulab-desktop canvas');
    if (!canvas?.width) return null;
    const {data, width, height} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    const box = canvas.getBoundingClientRect();
    let x = 0, y = 0, count = 0;
    for (let n = 0; n < width * height; n += 7) {
        if (data[4 * n] < 20 && Math.abs(data[4 * n + 1] - 128) < 20 && data[4 * n + 2] < 20) {
            x += n % width; y += Math.floor(n / width); count++;
        }
    }
    const fits = Math.abs(width - canvas.closest('.gpulab-desktop').clientWidth) < 2;
    return fits && count > 5000 && [box.x + x / count, box.y + y / count];
}"""
# Prints what a desktop's port sends after its challenge, to one who lacks the secret.
KNOCK = """import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 30) as port, port.makefile('rb') as said:
    port.sendall(bytes(64))
    print(said.read()[32:])
"""


@pytest.fixture(autouse=True)
def programs():
    if not all(map(shutil.which, ("Xtigervnc", "openbox", "xterm"))):
        missing("needs Debian's tigervnc-standalone-server, openbox and xterm")


def type_line(page, line):
    place = page.wait_for_function(FIND_WINDOW, polling=300).json_value()
    page.mouse.click(*place)
    page.keyboard.type(f"{line}\n", delay=20)


def lines_in(path):
    return path.read_text().splitlines() if path.exists() else []


def record_of(workspace, job):
    path = workspace.home / "jobs" / job / "tasks/0/0/desktop.json"
    eventually(path.exists, 120)
    return path


def ended(workspace, job):
    """Its state and message, once nothing of it is left."""
    workspace.gpulab("logs", "--follow", job)
    eventually(lambda: not workspace.processes())
    (facts,) = (each for each in workspace.jobs() if each["id"] == job)
    return facts["state"], facts["message"]


def check_that_another_user_is_refused(slurm, server, job):
    record = record_of(slurm, job)
    address = json.loads(record.read_text())
    display, authority = (slurm.cwd / "display").read_text().split()
    processes = [psutil.Process(pid) for pid in slurm.processes()]
    (xvnc,) = (each for each in processes if each.name() == "Xtigervnc")

    def on_node(user, *argv, **environment):
        """In the node's own network, where the display's abstract socket is."""
        enter = ["nsenter", f"--net=/proc/{xvnc.pid}/ns/net", "setpriv", f"--reuid={user}"]
        argv = [*enter, f"--regid={user}", "--clear-groups", *map(str, argv)]
        environment["PATH"] = "/usr/bin:/bin"
        options = {"capture_output": True, "text": True, "cwd": "/", "timeout": 60}
        return subprocess.run(argv, env=environment, **options)

    window = ("xterm", "-display", display, "-e", "true")
    assert on_node("gpulab1", *window, XAUTHORITY=authority).returncode == 0
    refused = on_node("gpulab2", *window, XAUTHORITY=authority)
    assert refused.returncode and "Authorization required" in refused.stderr
    knock = on_node("gpulab2", "python3", "-c", KNOCK, address["host"], address["port"])
    assert knock.stdout == "b''\n", knock.stderr
    vnc = str(Path(authority).with_name("vnc"))
    assert os.path.exists(vnc)
    for code in (f"socket.socket(socket.AF_UNIX).connect({vnc!r})", f"open({str(record)!r})"):
        tried = on_node("gpulab2", "python3", "-c", f"import socket; {code}")
        assert "Permission denied" in tried.stderr
    assert xvnc.net_connections("inet") == []
    url = f"ws{server.url.removeprefix('http')}gpulab/desktop/{job}"
    with pytest.raises(WebSocketBadStatusException, match="403"):
        create_connection(url, 60, http_no_proxy=["*"])
    assert server.api(f"jobs/{job}/desktop") == {"ready": True}

    shown = [server.log.read_text(), slurm.gpulab("logs", job).stdout]
    shown += [str([each.cmdline(), each.environ()]) for each in processes]
    assert not any(address["secret"] in text for text in shown)


def test_a_window_is_seen_and_typed_into_by_its_owner_alone(slurm, page):
    slurm.write("typist", TYPIST).chmod(0o755)
    server, typed = Server(slurm), slurm.cwd / "typed"
    cell = "%load_ext jupyter_gpu_lab\n%submit --template desktop -t 10m -- ./typist"
    notebook = Notebook(page, server, cell)
    notebook.run(0)
    expect(button(notebook.card(0), "Open desktop")).to_be_visible()
    notebook.screenshot("desktop-card")
    button(notebook.card(0), "Open desktop").click()
    type_line(page, "Hello, $USER!")
    eventually(lambda: lines_in(typed) == ["Hello, $USER!"])
    notebook.screenshot("desktop")
    (job,) = (folder.name for folder in slurm.folders())
    check_that_another_user_is_refused(slurm, server, job)

    page.get_by_text("Clipboard", exact=True).click()
    page.locator(".jp-Dialog textarea").fill("pasted\n")
    notebook.answer("Send")
    page.keyboard.press("Shift+Insert")
    eventually(lambda: lines_in(typed)[1:] == ["pasted"])

    notebook.command("application:activate-previous-tab")
    expect(page.locator(".gpulab-desktop canvas")).to_have_count(0)
    notebook.save()
    notebook.command("gpulab:open-desktop")
    current = f'"current": "gpulab-desktop:gpulab-desktop-{job}"'
    eventually(lambda: current in json.dumps(server.request("lab/api/workspaces")[1]))
    page.goto(f"{server.url}lab")
    page.locator("#jupyterlab-splash").wait_for(state="detached")
    type_line(page, "again")
    eventually(lambda: lines_in(typed)[2:] == ["again"])

    private = Path((slurm.cwd / "display").read_text().split()[1]).parent
    type_line(page, "bye")
    expect(page.locator(".gpulab-desktop-notice")).to_contain_text("has ended (completed)")
    notebook.screenshot("desktop-ended")
    assert ended(slurm, job)[0] == "completed" and not private.exists()


@pytest.mark.long
@pytest.mark.cluster
def test_it_is_reached_from_a_hubs_server_in_a_container(page):
    if why := lacking():
        missing(why)
    profile = {"name": "small", "image": "bare", "cpus": 1, "memory": "4G", "time": "20m"}
    hub = Hub({"GpuLabSpawner.profiles": [profile]})
    try:
        hub.start().spawn("gpulab1", profile="small")
        hub.log_in(page, "gpulab1", "/hub/home")
        lab = Lab(hub, "gpulab1")
        lab.write("typist", TYPIST)
        line = "%submit --template desktop --image none -t 10m -- sh typist"
        notebook = Notebook(page, lab, f"%load_ext jupyter_gpu_lab\n{line}")
        notebook.run(0)
        button(notebook.card(0), "Open desktop").click()
        type_line(page, "through the hub")
        eventually(lambda: lines_in(lab.cwd / "typed") == ["through the hub"])
        type_line(page, "bye")
        expect(page.locator(".gpulab-desktop-notice")).to_contain_text("has ended (completed)")
    finally:
        hub.close()


@pytest.mark.long
def test_it_runs_in_an_image_that_has_the_parts(slurm):
    if why := lacking():
        missing(why)
    slurm.environment["PATH"] += f":{APPTAINER}/tools/bin"
    state, message = ended(slurm, desktop(slurm, "--image", IMAGE))
    assert state == "failed" and f"The image {IMAGE} has no TigerVNC" in message
    slurm.environment["APPTAINER_BIND"] = "/usr,/etc/xdg,/etc/fonts"  # lends it the machine's
    job = desktop(slurm, "--image", IMAGE, "--", "xterm", "-e", "cp /etc/image-name .")
    assert ended(slurm, job)[0] == "completed"
    assert lines_in(slurm.cwd / "image-name") == ["gpulab-test-image"]


def desktop(workspace, *words):
    return workspace.submit("--template", "desktop", *words)


def test_an_idle_desktop_stops_and_leaves_nothing(local):
    job = desktop(local, "--set", "idle_minutes=0.03", "--set", "window_manager=openbox")
    assert ended(local, job)[0] == "completed"
    assert "Stopped after 0.03 idle minutes." in local.gpulab("logs", job).stdout


@pytest.mark.long
def test_input_keeps_it_and_a_tab_that_only_watches_does_not(local, page):
    """The clock's seconds keep the viewer asking for pixels."""
    local.write(
        "typist",
        TYPIST.replace(
            "exec xterm", "xterm -geometry 30x2+0+0 -e 'while date; do sleep 1; done' &\nexec xterm"
        ),
    )
    notebook = Notebook(page, Server(local), "")
    job = desktop(local, "--set", "idle_minutes=0.2", "--", "sh", "typist")
    notebook.command("gpulab:open-desktop", {"job": job})
    for number in range(12):  # for twice the limit
        type_line(page, str(number))
        page.wait_for_timeout(2000)
    assert len(lines_in(local.cwd / "typed")) == 12
    expect(page.locator(".gpulab-desktop-notice")).to_contain_text("has ended (completed)")
    assert "Stopped after 0.2 idle minutes." in local.gpulab("logs", job).stdout


def test_it_ends_as_its_program_does_or_when_stopped(local):
    failing = desktop(local, "--", "sh", "-c", "setsid sleep 600 & exit 3")
    state, message = ended(local, failing)
    assert state == "failed" and "status 3" in message
    for verb in ("cancel", "interrupt"):
        job = desktop(local, "--", "sh", "-c", f'echo "$XAUTHORITY" >{verb}; exec sleep 600')
        (authority,) = eventually(lambda verb=verb: lines_in(local.cwd / verb))
        assert local.gpulab(verb, job).returncode == 0
        assert ended(local, job)[0] == "cancelled" and not os.path.exists(authority)


@pytest.mark.long  # it needs a core of its own
def test_a_program_that_computes_is_not_idle(local):
    solver = "import time\nwhile time.process_time() < 12: pass\nprint('solved', flush=True); time.sleep(600)"
    job = desktop(local, "--set", "idle_minutes=0.1", "--", "python", "-c", solver)
    assert ended(local, job)[0] == "completed"
    assert "solved\nStopped after" in local.gpulab("logs", job).stdout


def test_a_node_that_lacks_a_part_says_which(local):
    (folder := local.cwd / "bin").mkdir()
    for name in ("bash", "sh", "env"):
        (folder / name).symlink_to(shutil.which(name))
    path = f"--env=PATH={folder}:{BIN}"
    assert f"{socket.gethostname()} has no TigerVNC" in ended(local, desktop(local, path))[1]
    (folder / "Xvnc").symlink_to(shutil.which("Xtigervnc"))
    assert "has no window manager" in ended(local, desktop(local, path))[1]
    state, message = ended(local, desktop(local, "--set=window_manager=openbox --nonsense"))
    assert state == "failed" and "window manager exited" in message and "nonsense" in message


@pytest.mark.parametrize("name, program", [("ansys", "mapdl"), ("comsol", "comsol")])
def test_the_site_examples_can_open_their_windows(local, name, program):
    """With a stand-in for the application."""
    text = (REPO / f"examples/templates/{name}.toml").read_text().replace(f"--module {name}", "")
    template = local.write("example.toml", text.replace("--cpus-per-task 4", ""))
    local.write(f"bin/{program}", '#!/bin/sh\nxterm -e true && echo "opened $*"').chmod(0o755)
    local.environment["PATH"] += f":{local.cwd}/bin"
    done = local.gpulab("submit", "--wait", "--template", template, "--set=desktop=yes", template)
    assert done.returncode == 0 and "opened -" in done.stdout and str(template) in done.stdout
    assert "ended before the desktop was opened" in done.stdout


@pytest.mark.parametrize(
    "text, words, refusal",
    [
        ("desktop = 'gui'", [], "names no field"),
        ("desktop = 3", [], "true, or a boolean field's name"),
        ("desktop = true\nlanguage = 'python'", [], "only with a bash script"),
        ("desktop = true\n[fields.idle_minutes]\ndefault = 'x'", [], 'needs type = "number"'),
        ("desktop = true\n[fields.n]\ntype = 'integer'", ["--sweep=n=1,2"], "one desktop"),
    ],
)
def test_what_cannot_be_a_desktop_is_refused(local, text, words, refusal):
    template = local.write("own.toml", f"script = 'xterm'\n{text}")
    assert refusal in local.gpulab("submit", "--template", template, *words).stderr
    assert not local.folders()


def test_format_1_still_opens():
    folder = REPO / "tests/fixtures/desktop-1"
    assert read_json(folder / "desktop.json").keys() >= Address.__required_keys__
    plan = json.loads((folder / "gpulab-desktop.json").read_text())
    assert find_software(plan, None).manager == ["openbox"]
