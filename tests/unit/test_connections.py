"""Hosts' names, saved connections, and which build of a package a host gets."""

import ast
import json
from importlib import metadata

import pytest
from support.harness import REPO

from jupyter_gpu_lab.errors import OptionError, StoreError
from jupyter_gpu_lab.ssh import inventory
from jupyter_gpu_lab.ssh.connections import find_connection, load_connection
from jupyter_gpu_lab.ssh.environments import torch_fault
from jupyter_gpu_lab.ssh.link import host_name

SAVED = REPO / "tests/fixtures/connections-1"


def test_a_saved_connection_opens():
    connection = load_connection(" cluster ", SAVED)
    assert (connection.host, connection.backend) == ("Cluster", "slurm")
    assert connection.packages["torch"] == "2.13.0"
    assert find_connection("cluster", SAVED, own=True) is None
    with pytest.raises(OptionError, match="gpulab connect clustr.*Did you mean Cluster"):
        load_connection("clustr", SAVED)


def test_a_damaged_or_newer_connection(tmp_path):
    (tmp_path / "connections").mkdir()
    (path := tmp_path / "connections/big.json").write_text('{"form')
    with pytest.raises(OptionError, match="gpulab connect big"):
        load_connection("big", tmp_path)
    path.write_text('{"format": 2}')
    with pytest.raises(StoreError, match="Upgrade"):
        load_connection("big", tmp_path)


@pytest.mark.parametrize("name", ["gpu-1.example.org", "ada@login", "ada@uni.edu@login", "fe80::1"])
def test_hosts_as_people_type_them(name):
    assert host_name(f" {name}\n") == host_name(f"ssh {name}") == name


@pytest.mark.parametrize("text", ["", "-oProxyCommand=x", "a@-b", "a b", "a;b", "../a", "a:2222"])
def test_what_is_no_host_is_refused(text):
    with pytest.raises(OptionError, match="~/.ssh/config"):
        host_name(text)


def test_the_bootstrap_suits_an_old_python():
    ast.parse((REPO / "jupyter_gpu_lab/ssh/bootstrap.py").read_text(), feature_version=(3, 6))


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """Gives the inventory of an environment with these (name, version, files of metadata)."""

    def install(*packages):
        for name, version, files in packages:
            (about := tmp_path / f"{name}-{version}.dist-info").mkdir()
            files = {"METADATA": f"Name: {name}\nVersion: {version}\n", **files}
            for file, text in files.items():
                (about / file).write_text(text)
        found = list(metadata.distributions(path=[str(tmp_path)]))
        monkeypatch.setattr(metadata, "distributions", lambda: found)
        return inventory.installed()

    return install


def origin(**about):
    return {"direct_url.json": json.dumps({"url": "file:///src/it", **about})}


def test_a_laptops_builds_become_the_hosts(laptop):
    git = origin(url="https://example.org/it", vcs_info={"vcs": "git", "commit_id": "abc"})
    packages = laptop(
        ("torch", "2.5.1+cu118", {}),
        ("nvidia_cudnn_cu11", "9.1", {}),
        ("appnope", "0.1", {}),
        ("tensorflow_macos", "2.15.0", {}),
        ("jax", "0.5.0", {}),
        ("numpy", "2.1.0", origin(dir_info={}) | {"INSTALLER": "conda"}),
        ("compiled", "1.0", origin(dir_info={})),
        ("forked", "1.0", git),
        ("project", "0.1", origin(dir_info={"editable": True})),
    )
    assert packages.pop("project").goes_with_jobs
    pins = {name: each.requirement(has_nvidia=True) for name, each in packages.items()}
    assert pins == {
        "torch": "torch==2.5.1",
        "tensorflow-macos": "tensorflow==2.15.0",
        "jax": "jax==0.5.0",
        "numpy": "numpy==2.1.0",
        "compiled": None,
        "forked": "forked @ git+https://example.org/it@abc",
    }
    extras = inventory.gpu_extras(sorted(filter(None, pins.values())))
    assert extras == ["jax[cuda12]==0.5.0", "tensorflow[and-cuda]==2.15.0"]
    there = {"torch": "2.5.1+rocm6.2", "tensorflow": "2.15.0", "jax": "0.5.1"}
    same = {name for name, each in packages.items() if inventory.is_same(each, there)}
    assert same == {"torch", "tensorflow-macos"}


def test_a_torch_that_cannot_use_the_gpus():
    assert torch_fault("cuda 12.8", "nvidia", "12.2") is None
    assert "stops at 12.2" in torch_fault("cuda 13.0", "nvidia", "12.2")
    assert "AMD" in torch_fault("cuda 12.8", "amd", "")
    assert "CPU" in torch_fault("cpu", "nvidia", "")
