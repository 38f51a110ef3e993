"""Faults under `--ssh`, grading, desktops and image builds."""

import importlib.util
import json
import os
import shutil
import subprocess

import psutil
import pytest
from conftest import missing
from support.faults import FINAL, GATED
from support.grading import Class
from support.harness import eventually
from support.images import small_root, with_apptainer

pytestmark = [pytest.mark.slow, pytest.mark.long]


def named(workspace, name):
    return [each for each in map(psutil.Process, workspace.processes()) if each.name() == name]


def ended(workspace):
    """The newest job, once nothing of it is left."""
    eventually(lambda: workspace.jobs()[0]["state"] in FINAL and not workspace.processes(), 120)
    return workspace.jobs()[0]


def test_the_hosts_agent_dies_and_the_copy_here_is_damaged(bed):
    host, laptop = bed.cluster, bed.laptop
    host.connect()
    kernel, go = laptop.kernel(), host.cwd / "go"
    cell = GATED.replace('"go"', repr(str(go))) + "big = os.urandom(2_000_000)"
    kernel.ok(f"%%submit --ssh cluster --as run{cell}")
    eventually(lambda: kernel.value("run.logs()"), 120)
    folder = laptop.home / "jobs" / kernel.value("run.id")
    for damage in ("agent", ".mirror/files.json", ".mirror/state.json", "tasks/0/0/output-0.jsonl"):
        if damage == "agent":
            sessions = psutil.Process(host._sshd.pid).children(recursive=True)
            agents = [each for each in sessions if each.name().startswith("python")]
            assert agents
            for agent in agents:
                agent.kill()
        else:
            (folder / damage).write_bytes((folder / damage).read_bytes()[:20])
        assert kernel.value("run.state.value") not in FINAL, damage
        eventually(lambda: kernel.value("(run.state.value, run.logs())") == ("running", "began\n"))
    host.write("go", "")
    assert kernel.value("(run.wait(200).value, len(run.result()['big']))") == ("completed", 2e6)
    max(laptop.home.glob("blobs/*"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    again = laptop.kernel()
    length = f"len(gpulab.get_job({folder.name!r}).result()['big'])"
    again.run(length)  # which may only find that it is damaged
    assert again.value(length) == 2_000_000  # the host still has it


def test_a_graders_records_are_damaged_and_it_is_killed(slurm):
    """A mark is never worked out from a record of outputs that is not the whole."""
    if not importlib.util.find_spec("nbgrader"):
        missing("needs the extra `grading`")
    course = Class(with_apptainer(slurm))
    for student in ("ada", "bob", "eve"):
        course.submit(student)
    first = course.start("--hold")
    assert "grades 3 submissions" in first.stdout.readline()
    first.kill()
    first.communicate(timeout=60)
    (job,) = slurm.folders()
    slurm.ok("scontrol", "release", *json.loads((job / "queued.json").read_text())["ids"])
    eventually(lambda: slurm.jobs()[0]["state"] == "completed", 300)
    (students,) = slurm.home.glob("grading/*/students")
    for path in (students / "ada/cells.jsonl", students / "bob/end.json"):
        path.write_bytes(path.read_bytes()[:30])
    said = course.grade()
    assert course.scores() == {"ada": 3, "bob": 3, "eve": 3}
    assert "grades 2 submissions" in said and not list(slurm.home.glob("grading/*"))


@pytest.mark.parametrize("victim", ["display", "worker", "supervisor"])
def test_a_process_of_a_desktop_is_killed(anywhere, victim):
    if not all(map(shutil.which, ("Xtigervnc", "openbox"))):
        missing("needs Debian's tigervnc-standalone-server and openbox")
    anywhere.submit("--template", "desktop", "--", "sleep", "999")
    (program,) = eventually(lambda: named(anywhere, "sleep"), 120)
    (display,) = named(anywhere, "Xtigervnc")
    worker = display.parent()
    {"display": display, "worker": worker, "supervisor": worker.parent()}[victim].kill()
    assert ended(anywhere)["state"] == "failed"
    eventually(lambda: not any(map(_lives, (program, display, worker))))


def _lives(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("fault", ["a kill", "a full disk"])
def test_a_build_is_cut_short_and_run_again(slurm, fault):
    user, images = with_apptainer(slurm), slurm.home / "images"
    user.environment |= {"GPULAB_BACKEND": "local", "APPTAINER_TMPDIR": str(user.cwd)}
    user.ok("gpulab", "images", "build", "base", small_root(user))
    before = (images / "base.sif").read_bytes()
    user.write("Dockerfile", "FROM base\nRUN echo new > /mark; sleep 4")
    if fault == "a full disk":
        options = f"size={len(before) * 3 // 2},uid={images.stat().st_uid},mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", images], check=True)
        (images / "base.sif").write_bytes(before)
        user.hand_over(images / "base.sif")
    try:
        job = user.ok("gpulab", "images", "build", "base", "Dockerfile", "--no-wait")
        if fault == "a kill":
            eventually(lambda: _builder_in_a_step(user), 120).kill()
        assert ended(user)["state"] == "failed"
        assert fault == "a kill" or "no space left" in user.ok("gpulab", "logs", job).lower()
        assert os.listdir(images) == ["base.sif"] and (images / "base.sif").read_bytes() == before
        if fault == "a full disk":
            subprocess.run(["mount", "-o", "remount,size=100m", images], check=True)
        user.ok("gpulab", "rerun", job)
        assert ended(user)["state"] == "completed"
        assert user.ok("apptainer", "exec", images / "base.sif", "cat", "/mark") == "new"
    finally:
        if fault == "a full disk":
            subprocess.run(["umount", "--lazy", images], check=True, timeout=30)


def _builder_in_a_step(user):
    for process in map(psutil.Process, user.processes()):
        if "jupyter_gpu_lab.containers.dockerfile" in process.cmdline():
            steps = [each for each in process.children(recursive=True) if each.name() == "sleep"]
            if steps:
                return process
    return None
