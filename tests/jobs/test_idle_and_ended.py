"""What the views say of GPUs that are idle, and of a job that has ended."""

import json
import re

import pytest
from support.harness import Driver, eventually

pytestmark = pytest.mark.slow

SOON = "import jupyter_gpu_lab.jobs.reports.advice as advice; advice.IDLE_SECONDS = 1"
UNTIL_GO = ("--", "sh", "-c", "until [ -e go ]; do sleep 0.2; done")


def test_an_idle_task_of_a_sweep_is_flagged_and_an_ended_job_has_no_live_reading(local):
    Driver(local).use(60, 0)
    sweep = local.submit("--gpus", "1", "--sweep", "n=0,1", *UNTIL_GO)
    kernel = local.kernel()
    kernel.ok(SOON)
    flag = r"1 GPU of task (\d) stayed under 5% use"
    idle = eventually(lambda: re.search(flag, kernel.ok("%jobs").said))[1]
    busy = f"{sweep}_{1 - int(idle)}"
    assert re.search(r"A100 +60% ", local.gpulab("gpus", busy).stdout)

    local.write("go", "")
    kernel.ok(f"gpulab.get_job({sweep!r}).wait()")
    assert "stayed under" not in kernel.ok("%jobs").said
    assert re.search(r"A100 +mean 60% +peak ", local.gpulab("gpus", busy).stdout)
    (node,) = json.loads(local.gpulab("gpus", busy, "--json").stdout)["nodes"]
    assert node["overall"]["gpus"][0]["utilisation"] == 60


def test_an_idle_node_is_flagged_though_another_is_busy(slurm):
    driver = Driver(slurm)
    driver.use(90, 90, 90, 90, node="node1")
    driver.use(0, 0, 0, 0, node="node2")
    slurm.submit("--nodes", "2", "--gpus", "2", *UNTIL_GO)
    kernel = slurm.kernel()
    kernel.ok(SOON)
    eventually(lambda: "Its 1 GPU on node2 stayed under" in kernel.ok("%jobs").said, 240)
