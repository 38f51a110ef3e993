"""Gives a workspace's torch a device named `npu`, wherever Slurm or the local backend gives a GPU.

It is built from second_device.cpp once for each torch, and loads as any vendor's plugin does.
"""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".cpp")
PLUGIN = """
import ctypes, os, types, torch

def load():
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), "device.so"))
    torch.utils.rename_privateuse1_backend("npu")
    npu = types.ModuleType("torch.npu")
    npu.device_count = lambda: len(list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    npu.is_available = lambda: npu.device_count() > 0
    npu.current_device = lambda: 0
    npu.is_initialized = lambda: True
    npu._is_in_bad_fork = lambda: False
    npu.manual_seed_all = lambda seed: None
    npu.get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch._register_device_module("npu", npu)
"""


def add_to(workspace):
    workspace.add_to_path(built())


def built():
    version = importlib.metadata.version("torch")
    key = hashlib.sha256(SOURCE.read_bytes() + (version + PLUGIN).encode()).hexdigest()[:12]
    # Under site-packages, so that it is taken for a library and not for the user's own code.
    folder = Path(f"/var/tmp/gpulab-test-device-{os.getuid()}-{key}/site-packages")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "second_device.py").exists():
            build(folder)
    return folder


def build(folder):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    argv = [
        "g++",
        "-std=c++20",
        "-shared",
        "-fPIC",
        f"-I{torch}/include",
        SOURCE,
        "-o",
        folder / "device.so",
    ]
    subprocess.run([*argv, f"-L{torch}/lib", "-lc10", "-ltorch_cpu"], check=True, timeout=900)
    (record := folder / "second_device-1.dist-info").mkdir(exist_ok=True)
    (record / "METADATA").write_text("Name: second-device\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[torch.backends]\nnpu = second_device:load\n")
    (folder / "second_device.py").write_text(PLUGIN)
