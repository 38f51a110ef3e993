"""Models in live workers: on a device that the kernel lacks, under DDP, and sharded."""

import pytest
from support import second_device
from support.harness import RESET, Driver

pytestmark = pytest.mark.slow

LIVE = "%%submit --live\n"
START = """
import torch, torch.distributed as dist
from torch import nn

def make():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))

def step(net, optimizer, device="cpu"):
    optimizer.zero_grad()
    net(torch.ones(3, 4).to(device)).square().mean().backward()
    optimizer.step()

def agree(one, other):
    return all(map(torch.allclose, one.parameters(), other.parameters()))

alone = make()
"""
SHARD = f"""{LIVE}
from torch.distributed.fsdp import fully_shard
fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
"""


@pytest.fixture(scope="module")
def two(shared_local):
    second_device.add_to(shared_local)
    Driver(shared_local).use(0, 0)
    kernel = shared_local.kernel(imported=("torch", "torch._dynamo"))
    kernel.ok("%alloc --gpus 2 --nproc-per-node 2 --time 30")
    kernel.ok(LIVE + "import torch.distributed as dist; dist.init_process_group('gloo')")
    return kernel


@pytest.fixture
def kernel(two):
    two.ok(RESET)
    two.ok(LIVE + "%reset -f")
    two.ok(START)
    return two


@pytest.mark.parametrize("made_in", ["", LIVE], ids=["the notebook", "the workers"])
def test_an_optimizer_sent_after_its_model_trains_it(kernel, made_in):
    kernel.ok(made_in + "model = make()")
    kernel.ok(LIVE + "ddp = nn.parallel.DistributedDataParallel(model)")
    if made_in:
        kernel.ok("%alloc pull model")
    kernel.ok("weight = model[0].weight; optimizer = torch.optim.Adam(model.parameters(), 0.1)")
    kernel.ok("its = torch.optim.Adam(alone.parameters(), 0.1)")
    for rate in (0.01, 0.5):
        kernel.ok(LIVE + "step(ddp, optimizer)")
        assert "%alloc pull model" in kernel.ok("model").stderr
        kernel.ok("%alloc pull ddp optimizer\nstep(alone, its)")
        assert kernel.value("agree(model, alone) and ddp is model and weight is model[0].weight")
        kernel.ok(f"optimizer.param_groups[0]['lr'] = its.param_groups[0]['lr'] = {rate}")


def test_a_model_stays_on_the_workers_device_through_changes_on_both_sides(kernel):
    kernel.ok('device = "npu" if torch.npu.is_available() else "cpu"\nmodel = make().to(device)')
    where = "print(device, model[0].weight.device.type)"
    assert kernel.ok(LIVE + where).stdout == "npu npu\n"
    kernel.ok("optimizer, its = (torch.optim.SGD(m.parameters(), 0.1) for m in (model, alone))")
    for _ in range(2):
        assert kernel.ok(LIVE + f"step(model, optimizer, device); {where}").stdout == "npu npu\n"
        kernel.ok("%alloc pull model\nstep(alone, its)")
        assert kernel.value("agree(model, alone) and device == 'cpu'")
        kernel.ok("model[0].bias.data += 1; alone[0].bias.data += 1")


def test_later_choices_are_made_anew_and_stay_in_the_workers(kernel):
    kernel.ok('device = "npu" if torch.npu.is_available() else "cpu"; x = torch.ones(2)')
    cell = LIVE + "print(x.device.type, torch.backends.cudnn.benchmark)"
    assert kernel.ok(cell).stdout == "cpu False\n"
    kernel.ok("if torch.npu.is_available(): torch.backends.cudnn.benchmark = True")
    assert kernel.ok(cell).stdout == "cpu True\n"
    kernel.ok("size = 32")
    kernel.ok(LIVE + "size")
    kernel.ok("if device != 'cpu': size = 256")
    assert kernel.ok(LIVE + "print(size)").stdout == "256\n"
    kernel.ok("moved = x.to(device)")
    assert kernel.ok(LIVE + "print(moved.device.type, x.device.type)").stdout == "npu cpu\n"
    kernel.ok("%alloc pull")
    assert kernel.value("(torch.backends.cudnn.benchmark, size)") == (False, 32)


@pytest.mark.parametrize("made_in", ["", LIVE], ids=["the notebook", "the workers"])
def test_a_sharded_model_is_gathered_and_goes_on(kernel, made_in):
    kernel.ok(made_in + "model = make()")
    kernel.ok(SHARD)
    kernel.ok("its = torch.optim.SGD(alone.parameters(), 0.1); first = globals().get('model')")
    for _ in range(2):
        kernel.ok(LIVE + "step(model, optimizer)")
        kernel.ok("%alloc pull model\nstep(alone, its)")
        assert kernel.value("agree(model, alone) and first in (None, model)")
    kernel.ok("late = torch.optim.SGD(model.parameters(), 0.1)")
    assert "sharded in the live workers" in kernel.refused(LIVE + "step(model, late)")


def test_a_sharded_model_is_stored_whole_as_the_workers_end(kernel):
    """It comes last, as it ends the workers."""
    kernel.ok("model = make(); first = model[0].weight")
    kernel.ok(SHARD + "step(model, optimizer)")
    kernel.ok("%alloc release")
    kernel.ok("%alloc pull model\nstep(alone, torch.optim.SGD(alone.parameters(), 0.1))")
    assert kernel.value("agree(model, alone) and first is model[0].weight")
