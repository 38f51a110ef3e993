"""A snapshot undoes all that it changes: the run ends as it would have, and a pull means the same."""

import pytest
from support import keeping, second_device
from support.harness import RESET, Driver, eventually

from jupyter_gpu_lab.store import requests
from jupyter_gpu_lab.store.folder import JobFolder

pytestmark = pytest.mark.slow

long = pytest.mark.long
TWO = "--nproc-per-node 2"
HALFWAY = "print('halfway')\nwhile not os.path.exists('go'): time.sleep(0.02)\n"


@pytest.fixture
def kernel(torch_kernel, shared_local):
    (shared_local.cwd / "go").unlink(missing_ok=True)
    torch_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    torch_kernel.ok(keeping.EARLIER_CELLS)
    return torch_kernel


def keep_now(workspace, kernel, said):
    """Asks as the leader does near a time limit, and gives the attempt's folder."""
    eventually(lambda: said in kernel.value("run.logs()"), 200)
    attempt = JobFolder(workspace.home / "jobs" / kernel.value("run.id")).task(0).latest()
    requests.send(attempt, requests.Request("keep"))
    eventually(lambda: attempt.read("kept") or "not be kept" in kernel.value("run.logs()"))
    assert attempt.read("kept"), kernel.value("run.logs()")


def test_what_everywhere_cells_and_set_up_did_stays_in_the_job(local):
    kernel = local.kernel()
    kernel.ok("import mimetypes, os, threading, time; hooks = []")
    kernel.ok("%%everywhere\nlock = threading.Lock(); hooks.append('hook'); seen = []")
    first = "seen.append(1); mimetypes.types_map['.own'] = 'x/own'"
    kernel.ok(f"%%submit --as run\n{first}\n{HALFWAY}seen.append(len(hooks)); held = [lock]")
    keep_now(local, kernel, "halfway")
    assert kernel.value("run.peek('seen')['seen']") == [1]
    local.write("go", "")
    kernel.ok("run.wait(); run.pull()")
    assert kernel.value("(seen, hooks, held[0] is lock)") == ([1, 1], ["hook"], True)
    assert kernel.value("mimetypes.types_map['.own']") == "x/own"


@long
def test_a_model_that_the_job_moved_to_its_gpu(local):
    second_device.add_to(local)
    Driver(local).use(0)
    kernel = local.kernel()
    kernel.ok(keeping.EARLIER_CELLS)
    kernel.ok("""
device = "npu" if torch.npu.is_available() else "cpu"
model.to(device).eval(); optimizer = torch.optim.SGD(model.parameters(), 0.5)
def train():
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
        optimizer.step()
""")
    cell = f"%%submit --gpus 1 --as run\ntrain()\n{HALFWAY}train(); print(device, model[0].weight.device.type)"
    kernel.ok(cell)
    keep_now(local, kernel, "halfway")
    kernel.ok("half = run.peek('model')['model']")
    local.write("go", "")
    assert kernel.value("(run.wait().value, run.logs())") == ("completed", "halfway\nnpu npu\n")
    kernel.ok("whole = run.result()['model']")

    (local.cwd / "go").unlink()
    kernel.ok(cell)
    keep_now(local, kernel, "halfway")
    kernel.ok("run.cancel(); run.pull()")
    gap = "(model[0].weight - {}[0].weight).abs().max().item()"
    assert kernel.value("(device, model is original)") == ("cpu", True)
    assert kernel.value(gap.format("half")) == 0
    kernel.ok("train()")
    assert kernel.value(gap.format("whole")) < 1e-5


@long
def test_a_setting_of_a_with_block_does_not_come_back(shared_local, kernel):
    kernel.ok(
        "%%submit --as run\nwith torch.no_grad(), torch.autocast('cpu'):\n"
        "    drawn = torch.rand(1); print('in'); time.sleep(600)"
    )
    keep_now(shared_local, kernel, "in")
    kernel.ok("run.cancel(); run.pull()")
    assert kernel.value("torch.is_grad_enabled() and not torch.equal(torch.rand(1), drawn)")


ZERO = f"""from torch.distributed.optim import ZeroRedundancyOptimizer
{keeping.DDP}
Adam = lambda parameters, lr: ZeroRedundancyOptimizer(parameters, torch.optim.Adam, lr=lr)"""
ACCELERATE = """import accelerate
accelerator = accelerate.Accelerator(cpu=True)
parallel = accelerator.prepare(model)
Adam = lambda parameters, lr: accelerator.prepare(torch.optim.Adam(parameters, lr))"""


@long
@pytest.mark.parametrize("spread", [ZERO, ACCELERATE], ids=["zero", "accelerate"])
def test_peeking_at_wrapped_optimizers(shared_local, kernel, spread):
    keeping.peeking_changes_nothing(shared_local, kernel, TWO, spread, peeks=3)


@long
def test_a_lightning_trainer_with_loader_workers(shared_local, kernel):
    """The loop is the library's, and its forward pass runs inside the optimizer's step."""
    kernel.ok("""
import lightning
class Module(lightning.LightningModule):
    def __init__(self): super().__init__(); self.model = model
    def training_step(self, batch, _):
        if self.global_step == 60: print("learned")
        time.sleep(0.1 * (self.global_step > 60))
        return nn.functional.cross_entropy(self.model(batch[0]), batch[1])
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.05)
module = Module()
""")
    kernel.ok(f"""%%submit --as run {TWO}
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 32, num_workers=1, persistent_workers=True)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=-1,
    logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(module, loader)
""")
    keep_now(shared_local, kernel, "learned")
    first, second = (kernel.value("run.peek('trainer')['trainer'].global_step") for _ in "12")
    assert 60 <= first < second
    kernel.ok("run.interrupt()")
    assert "Could not" not in kernel.ok("run.pull('module', 'model')").said
    assert kernel.value("(run.state.value, score(model) > 0.8)") == ("cancelled", True)


@long
def test_compiled_code_is_left_alone(kernel):
    kernel.ok("""%%submit --as run
optimizer = torch.optim.Adam(model.parameters(), 0.05)
fast, update = (torch.compile(each, backend="eager") for each in (model, optimizer.step))
for step in itertools.count():
    optimizer.zero_grad(); nn.functional.cross_entropy(fast(x), y).backward(); update()
    if step == 40: print("learned")
    time.sleep(0.01)
""")
    eventually(lambda: "learned" in kernel.value("run.logs()"), 200)
    assert kernel.value("min(score(run.peek('model')['model']) for _ in range(3))") > 0.8
    assert kernel.value("run.logs()").endswith("learned\n")
    kernel.ok("run.interrupt()")
    keeping.check_trained(kernel, "cancelled")


@long
def test_keras_on_jax_which_empties_its_variables_during_an_epoch(heavy):
    kernel = heavy.kernel()
    kernel.ok("""
import os; os.environ["KERAS_BACKEND"] = "jax"
import time, keras, numpy as np
keras.utils.set_random_seed(0)
x = np.random.randn(64, 4).astype("float32"); y = x.sum(1)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1), "mse")
def batches():
    for step in range(10**6):
        if step == 100: print("learned")
        time.sleep(0.05 * (step > 100))
        yield x, y
def error(model): return float(np.abs(np.asarray(model(x))[:, 0] - y).max())
""")
    assert kernel.value("error(model)") > 0.5
    kernel.ok("%%submit --as run\nmodel.fit(batches(), verbose=0, shuffle=False)")
    keep_now(heavy, kernel, "learned")
    assert kernel.value("error(run.peek('model')['model']) < 0.01")
    kernel.ok("run.cancel(); run.pull()")
    assert kernel.value("error(model) < 0.01")


@long
def test_a_model_that_transformers_has_spread_over_ranks(shared_local, kernel):
    kernel.ok("""
import transformers
from transformers.distributed import DistributedConfig
config = transformers.Qwen3Config(vocab_size=32, hidden_size=16, intermediate_size=32, head_dim=4,
    num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=2)
transformers.Qwen3ForCausalLM(config).save_pretrained("saved")
def hooks(model): return [len(each._post_accumulate_grad_hooks or ()) for each in model.parameters()]
""")
    kernel.ok(f"""%%submit --as run {TWO}
model = transformers.AutoModelForCausalLM.from_pretrained("saved", distributed_config=DistributedConfig(tp_size=2))
before = hooks(model)
{HALFWAY}is_same = hooks(model) == before and model.config.distributed_config.tp_size == 2
""")
    keep_now(shared_local, kernel, "halfway")
    shared_local.write("go", "")
    assert kernel.value("(run.wait().value, run.result()['is_same'])") == ("completed", True)
