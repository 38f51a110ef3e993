"""The classifier with the user's own network, and the model that it keeps."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from support.harness import REPO, TORCH
from support.pictures import digit_files, write_zip

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.templates.python_files import checked_value, read_files

pytestmark = pytest.mark.slow

TOP = "import torch\nfrom torch import nn\n"
NET = """
class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.fc = nn.Linear(3 * 32 * 32, num_classes)
    def forward(self, x):
        return self.fc(x.flatten(1))
"""
FIXED = NET.replace(", num_classes):", "):").replace("num_classes", "3")
LAYERS = "nn.Sequential(nn.Flatten(), nn.LazyLinear(3))"


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Writes the files, and makes a classifier of three classes from the first."""
    from jupyter_gpu_lab.templates.classifier.networks import Builder
    from jupyter_gpu_lab.templates.classifier.settings import Settings

    monkeypatch.chdir(tmp_path)

    def build(files, name="", **fields):
        files = {"net.py": TOP + files} if isinstance(files, str) else files
        for path, text in files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
        value = checked_value(next(iter(files)) + name)
        settings = Settings("", value, 1, 2, 0, 0, 0, 0, "", read_files([value])[value], **fields)
        for path in files:
            Path(path).unlink()
        return Builder(settings).build(["a", "b", "c"])

    return build


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (NET, "Net"),
        (FIXED, "Net"),
        (NET.replace("num_classes", "n_classes"), "Net"),
        (f"def make():\n    return {LAYERS}", "make"),
        (NET + "def make(num_classes=1000, **options):\n    return Net(num_classes)", "make"),
        (NET + "def make(**options):\n    return Net(**options)", "make"),
        (FIXED + "def make(**options):\n    return Net(**options)", "make"),
        (NET + "class Wider(Net):\n    pass", "Wider"),
        (f"layers = {LAYERS}", "layers"),
        (
            NET + "def device():\n    return 'cpu'\ndef train(loader):\n    return Net(3)\n"
            "import argparse\nargparse.ArgumentParser().parse_args()\n"
            "if __name__ == '__main__':\n    raise SystemExit",
            "Net",
        ),
    ],
)
def test_the_network_is_found(build, text, name):
    model, layers = build(text)
    assert model.name == f"net.py:{name}" and not model.ends_in_softmax
    assert (layers[-1].input, layers[-1].output, layers[-1].parameters) == ([3072], [3], 9219)


@pytest.mark.parametrize(
    ("text", "name", "problem"),
    [
        ("class Net(:", "", r"net.py, line 3, is not Python"),
        (NET, ":net", r"does not define 'net'.*Net"),
        ("import no_such", "", r"cannot be imported, at line 3 of net.py: ModuleNotFoundError"),
        ("raise SystemExit(2)", "", "cannot be imported.*SystemExit"),
        ("x = 1", "", "has no torch.nn.Module"),
        (NET + FIXED.replace("Net", "Other"), "", "several networks: Net, Other"),
        (NET.replace("self, num", "self, width, num"), "", "Net needs width"),
        ("def make():\n    pass", ":make", "gives a NoneType"),
        (NET.replace("nn.Linear", "nn.Liner"), "", "cannot be made, at line 7"),
        (
            NET.replace("3 * 32 * 32", "28 * 28"),
            "",
            "fails on pictures of 3x32x32, at line 9.*--set size=28 --set channels=1",
        ),
        (NET.replace("x.flatten(1))", "x.flatten(1)), x"), "", "gives a tuple"),
        (NET.replace("x.flatten(1))", "x.flatten(1))[..., None]"), "", r"shape \(2, 2, 1\)"),
        (FIXED.replace(", 3)", ", 10)"), "", "gives 10 scores.*3 classes"),
        (NET + "def make():\n    return Net(3).requires_grad_(False)", "", "no weights to train"),
    ],
)
def test_a_fault_is_named(build, text, name, problem):
    with pytest.raises(OptionError, match=problem):
        build(text, name)


@pytest.mark.parametrize(
    "files",
    [
        {"my nets/My net.v2.PY": "from parts import Net as Base", "my nets/parts.py": ""},
        {"nets/net.py": "from .parts import Net as Base", "nets/parts.py": ""},
        {"net.py": "import lib.parts\nBase = lib.parts.Net", "lib/parts.py": ""},
        {"a/b/net.py": "from lib import parts\nBase = parts.Net", "lib/parts.py": ""},
        {
            "nets/small/net.py": "from ..parts import *\nfrom nets import WIDTH\nBase = Net",
            "nets/small/__init__.py": "\n",
            "nets/__init__.py": "WIDTH = 1",
            "nets/parts.py": "",
        },
    ],
)
def test_neighbours_are_imported(build, files):
    first = next(iter(files))
    files = {path: text or TOP + NET for path, text in files.items()}
    text = files[first] + "\nclass Mine(Base):\n    'é'\n"
    files[first] = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert build(files)[0].name == f"{Path(first).name}:Mine"


def test_a_last_softmax_is_not_applied_twice(build):
    import torch

    model, _ = build(NET.replace("x.flatten(1))", "x.flatten(1)).softmax(1)"))
    white = torch.full((1, 3, 32, 32), 255)
    assert model(white).softmax(1).allclose(model.network(white / 255))
    only_in_use = "x = self.fc(x.flatten(1)); return x if self.training else x.softmax(1)"
    model, _ = build(NET.replace("return self.fc(x.flatten(1))", only_in_use))
    assert model.train()(white).equal(model.network(white / 255))


def test_a_deep_network_is_drawn_by_its_blocks(build):
    block = "nn.Sequential(nn.Conv2d(1, 1, 3), nn.BatchNorm2d(1), nn.ReLU())"
    text = f"def make():\n    return nn.Sequential(*[{block} for _ in range(20)], *{LAYERS})"
    _, layers = build(text, size=48, channels=1)
    assert [layer.output for layer in layers[18:]] == [[1, 10, 10], [1, 8, 8], [64], [3]]


def test_a_stored_classifier_opens():
    import torch

    model = pickle.loads((REPO / "tests/fixtures/own-classifier-1.pkl").read_bytes())
    assert model(torch.full((1, 1, 2, 2), 255)).tolist() == [[8, 8]]


def test_it_outlives_its_job_and_its_file(local):
    write_zip(local.cwd / "digits.zip", digit_files(300))
    local.write("nets/parts.py", "def flat(x):\n    return x.flatten(1)\n")
    network = """
class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.fc, self.scale = nn.Linear(64, num_classes), lambda x: x * SCALE
    def forward(self, x):
        import parts
        return self.fc(self.scale(parts.flat(x)))
SCALE = 2
"""
    local.write("nets/net.py", TOP + network)
    local.write("seven.png", "").write_bytes(digit_files(20)["my digits/seven/17.png"])
    local.keep_warm(*TORCH)
    kernel = local.kernel(imported=TORCH)
    submit = "%submit --template image-classifier --set pictures=digits.zip"
    assert "cannot name a model" in kernel.refused(f"{submit} --set keep=a/b")
    assert "no file 'nets/nte.py'" in kernel.refused(f"{submit} --set network=nets/nte.py")

    kernel.ok("%submit --as gate -- sh -c 'until test -e go; do sleep 0.1; done'")
    fields = "network=nets/net.py size=8 channels=1 keep=digits epochs=8 learning_rate=0.02"
    kernel.ok(f"{submit} --as run --after gate --set {fields.replace(' ', ' --set ')}")
    local.write("nets/net.py", "raise SystemExit")
    local.write("nets/parts.py", "raise SystemExit")
    local.write("go", "")
    assert kernel.value("run.wait().value") == "completed", kernel.value("run.logs()")
    kernel.ok("run.pull(); from jupyter_gpu_lab import runs; row = runs().loc[run.id]")
    assert kernel.value("bool(row['accuracy'] == accuracy > 0.8)")
    assert kernel.value("float(row['accuracy/validation.best'])") > 0.8
    assert not kernel.value("[name for name in row.index if 'files' in name]")
    answer, job = kernel.value("model.predict('seven.png')"), kernel.value("run.id")
    report = json.loads((local.cwd / f"classifier-{job}/report.json").read_text())
    assert answer["class"] == "seven" and report["layers"][0]["input"] == [64]
    kernel.ok("run.keep('again', 'model')")

    shutil.rmtree(local.cwd / "nets")
    local.write("parts.py", "raise SystemExit")
    local.gpulab("rm", job)
    kernel = local.kernel(imported=TORCH)
    kernel.ok("from jupyter_gpu_lab import load; model = load('digits'); net = model.network")
    assert kernel.value("model.predict('seven.png')") == answer
    assert kernel.value("load('again').predict('seven.png')") == answer
    kernel.ok("%%submit --wait\nnet.fc.bias.data.fill_(3); net.train(); net.note = 'tuned'")
    assert kernel.value("net is model.network and (net.training, net.note)") == (True, "tuned")
    assert kernel.value("net.fc.bias.tolist()") == [3] * 10
    local.gpulab("models", "export", "digits")
    kernel.ok("from safetensors.torch import load_file as read")
    kernel.ok("model.load_state_dict(read('digits-1.safetensors'))")
    assert kernel.value("model.predict('seven.png')") == answer
