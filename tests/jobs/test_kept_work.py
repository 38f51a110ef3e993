"""A time limit or a preemption keeps the work, and so does an interrupt, of training on ranks."""

import sysconfig

import pytest
from conftest import missing
from jobs.test_software import APPTAINER, IMAGE
from support import keeping
from support.harness import RESET, TORCH, eventually

pytestmark = pytest.mark.slow

long = pytest.mark.long
TWO = "--nproc-per-node 2"
FULLY_SHARD = """from torch.distributed.fsdp import fully_shard
fully_shard(model[0]); parallel = fully_shard(model)"""
FSDP1 = """from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
parallel = FSDP(model, device_id=torch.device("cpu"))"""


@pytest.fixture
def kernel(torch_kernel):
    torch_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    return torch_kernel


def test_a_time_limit_keeps_a_model_that_two_nodes_train(slurm):
    keeping.a_time_limit_keeps_the_model(slurm, slurm.kernel(imported=TORCH))


@long
def test_every_way_to_stop_a_job_and_see_into_it(slurm):
    keeping.stop_and_look_inside(slurm, slurm.kernel(imported=TORCH))


@long
def test_every_way_in_an_image(slurm):
    """The image has only Python, so it borrows torch from this environment."""
    if not IMAGE.exists():
        missing("needs Apptainer and the test image: run `sudo tools/test-image`")
    libraries = sysconfig.get_path("purelib")
    slurm.environment["PATH"] += f":{APPTAINER}/tools/bin"
    slurm.environment["APPTAINER_BIND"] = f"{libraries}:/usr/local/lib/python3.11/dist-packages"
    kernel = slurm.kernel(imported=TORCH)
    keeping.stop_and_look_inside(slurm, kernel, f"--image {IMAGE}")


@pytest.mark.parametrize("spread", [FULLY_SHARD, pytest.param(FSDP1, marks=long)], ids=["2", "1"])
def test_peeking_at_a_sharded_model_changes_nothing(shared_local, kernel, spread):
    keeping.peeking_changes_nothing(shared_local, kernel, TWO, spread)


@long
def test_an_interrupt_keeps_a_sharded_model_whole(kernel):
    keeping.start_training(kernel, TWO, FULLY_SHARD)
    kernel.ok("run.interrupt()")
    keeping.check_trained(kernel, "cancelled")


@long
def test_a_time_limit_keeps_a_sharded_model_whole(kernel):
    keeping.start_training(kernel, f"{TWO} --time 50s", FULLY_SHARD)
    keeping.check_trained(kernel, "timeout")


COUNTING = """
print("began")
while not os.path.exists("go"):
    items.append(len(items))
    array[0] = len(items)
    time.sleep(0.02)
"""
COUNTED = "len(items) == array[0] > 0 and items == list(range(len(items)))"


def start_counting(workspace, options, cell=COUNTING):
    kernel = workspace.kernel()
    kernel.ok("import os, time, numpy as np; items, array = [], np.zeros(200_000)")
    kernel.ok(f"%%submit --as run {options}{cell}")
    eventually(lambda: "began" in kernel.value("run.logs()"), 120)
    return kernel


def kept_records(workspace):
    return list(workspace.home.glob("jobs/*/tasks/0/0/kept.json"))


def warn(workspace):
    """As Slurm would, were the limit near."""
    workspace.ok("scancel", "--batch", "--signal=USR2", workspace.jobs()[0]["slurm_id"])


def test_a_job_that_has_kept_its_work_runs_on_and_completes(slurm):
    """Its array is as it was in the snapshot, and must still come back."""
    cell = """
array += 1
print("began")
while not gpulab.checkpoint.requested(): time.sleep(0.02)
while not os.path.exists("go"): time.sleep(0.02)
items.append("last")
"""
    kernel = start_counting(slurm, "--time 60", cell)
    warn(slurm)
    eventually(lambda: kept_records(slurm))
    slurm.write("go", "")
    assert "variables from" not in kernel.ok("run.wait(); run.pull()").said
    assert kernel.value("(run.state.value, items, int(array.sum()))") == (
        "completed",
        ["last"],
        200_000,
    )
    eventually(lambda: not list(slurm.home.glob("jobs/*/tasks/0/snapshots/*")))
    assert slurm.jobs()[0]["kept"] is None


def test_a_snapshot_that_is_cut_short_spoils_no_earlier_one(slurm):
    cell = """
class Fatal:
    def __reduce__(self): os.kill(os.getpid(), 9)
items.append("early")
print("began")
while not os.path.exists("go"): time.sleep(0.02)
items.append(Fatal())
print("armed")
time.sleep(600)
"""
    kernel = start_counting(slurm, "--time 60", cell)
    warn(slurm)
    eventually(lambda: kept_records(slurm))
    slurm.write("go", "")
    eventually(lambda: "armed" in kernel.value("run.logs()"))
    warn(slurm)
    assert "variables from" in kernel.ok("run.wait(); run.pull()").said
    assert kernel.value("(run.state.value, items)") == ("failed", ["early"])
    eventually(lambda: len(list(slurm.home.glob("jobs/*/tasks/0/snapshots/*"))) == 1)
    kernel.ok("run.delete(data_only=True)")
    assert not list(slurm.home.glob("jobs/*/tasks/0/snapshots"))


@pytest.mark.parametrize("options", ["", "--nodes 2"], ids=["one rank", "two nodes"])
def test_a_stop_with_no_warning_keeps_the_work(slurm, options):
    """Slurm ends a preempted job as it does one that is cancelled from outside."""
    slow = (
        "\nclass Slow:\n    def __reduce__(self): return time.sleep(1) or (int, ())\nslow = Slow()"
    )
    kernel = start_counting(slurm, options, slow + COUNTING)
    slurm.ok("scancel", slurm.jobs()[0]["slurm_id"])
    kernel.ok("run.wait(); run.pull()")
    assert kernel.value(f"bool({COUNTED})")


@long
@pytest.mark.disruptive
def test_a_preempted_job_keeps_its_work(slurm):
    kernel = start_counting(slurm, "-p spare --gpus 4")
    kernel.ok("%submit --wait --gpus 4 --sbatch=--nodelist=node2 -- true")
    assert "ended as preempted. These are" in kernel.ok("run.wait(); run.pull()").said
    assert kernel.value(f"bool({COUNTED})")


def test_a_local_time_limit_keeps_the_work_for_a_later_kernel(local):
    start_counting(local, "--time 12s").kill()
    kernel = local.kernel()
    ran = kernel.run(f"%jobs wait {local.jobs()[0]['id']}")
    assert "ended as timeout" in ran.evalue and "], line 3." in ran.said
    assert kernel.value(f"bool({COUNTED})")


@long
def test_the_end_of_an_allocation_keeps_the_work_of_its_jobs(local):
    kernel = local.kernel()
    kernel.ok("import os, time, numpy as np; items, array = [], np.zeros(9)")
    kernel.ok("%alloc --time 20s --wait")
    kernel.ok(f"%%submit --as run{COUNTING}")
    assert "ended as timeout. These are" in kernel.ok("run.wait(); run.pull()").said
    assert kernel.value(f"bool({COUNTED})") and local.jobs()[0]["allocation"]
