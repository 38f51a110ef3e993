"""Slurm hangs, repeats itself, forgets or stops."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import closing

import pytest
from support.faults import FINAL, GATED, begin, finishes_once, stand_in
from support.harness import REPO, eventually
from support.live import LIVE
from support.own_cluster import OwnCluster

pytestmark = pytest.mark.slow


def cluster(*words):
    subprocess.run([REPO / "tools/test-cluster", *words], check=True, timeout=120)


@pytest.mark.parametrize(
    "sbatch",
    [
        pytest.param('/usr/bin/sbatch "$@" >/dev/null; exec sleep 60', id="hangs after accepting"),
        pytest.param(
            '/usr/bin/sbatch "$@"; echo Socket timed out >&2; exit 1', id="loses the reply"
        ),
        pytest.param('/usr/bin/sbatch "$@" >/dev/null; /usr/bin/sbatch "$@"', id="queues it twice"),
    ],
)
def test_sbatch(slurm, sbatch):
    stand_in(slurm, "sbatch", sbatch)
    slurm.configure(slurm_timeout=5)
    kernel = begin(slurm)
    time.sleep(3)
    shutil.rmtree(slurm.home / "cache", ignore_errors=True)
    assert kernel.value("run.state.value") == "running"
    finishes_once(slurm, kernel)


def test_the_queue_fills_up_in_the_middle_of_a_sweep(slurm):
    full = "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying"
    first = '[ -e id ] || { /usr/bin/sbatch --hold "$@" | tee id; exit; }'
    stand_in(slurm, "sbatch", f"{first}\necho {full} >&2; exec sleep 60")
    slurm.configure(slurm_timeout=5)
    done = slurm.gpulab("submit", "--sweep", "n=range(150)", "--", "true")
    assert "unable to accept job" in done.stderr and not slurm.folders()
    assert not slurm.command("squeue", "-hj", (slurm.cwd / "id").read_text().strip()).stdout


def test_sbatch_accepts_a_job_after_we_gave_up(slurm):
    stand_in(slurm, "sbatch", 'for a; do s=$j; j=$a; done; cp "$s" late.sh; exec sleep 60')
    slurm.configure(slurm_timeout=3)
    assert "did not answer" in slurm.kernel().refused(f"%%submit{GATED}")
    assert slurm.command("/usr/bin/sbatch", "--wait", "late.sh").returncode == 1
    assert not slurm.folders() and not (slurm.cwd / "runs").exists()


@pytest.mark.parametrize(
    "squeue", ["echo 'squeue: error: Unexpected' >&2; exit 1", "exec sleep 60"]
)
def test_squeue_fails_or_hangs(slurm, squeue):
    stand_in(slurm, "squeue", squeue)
    slurm.configure(slurm_timeout=4)
    kernel = begin(slurm)
    eventually(lambda: kernel.value("run.state.value") == "unknown")
    assert "Slurm did not answer" in slurm.jobs()[0]["message"]
    finishes_once(slurm, kernel)


def test_the_job_is_purged_where_there_is_no_accounting(slurm):
    stand_in(slurm, "squeue", '[ -e purged ] || exec /usr/bin/squeue "$@"')
    stand_in(slurm, "sacct", "echo Slurm accounting storage is disabled >&2; exit 1")
    finishes_once(slurm, kernel := begin(slurm))
    kernel.ok("%%submit --as waiting --sbatch=--hold\npass")
    kernel.kill()
    slurm.ok("scancel", (slurm.folders()[-1] / "queued.json").read_text().split('"')[3])
    slurm.write("purged", "")
    eventually(lambda: [job["state"] for job in slurm.jobs()] == ["failed", "completed"])
    assert "taken out of the queue" in slurm.jobs()[0]["message"]


@pytest.mark.disruptive
@pytest.mark.parametrize("daemon", ["slurmctld", "slurmdbd", "node1"])
def test_a_daemon_stops_and_is_restarted(slurm, daemon):
    kernel = begin(slurm, "--sbatch=--nodelist=node1")
    slurm.configure(slurm_timeout=3)
    # A controller that is killed forgets its last seconds, and drains the node when it returns.
    cluster("stop" if daemon == "slurmctld" else "kill", daemon)
    time.sleep(2)  # until a new job's state is asked of Slurm
    try:
        shutil.rmtree(slurm.home / "cache", ignore_errors=True)
        assert slurm.jobs()[0]["state"] == ("unknown" if daemon == "slurmctld" else "running")
    finally:
        cluster("start", daemon)
    finishes_once(slurm, kernel)


def test_a_suspended_job_goes_on(slurm):
    kernel = begin(slurm)
    for action in ("suspend", "resume"):
        slurm.as_admin("scontrol", action, slurm.jobs()[0]["slurm_id"])
        shutil.rmtree(slurm.home / "cache", ignore_errors=True)
        assert slurm.jobs()[0]["state"] == "running"
    finishes_once(slurm, kernel)


def test_an_interrupt_during_a_submit_leaves_no_job(slurm):
    stand_in(slurm, "sbatch", '/usr/bin/sbatch --hold "$@" >id; exec sleep 60')
    kernel = slurm.kernel()

    def interrupt():
        eventually(lambda: (slurm.cwd / "id").exists() and (slurm.cwd / "id").read_text())
        kernel.process.send_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    assert kernel.run(f"%%submit{GATED}").error == "KeyboardInterrupt"
    assert not slurm.folders()
    assert not slurm.command("squeue", "-hj", (slurm.cwd / "id").read_text().strip()).stdout


@pytest.mark.long
def test_the_controller_is_down_under_live_workers_a_peek_and_a_search(slurm):
    """On a cluster of its own, whose controller is suspended, so that every command times out."""
    with closing(OwnCluster("MessageTimeout=2")) as site:
        site.start()
        slurm.environment["SLURM_CONF"] = str(site.conf)
        slurm.configure(slurm_timeout=3)
        kernel = begin(slurm, cell="\nreached = 7" + GATED)
        kernel.ok(f"%%submit --as search --search k=0:9 --trials 2 --minimize k2{GATED}k2 = 2 * k")
        kernel.ok("%%submit --as later --after search\nbest = k2")
        kernel.ok("%alloc --wait")
        kernel.ok(LIVE + "seen = [1]")
        eventually(lambda: len((slurm.cwd / "runs").read_text()) == 3)
        controller = int((site.root / "c.pid").read_text())
        os.kill(controller, signal.SIGSTOP)
        try:
            shutil.rmtree(slurm.home / "cache", ignore_errors=True)
            eventually(lambda: kernel.value("later.state.value") == "unknown")
            assert kernel.ok(LIVE + "seen.append(2); print(seen)").stdout == "[1, 2]\n"
            assert not FINAL & set(kernel.value("gpulab.runs()['state'].tolist()"))
            peeked = kernel.run("assert run.peek('reached')['reached'] == 7")
            assert not peeked.error or "cannot be reached now" in peeked.evalue
            slurm.write("go", "")
            assert (
                kernel.value("[job.wait(200).value for job in (run, search)]") == ["completed"] * 2
            )
        finally:
            os.kill(controller, signal.SIGCONT)
        slurm.configure()
        assert kernel.value("later.wait(300).value") == "completed"
        assert kernel.value("bool(later.result()['best'] == 2 * search.table()['k'].min())")
        assert kernel.value("gpulab.runs().loc[later.id, 'state']") == "completed"
        kernel.ok("%alloc release")
        eventually(lambda: not slurm.processes() and not site.admin("squeue", "-h"))
