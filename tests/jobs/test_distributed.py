"""Cells on several ranks. gloo stands for NCCL."""

import time

import pytest
from support.harness import TORCH, eventually

pytestmark = pytest.mark.slow

EARLIER_CELLS = """
import copy, os, socket, torch, torch.distributed as dist
from torch import nn
from sklearn.datasets import load_digits

digits = load_digits()
images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
del digits
torch.manual_seed(0)
batches = torch.randperm(1792).view(-1, 64)
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.3)

def loss_on(net, rows):
    return nn.functional.cross_entropy(net(images[rows]), labels[rows])

def share(batch):
    return batch[int(os.environ["RANK"]) :: int(os.environ["WORLD_SIZE"])]

alone = copy.deepcopy(model)
steps = torch.optim.SGD(alone.parameters(), 0.3)
for batch in list(batches) * 3:
    steps.zero_grad(); loss_on(alone, batch).backward(); steps.step()

def gap(net):
    return max((a - b).abs().max().item() for a, b in zip(net.parameters(), alone.parameters()))
"""
DDP = """
dist.init_process_group("gloo")
places = [None] * dist.get_world_size()
dist.all_gather_object(places, (socket.gethostname(), os.environ["LOCAL_RANK"], os.environ.get("CUDA_VISIBLE_DEVICES")))
open(f"in-{os.environ['GPULAB_JOB']}", "w").close()
while len([name for name in os.listdir() if name.startswith("in-")]) < together: __import__("time").sleep(0.1)
model = nn.parallel.DistributedDataParallel(model)
for batch in list(batches) * 3:
    optimizer.zero_grad(); loss_on(model, share(batch)).backward(); optimizer.step()
print("I am rank", dist.get_rank())
"""


@pytest.mark.disruptive  # it holds half the GPUs until it has the other half
def test_ddp_on_two_nodes_matches_one_process_and_two_jobs_share_them(slurm):
    kernel = slurm.kernel(imported=TORCH)
    kernel.ok(EARLIER_CELLS + "together = 2; original = model")
    kernel.ok("%%submit --nodes 2 --gpus 4 --as other" + DDP)
    ran = kernel.ok("%%submit --nodes 2 --gpus 4 --wait --as run" + DDP)
    assert ran.stdout.endswith("I am rank 0\n") and "rank 1" not in ran.stdout
    assert kernel.value("run.logs(rank=3)").endswith("I am rank 3\n")
    places = kernel.value("places")
    assert [place[:2] for place in places] == [(n, r) for n in ("node1", "node2") for r in "01"]
    assert all(place[2].count(",") == 1 for place in places)  # a rank sees its node's peers
    assert kernel.value("model is original")
    assert kernel.value("gap(model)") < 1e-5
    assert kernel.value("(model(images).argmax(1) == labels).float().mean().item()") > 0.8
    assert kernel.value("other.wait().value") == "completed"
    assert kernel.value("gap(other.result()['model'])") < 1e-5
    assert not {place[2] for place in places[:1]} & {kernel.value("other.result()['places'][0][2]")}


@pytest.mark.parametrize("options", ["", "--nproc-per-node 2"])
def test_the_same_cell_on_one_machine(local, options):
    local.keep_warm(*TORCH)
    kernel = local.kernel(imported=TORCH)
    kernel.ok(EARLIER_CELLS + "together = 1")
    kernel.ok(f"%%submit --wait {options}" + DDP)
    assert kernel.value("gap(model)") < 1e-5


def test_accelerate(slurm):
    kernel = slurm.kernel(imported=TORCH)
    kernel.ok(EARLIER_CELLS)
    kernel.ok("""%%submit --nodes 2 --nproc-per-node 2 --wait
from accelerate import Accelerator
accelerator = Accelerator(cpu=True)
model, optimizer = accelerator.prepare(model, optimizer)
for batch in list(batches) * 3:
    optimizer.zero_grad(); accelerator.backward(loss_on(model, share(batch))); optimizer.step()
ranks = accelerator.num_processes
""")
    assert kernel.value("ranks") == 4 and kernel.value("gap(model)") < 1e-5


def test_lightning(slurm):
    kernel = slurm.kernel(imported=TORCH)
    kernel.ok(
        EARLIER_CELLS
        + """
import lightning
class Module(lightning.LightningModule):
    def __init__(self): super().__init__(); self.net = model
    def training_step(self, rows, _): return loss_on(self.net, rows)
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.3)
module = Module()
"""
    )
    kernel.ok("""%%submit --nodes 2 --nproc-per-node 2 --wait
trainer = lightning.Trainer(accelerator="cpu", devices=2, num_nodes=2, strategy="ddp", max_epochs=3)
rows = batches.flatten()
sampler = torch.utils.data.DistributedSampler(rows, 4, int(os.environ["RANK"]), shuffle=False)
trainer.fit(module, torch.utils.data.DataLoader(rows, 16, sampler=sampler))
ranks = trainer.world_size
""")
    assert kernel.value("ranks") == 4 and kernel.value("gap(module.net)") < 1e-5


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("{}['lost key']", "KeyError", "lost key"),
        ("os.kill(os.getpid(), 11)", "JobError", "SIGSEGV"),
    ],
)
def test_one_failing_rank_ends_the_job_and_is_named(anywhere, fault, error, words):
    kernel = anywhere.kernel()
    ran = kernel.run(f"""%%submit --nodes 2 --nproc-per-node 2 --wait --as run
import os, time
rank = int(os.environ["RANK"])
open(f"ready{{rank}}", "w").close()
while len(os.listdir()) < 4: time.sleep(0.05)
if rank == 2:
    open("failed", "w").close(); {fault}
while rank == 0 and not os.path.exists("failed"): pass
if rank == 0: raise RuntimeError("Connection closed by peer")
time.sleep(600)
""")
    assert ran.error == error and words in ran.traceback and "Rank 2" in ran.traceback
    assert kernel.value("run.logs()").startswith("Rank 2 failed first")
    eventually(lambda: not anywhere.processes(), 15)
    assert (
        time.time() - (anywhere.cwd / "failed").stat().st_mtime < 15
    )  # a stated limit, not a speed
    if anywhere.backend == "slurm":
        job = anywhere.jobs()[0]["slurm_id"]
        eventually(lambda: not anywhere.command("squeue", "-hj", job).stdout, 15)
