"""A time limit or a preemption keeps the work, and so does an interrupt, of training on ranks."""

import pytest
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
def test_on_the_cluster_an_interrupt_keeps_the_model_and_peeking_changes_nothing(slurm):
    kernel = slurm.kernel(imported=TORCH)
    keeping.an_interrupt_keeps_the_model(slurm, kernel)
    keeping.peeking_changes_nothing(slurm, kernel)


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
