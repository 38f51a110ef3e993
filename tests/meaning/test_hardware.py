"""A job from a kernel with no GPU does what the same notebook would do on its node."""

import sys

import pytest
from support import second_device
from support.harness import REPO, RESET, Driver

pytestmark = pytest.mark.slow

START = f"""{RESET}
import torch
from torch import nn
torch.manual_seed(0)
torch.backends.cudnn.benchmark = False
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)
    def forward(self, x):
        return self.layer(x)
def where(*values):
    print(*[(next(each.parameters()) if isinstance(each, nn.Module) else each).device.type for each in values])
"""
CASES = {
    name: body.split("\n---\n")
    for name, _, body in (
        case.strip().partition("\n")
        for case in (REPO / "tests/meaning/hardware_cases.txt").read_text().split("\n=== ")[1:]
    )
}
IDIOM = 'device = "npu" if torch.npu.is_available() else "cpu"\n'


def with_a_device(workspace):
    second_device.add_to(workspace)
    if workspace.backend == "local":
        Driver(workspace).use(0, 0)
    return workspace


@pytest.fixture(scope="module")
def kernels(shared_local):
    with_a_device(shared_local).keep_warm("torch", "torch._dynamo")
    kernel = shared_local.kernel()
    shared_local.environment["CUDA_VISIBLE_DEVICES"] = "0"
    plain = shared_local.kernel(load=False)
    del shared_local.environment["CUDA_VISIBLE_DEVICES"]
    return kernel, plain


@pytest.fixture
def kernel(kernels):
    kernels[0].ok(START)
    return kernels[0]


@pytest.mark.parametrize("case", CASES)
def test_same_as_on_the_node(kernels, kernel, case):
    (plain := kernels[1]).ok(START)
    for cell in CASES[case]:
        if cell.startswith("%%submit"):
            body = cell.removeprefix("%%submit")
            ran = kernel.ok(f"%%submit --gpus 1 --wait{body}")
            assert ran.stdout == plain.ok(body).stdout, ran.said
            assert "as the notebook made it" not in ran.stderr
        else:
            for each in [kernel] if cell.startswith("# here") else kernels:
                each.ok(cell)


def test_one_line_names_what_is_chosen_anew(kernel):
    kernel.ok('device = "cuda" if torch.cuda.is_available() else "cpu"; use_amp = device == "cuda"')
    kernel.ok("model, unused, data = Net().to(device), Net().to(device), torch.ones(4)")
    cell = "\nprint(use_amp); model(data.to(device))"
    line = "Chosen anew on the job's node: device, use_amp; the device of model."
    assert kernel.ok("%%submit --gpus 1 --wait" + cell).stderr == line + "\n"
    assert kernel.ok("%%submit --gpus 1 --dry-run" + cell).said.count(line) == 1


@pytest.mark.parametrize(
    ("earlier", "cell", "words"),
    [
        (
            "device = 'cpu'; model = Net().to(device)",
            "model.to(device)",
            "device is fixed to the CPU",
        ),
        (
            "c = {'device': torch.device('cpu')}",
            "torch.ones(1).to(c['device'])",
            "c.device is fixed",
        ),
        ("model = Net()", "model(torch.ones(4))", "Nothing puts model on a GPU"),
        ("device = 'cpu'", "print(device, torch.cuda.is_available())", "device is fixed"),
        ("model = Net()", "model.cuda()", None),
        ("numbers = [1]", "sum(numbers)", None),
        (IDIOM + "spare_device = 'cpu'", "device, spare_device", None),
    ],
)
def test_gpus_that_would_go_unused(kernel, earlier, cell, words):
    kernel.ok(earlier)
    said = kernel.ok(f"%%submit --gpus 1 --dry-run\n{cell}").said
    assert words in said if words else "unused" not in said
    assert "unused" not in kernel.ok(f"%%submit --dry-run\n{cell}").said


def test_what_cannot_be_made_again_is_named(kernel):
    kernel.ok("count = torch.npu.device_count(); model = Net(); noise = torch.ones(count + 1)")
    kernel.ok("import numpy; scaled, part = numpy.ones(2) * (count + 1), numpy.ones(4)[count:]")
    kernel.ok("if count > 0: model = nn.Sequential(model)")
    assert "Would stay as it was made here: model" in kernel.ok("%%submit --dry-run\nmodel").said
    said = kernel.ok("%%submit --gpus 1 --wait\nmodel, noise, scaled, part").stderr
    for name in ("model", "noise", "scaled", "part"):
        assert f"{name} is as the notebook made it" in said
    assert "notebook made it" not in kernel.ok("%%submit --wait\nmodel, noise").stderr


def test_a_model_that_was_left_behind_gets_a_hint(kernel):
    kernel.ok(IDIOM + "model = Net()")
    ran = kernel.run("%%submit --gpus 1 --wait\nmodel(torch.ones(4).to(device))")
    assert ran.error == "RuntimeError" and "with .to(device)" in ran.stderr
    assert kernel.value("device") == "cpu"


def test_functions_sweeps_and_pipelines(kernel):
    kernel.ok(IDIOM + "model = Net().to(device)\nimport jupyter_gpu_lab as gpulab")
    kernel.ok("def report(model, on, off): return model.layer.bias.device.type, on, off")
    kernel.ok("job = gpulab.submit(report, model, device, 'cpu', gpus=1, wait=True)")
    assert kernel.value("job.result()") == ("npu", "npu", "cpu")
    add = "\nwith torch.no_grad(): model.layer.bias += torch.ones(2).to(device)"
    kernel.ok("nn.init.zeros_(model.layer.bias)")
    kernel.ok("%%submit --gpus 1 --as first" + add)
    kernel.ok("%%submit --gpus 1 --after first --wait" + add)
    assert kernel.value("(model.layer.bias.tolist(), device)") == ([2, 2], "cpu")
    kernel.ok("%%submit --gpus 1 --sweep device=['cpu'] --wait --as swept\nseen = device")
    assert kernel.value("swept[0].result()['seen']") == "cpu"


def test_a_later_kernel_that_pulls_it_goes_on_alike(shared_local, kernel):
    kernel.ok(IDIOM + "model = Net().to(device)")
    kernel.ok("%%submit --gpus 1 --wait --as run\nnn.init.ones_(model.layer.bias); device")
    (later := shared_local.kernel()).ok(f"%jobs pull {kernel.value('run.id')}")
    assert later.value("(device, model.layer.bias.tolist())") == ("cpu", [1, 1])
    ran = later.ok("%%submit --gpus 1 --wait\nprint(device, model.layer.bias.device.type)")
    assert ran.stdout == "npu npu\n"
    later.kill()


def test_a_kernel_with_the_device_and_a_job_without(kernels):
    (rich := kernels[1]).ok(
        START + "%load_ext jupyter_gpu_lab\n" + IDIOM + "model = Net().to(device)"
    )
    cell = "print(device); new = Net().to(device); model(torch.ones(4)).sum().backward()"
    assert rich.ok(f"%%submit --wait\n{cell}").stdout == "cpu\n"
    assert (
        rich.ok("print(device); where(model, new, model.layer.bias.grad)").stdout
        == "npu\nnpu npu npu\n"
    )


def test_a_device_that_hides_its_memory(shared_local, kernel):
    shared_local.write("lazy_start.py", "import torch._lazy.ts_backend as backend; backend.init()")
    kernel.ok("import importlib, os; importlib.invalidate_caches(); import lazy_start")
    kernel.ok("device = 'lazy' if os.environ.get('CUDA_VISIBLE_DEVICES') else 'cpu'")
    kernel.ok("model = Net().to(device); optimizer = torch.optim.SGD(model.parameters(), 1)")
    kernel.ok("bias = nn.init.zeros_(model.layer.bias)")
    step = "total = model(torch.ones(4).to(device)).sum(); total.backward(); optimizer.step()"
    assert (
        kernel.ok(f"%%submit --gpus 1 --wait\nlazy_start; {step}; where(model)").stdout == "lazy\n"
    )
    assert kernel.value("(bias.tolist(), bias.grad.tolist(), total.device.type)") == (
        [-1, -1],
        [1, 1],
        "cpu",
    )


def test_a_plain_program(shared_local, kernels):
    lines = ["import torch, jupyter_gpu_lab as gpulab", "def main():", "    " + IDIOM.strip()]
    lines += ["    model = torch.nn.Linear(1, 1).to(device)"]
    lines += ["    look = lambda model: (device, model.bias.device.type)"]
    lines += ["    print(gpulab.submit(look, model, gpus=1, wait=True).result())"]
    lines += ["if __name__ == '__main__':", "    main()"]
    done = shared_local.command(sys.executable, shared_local.write("program.py", "\n".join(lines)))
    assert done.stdout == "('npu', 'npu')\n", done.stderr


DIGITS = [
    """
import os, torch
from torch import nn
from sklearn.datasets import load_digits
torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images[:1400], labels[:1400]), 64, shuffle=True)
""",
    IDIOM,
    """
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

def train():
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rank::ranks].to(device)), y[rank::ranks].to(device)).backward()
        for each in model.parameters() if ranks > 1 else ():  # gloo has no transport for this device
            torch.distributed.all_reduce(total := each.grad.cpu())
            each.grad.copy_(total / ranks)
        optimizer.step()

def accuracy():
    return (model(images[1400:].to(device)).argmax(1).cpu() == labels[1400:]).float().mean().item()
""",
]


def test_the_digits_notebook_on_one_rank_and_two(slurm):
    kernel = with_a_device(slurm).kernel()
    for cell in DIGITS:
        kernel.ok(cell)
    report = "print(rank, device, model[0].weight.device.type, images.device.type)"
    ran = kernel.ok(f"%%submit --gpus 1 --wait\nfor _ in range(2): train()\n{report}")
    assert ran.stdout == "0 npu npu cpu\n"
    assert (first := kernel.value("accuracy()")) > 0.6
    group = "torch.distributed.init_process_group('gloo')"
    kernel.ok(
        f"%%submit -N 2 --gpus 2 --wait --as run\n{group}\nfor _ in range(6): train()\n{report}"
    )
    assert kernel.value("[run.logs(n).splitlines()[-1] for n in (0, 1)]") == [
        "0 npu npu cpu",
        "1 npu npu cpu",
    ]
    assert kernel.value("(device, rank, ranks)") == ("cpu", 0, 1)
    assert kernel.value("accuracy()") > max(first, 0.85)
    kernel.ok("train()")
