"""`make hub`, on a machine without sudo."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests
from support.harness import REPO, eventually

pytestmark = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.long]


@pytest.fixture
def demo(tmp_path):
    for program in Path("/usr/bin").iterdir():
        if "sudo" not in program.name:
            (tmp_path / program.name).symlink_to(program)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{tmp_path}"}
    argv = [sys.executable, REPO / "tools/demo-hub"]
    with psutil.Popen(argv, env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield process
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("end", ["Ctrl-C", "the terminal closes", "the hub crashes"])
def test_the_demo_runs_without_sudo_and_leaves_no_process(demo, end):
    url = re.search(r"http\S+", demo.stdout.readline())[0]
    assert "password_input" in requests.get(url, proxies={"http": ""}, timeout=60).text
    (hub,) = demo.children()
    started = demo.children(recursive=True)
    assert hub.username() == "root"
    assert any("configurable-http-proxy" in " ".join(each.cmdline()) for each in started)
    if end == "the hub crashes":
        hub.kill()
    else:
        demo.send_signal(signal.SIGINT if end == "Ctrl-C" else signal.SIGHUP)
    assert demo.wait(120) == 0
    eventually(lambda: not any(map(is_alive, started)))
