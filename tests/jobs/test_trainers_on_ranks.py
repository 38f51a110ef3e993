"""Loaders, trainers and metrics that a job's ranks made come back fit for one process."""

import pytest
from support.harness import RESET

pytestmark = [pytest.mark.slow, pytest.mark.long]

TWO = "%%submit --nproc-per-node 2 --wait --as run\n"
EARLIER_CELLS = """
import copy, os, torch, torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

torch.manual_seed(0)
x, y = torch.randn(32, 4), torch.randn(32, 1)
rows = TensorDataset(x, y)
net = nn.Linear(4, 1)
alone = copy.deepcopy(net)

def count(loader):
    return sum(len(batch[0]) for batch in loader)

def gap(first, second):
    return max((a - b).abs().max().item() for a, b in zip(first.parameters(), second.parameters()))
"""
ACCELERATE = """
from accelerate import Accelerator
accelerator = Accelerator(cpu=True, %s)
net, optimizer, loader, schedule = accelerator.prepare(net, optimizer, loader, schedule)
ranks, seen = accelerator.num_processes, count(loader)
epoch(accelerator, net, optimizer, loader, schedule)
accelerator.end_training()
"""
EPOCH = """
def epoch(accelerator, net, optimizer, loader, schedule):
    for inputs, targets in loader:
        with accelerator.accumulate(net):
            accelerator.backward(nn.functional.mse_loss(net(inputs), targets))
            optimizer.step(); schedule.step(); optimizer.zero_grad()

def plain_epoch(batch):
    for inputs, targets in DataLoader(rows, batch):
        nn.functional.mse_loss(alone(inputs), targets).backward()
        steps.step(); steps.zero_grad()

loader, optimizer = DataLoader(rows, 4), torch.optim.SGD(net.parameters(), 0.1, momentum=0.5)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
steps = torch.optim.SGD(alone.parameters(), 0.1, momentum=0.5)
originals = net, loader, optimizer, schedule
"""


@pytest.fixture
def kernel(torch_kernel):
    torch_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    torch_kernel.ok(EARLIER_CELLS)
    return torch_kernel


def test_a_distributed_sampler_covers_all_here_and_a_share_in_the_next_job(kernel):
    kernel.ok("rows = TensorDataset(x[:31], y[:31]); half = DistributedSampler(rows, 2, 1)")
    ran = kernel.ok(f"""{TWO}dist.init_process_group("gloo")
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows))
half.set_epoch(1)
class Odd(DistributedSampler): pass
odd = Odd(rows); odd.total_size *= 3
""")
    assert kernel.value("(count(loader), len(half))") == (31, 16)
    assert "all of odd (its sampler gives only one rank's share)" in ran.said
    ran = kernel.ok(TWO + "mine = list(loader.sampler)")
    assert "'loader' differed" not in ran.said
    first, second = kernel.value("[run.result(rank=n)['mine'] for n in (0, 1)]")
    assert len(first) == len(second) == 16 and {*first, *second} == set(range(31))
    assert kernel.value("count(loader)") == 31


@pytest.mark.parametrize("accumulated", [1, 2])
def test_what_accelerate_prepared(kernel, accumulated):
    kernel.ok(EPOCH)
    cell = TWO + ACCELERATE % f"gradient_accumulation_steps={accumulated}"
    for _ in range(2):
        ran = kernel.ok(cell)
        assert "Could not" not in ran.said and "set up here" not in ran.said
        assert "differed" not in ran.said
        assert kernel.value("(ranks, seen, count(loader))") == (2, 16, 32)
        kernel.ok(f"plain_epoch({8 * accumulated})")
        assert kernel.value("gap(net, alone)") < 1e-5
    kept = kernel.value("[a is b for a, b in zip(originals, (net, loader, optimizer, schedule))]")
    assert kept == [True, True, accumulated == 1, accumulated == 1]
    kernel.ok(
        f"epoch(accelerator, net, optimizer, loader, schedule); plain_epoch({4 * accumulated})"
    )
    assert kernel.value("gap(net, alone)") < 1e-5
    assert kernel.value("(accelerator.num_processes, len(accelerator.gather(x)))") == (1, 32)


def test_a_model_prepared_for_mixed_precision(kernel):
    kernel.ok(EPOCH)
    ran = kernel.ok(TWO + ACCELERATE % "mixed_precision='bf16'")
    assert "Could not" not in ran.said
    assert kernel.value("vars(net).keys() == vars(alone).keys() and gap(net, alone) > 0.01")


HUGGING_FACE = """
from transformers import Trainer, TrainingArguments
class Regression(nn.Module):
    def __init__(self): super().__init__(); self.net = net
    def forward(self, inputs, labels):
        return {"loss": nn.functional.mse_loss(self.net(inputs), labels), "logits": self.net(inputs)}
model, table = Regression(), [{"inputs": a, "labels": b} for a, b in rows]
"""
TRAINER = """arguments = TrainingArguments(
    "out", use_cpu=True, per_device_train_batch_size=4, per_device_eval_batch_size=4,
    learning_rate=0.1, num_train_epochs=1, save_strategy="no", report_to=[])
trainer = Trainer(model, arguments, train_dataset=table, eval_dataset=table)
"""


def test_a_hugging_face_trainer(local):
    kernel = local.kernel()
    kernel.ok(EARLIER_CELLS + HUGGING_FACE)
    ran = kernel.ok(f"""{TWO}{TRAINER}
trainer.train(); score = trainer.evaluate()["eval_loss"]
steps = trainer.state.global_step
dist.destroy_process_group()
""")
    assert "Could not" not in ran.said
    assert kernel.value("(steps, trainer.model is model, gap(net, alone) > 0.01)") == (
        4,
        True,
        True,
    )
    assert kernel.value("len(trainer.predict(table).predictions)") == 32
    kernel.ok("here = trainer.evaluate()['eval_loss']; trainer.train();")
    assert kernel.value("(abs(here - score) < 1e-5, trainer.state.global_step)") == (True, 8)
    kernel.ok("%%submit --wait\nn = len(trainer.predict(table).predictions); trainer.train();")
    assert kernel.value("n") == 32
    ran = kernel.ok(TWO + "n = len(trainer.predict(table).predictions)")
    assert kernel.value("n") == 32 and "for one process" in ran.said


LIGHTNING = """
import lightning
class Module(lightning.LightningModule):
    def __init__(self): super().__init__(); self.net = net
    def training_step(self, batch, _):
        loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss
    def predict_step(self, batch, _): return self.net(batch[0])
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), 0.1)
module, loader = Module(), DataLoader(rows, 4)
def predicted(): return len(torch.cat(trainer.predict(module, loader)))
"""


def test_a_lightning_trainer(kernel):
    kernel.ok(LIGHTNING)
    ran = kernel.ok(f"""{TWO}trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, enable_checkpointing=False)
trainer.fit(module, loader)
""")
    assert "Could not" not in ran.said
    kernel.ok("n = predicted()")
    assert kernel.value("(n, trainer.world_size, trainer.global_step)") == (32, 1, 4)
    kernel.ok("trainer.fit_loop.max_epochs = 2; trainer.fit(module, loader)")
    assert kernel.value("(trainer.global_step, count(trainer.train_dataloader))") == (12, 32)
    assert "for one process" in kernel.ok("%%submit --nproc-per-node 2 --dry-run\npredicted()").said


def test_a_pulled_lightning_trainer_is_submitted_again(kernel):
    kernel.ok(LIGHTNING)
    kernel.ok(f"""{TWO}trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False, enable_checkpointing=False)
trainer.fit(module, loader)
""")
    kernel.ok("%%submit --wait\nn = predicted()")
    assert kernel.value("n") == 32


def test_fabric_and_a_metric(kernel):
    kernel.ok("""
import lightning, torchmetrics
loader, optimizer = DataLoader(rows, 4), torch.optim.SGD(net.parameters(), 0.1)
error, values = torchmetrics.MeanSquaredError(), torchmetrics.CatMetric()
originals = net, optimizer
""")
    ran = kernel.ok(f"""{TWO}fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
net, optimizer = fabric.setup(net, optimizer)
loader = fabric.setup_dataloaders(loader)
for inputs, targets in loader:
    error.update(net(inputs).detach(), targets); values.update(targets.flatten())
if fabric.is_global_zero:
    own = torchmetrics.SumMetric(); own.update(3)
""")
    assert "Could not" not in ran.said
    assert kernel.value("(net, optimizer) == originals and count(loader) == 32")
    assert kernel.value("abs(error.compute() - nn.functional.mse_loss(net(x), y)).item()") < 1e-5
    assert kernel.value("(len(values.compute()), own.compute().item())") == (32, 3)
    kernel.ok("fabric.backward(net(x).sum()); fabric.barrier(); again = fabric.setup(net)")
    assert kernel.value("fabric.world_size") == 1


def test_a_trainer_from_an_everywhere_cell(local):
    kernel = local.kernel()
    kernel.ok(EARLIER_CELLS + HUGGING_FACE)
    kernel.ok("%%everywhere\n" + TRAINER)
    ran = kernel.ok(TWO + "trainer.train(); steps = trainer.state.global_step")
    assert "Could not" not in ran.said
    assert kernel.value("(steps, trainer.model is model, gap(net, alone) > 0)") == (4, True, True)
    assert kernel.value("len(trainer.predict(table).predictions)") == 32


def test_a_hugging_face_model_loaded_in_parallel(local):
    kernel = local.kernel()
    kernel.ok("""
import torch, transformers
from transformers.distributed import DistributedConfig
config = transformers.Qwen3Config(vocab_size=32, hidden_size=16, intermediate_size=32, head_dim=4,
    num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=2)
alone, tokens = transformers.Qwen3ForCausalLM(config), torch.arange(6)[None]
alone.save_pretrained("saved")
""")
    ran = kernel.ok(f"""{TWO}plan = DistributedConfig(tp_size=2)
model = transformers.AutoModelForCausalLM.from_pretrained("saved", distributed_config=plan)
model(tokens, labels=tokens).loss.backward()
""")
    assert "Could not" not in ran.said
    assert kernel.value("(model(tokens).logits - alone(tokens).logits).abs().max().item()") < 1e-5
    kernel.ok("model(tokens, labels=tokens).loss.backward(); model.save_pretrained('again')")


def test_lightning_with_a_sharded_model(kernel):
    kernel.ok(LIGHTNING)
    kernel.ok("""
from torch.distributed.fsdp import fully_shard
class Sharded(Module):
    def configure_model(self):
        if dist.is_initialized(): fully_shard(self.net, mesh=self.device_mesh["data_parallel"])
module = Sharded()
""")
    ran = kernel.ok(f"""{TWO}strategy = lightning.pytorch.strategies.ModelParallelStrategy(2, 1)
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, logger=False, enable_checkpointing=False)
trainer.fit(module, loader)
""")
    assert "Could not" not in ran.said
    kernel.ok("n = predicted()")
    assert kernel.value("(n, module.net is net, gap(net, alone) > 0.01)") == (32, True, True)
