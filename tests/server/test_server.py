"""The server extension's API, and TensorBoard behind it."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect
from support.harness import STARTUP, eventually
from support.lab import BASE, Notebook, Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(shared_local):
    return Server(shared_local)


def test_a_jobs_whole_life(server, shared_local):
    job = shared_local.submit("-J", "Long one", "--", "sh", "-c", "echo one; sleep 600")
    piece = eventually(lambda: (p := server.api(f"jobs/{job}/output"))["outputs"] and p)
    assert piece["outputs"] == [{"output_type": "stream", "name": "stdout", "text": "one\n"}]
    assert server.api(f"jobs/{job}/output?offset={piece['offset']}")["outputs"] == []
    assert eventually(lambda: server.api(f"jobs/{job}/metrics")["nodes"])[0]["ram"] > 0
    assert [each["id"] for each in server.api("jobs?state=active&search=LONG")["jobs"]] == [job]
    assert server.request(f"gpulab/api/jobs/{job}", "DELETE")[0] == 409
    assert server.api(f"jobs/{job}/cancel", "POST", body={})["state"] == "cancelled"
    again = server.api(f"jobs/{job}/rerun", "POST", body={})["id"]
    assert server.api(f"jobs/{again}")["argv"][-1] == "echo one; sleep 600"
    for each in (job, again):
        server.api(f"jobs/{each}/cancel", "POST", body={})
        server.api(f"jobs/{each}", "DELETE")
    assert server.request(f"gpulab/api/jobs/{job}")[0] == 404
    assert server.api("cluster")["partitions"][0]["cpus"]["total"] > 0
    assert server.api("gpus")["title"] == "This session"


def test_pages_bad_requests_and_damage(server, shared_local):
    ids = [shared_local.submit("--", "echo", "hi") for _ in range(3)][::-1]
    eventually(lambda: not shared_local.processes())
    (shared_local.home / "jobs" / ids[1] / "tasks/0/0/start.json").write_text('{"time": "soon"}')
    first = server.api("jobs?limit=2")
    assert [(job["id"], job["name"]) for job in first["jobs"]] == [
        (ids[0], "echo"),
        (ids[1], "(damaged)"),
    ]
    assert server.api(f"jobs?limit=1&offset={first['next']}")["jobs"][0]["id"] == ids[2]
    bad = [
        "jobs/..%2F..%2Fetc",
        "jobs/a/b/output",
        "jobs?limit=0",
        "jobs?limit=9999",
        "jobs?state=odd",
    ]
    bad += [
        f"jobs/{ids[0]}/output?{query}"
        for query in ("offset=-1", "offset=x", "offset=3", "offset=99999", "rank=1")
    ]
    for path in bad:
        status, body = server.request(f"gpulab/api/{path}")
        assert status == 400 and body["message"], path
    assert server.request("gpulab/api/jobs/j00000000000/metrics")[0] == 404
    assert server.request(f"gpulab/api/jobs/{ids[1]}", "DELETE")[0] == 204


ROUTES = [
    ("GET", path) for path in ("api/jobs", "api/jobs/1", "api/jobs/1/output", "api/jobs/1/metrics")
]
ROUTES += [("GET", "api/gpus"), ("GET", "api/cluster"), ("DELETE", "api/jobs/1")]
ROUTES += [("POST", f"api/jobs/1/{action}") for action in ("cancel", "rerun", "board")]
ROUTES += [("GET", "api/templates"), ("POST", "api/templates/shell"), ("POST", "api/predict/1")]
ROUTES += [("GET", "api/jobs/1/desktop"), ("GET", "desktop/1")]
ROUTES += [("GET", "tensorboard/"), ("POST", "tensorboard/data/runs")]
ROUTES += [("GET", "api/images"), ("POST", "api/images"), ("DELETE", "api/images/a")]


def test_every_route_needs_a_token(server):
    for method, path in ROUTES:
        assert server.request(f"gpulab/{path}", method, token=False)[0] == 403, path


def test_every_route_asks_the_authorizer(local):
    (local.private / "jupyter_server_config.py").write_text("""
from jupyter_server.auth import Authorizer
class NoJobs(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return resource != "gpulab"
c.ServerApp.authorizer_class = NoJobs
""")
    server = Server(local)
    for method, path in ROUTES:
        assert server.request(f"gpulab/{path}", method)[0] == 403, path


def board_processes(server):
    family = psutil.Process(server.process.pid).children(recursive=True)
    found = []
    for each in family:
        with suppress(psutil.NoSuchProcess):  # it is just ending
            found += [each] if "tensorboard" in " ".join(each.cmdline()) else []
    return found


WRITE = """
import os, time
from torch.utils.tensorboard import SummaryWriter
writer, step = SummaryWriter(), 0
while not os.path.exists("go"):
    writer.add_scalar("loss", 1 / (step := step + 1), step); time.sleep(0.2)
"""


def test_tensorboard_draws_a_running_job_and_is_private(slurm, page):
    server = Server(slurm)
    cells = [
        "%load_ext jupyter_gpu_lab",
        "%%submit --tensorboard --as run -J run" + WRITE,
        "%board run",
    ]
    notebook = Notebook(page, server, *cells)
    notebook.run(0, 1)
    job = slurm.jobs()[0]["id"]
    events = eventually(lambda: next(slurm.home.glob("jobs/*/tensorboard/events*"), None), 120)
    server.api(f"jobs/{job}/board", "POST", body={})
    eventually(
        lambda: server.request("gpulab/tensorboard/data/plugin/scalars/tags")[1].get(f"run-{job}")
    )
    notebook.run(2)
    assert (
        notebook.cell(2)
        .locator("iframe")
        .get_attribute("src")
        .startswith(f"{BASE}gpulab/tensorboard/")
    )
    frame = notebook.cell(2).frame_locator("iframe")
    notebook.cell(2).locator("iframe").scroll_into_view_if_needed()
    expect(frame.locator("scalar-card")).to_contain_text("loss")
    expect(frame.locator("scalar-card-data-table")).to_contain_text(f"run-{job}")
    assert slurm.jobs()[0]["state"] == "running"
    notebook.screenshot("board")

    processes = board_processes(server)
    assert any(
        "tensorboard_data_server" in each.cmdline()[0] for each in processes
    )  # the fast loader
    ours = os.readlink("/proc/self/ns/net")
    assert all(os.readlink(f"/proc/{each.pid}/ns/net") != ours for each in processes)
    connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    for argv in (["python3", "-c", connect, processes[0].cmdline()[-2]], ["wc", events]):
        assert slurm.command(*argv).returncode == 0
        other = subprocess.run(
            argv,
            user="gpulab2",
            group="gpulab2",
            env=slurm.environment,
            cwd="/",
            capture_output=True,
            timeout=30,
        )
        assert b"Permission denied" in other.stderr
    slurm.write("go", "")
    server.kill()
    assert not psutil.wait_procs(processes, timeout=15)[1]


def test_without_user_namespaces_no_port_is_opened(local):
    usual = (STARTUP / "sitecustomize.py").read_text()
    local.write(
        "site/sitecustomize.py", usual + "import ctypes; ctypes.CDLL.unshare = lambda *_: -1"
    )
    local.add_to_path(local.cwd / "site")
    local.configure(tensorboard_idle_minutes=0.1)
    server = Server(local)
    local.environment["GPULAB_BASE_URL"] = BASE
    kernel = local.kernel()
    kernel.ok("from torch.utils.tensorboard import SummaryWriter\nmine = SummaryWriter('old logs')")
    kernel.ok("""%%submit --tensorboard --sweep lr=1,2 --as run --wait
SummaryWriter().add_scalar("loss", lr); mine.add_scalar("loss", lr)""")
    assert "runFilter" in kernel.ok("%board run 'old logs' --tab").said
    assert "neither a job nor a folder" in kernel.refused("%board nowhere")
    runs = eventually(
        lambda: len(r := server.request("gpulab/tensorboard/data/runs")[1]) == 5 and r
    )
    job = kernel.value("run.id")
    tasks = [f"run-{job}/0-lr=1", f"run-{job}/1-lr=2"]
    assert sorted(runs)[1:] == [task + own for task in tasks for own in ("", "/old logs")]
    (process,) = board_processes(server)
    assert not process.net_connections("inet")
    eventually(lambda: not board_processes(server))  # idle


def test_a_crash_shows_its_own_error(local):
    broken = local.write("site/werkzeug/__init__.py", "raise ImportError('the real cause')")
    local.add_to_path(local.cwd / "site")
    server = Server(local)
    status, text = server.request("gpulab/tensorboard/")
    assert status == 502 and "the real cause" in text
    broken.parent.rename(local.cwd / "mended")
    eventually(lambda: server.request("gpulab/tensorboard")[0] == 200)
    (first, *_) = board_processes(server)
    first.send_signal(signal.SIGKILL)
    eventually(lambda: "stopped with status -9" in str(server.request("gpulab/tensorboard/")[1]))
