"""The image classifier, and serving what it trains."""

import io
import json
import os
import subprocess
import tarfile
import urllib.request

import pytest
from playwright.sync_api import expect
from support.harness import TORCH, eventually
from support.lab import Notebook, Server, button
from support.pictures import NAMES, digit_files, load, write_zip

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.templates.classifier import archives

pytestmark = pytest.mark.slow

NETWORK = """
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(32 * 6 * 6, num_classes))

    def forward(self, x):
        return self.head(self.features(x))
"""


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def test_a_folder_a_zip_and_a_tar_are_the_same_pictures(tmp_path):
    files = digit_files(100)
    for name, data in files.items():
        (path := tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    # Chinese Windows writes names in GBK, with backslashes, and does not mark them.
    windows = {name.replace("零", "@@").replace("/", "\\"): data for name, data in files.items()}
    old = write_zip(tmp_path / "old.zip", windows)
    old.write_bytes(old.read_bytes().replace(b"\\@@\\", "\\零\\".encode("gbk")))
    backwards = {f"./{name}": files[name] for name in reversed(files)}
    packed = [write_zip(tmp_path / "a.ZIP", files), write_tar(tmp_path / "a.tgz", backwards), old]
    first, *others = map(load, [tmp_path / "folder", *packed])
    assert first.classes == sorted(NAMES) and list(first.skipped) == ["my digits/two/torn.png"]
    parts = first.split(0.2, 0.2, 0)
    assert sorted(sum(parts.values(), [])) == list(range(100))
    assert all(len(first.labels[rows].unique()) == 10 for rows in parts.values())
    for other in others:
        assert (other.names, other.skipped.keys()) == (first.names, first.skipped.keys())
        assert other.batch(parts["test"]).equal(first.batch(parts["test"]))
    presplit = {
        name.replace("my digits", ("train", "val")[n % 2]): files[name]
        for n, name in enumerate(files)
    }
    assert load(write_zip(tmp_path / "b.zip", presplit)).classes == first.classes


def test_archives_that_are_refused(tmp_path, monkeypatch):
    files = digit_files(40)
    for write in (write_zip, write_tar):
        for name in ("../out.png", "/etc/out.png", "a/../../out.png"):
            with pytest.raises(OptionError, match="leaves its folder"):
                load(write(tmp_path / "bad", files | {name: b""}))
    with pytest.raises(OptionError, match="folders of pictures"):
        load(write_zip(tmp_path / "flat.zip", {os.path.basename(n): files[n] for n in files}))
    (torn := tmp_path / "torn.tgz").write_bytes(write_tar(torn, files).read_bytes()[:5000])
    with pytest.raises(OptionError, match="Cannot read"):
        load(torn)
    monkeypatch.setattr(archives, "MAX_BYTES", 2**20)
    with pytest.raises(OptionError, match="1 MiB in all"):
        load(write_zip(tmp_path / "bomb.zip", files | {"a/big.png": bytes(2**21)}))


@pytest.mark.long
def test_a_pretrained_network(heavy):
    """It downloads the weights."""
    del heavy.environment["HF_HUB_OFFLINE"]
    heavy.environment |= {
        k: v for k, v in os.environ.items() if k.startswith(("HF_", "SSL_", "REQUESTS_"))
    }
    heavy.start_quickly()
    write_zip(heavy.cwd / "digits.zip", digit_files(300))
    kernel = heavy.kernel()
    line = "%submit --wait --template image-classifier --set network=resnet18 --set epochs=4"
    kernel.ok(f"{line} --set size=64 --set channels=1 --set keep=big digits.zip", timeout=900)
    assert kernel.value("accuracy") > 0.8
    assert heavy.gpulab("models", "export", "big").returncode == 0


def test_a_function_and_a_torch_module_are_served_until_idle(local):
    kernel, server = local.kernel(imported=TORCH), Server(local)
    kernel.ok("""%%submit --wait --as made
import torch
net = torch.nn.Linear(2, 1, bias=False); torch.nn.init.ones_(net.weight); scale = 10
def scaled(data): return {"y": net(torch.tensor(data["x"])) * scale}""")
    assert "net, scaled" in kernel.run("%submit --wait --template serve made").evalue
    for name, request, answer in [
        ("net", [[1, 2]], [[3]]),
        ("scaled", {"x": [1.0, 2.0]}, {"y": [30]}),
    ]:
        kernel.ok(
            f"%submit --as run --template serve --set name={name} --set idle_minutes=0.1 made"
        )
        path = f"gpulab/api/predict/{kernel.value('run.id')}"
        eventually(lambda: "Serving" in kernel.value("run.logs()"))
        assert server.request(path, "POST", body=request) == (200, {"prediction": answer})
        assert server.request(path, "POST", body=["words"])[0] == 422
    assert kernel.value("(run.wait().value, run.result()['requests_answered'])") == ("completed", 2)
    status, body = server.request(path, "POST", body=[])
    assert status == 409 and "Rerun it" in body["message"]


def check_that_it_is_served_to_its_owner_alone(workspace, server, trained):
    job = server.api("templates/serve", "POST", body={"values": {"job": trained}})["id"]
    record = workspace.home / "jobs" / job / "tasks/0/0/endpoint.json"
    eventually(record.exists, 120)
    seven = next(data for name, data in digit_files(20).items() if "/seven/" in name)
    headers = {"Authorization": f"token {server.token}", "Content-Type": "image/jpeg"}
    request = urllib.request.Request(f"{server.url}gpulab/api/predict/{job}", seven, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=60
    ) as reply:
        assert json.load(reply)["prediction"]["class"] == "seven"
    url = json.loads(record.read_text())["url"]
    assert url.startswith("http://node")
    for code, refusal in {
        f"import urllib.request; urllib.request.urlopen({url!r}, b'1')": "403",
        f"open({str(record)!r})": "Permission denied",
    }.items():
        as_other = {"user": "gpulab2", "group": "gpulab2", "env": {}, "cwd": "/", "timeout": 60}
        tried = subprocess.run(
            ["/usr/bin/python3", "-c", code], capture_output=True, text=True, **as_other
        )
        assert refusal in tried.stderr
    server.api(f"jobs/{job}/cancel", "POST", body={})


def test_digits_train_through_the_form_and_are_served(slurm, page):
    write_zip(slurm.write("data/my digits.zip", ""), digit_files())
    slurm.write("data/notes.txt", "")
    slurm.write("net.py", NETWORK)
    lab = Notebook(page, server := Server(slurm), "")
    lab.command("gpulab:show-jobs")
    button(page, "New job").click()
    button(page, "image-classifier").click()
    button(form := page.get_by_role("form", name="image-classifier"), "Browse for pictures").click()
    page.locator(".jp-Dialog").get_by_text("data", exact=True).dblclick()
    page.locator(".jp-Dialog").get_by_text("my digits.zip").click()
    lab.answer("Select")
    expect(form.get_by_role("textbox", name="pictures")).to_have_value("data/my digits.zip")
    button(form, "Browse for network").click()
    page.locator(".jp-Dialog").get_by_text("net.py").click()
    lab.answer("Select")
    expect(form.get_by_role("textbox", name="network")).to_have_value("net.py")
    form.get_by_role("textbox", name="keep").fill("Digits")
    form.get_by_label("augment").select_option("shift")
    form.get_by_label("epochs").fill("six")
    button(form, "Submit").click()
    expect(form.get_by_role("alert")).to_contain_text("'epochs': 'six' is not a number")
    assert not slurm.folders()
    lab.screenshot("template-form")
    form.get_by_label("epochs").fill("6")
    form.get_by_label("Resources").fill("--time 10m")
    button(form, "Submit").click()

    shown = page.locator(".gpulab-detail")
    expect(shown).to_contain_text("The weights and the report are in", timeout=200_000)
    expect(shown).to_contain_text("two/torn.png: unreadable")
    expect(shown.locator("img")).to_have_count(3)
    lab.screenshot("classifier")
    job = eventually(lambda: (last := slurm.jobs()[0])["state"] == "completed" and last)
    report = json.loads((slurm.cwd / f"classifier-{job['id']}/report.json").read_text())
    assert report["accuracy"] > 0.9 and job["limit"] == 600
    assert list(slurm.home.glob("jobs/*/tensorboard/events*"))
    (slurm.cwd / "net.py").unlink()
    slurm.gpulab("rm", job["id"])
    assert not slurm.folders()
    button(page, "New job").click()
    expect(page.get_by_role("region", name="Recently used").last).to_contain_text(
        "image-classifier"
    )
    check_that_it_is_served_to_its_owner_alone(slurm, server, "digits")
