"""No server is lost and no job is left behind, whatever stops or stalls."""

import os
import time
from contextlib import closing

import pytest
from conftest import missing
from support.harness import REPO, eventually
from support.hub import Hub, lacking, run

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

ONE, TWO = "gpulab1", "gpulab2"
SMALL = {"cpus": 1, "memory": "4G", "time": "20m"}
PROFILES = [
    {"name": "gpu", "gpus": 1} | SMALL,
    {"name": "held", "gpus": 1, "sbatch": "--hold"} | SMALL,
    {"name": "shard", "shards": 1} | SMALL,  # other people's work on its GPU does not count
]
IDLE_SECONDS = 10
# With a file named lose beside it, Slurm does what is asked, and its answer is lost.
AS_USER = """#!/bin/sh
[ -e "${0%/*}/lose" ] || exec sudo -n -E -u "$@"
sudo -n -E -u "$@" >/dev/null
echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1
"""


@pytest.fixture(scope="module")
def shared_hub(cluster_is_up):
    if why := lacking():
        missing(why)
    hub = Hub(
        {
            "GpuLabSpawner.profiles": PROFILES,
            "GpuLabSpawner.report_interval": 1,
            "GpuLabSpawner.slurm_timeout": 4,
            "GpuLabSpawner.req_prologue": 'if [ -e "$HOME/jam" ]; then no-such-module; fi',
            "Spawner.poll_interval": 1,
            "JupyterHub.allow_named_servers": True,
        }
    )
    try:
        hub.give_gpus(95)
        quick = f'"--timeout={IDLE_SECONDS}", "--cull-every=1"'
        usual = '"--timeout=3600", "--cull-every=300"'
        hub.config.write_text(hub.config.read_text().replace(usual, quick))
        hub.shell.write("as", AS_USER).chmod(0o755)
        hub.settings["GpuLabSpawner.exec_prefix"] = f"{hub.folder}/as {{username}}"
        yield hub.start()
    finally:
        hub.close()


def answers(hub, user):
    return (hub.server(user) or {}).get("ready") and hub.request(
        "GET", f"/user/{user}/api/status"
    ).ok


def says(hub, user, words):
    return any(words in event["message"] for event in hub.progress(user))


def test_a_crash_and_a_restart_keep_queued_running_and_suspended_servers(hub):
    running = hub.spawn(ONE)
    hub.begin(TWO, profile="held")
    queued = hub.job_of(TWO)
    hub.api("POST", f"/users/{TWO}/servers/extra", {"profile": "held"})
    extra = eventually(lambda: hub.server(TWO, "extra")["state"]["job_id"])
    comment = run("squeue", "-ho%k", "-j", queued).rpartition(":")[0] + ":unclaimed"
    stray = ["sbatch", "--parsable", "--hold", "--uid", TWO, "-Jgpulab-server", "--wrap=true"]
    orphan, foreign = (
        run(*stray, f"--comment={text}", f"--output={hub.root}/out")
        for text in (comment, "gpulab-hub:another:unclaimed")
    )

    hub.stop(crash=True)
    hub.start()
    eventually(lambda: answers(hub, ONE))
    assert says(hub, TWO, f"Job {queued}: Held")
    assert hub.api("DELETE", f"/users/{TWO}/servers/extra").ok
    eventually(lambda: extra not in hub.jobs())

    run("scontrol", "suspend", running)
    hub.stop()
    run("scontrol", "release", queued)
    eventually(lambda: hub.jobs()[queued] == "RUNNING")  # while the hub is down
    hub.start()
    assert says(hub, ONE, "Suspended by the cluster")
    run("scontrol", "resume", running)
    eventually(lambda: answers(hub, ONE) and answers(hub, TWO))
    assert (hub.job_of(ONE), hub.job_of(TWO)) == (running, queued)
    eventually(lambda: orphan not in hub.jobs())
    assert set(hub.jobs()) == {running, queued, foreign}
    run("scancel", foreign)

    # The hub hears at once of a server that ends by itself.
    hub.request("POST", f"/user/{TWO}/api/shutdown")
    eventually(lambda: hub.server(TWO) is None and queued not in hub.jobs())

    # And a job ends by itself when the hub has lost its record.
    hub.stop()
    (hub.folder / "state/jupyterhub.sqlite").unlink()
    hub.start()
    eventually(lambda: not hub.jobs())


def test_the_culler_spares_a_busy_kernel_a_working_gpu_and_a_suspended_job(hub):
    hub.begin(TWO, profile="gpu")
    hub.spawn(ONE, profile="shard")
    with hub.kernel(ONE) as kernel:
        kernel.ok("import os, time")
        kernel.send("while not os.path.exists('rest'): time.sleep(0.1)")
    time.sleep(IDLE_SECONDS + 3)
    assert hub.server(ONE)["ready"] and hub.server(TWO)["ready"]

    run("scontrol", "suspend", job := hub.job_of(TWO))
    (hub.home(ONE) / "rest").touch()
    time.sleep(IDLE_SECONDS + 2)
    eventually(lambda: hub.server(ONE) is None)
    assert hub.server(TWO)["ready"] and hub.jobs()[job] == "SUSPENDED"
    assert f"Culling server {ONE}" in hub.log.read_text()
    run("scontrol", "resume", job)
    assert answers(hub, TWO)


def test_a_server_that_is_too_slow_to_stop_leaves_no_files(hub):
    config = hub.home(ONE) / ".jupyter/jupyter_server_config.py"
    config.write_text("import atexit, time; atexit.register(time.sleep, 60)")  # past KillWait
    try:
        hub.spawn(ONE)
    finally:
        config.unlink()
    with hub.kernel(ONE) as kernel:
        sockets = kernel.ok("import os; print(os.environ['JUPYTER_RUNTIME_DIR'])")
    (folder,) = hub.home(ONE).glob(".gpulab/sessions/*")
    os.utime(folder, (0, 0))
    eventually(lambda: folder.stat().st_mtime)  # which keeps gc away from it
    assert os.path.isdir(sockets)
    hub.halt(ONE)
    eventually(lambda: not hub.jobs())
    assert not folder.exists() and not os.path.exists(sockets)


def test_a_job_that_dies_before_it_can_report_shows_its_log(hub):
    (jam := hub.home(TWO) / "jam").touch()
    try:
        assert "no-such-module: command not found" in hub.outcome(TWO)["message"]
    finally:
        jam.unlink()


def test_a_job_is_found_when_the_answer_of_sbatch_is_lost(hub):
    (lose := hub.folder / "lose").touch()
    try:
        hub.begin(TWO, profile="held")
        assert [hub.job_of(TWO)] == list(hub.jobs())
    finally:
        lose.unlink()


def test_a_hub_on_plain_batchspawner_still_gets_its_port_and_nothing_else(shared_hub):
    stock = {
        "JupyterHub.spawner_class": "batchspawner.SlurmSpawner",
        "Spawner.env_keep": ["SLURM_CONF"],
    }
    script = "#!/bin/sh\n#SBATCH -o {{homedir}}/log\necho $JUPYTERHUB_API_TOKEN; sleep 100"
    home = (
        "c.Spawner.pre_spawn_hook = lambda s: setattr(s, 'req_homedir', s.environment['HOME'](s))\n"
    )
    with closing(
        Hub(stock | {"SlurmSpawner.batch_script": script}, account=None, extra=home)
    ) as hub:
        hub.start().begin(ONE)
        log = hub.home(ONE) / "log"
        token = eventually(lambda: log.exists() and log.read_text().strip())
        for news, status in [
            ({"port": 40000, "batch_cancel_cmd": "true"}, 400),
            ({"port": 40000}, 201),
        ]:
            assert hub.api("POST", "/batchspawner", news, token=token).status_code == status
        assert hub.request("GET", "/hub/course/any").status_code == 404


@pytest.mark.disruptive
def test_an_outage_loses_no_server_and_a_stop_during_it_is_carried_out(hub):
    running = hub.spawn(ONE)
    hub.begin(TWO, profile="held")
    queued = hub.job_of(TWO)
    (fault := hub.root / "fault").write_text("squeue: error: words that nobody has seen before")
    assert says(hub, TWO, "Your place is kept. (squeue: words that nobody")
    fault.unlink()

    run(REPO / "tools/test-cluster", "stop", "slurmctld")
    try:
        hub.halt(TWO)
        assert answers(hub, ONE)
    finally:
        run(REPO / "tools/test-cluster", "start", "slurmctld")
    assert f"Job {queued} of {TWO} is not cancelled yet" in hub.log.read_text()
    eventually(lambda: hub.jobs() == {running: "RUNNING"})
    assert answers(hub, ONE)
