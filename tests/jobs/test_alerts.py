"""`--stop-idle` and `--notify`, on real jobs. Messages go only to the tests' own listeners."""

from contextlib import closing
from pathlib import Path

import pytest
from support.harness import BIN, Driver, eventually, free_port
from support.lab import Server
from support.notifications import (
    Listener,
    a_notification_arrives_exactly_once,
    files_holding,
    wait_until_all_is_told,
)

pytestmark = pytest.mark.slow

# Appends each message to a file, on the loopback of whichever node runs it.
ON_A_NODE = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open("received", "ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(200)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
open("received", "w").close()
server.serve_forever()
"""


@pytest.fixture
def listener():
    with closing(Listener()) as opened:
        yield opened


def samples_taken(workspace, job):
    (latest,) = eventually(lambda: list(workspace.home.glob(f"jobs/{job}/tasks/0/0/latest-0.json")))
    return int(latest.read_text().partition('"samples": ')[2].partition(",")[0])


def test_a_notification_arrives_exactly_once(slurm):
    a_notification_arrives_exactly_once(slurm, slurm.kernel())


def test_a_node_tells_of_a_failure_a_rerun_and_a_sweep(local, listener):
    local.environment["GPULAB_DEBUG"] = "1"
    local.write("urls", f"\ufeff# mine\r\n{listener.url}  # the lab's\r\n{listener.url}\r\n")
    kernel = local.kernel()
    fails = "raise OSError('no answer from https://example.org/' + 'to' + 'ken')"
    kernel.ok(f"%%submit --notify urls --as run\n{fails}")
    wait_until_all_is_told(local)
    (told,) = listener.received
    assert (told["title"], told["type"]) == ('Job "run" failed', "failure")
    assert told["message"].endswith("OSError: no answer from https://***")
    assert kernel.value("run.id") in told["message"]

    kernel.ok("run.rerun()")
    kernel.ok("%submit -J killed --notify urls -- sh -c 'kill -9 $$'")
    kernel.ok("%submit -J many --notify urls --sweep n=range(5) -- sh -c '[ $0 != --n=3 ]'")
    wait_until_all_is_told(local)
    sweep = 'Job "many" ended with 1 task not completed'
    assert sorted(listener.titles()) == ['Job "killed" was killed', sweep, *[told["title"]] * 2]
    assert "4 completed, 1 failed" in str(listener.received)
    assert files_holding(listener.secret, local.home) == {"urls.json"}
    assert {path.stat().st_mode & 0o777 for path in local.home.rglob("urls.json")} == {0o600}
    assert not kernel.value("'apprise' in __import__('sys').modules")


def test_a_near_time_limit_and_a_waiting_command_line(local, listener):
    words = ["submit", "-J", "slow", "-t", "40s", "--wait", f"--notify={listener.url}"]
    with local.start([BIN / "gpulab", *words, "--", "sleep", "600"]) as command:
        eventually(local.folders)
        assert listener.secret not in Path(f"/proc/{command.pid}/cmdline").read_text()
    wait_until_all_is_told(local)
    assert listener.titles() == [
        'Job "slow" is near its time limit',
        'Job "slow" reached its time limit',
    ]
    assert files_holding(listener.secret, local.home) == {"urls.json"}


def test_a_sites_default_stops_an_idle_job_and_keeps_its_work(local, listener):
    (driver := Driver(local)).use(0, 90, 90)
    local.configure(defaults="--stop-idle 4s")
    kernel = local.kernel()
    cell = "import time\nscore = 7\ntry: time.sleep(600)\nfinally: score += 1"
    kernel.ok(f"%%submit --gpus 2 --requeue 1 --as run --notify {listener.url}\n{cell}")
    kernel.ok("%submit --gpus 1 --stop-idle OFF --as spared -- sleep 600")
    assert not kernel.ok("%submit --as plain -- sleep 600").stderr
    job = kernel.value("run.id")
    eventually(lambda: samples_taken(local, job) > 5)  # past the limit, with a GPU busy
    assert kernel.value("run.state.value") == "running" and not listener.received

    driver.use(0, 0, 0)
    assert kernel.value("run.wait(120).value") == "cancelled"
    kernel.ok("run.pull()")
    assert kernel.value("score") == 8
    wait_until_all_is_told(local)
    assert listener.titles()[-1] == 'Job "run" was stopped'
    assert "Its GPUs stayed under 5% use for 4s" in listener.received[-1]["message"]
    assert kernel.value("[job.state.value for job in (spared, plain)]") == ["running"] * 2
    kernel.ok("spared.cancel(); again = spared.rerun(stop_idle='1s')")
    assert kernel.value("again.wait(120).value") == "cancelled"


def test_every_node_must_be_idle_and_any_rank_can_be_the_last(slurm):
    driver = Driver(slurm)
    driver.use(0, 0, node="node1")
    driver.use(90, 90, node="node2")
    script = "[ $RANK = 0 ] && until [ -e go ]; do sleep 0.2; done || exec sleep 600"
    job = slurm.submit("-N2", "--gpus=2", "--stop-idle=3s", "--", "sh", "-c", script)
    attempt = slurm.home / "jobs" / job / "tasks/0/0"
    eventually((attempt / "idle-too-long-0").exists, 240)
    taken = samples_taken(slurm, job)
    eventually(lambda: samples_taken(slurm, job) > taken + 1)
    assert not list(attempt.glob("request-*"))
    slurm.write("go", "")
    eventually((attempt / "end-0.json").exists)
    driver.use(0, 0, node="node2")
    eventually((attempt / "end.json").exists)
    (shown,) = slurm.jobs()
    assert shown["state"] == "cancelled" and "--stop-idle" in shown["message"]


def test_idle_gpus_are_told_of_once_and_unreadable_ones_stop_nothing(local, listener):
    Driver(local).script("GPU-a -3 0 1024 40 100 0", "GPU-b 0 0 1024 40 100 0")
    unread = local.submit("--gpus=1", "--stop-idle=1s", "--", "sleep", "600")
    eventually(lambda: "--stop-idle cannot stop" in local.gpulab("logs", unread).stdout)
    options = ["-J", "idle", "--gpus=1", "--nproc-per-node=2", f"--notify={listener.url}"]
    local.submit(*options, "--stop-idle=20s", "--", "sleep", "600")
    wait_until_all_is_told(local)
    assert listener.titles() == ['Job "idle" has idle GPUs', 'Job "idle" was stopped']
    assert [job["state"] for job in local.jobs()] == ["cancelled", "running"]


@pytest.mark.long
def test_two_servers_tell_once_of_what_no_node_saw(slurm, listener):
    slurm.configure(defaults=f"--notify {listener.url}", profiles={"p": f"--notify {listener.url}"})
    servers = [Server(slurm), Server(slurm)]
    session = servers[0].api("status", "POST", body={"session": True})["session"]
    assert session["defaults"] == session["profiles"]["p"] == "--notify json://***"
    listener.status = 503
    held = slurm.submit("-J", "held", "--hold", "--", "true")
    assert slurm.gpulab("cancel", held).returncode == 0
    eventually(lambda: listener.received, 120)
    listener.status = 200
    deleted = slurm.submit("--hold", "--", "true")
    slurm.ok("sh", "-c", f"gpulab cancel {deleted} && gpulab rm {deleted}")
    wait_until_all_is_told(slurm)
    stuck = slurm.submit("-J", "stuck", "-A", "course", "--gpus=2", "--", "true")
    eventually(lambda: "never start" in listener.titles()[-1], 120)
    assert slurm.gpulab("cancel", stuck).returncode == 0
    wait_until_all_is_told(slurm)
    assert [each["title"] for each in listener.received if each["status"] == 200] == [
        'Job "held" was stopped',
        'Job "stuck" can never start',
        'Job "stuck" was stopped',
    ]
    assert listener.secret not in servers[0].log.read_text()


@pytest.mark.long
def test_a_slurm_node_with_a_route_tells_of_its_time_limit(slurm):
    port, received = free_port(), slurm.cwd / "received"
    slurm.submit("-w", "node1", "--mem=100M", slurm.write("listen.py", ON_A_NODE), port)
    eventually(received.exists, 240)
    url = f"json://127.0.0.1:{port}/"
    slurm.submit("-J", "slow", "-w", "node1", "--hold", "--notify", url, "--", "sleep", "600")
    (job,) = [each["slurm_id"] for each in slurm.jobs() if each["name"] == "slow"]
    slurm.ok("scontrol", "update", f"JobId={job}", "TimeLimit=1")  # as a site's default would
    slurm.ok("scontrol", "release", job)
    wait_until_all_is_told(slurm)
    near, end = received.read_text().splitlines()
    assert "is near its time limit" in near and "ended as timeout" in end
