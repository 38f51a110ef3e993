"""A rerun with other resources, from Python, `%jobs` and `gpulab`."""

import re

import pytest

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs.options.rerun import changed_spec, parse_rerun
from jupyter_gpu_lab.jobs.stored import find_job

pytestmark = pytest.mark.slow

SLOW_AT_FIRST = """%%submit --time 1s --mem 1G --as run
import os, time
time.sleep(0 if os.path.exists("quick") else 600)
y = x + 1"""


def test_a_job_that_ran_out_of_time_is_rerun_with_more(shared_local, shared_kernel):
    local, kernel = shared_local, shared_kernel
    kernel.ok("x = 1")
    kernel.ok(SLOW_AT_FIRST)
    assert kernel.value("run.wait().value") == "timeout", kernel.ok("%jobs run").said
    job = kernel.value("run.id")
    local.write("quick", "")

    def newest():
        return local.jobs()[0]["resources"]

    kernel.ok("x = 100; again = run.rerun(time='2h'); again.wait()")
    assert kernel.value("again.result()['y']") == 2
    assert "2h" in newest() and "1 GiB" in newest()

    hint = re.search("with more time: (.*)", kernel.ok("%jobs run").said)[1]
    assert hint == f"%jobs rerun {job} --time 2s"
    kernel.ok(f"{hint} --MEM=2g -t 90m")
    assert "1h 30m" in newest() and "2 GiB" in newest()

    done = local.gpulab("rerun", "--time", "3h", job, "-J", "longer")
    assert done.stdout.strip() == local.jobs()[0]["id"], done.stderr
    assert "3h" in newest() and local.jobs()[0]["name"] == "longer"

    before = local.folders()
    assert "Did you mean time?" in kernel.refused("run.rerun(tiem='2h')")
    assert "--time:" in kernel.refused("run.rerun(time='soon')")
    assert "cannot take --image" in kernel.refused("%jobs rerun run --image a.sif")
    assert "Name one job" in local.gpulab("rerun", "--time", "1h").stderr
    assert "--mem" in local.gpulab("rerun", "--help").stdout
    assert local.folders() == before


def test_what_a_rerun_leaves_out_stays(slurm, monkeypatch):
    for name in ("GPULAB_HOME", "SLURM_CONF", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, slurm.environment[name])
    words = ["--gpus", "2", "--nproc-per-node", "gpu", "--time", "5m", "--sbatch=--hold"]
    words += ["--stop-idle", "1h"]
    job = slurm.submit(*words, "--", "true")
    again = slurm.gpulab("rerun", job, "--time", "7m", "--gpus", "1").stdout.strip()
    queued = next(each["slurm_id"] for each in slurm.jobs() if each["id"] == again)
    shown = slurm.ok("squeue", "-h", "-j", queued, "-o", "%l %r")
    assert shown == "7:00 JobHeldUser"
    assert "GPUs" in slurm.gpulab("rerun", job, "--gpus", "64").stderr

    spec = find_job(job).spec

    def changed(line, keeps_tasks=False):
        changes = parse_rerun(line.split()).changes
        resources = changed_spec(spec, changes, load_settings(), keeps_tasks)[0].resources
        return resources.nodes, resources.gpus, resources.ranks, resources.seconds

    assert changed("--time 10m") == (1, 2, 2, 600)
    assert changed("--gpus 4") == (1, 4, 4, 300)
    assert changed("--nodes 2") == (2, 4, 4, 300)
    assert changed("--gpus 4 --nproc-per-node 1") == (1, 4, 1, 300)
    off = parse_rerun(["--stop-idle", "off"]).changes
    assert spec.stop_idle and not changed_spec(spec, off, load_settings(), False)[0].stop_idle
    with pytest.raises(OptionError, match="tasks that are kept ran with 2 ranks"):
        changed("--gpus 4", keeps_tasks=True)
