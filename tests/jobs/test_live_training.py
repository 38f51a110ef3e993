"""A DDP model that stays in live workers on two nodes. gloo stands for NCCL."""

import pytest
from support.harness import TORCH
from support.live import LIVE, stop_at

pytestmark = pytest.mark.slow

SET_UP = """
import os, time, torch, torch.distributed as dist
from torch import nn

def make():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1)).double()
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.5)

def step(net, optimizer, number, rank=0, ranks=1):
    rows = torch.randn(32, 8, generator=torch.Generator().manual_seed(number)).double()[rank::ranks]
    optimizer.zero_grad()
    (net(rows) - rows.sum(1, keepdim=True).sin()).square().mean().backward()
    optimizer.step()
"""
BUILD = """
dist.init_process_group("gloo")
rank, done = dist.get_rank(), 0
model, optimizer = make()
ddp = nn.parallel.DistributedDataParallel(model)
print(os.uname().nodename)
"""
STEP = "step(ddp, optimizer, done, rank, 4); done += 1"
TRAIN = f"""
first = done
while True:
    {STEP}
    if done == first + 3: print("going")
"""
# With no optimizer, and with ranks that are seldom at the same line.
REDUCE = """
turns = 0
while True:
    time.sleep(0.01 * rank)
    dist.all_reduce(torch.ones(1))
    dist.barrier()
    turns += 1
    if turns == 3: print("going")
"""
ALONE = """
alone, its_optimizer = make()
for number in range(done): step(alone, its_optimizer, number)
gap = max((a - b).abs().max().item() for a, b in zip(model.parameters(), alone.parameters()))
"""


def test_training_goes_on_past_an_error_an_interrupt_and_a_kernel_restart(slurm):
    slurm.environment["JPY_SESSION_NAME"] = str(slurm.write("train.ipynb", "{}"))
    kernel = slurm.kernel(imported=TORCH)
    kernel.ok(SET_UP + "%alloc --nodes 2 --nproc-per-node 2 --time 20 --wait")
    assert kernel.ok(LIVE + BUILD).stdout.split() == ["node1", "node2"]
    kernel.ok(LIVE + STEP)
    assert kernel.run(LIVE + STEP + "\nif rank == 2: 1 / 0").error == "ZeroDivisionError"
    for loop, count in ((TRAIN, "done"), (REDUCE, "turns")):
        ran = kernel.run(LIVE + loop, on_message=stop_at(kernel, "going"))
        assert ran.error == "KeyboardInterrupt" and "Ranks 0-3 raised" in ran.traceback, ran.said
        assert "The same on all 4 ranks" in kernel.ok(f"{LIVE}print({count})").said
        kernel.ok(LIVE + STEP)

    kernel.kill()
    kernel = slurm.kernel()
    kernel.ok(LIVE + STEP)
    kernel.ok("%alloc pull model done")
    kernel.ok(SET_UP + ALONE)
    assert kernel.value("done") >= 8 and kernel.value("gap") < 1e-9
    kernel.ok("%alloc release")
