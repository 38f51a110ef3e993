"""A model is trained by a submitted cell, wherever the kernel is and whatever happens to it."""

import re

import pytest
from support.harness import TORCH, eventually

pytestmark = pytest.mark.slow

EARLIER_CELLS = """
import socket, time, torch
from torch import nn
from sklearn.datasets import load_digits

digits = load_digits()
images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
order = torch.randperm(len(labels), generator=torch.manual_seed(0))
seen, unseen = order[:1400], order[1400:]
loader = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(images[seen], labels[seen]), batch_size=64, shuffle=True
)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    def forward(self, x):
        return self.layers(x)

model = Net()
optimizer = torch.optim.Adam(model.parameters(), 0.01)

def step(x, y):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss

def train():
    return [step(x, y) for x, y in loader][-1]

def accuracy():
    return (model(images[unseen]).argmax(1) == labels[unseen]).float().mean().item()
"""
TRAINING = """
import os
host, user, gpus = socket.gethostname(), os.getuid(), os.environ.get("CUDA_VISIBLE_DEVICES")
for epoch in range(8):
    loss = train()
    print(epoch)
"""


def check_trained(kernel, workspace):
    assert kernel.value("accuracy()") > 0.9
    assert kernel.value("epoch") == 7
    if workspace.backend == "slurm":
        assert kernel.value("host") in ("node1", "node2")
        assert kernel.value("user") != 0
        assert re.fullmatch(r"\d", kernel.value("gpus"))


def test_trains_under_wait(anywhere):
    kernel = anywhere.kernel(anew=True)  # the whole way, as a user's kernel goes it
    kernel.ok(EARLIER_CELLS)
    assert kernel.value("accuracy()") < 0.3
    ran = kernel.ok("%%submit --gpus 1 --wait" + TRAINING)
    assert ran.stdout.split() == list("01234567")
    assert ("runs on the CPU" in ran.stderr) == (anywhere.backend == "local")
    check_trained(kernel, anywhere)


def test_outlives_its_kernel(anywhere):
    kernel = anywhere.kernel(imported=TORCH)
    kernel.ok(EARLIER_CELLS)
    gate = "\nimport os\nprint('began')\nwhile not os.path.exists('go'): time.sleep(0.05)"
    kernel.ok("%%submit --gpus 1 --as run" + gate + TRAINING)
    job = kernel.value("run.id")
    eventually(lambda: "began" in kernel.value("run.logs()"))
    kernel.kill()
    anywhere.write("go", "")

    kernel = anywhere.kernel()
    assert job in kernel.ok("%jobs").said
    kernel.ok(f"run = gpulab.get_job({job!r}); run.wait(); run.pull()")
    assert kernel.value("isinstance(model, Net)")
    assert kernel.value("optimizer.param_groups[0]['params'][0] is model.layers[0].weight")
    kernel.ok("earlier = model\n" + EARLIER_CELLS + "model = earlier")
    check_trained(kernel, anywhere)


def test_kernel_inside_a_job(slurm):
    slurm.environment |= {"JUPYTERHUB_API_TOKEN": "secret", "SRUN_CPUS_PER_TASK": "3"}
    inside = ["srun", "--gres=gpu:2", "--mem-per-cpu=1500", "-c3", "--nodelist=node2", "--time=5"]
    kernel = slurm.kernel(prefix=inside)
    try:
        kernel.ok(EARLIER_CELLS)
        assert kernel.value("socket.gethostname()") == "node2"
        kernel.ok(
            "import os; os.environ['SLURM_EXPORT_ENV'] = 'NONE'; mine = os.environ['SLURM_JOB_ID']"
        )
        kernel.ok("%%submit --gpus 1 --wait" + TRAINING + "seen_there = dict(os.environ)")
        check_trained(kernel, slurm)
        there = kernel.value("seen_there")
        assert there["SLURM_JOB_ID"] != kernel.value("mine")
        assert not {"JUPYTERHUB_API_TOKEN", "SRUN_CPUS_PER_TASK"} & there.keys()
        ran = kernel.ok("%%submit --nodes 2 --mem 1G --wait\nprint(os.environ['WORLD_SIZE'])")
        assert ran.stdout == "2\n"
    finally:
        slurm.ok("scancel", kernel.value("os.environ['SLURM_JOB_ID']"))


def test_loading_the_extension_imports_nothing_heavy(local):
    kernel = local.kernel(anew=True)
    loaded = kernel.value("{name.partition('.')[0] for name in __import__('sys').modules}")
    assert not loaded & {"torch", "numpy", "tensorboard", "jupyterhub", "cloudpickle"}
    kernel.ok("%%submit --wait\nimport sys; there = set(sys.modules)")
    assert not kernel.value("there | set(sys.modules)") & {"torch", "numpy", "pandas"}
