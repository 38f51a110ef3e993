"""On a real NVIDIA GPU, through the local backend. Skipped where there is none."""

import json
import re
import subprocess

import pytest
from meaning.test_hardware import DIGITS
from support.cases import CASES, read_cases
from support.harness import REPO, eventually
from support.pictures import digit_files, write_zip
from templates.test_builtin_templates import with_nvcc

from jupyter_gpu_lab.gpus.devices import visible_devices

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.xdist_group("gpu"),
    pytest.mark.skipif(not visible_devices(), reason="needs a real GPU"),
]

MODEL = """
import torch
from sklearn.datasets import load_digits
torch.manual_seed(0)
x, y = load_digits(return_X_y=True)
x, y = torch.tensor(x / 16, dtype=torch.float32), torch.tensor(y)
model = alias = torch.nn.Sequential(
    torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 10))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
def train(model, steps):
    device = next(model.parameters()).device
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
    return loss
"""
CELLS = [
    "model.cuda(); loss = train(model, 20); print(loss.item(), loss.device)",
    "train(model, 20).item(), alias is model, next(alias.parameters()).device",
    "torch.rand(2, device='cuda')",
    "dice = torch.Generator('cuda').manual_seed(1); a = torch.ones(4, device='cuda'); view = a[1:]",
    "a += torch.rand(4, device='cuda', generator=dice); half = a.bfloat16()",
    "view, half, torch.rand(1, device='cuda', generator=dice), torch.randn(2, device='cuda')",
    "scaler = torch.amp.GradScaler(growth_interval=1); pinned = torch.ones(2).pin_memory()",
    "with torch.autocast('cuda'): out = model(x.cuda()).sum() / 1e5\n"
    "scaler.scale(out).backward(); scaler.step(optimizer); scaler.update(); pinned += 1",
    "scaler.get_scale(), out.item(), model[0].weight.grad.sum().item(), pinned",
    "torch.backends.cuda.matmul.allow_tf32 = True; torch.backends.cudnn.benchmark = True",
    "torch.backends.cudnn.benchmark, (x.cuda() / 3 @ x.cuda().T).double().sum().item()",
    "torch.set_default_device('cuda')",
    "torch.ones(1), torch.cuda.manual_seed(5)",
    "torch.rand(2)",
]
BUSY = """
import os, torch
a = torch.rand(16384, 16384, device="cuda"); print(os.getpid())
while not os.path.exists("go"): (a @ a).sum().item()
"""


@pytest.mark.parametrize("which", [slice(None), slice(0, None, 2), slice(1, None, 2)], ids=str)
def test_cells_mean_the_same_on_a_gpu(local, which):
    plain, kernel = local.kernel(), local.kernel()
    for each in (plain, kernel):
        each.ok(MODEL)
    for cell in CELLS:
        first = "%%submit --gpus 1 --wait\n" if cell in CELLS[which] else ""
        assert kernel.ok(first + cell).meaning == plain.ok(cell).meaning, cell


def test_a_kernel_with_no_gpu_gets_the_trained_model(local):
    kernel = local.kernel()
    kernel.ok("import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''" + MODEL)
    assert not kernel.value("torch.cuda.is_available()")  # CUDA reads the variable only once
    kernel.ok("del os.environ['CUDA_VISIBLE_DEVICES']")
    plain = local.kernel()
    plain.ok(MODEL)
    for _ in range(2):
        draw = "torch.rand(2, device='cuda').tolist()"
        assert kernel.ok(f"%%submit --gpus 1 --wait\n{draw}").meaning == plain.ok(draw).meaning
    for _ in range(2):  # the second time, the optimizer has state
        cell = "model.cuda(); optimizer.load_state_dict(optimizer.state_dict())\n"
        cell += "loss = train(model, 50); print(loss.device)"
        assert kernel.ok(f"%%submit --gpus 1 --wait\n{cell}").stdout == "cuda:0\n"
    assert kernel.value("(alias.eval()(x).argmax(1) == y).float().mean().item()") > 0.9
    assert kernel.value("(loss.device.type, train(model, 1).item() < 0.2)") == ("cpu", True)


def test_the_usual_idiom_from_a_kernel_with_no_gpu(local):
    kernel = local.kernel()
    kernel.ok("import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    assert not kernel.value("torch.cuda.is_available()")  # CUDA reads the variable only once
    kernel.ok("del os.environ['CUDA_VISIBLE_DEVICES']")
    for cell in DIGITS:
        kernel.ok(re.sub(r"\bnpu\b", "cuda", cell))
    kernel.ok("scaler = torch.amp.GradScaler(); train()")
    report = "print(device, model[0].weight.device, images.device, scaler.is_enabled())"
    for options in ("", "--nproc-per-node gpu"):
        ran = kernel.ok(f"%%submit --gpus 1 --wait {options}\nfor _ in range(4): train()\n{report}")
        assert ran.stdout == "cuda cuda:0 cpu True\n"
    assert kernel.ok(report).stdout == "cpu cpu cpu False\n" and kernel.value("accuracy()") > 0.85


def test_nccl_trains_and_the_wrapper_comes_off(local):
    kernel = local.kernel()
    kernel.ok(MODEL)
    kernel.ok("""%%submit --gpus 1 --nproc-per-node gpu --wait
torch.distributed.init_process_group("nccl")
wrapped = torch.nn.parallel.DistributedDataParallel(model.cuda())
loss = train(wrapped, 100).item(); stop = gpulab.checkpoint.requested()""")
    assert kernel.value("(wrapped is alias, loss < 0.2, stop)") == (True, True, False)


def test_readings_agree_with_nvidia_smi_and_a_cancel_frees_the_gpu(local):
    def smi(fields):
        argv = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
        return subprocess.check_output(argv, text=True, timeout=30).splitlines()[0].split(", ")

    def view():
        return json.loads(local.gpulab("gpus", job, "--json").stdout)

    (idle,), kernel, every = smi("memory.used"), local.kernel(), len(visible_devices())
    kernel.ok(f"%%submit --gpus {every} --as run{BUSY}")
    job = kernel.value("run.id")
    eventually(lambda: any(node["gpus"][0]["utilisation"] > 90 for node in view()["nodes"]))
    kernel.ok("%%submit --gpus 1 --as waiting\npass")
    eventually(lambda: "Waiting for GPUs" in kernel.ok("%jobs").said)
    gpu = view()["nodes"][0]["gpus"][0]
    uuid, used, total, heat = smi("uuid,memory.used,memory.total,temperature.gpu")
    assert (gpu["uuid"], gpu["memory_total"] // 2**20) == (uuid, int(total))
    assert gpu["memory"] / 2**20 == pytest.approx(int(used), abs=100)
    assert gpu["temperature"] == pytest.approx(int(heat), abs=15) and gpu["power"] > 30
    assert [each["pid"] for each in gpu["processes"]] == [int(kernel.value("run.logs()"))]
    kernel.ok("run.cancel()")
    assert kernel.value("waiting.wait().value") == "completed"
    eventually(lambda: smi("memory.used") == [idle])
    assert view()["advice"]["energy_wh"] > 0


def test_the_cuda_lesson(local):
    with_nvcc(local)
    cells = json.loads((REPO / "examples/course/2-cuda-kernel.ipynb").read_text())["cells"]
    cell, kernel = "".join(cells[2]["source"]), local.kernel()
    assert kernel.ok(cell).stdout == "999 squared is 998001\n"
    ran = kernel.run(cell.replace("threads = 256", "threads = 2048"))
    assert ran.error and "CUDA error: invalid" in ran.stderr


def test_the_classifier(local):
    write_zip(local.cwd / "digits.zip", digit_files())
    (kernel := local.kernel()).ok("%submit --wait --as run --template image-classifier digits.zip")
    assert kernel.value("accuracy") > 0.9
    view = json.loads(local.gpulab("gpus", kernel.value("run.id"), "--json").stdout)
    assert view["advice"]["peak_gpu_memory"] > 2**27


def test_a_trainer_from_an_earlier_cell(local):
    (case,) = [each for each in read_cases(CASES) if "Trainer" in each.name]
    plain, kernel = local.kernel(), local.kernel()
    for cell in case.cells:
        first = "%%submit --gpus 1 --wait\n" * cell.is_submitted
        code = cell.code.replace("use_cpu=True", "use_cpu=False")
        assert kernel.ok(first + code).meaning == plain.ok(code).meaning, cell
    assert kernel.value("model.device.type") == "cuda"
