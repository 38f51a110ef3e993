"""Real jobs' curves, from `report()` and from TensorBoard's writers."""

import shutil

import pytest
from support.harness import RESET, TORCH, eventually
from support.heavy import installed
from support.lab import until

from jupyter_gpu_lab.store.curves.reading import read_curves
from jupyter_gpu_lab.store.folder import JobFolder

pytestmark = pytest.mark.slow

SET_UP = "import os, jupyter_gpu_lab as gpulab\nfrom jupyter_gpu_lab import checkpoint, report"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + SET_UP)
    return shared_kernel


def points(workspace, kernel, task=0):
    curves = read_curves(JobFolder(workspace.home / "jobs" / kernel.value("job.id")), task)
    return {name: list(curve) for name, curve in curves.items()}


def test_ranks_and_attempts_make_one_curve_that_the_card_shows(shared_local, kernel):
    ran = kernel.ok("""%%submit --wait --as job --nproc-per-node 2 --requeue 1
for step in range(checkpoint.attempt(), 3):
    report(step, loss=10 * int(os.environ["RANK"]) + 3 - step + checkpoint.attempt())
if not checkpoint.attempt():
    checkpoint.requeue()""")
    assert points(shared_local, kernel) == {"loss": [(0, 3), (1, 3), (2, 2)]}
    assert "loss: 2 at step 2, best 2" in ran.said
    drawn = [each["data"].get("text/html", "") for each in ran.of_kind("update_display_data")]
    assert any('alt="Chart of loss"' in html for html in drawn)


def test_points_show_while_it_runs_and_outlast_a_kill(shared_local, kernel):
    kernel.ok(f"%%submit --as job\nreport(loss=1)\n{until('kill')}report(loss=2); os.abort()")
    eventually(lambda: points(shared_local, kernel) == {"loss": [(0, 1)]})
    shared_local.write("kill", "")
    assert kernel.value("job.wait().value") == "failed"
    assert points(shared_local, kernel) == {"loss": [(0, 1), (1, 2)]}


def test_a_packed_sweep_has_each_tasks_curves(shared_local, kernel):
    kernel.ok("""%%submit --as job --sweep k=0,1,2,3,4
for step in range(12_000 if k == 4 else 1):
    report(step, loss=k + step)""")
    kernel.ok("job.wait()")
    eventually((shared_local.home / "jobs" / kernel.value("job.id") / "packed.zip").exists)
    assert points(shared_local, kernel, 1) == {"loss": [(0, 1)]}
    assert points(shared_local, kernel, 4)["loss"][-1] == (11_999, 12_003)


def test_a_searchs_card_has_its_best_trial_whose_model_it_keeps(kernel):
    ran = kernel.ok("""%%submit --wait --as job --search k=1,2 --trials 2 --minimize loss -o f,loss
def f(): return k
report(0, loss=(loss := k))""")
    best = kernel.value("int(job.table().loss.idxmin())")
    assert f"loss of Task {best} (best): " in ran.said
    assert kernel.value("bool(gpulab.load(job.keep('f', 'f'))() == job.table().k.min())")


def test_a_command_reports_and_its_event_files_are_read(shared_local, kernel):
    shared_local.write(
        "train.py",
        """import os
from jupyter_gpu_lab import report
from tensorboard.summary import Writer
report(1, reported=2)
for run, value in ("train", 3), ("validation", 4):
    writer = Writer(os.path.join(os.environ["GPULAB_TENSORBOARD"], run))
    writer.add_scalar("loss", value, 5)
    writer.close()""",
    )
    kernel.ok("%submit --wait --as job --tensorboard -- python train.py")
    assert points(shared_local, kernel) == {
        "reported": [(1, 2)],
        "train/loss": [(5, 3)],
        "validation/loss": [(5, 4)],
    }


def test_a_writers_scalars_need_no_option_and_outlast_their_files(shared_local, kernel):
    kernel.ok("""%%submit --wait --as job -o done
from tensorboard.summary import Writer
writer = Writer("logs"); writer.add_scalar("loss", 0.5, 7); done = True""")
    shutil.rmtree(shared_local.cwd / "logs")
    assert points(shared_local, kernel) == {"loss": [(7, 0.5)]}


def test_warm_jobs_and_live_workers_each_have_their_own(local):
    kernel = local.kernel()
    kernel.ok(SET_UP + "\nreport(loss=0)\n%alloc --time 10m")
    for value in (1, 2):
        kernel.ok(f"%%submit --wait --as job\nreport(loss={value})")
        assert points(local, kernel) == {"loss": [(0, value)]}
    kernel.ok("%%submit --live\nreport(loss=3)")
    workers = kernel.ok("""%%submit --live
for _ in range(12_000):
    report(loss=4)
print(os.environ["GPULAB_JOB"])""").stdout.strip()
    curve = read_curves(JobFolder(local.home / "jobs" / workers))["loss"]
    assert (curve.values[0], curve.steps[-1]) == (3, 12_000)
    (held,) = [job["id"] for job in local.jobs() if job["kind"] == "allocation"]
    assert "loss: 4 at step 12000" in kernel.ok(f"%jobs {held}").said
    kernel.ok("%alloc release")


@pytest.mark.long
def test_torch_lightning_and_trainer_give_curves(local):
    kernel = local.kernel(imported=TORCH)
    kernel.ok(SET_UP)
    ran = kernel.ok("""%%submit --wait --as job --tensorboard -o done
import lightning, torch, transformers
from torch.utils.tensorboard import SummaryWriter
writer = SummaryWriter()
writer.add_scalars("both", {"train": 1, "val": 2}, 3)
writer.add_histogram("weights", torch.rand(9), 3)
report(torch.tensor(1), half=torch.ones(1, requires_grad=True).bfloat16(), many=torch.ones(2))
class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__(); self.layer = torch.nn.Linear(2, 1)
    def training_step(self, x):
        self.log("lit_loss", loss := self.layer(x).square().mean()); return loss
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
lightning.Trainer(max_epochs=1, log_every_n_steps=1).fit(Lit(), torch.rand(3, 4, 2))
class Net(torch.nn.Linear):
    def forward(self, x): return {"loss": super().forward(x).square().mean()}
options = transformers.TrainingArguments("out", max_steps=2, logging_steps=1, report_to="tensorboard")
transformers.Trainer(Net(2, 1), options, train_dataset=[{"x": torch.rand(2)}] * 9).train()
done = True""")
    found = points(local, kernel)
    assert "'many': it is a Tensor of shape (2,)" in ran.stderr
    assert (found["both/train"], found["both/val"], found["half"]) == ([(3, 1)], [(3, 2)], [(1, 1)])
    assert [step for step, _ in found["lit_loss"]] == [0, 1, 2]
    assert [step for step, _ in found["train/loss"]] == [1, 2]
    assert not {"weights", "hp_metric"} & found.keys()


@pytest.mark.long
def test_keras_and_tensorflow_give_curves(local):
    local.add_to_path(installed("tensorflow", "tensorflow-cpu tensorboard tensorboardX"))
    kernel = local.kernel()
    kernel.ok("""%%submit --wait --as job -o done
import keras, numpy as np, tensorboardX, tensorflow as tf
model, x = keras.Sequential([keras.layers.Dense(1)]), np.ones((4, 2))
model.compile("sgd", "mse")
model.fit(x, x[:, 0], epochs=2, validation_split=0.5, callbacks=[keras.callbacks.TensorBoard()])
writer = tf.summary.create_file_writer("own")
with writer.as_default():
    tf.function(lambda: tf.summary.scalar("in_graph", 0.5, step=4))()
tensorboardX.SummaryWriter("x").add_scalar("by_x", 2, 1)
done = True""")
    shutil.rmtree(local.cwd / "own")
    found = points(local, kernel)
    assert (found["in_graph"], found["by_x"]) == ([(4, 0.5)], [(1, 2)])
    assert len(found["train/epoch_loss"]) == len(found["validation/epoch_loss"]) == 2
