"""Kept models: `job.keep`, `load`, `gpulab models`, and serving by name."""

import json
import pickle
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.harness import REPO, RESET, TORCH, eventually

from jupyter_gpu_lab import OptionError, StoreError, load
from jupyter_gpu_lab.store.models import Models

slow = pytest.mark.slow

LINE = """
OFFSET = 100
def shifted(x): return x + OFFSET
class Line:
    def __init__(self): super().__init__(); self.weights = [0]
    def predict(self, x): return shifted(self.weights[0] * x)
"""
NETS = """
SCALE = 1
class Net:
    def predict(self, x): return self.weight * x * SCALE + {bias}
"""


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    return shared_kernel


@pytest.fixture(scope="module")
def other(shared_local, shared_kernel):
    """Another notebook, in another folder."""
    (shared_local.cwd / "elsewhere").mkdir()
    made = shared_local.kernel(load=False)
    made.ok("%cd elsewhere\nfrom jupyter_gpu_lab import get_job, load")
    return made


@slow
def test_a_model_changed_in_place_outlives_its_job_and_its_notebook(shared_local, kernel, other):
    kernel.ok(LINE + "model, rate, data, api_key = Line(), 3, bytes(2**21), 'hunter2'")
    kernel.ok("%%submit --as job\nmodel.weights[0] = rate; size = len(data + api_key.encode())")
    kernel.ok("job.wait(); OFFSET = -1")
    assert kernel.value("job.keep(' Line', 'model')") == "line@1"
    assert kernel.value("model.weights") == [0]  # the notebook is not touched
    assert kernel.value("gpulab.load('line').predict(2)") == 106
    kernel.ok("OFFSET = 100")
    assert kernel.value("isinstance(gpulab.load('line'), Line)")
    kernel.ok("rate = 4\nfirst = job")
    kernel.ok("%%submit --wait --as job\nmodel.weights[0] = rate")
    assert other.value(f"get_job({kernel.value('job.id')!r}).keep('line', 'model')") == "line@2"

    first = kernel.value("first.id")
    kernel.ok("first.delete(); job.delete(data_only=True)")
    assert shared_local.gpulab("gc").returncode == 0
    other.ok("OFFSET = 0")
    labels = ["line", "line@1", "LINE@v2 ", "line@latest"]
    assert other.value(f"[load(each).predict(2) for each in {labels}]") == [108, 106, 108, 108]
    assert not other.value("{'Line', 'shifted'} & set(globals())")
    assert "has been deleted" in kernel.refused("job.keep('line', 'model')")

    new, old = json.loads(shared_local.gpulab("models", "list", "line", "--json").stdout)
    assert (new["version"], old["job"], old["type"], old["run"]["rate"]) == (2, first, "Line", 3)
    assert old["size"] < 2**14  # the job's other inputs are not kept
    shown = shared_local.gpulab("models", "show", "line@1").stdout
    assert "model.weights[0] = rate" in shown and "hunter2" not in shown

    other.ok("%load_ext jupyter_gpu_lab\nmodel = load('line@1')")
    other.ok(
        "%%submit --wait\nmodel.weights[0] += 1; both = model.predict(1), load('line').weights"
    )
    assert other.value("(both, model.predict(1))") == ((104, [4]), 104)

    assert shared_local.gpulab("models", "export", "line").stdout == "line-2.pkl\n"
    assert pickle.loads((shared_local.cwd / "line-2.pkl").read_bytes()).predict(2) == 108
    assert "--force" in shared_local.gpulab("models", "export", "line").stderr
    assert "no torch" in shared_local.gpulab("models", "export", "line", "a.safetensors").stderr

    kernel.ok("%submit --as serving --template serve --set idle_minutes=5 line")
    record = shared_local.home / "jobs" / kernel.value("serving.id") / "tasks/0/0/endpoint.json"
    eventually(record.exists, 120)
    endpoint = json.loads(record.read_text())
    headers = {"Authorization": f"Bearer {endpoint['token']}"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(endpoint["url"], b"2", headers), timeout=60) as reply:
        assert json.load(reply) == {"prediction": 108}
    kernel.ok("serving.cancel()")
    assert "no version '9'" in kernel.refused("%submit --template serve line@9")

    assert "--all" in shared_local.gpulab("models", "rm", "line").stderr
    assert shared_local.gpulab("models", "rm", "line@2").stdout == "Removed line@2\n"
    assert other.value("load('line').weights") == [3]


@slow
def test_the_users_own_modules_are_kept_as_the_job_had_them(shared_local, kernel, other):
    shared_local.write("project/nets.py", NETS.format(bias=0))
    kernel.ok("from project import nets\nnets.SCALE = 10\nnet = nets.Net()")
    kernel.ok("%%submit --wait --as job\nnet.weight = 2")
    kernel.ok("nets.SCALE = 7; job.keep('net', 'net')")
    assert kernel.value("(gpulab.load('net').predict(1), nets.SCALE)") == (20, 7)
    kernel.ok("nets.SCALE = 10")
    assert kernel.value("type(gpulab.load('net')) is nets.Net")

    shutil.rmtree(shared_local.cwd / "project")
    assert other.value("load('net').predict(1)") == 20
    shared_local.write("elsewhere/project/nets.py", NETS.format(bias=0.5))
    other.ok("import importlib; importlib.invalidate_caches()\nfrom project import nets")
    other.ok(f"get_job({kernel.value('job.id')!r}).keep('net', 'net')")
    assert other.value("(load('net@2').predict(1), nets.SCALE)") == (20, 1)
    assert other.value("__import__('sys').modules['project.nets'] is nets")


@slow
def test_what_cannot_be_kept_is_named(kernel):
    kernel.ok("untouched, trained = [1], [1]")
    kernel.ok("""%%submit --as job --sweep k=2,3
trained.append(untouched[0]); stream = (x for x in ())
def times(x): return k * x
assert k == 2""")
    kernel.ok("job.wait()")
    for call, words in {
        "job.keep('a', 'times')": "is a sweep",
        "job[0].keep('a', 'tmies')": "Did you mean",
        "job[0].keep('a', 'untouched')": "did not change it",
        "job[0].keep('a', 'stream')": "Could not bring back 'stream'",
        "job[0].keep('a', trained)": "in quotes",
        "job[0].keep('../a', 'times')": "cannot name a model",
        "gpulab.load('a')": "There is no model 'a'",
    }.items():
        assert words in kernel.run(call).evalue, call
    assert "ended as failed" in kernel.ok("job[1].keep('times', 'times')").said
    assert kernel.value("gpulab.load('times')(5)") == 15

    kernel.ok("job = gpulab.submit(lambda: {'model': [7], 'loss': float('nan')}); job.wait()")
    assert kernel.value("gpulab.load(job.keep('seven', 'model'))") == [7]
    assert kernel.value("list(gpulab.load(job.keep('seven', 'result')))") == ["model", "loss"]


@slow
def test_the_notebooks_class_is_used_only_while_its_config_is_as_kept(kernel):
    kernel.ok("""import dataclasses
@dataclasses.dataclass
class Config: scale: int = 2
config = Config()
class Scaled:
    def predict(self): return config.scale""")
    kernel.ok("%%submit --wait --as job\nmodel = Scaled()")
    assert kernel.value("type(gpulab.load(job.keep('scaled', 'model'))) is Scaled")
    kernel.ok("config.scale = 3")
    assert kernel.value("gpulab.load('scaled').predict()") == 2


@slow
def test_a_class_of_an_everywhere_cell_is_kept_with_the_model(kernel, other):
    kernel.ok("%%everywhere" + LINE)
    kernel.ok("%%submit --wait --as job\nmodel = Line(); model.weights = [5]")
    kernel.ok("job.keep('everywhere', 'model')")
    assert other.value("load('everywhere').predict(1)") == 105
    other.ok(f"get_job({kernel.value('job.id')!r}).keep('everywhere', 'model')")
    assert other.value("load('everywhere@2').predict(1)") == 105


@slow
@pytest.mark.long
def test_sharded_and_tied_weights_are_kept_whole_and_exported(local):
    kernel = local.kernel(imported=TORCH)
    kernel.ok("""import torch
from torch import nn
class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("turned", torch.rand(2, 3).T)
    def forward(self, x): return self.head(self.embed(x))
model, x = Tied(), torch.arange(6); before = model(x).tolist()""")
    kernel.ok("""%%submit --wait --as job --nproc-per-node 2
from torch.distributed.fsdp import fully_shard
torch.distributed.init_process_group("gloo")
fully_shard(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
model(x).sum().backward(); optimizer.step()
after = model(x).tolist()""")
    kernel.ok("job.keep('tied', 'model'); job.delete()")
    assert kernel.value("gpulab.load('tied')(x).tolist() == after != before")
    assert local.gpulab("models", "export", "tied").stdout == "tied-1.safetensors\n"
    kernel.ok("from safetensors.torch import load_file\nfresh = Tied()")
    kernel.ok("fresh.load_state_dict(load_file('tied-1.safetensors'), strict=True)")
    assert kernel.value("fresh(x).tolist() == after")
    again = local.kernel(load=False)
    again.ok("import torch, jupyter_gpu_lab as gpulab\nmodel = gpulab.load('tied')")
    assert again.value("model(torch.arange(6)).tolist()") == kernel.value("after")
    assert again.value("model.head.weight is model.embed.weight")


def publish(models, name, note=""):
    with models.drafting() as draft:
        draft.blobs.put([note.encode()])
        return draft.publish(name, {"variable": note})


def test_keeps_at_once_get_a_version_each_and_a_number_is_never_used_again(tmp_path):
    models = Models(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda n: publish(models, "a", str(n)), range(24)))
    assert sorted(each.info()["version"] for each in made) == list(range(1, 25))
    assert [each.info()["variable"] for each in made] == list(map(str, range(24)))
    for version in made:
        version.remove()
    assert models.listing() == [] and publish(models, "a").label == "a@25"
    assert [path.name for path in models.path.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("digit", "Did you mean"),
        ("digits@2", "no version '2'. It has 1"),
        ("digits@", "no version ''"),
        ("digits@-1", "no version '-1'"),
        ("digits@1@1", "no version"),
        ("@1", "cannot name a model"),
        ("..", "cannot name a model"),
        ("my model", "cannot name a model"),
        ("x" * 65, "up to 64"),
        (None, "is text"),
    ],
)
def test_a_bad_name_or_version_is_refused(home, text, words):
    publish(Models(home), "digits")
    with pytest.raises(OptionError, match=words):
        load(text)


def test_a_model_of_format_1_loads_and_damage_is_named(home):
    shutil.copytree(REPO / "tests/fixtures/models-1", home / "models")
    assert load("table@1") == {"weights": [1.5, 2.5]}
    for blob in home.glob("models/table/1/data/blobs/*"):
        blob.write_bytes(b"damaged")
    with pytest.raises(StoreError, match="data of model table@1 is damaged"):
        load("table")
    (home / "models/table/1/data/model.json").write_text("{")
    assert "gpulab models rm table@1" in Models(home).listing()[0]["problem"]
