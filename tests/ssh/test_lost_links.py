"""A link that fails loses nothing, never submits twice, and never marks a job failed."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from support.harness import RESET, eventually
from support.lab import Notebook, Server, button

MIB = 2**20
WHAT_TO_TYPE = "Type `gpulab connect cluster` in a terminal"
# It counts its calls, and while there is a file `hold` it keeps Slurm's answer back.
SBATCH = """#!/bin/sh
{real} "$@" > {folder}/answer || exit
echo >> {folder}/calls
while [ -e {folder}/hold ]; do sleep 0.05; done
cat {folder}/answer
"""
COUNTED = "import os, time\nwith open(counter, 'a') as file:\n    file.write('ran')\n"
HELD = "print('begun', flush=True)\nwhile os.path.exists(hold):\n    time.sleep(0.05)\n"


@pytest.fixture(scope="module")
def host(bed):
    host = bed.cluster
    host.connect()
    bed.laptop.configure(defaults="--ssh cluster --time 5m")
    (host.programs / "real").mkdir()
    real = shutil.move(host.programs / "sbatch", host.programs / "real")
    (host.programs / "sbatch").write_text(SBATCH.format(real=real, folder=host.cwd))
    (host.programs / "sbatch").chmod(0o755)
    return host


@pytest.fixture(scope="module")
def shared_kernel(host):
    return host.laptop.kernel()


@pytest.fixture
def kernel(host, shared_kernel):
    for path in host.cwd.iterdir():
        path.unlink()
    shared_kernel.ok(RESET + names_for(host))
    yield shared_kernel
    for name in ("hold", "hold-job"):
        (host.cwd / name).unlink(missing_ok=True)
    host.wire.mend()


def names_for(host):
    counter, hold = str(host.cwd / "counter"), str(host.cwd / "hold-job")
    return f"import os, time\ncounter, hold = {counter!r}, {hold!r}"


def logging_in_when_told(host, first=lambda: None):
    """For `on_message`: the user, who types the password and a new code once the cell asks."""
    told = threading.Event()

    def on_message(ran):
        if WHAT_TO_TYPE in ran.said and not told.is_set():
            told.set()
            first()
            host.log_in()

    on_message.told = told
    return on_message


def calls_of_sbatch(host):
    path = host.cwd / "calls"
    return len(path.read_text()) if path.exists() else 0


def assert_ran_once(host, user=None):
    assert (calls_of_sbatch(host), (host.cwd / "counter").read_text()) == (1, "ran")
    assert user is None or user.told.is_set()


def test_an_upload_that_is_cut_goes_on_from_where_it_was(host, kernel):
    kernel.ok(f"data = os.urandom({24 * MIB})")
    before, user = host.wire.sent["up"], logging_in_when_told(host)
    host.wire.cut_after(16 * MIB, "up")
    ran = kernel.ok(f"%%submit --wait\n{COUNTED}ends = data[:8] + data[-8:]", on_message=user)
    assert "Sending to cluster █" in ran.said
    assert kernel.value("ends == data[:8] + data[-8:]")
    assert host.wire.sent["up"] - before < 30 * MIB
    assert_ran_once(host, user)


def test_a_submit_that_is_cut_as_slurm_takes_it_is_not_made_again(host, kernel):
    hold = host.write("hold", "")
    user = logging_in_when_told(host)
    with ThreadPoolExecutor(1) as thread:
        cell = thread.submit(kernel.ok, f"%%submit --wait\n{COUNTED}x = 1", on_message=user)
        eventually(lambda: calls_of_sbatch(host))
        logins = host.logins()
        host.wire.cut()
        eventually(lambda: host.logins() > logins and (host.cwd / "counter").exists())
        hold.unlink()
        cell.result()
    assert kernel.value("x") == 1
    assert_ran_once(host, user)


def test_a_job_that_ends_while_the_link_is_down_is_unknown_and_then_arrives(host, kernel):
    hold, states = host.write("hold-job", ""), []

    def end_meanwhile():
        hold.unlink()
        eventually((host.folders()[-1] / "tasks/0/0/end.json").exists)
        states.append(host.laptop.jobs()[0]["state"])

    user, cuts = logging_in_when_told(host, end_meanwhile), host.wire.cuts

    def on_message(ran):
        if "begun" in ran.stdout and host.wire.cuts == cuts:
            host.wire.cut()
        user(ran)

    ran = kernel.ok(f"%%submit --wait\n{COUNTED}{HELD}print('done')\nx = 2", on_message=on_message)
    assert (ran.stdout, kernel.value("x"), states) == ("begun\ndone\n", 2, ["unknown"])
    assert "failed" not in ran.said
    assert_ran_once(host, user)


def test_a_download_that_is_cut_goes_on_from_where_it_was(host, kernel):
    before, user = host.wire.sent["down"], logging_in_when_told(host)
    host.wire.cut_after(16 * MIB, "down")
    made = f"random.Random(1).randbytes({24 * MIB})"
    ran = kernel.ok(f"%%submit --wait\n{COUNTED}import random\ndata = {made}", on_message=user)
    assert "Loading results █" in ran.said
    assert kernel.value(f"data == {made}")
    assert host.wire.sent["down"] - before < 30 * MIB
    assert_ran_once(host, user)


def test_with_the_link_down_a_submit_is_refused_and_a_cancel_and_a_removal_wait(host, kernel):
    kernel.ok("%submit --as old -- true\nold.wait()\n%submit --as job --begin now+1hour -- true")
    old, job = kernel.value("old.id"), kernel.value("job.id")
    host.wire.cut()
    eventually(lambda: kernel.value("str(job.state)") == "unknown")
    before = host.laptop.folders()
    assert WHAT_TO_TYPE in kernel.refused("%%submit\nx = 1")
    assert host.laptop.folders() == before
    assert "not cancelled yet" in kernel.refused("job.cancel()")
    assert "The copy on cluster goes at" in kernel.ok("old.delete()").said
    host.log_in()
    assert kernel.value("str(job.wait())") == "cancelled"
    assert not is_in_queue(host, job)
    assert host.laptop.gpulab("gc").returncode == 0 and not (host.home / "jobs" / old).exists()


def is_in_queue(host, job):
    return job in host.ok("squeue", "--me", "-h", "-o%Z %o")


def test_a_cancel_is_sent_once_the_link_is_back_though_nobody_looks(host, kernel):
    jobs = [host.laptop.submit("--begin", "now+1hour", "--", "true") for _ in range(2)]
    host.wire.cut()
    assert host.laptop.gpulab("cancel", *jobs).stderr.count("as soon as the link is back") == 2
    assert all(is_in_queue(host, job) for job in jobs)
    host.log_in()
    eventually(lambda: not any(is_in_queue(host, job) for job in jobs))
    eventually(lambda: not list(host.laptop.home.glob("to-stop/cluster/j*")))


@pytest.mark.long
def test_a_release_with_the_link_down_outlives_its_kernel_and_keeps_the_work(host, kernel):
    doomed = host.laptop.kernel()
    host.write("hold-job", "")
    doomed.ok(f"{names_for(host)}\n%alloc --time 5m --wait --as held")
    doomed.ok(f"%%submit --as job\nhalf = 21\n{HELD}")
    held, job = doomed.value("held.id"), doomed.value("job.id")
    eventually(lambda: "begun" in doomed.value("job.logs()"))
    host.wire.cut()
    assert "not released yet" in doomed.ok("%alloc release").said
    doomed.kill()
    assert is_in_queue(host, held)
    host.log_in()
    eventually(lambda: not is_in_queue(host, held))
    kernel.ok(f"%jobs pull {job}")
    assert kernel.value("half") == 21


@pytest.mark.long
def test_an_allocation_does_not_outlive_a_laptop_that_vanished(host, kernel):
    host.laptop.configure(defaults="--ssh cluster --time 5m", allocation_idle_minutes=0.1)
    doomed = host.laptop.kernel()
    doomed.ok("%alloc --wait --as held")
    host.laptop.configure(defaults="--ssh cluster --time 5m")
    held = doomed.value("held.id")
    host.wire.stall()
    doomed.kill()
    eventually(lambda: not is_in_queue(host, held))
    assert "idle" in next(job for job in host.jobs() if job["id"] == held)["message"]


@pytest.mark.long
def test_a_submit_that_is_stopped_in_doubt_leaves_no_job_behind_unseen(host, kernel):
    hold = host.write("hold", "")
    with ThreadPoolExecutor(1) as thread:
        cell = thread.submit(kernel.run, "%submit --begin now+1hour -- true")
        eventually(lambda: calls_of_sbatch(host))
        host.wire.cut()
        kernel.interrupt()
        assert "cluster may have taken job" in cell.result().said
    hold.unlink()
    host.log_in()
    job = host.laptop.folders()[-1].name
    eventually(lambda: not is_in_queue(host, job))
    eventually(lambda: host.laptop.jobs()[0]["state"] == "cancelled")


@pytest.mark.long
def test_a_job_whose_kernel_died_in_its_upload_is_rerun_with_what_had_arrived(host, kernel):
    doomed = host.laptop.kernel()
    doomed.ok(f"{names_for(host)}\ndata = os.urandom({24 * MIB})")
    before, cuts = host.wire.sent["up"], host.wire.cuts
    host.wire.cut_after(16 * MIB, "up")
    doomed.client.execute(f"%%submit\n{COUNTED}size = len(data)")
    eventually(lambda: host.wire.cuts > cuts)
    assert host.laptop.jobs()[0]["message"] == "Going up to cluster."
    doomed.kill()
    host.log_in()
    job = host.laptop.jobs()[0]
    assert job["state"] == "cancelled" and "never ran" in job["message"]
    kernel.ok(f"import jupyter_gpu_lab\njob = jupyter_gpu_lab.get_job({job['id']!r}).rerun()")
    assert kernel.value("job.wait() and job.result()['size']") == 24 * MIB
    assert host.wire.sent["up"] - before < 30 * MIB
    assert_ran_once(host)


@pytest.mark.long
def test_two_processes_keep_one_copy_in_step(host, kernel):
    hold = host.write("hold-job", "")
    other = host.laptop.kernel()
    lines = "while os.path.exists(hold):\n    print(n := n + 1, flush=True)\n    time.sleep(0.01)"
    kernel.ok(f"%%submit --as job\n{COUNTED}n = 0\n{lines}")
    job = kernel.value("job.id")
    with ThreadPoolExecutor(2) as threads:
        cells = [threads.submit(each.ok, f"%jobs wait {job}") for each in (kernel, other)]
        output = host.home / "jobs" / job / "tasks/0/0/output-0.jsonl"
        eventually(lambda: output.exists() and "300" in output.read_text())
        hold.unlink()
        printed = [cell.result().stdout for cell in cells]
    assert printed == ["".join(f"{n + 1}\n" for n in range(kernel.value("n")))] * 2
    other.kill()


@pytest.mark.long
def test_a_host_whose_clock_is_hours_behind_gives_true_durations(bed, kernel):
    [packages] = bed.server.python.parents[1].glob("lib/*/site-packages")
    (packages / "clock.pth").write_text(
        "import time; time.time = lambda ns=time.time_ns: ns() / 1e9 - 9000"
    )
    bed.server.connect()
    kernel.ok("%submit --ssh server --as job -- sleep 600")
    eventually(lambda: bed.laptop.jobs()[0]["seconds"])
    assert 0 < bed.laptop.jobs()[0]["seconds"] < 600
    kernel.ok("job.cancel()")
    selected = bed.laptop.gpulab("rm", "--older-than", "1h", "--dry-run").stdout
    assert selected.startswith("Would delete 0 jobs")


@pytest.mark.long
def test_a_closed_lid_is_noticed_and_a_key_mends_the_link_unattended(host, kernel):
    host.trust_key()
    host.wire.cut()
    host.log_in()
    hold = host.write("hold-job", "")
    kernel.ok(f"%%submit --as job\n{COUNTED}{HELD}x = 3")
    eventually(lambda: "begun" in kernel.value("job.logs()"))
    host.wire.stall()
    hold.unlink()
    eventually(lambda: kernel.value("str(job.state)") == "unknown", 120)
    host.wire.cut()
    host.wire.mend()
    assert kernel.value("job.wait(120) and job.result()['x']") == 3
    assert_ran_once(host)


@pytest.mark.long
def test_a_card_in_lab_says_what_to_type_and_then_gets_the_result(bed, page):
    host = bed.add_host("gpubox")
    host.connect()
    hold, server = host.write("hold-job", ""), Server(bed.laptop)
    cell = f"%%submit --ssh gpubox\n{HELD}x = 4"
    notebook = Notebook(page, server, f"%load_ext jupyter_gpu_lab\n{names_for(host)}", cell)
    notebook.run(0, 1)
    card = notebook.card(1)
    expect(card).to_contain_text("begun")
    host.wire.cut()
    expect(card).to_contain_text("gpulab connect gpubox")
    notebook.screenshot("ssh-link-down")
    hold.unlink()
    host.log_in()
    button(card, "Load results").click()
    expect(card).to_contain_text(re.compile("Pulled from job .*x"))
    server.kill()
