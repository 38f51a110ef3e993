"""What a running job learns from its scheduler, and what a rank's end says of its cause."""

import signal
import subprocess
import sys

import pytest

from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.runner.ends import end_as_told, end_by_status
from jupyter_gpu_lab.schedulers.choice import environment_of
from jupyter_gpu_lab.store.folder import JobFolder
from jupyter_gpu_lab.store.records import Spec


def spec_of(backend="local", **more):
    resources = Resources(nodes=2, ranks_per_node=2, gpus_per_node=2)
    return Spec("command", "job", backend, resources, cwd="/", python="", created=0, **more)


@pytest.mark.parametrize(
    ("backend", "allocation", "rank", "launcher", "gpus", "has_own_limit"),
    [
        ("local", None, 1, [], ["c", "d"], False),
        ("local", "held", 1, [], ["a", "d"], False),
        ("slurm", None, 3, ["srun"], None, True),
        ("slurm", "held", 3, ["srun"], ["a", "d"], False),
    ],
)
def test_each_backends_environment(
    tmp_path, monkeypatch, backend, allocation, rank, launcher, gpus, has_own_limit
):
    variables = {"RANK": "1", "SLURM_PROCID": "3", "GPULAB_GPU_SLOTS": "0,3"}
    for name, value in (variables | {"CUDA_VISIBLE_DEVICES": "a,b,c,d"}).items():
        monkeypatch.setenv(name, value)
    folder = JobFolder(tmp_path)
    folder.write_spec(spec_of(backend, allocation=allocation))
    environment = environment_of(folder)
    assert (environment.rank(), environment.launcher()[:1]) == (rank, launcher)
    assert environment.gpus_of_node(1) == gpus
    assert environment.has_own_memory_limit == has_own_limit


def test_the_runner_starts_without_the_settings_or_any_backend():
    code = "import sys, jupyter_gpu_lab.runner.leader; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    loaded = done.stdout.split()
    assert "jupyter_gpu_lab.schedulers.choice" in loaded
    heavy = ("traitlets", "psutil", "jupyter_gpu_lab.config", "jupyter_gpu_lab.schedulers.slurm")
    assert [name for name in loaded if name.startswith(heavy)] == []


@pytest.mark.parametrize(
    ("status", "outcome", "is_echo", "shows_a_kill"),
    [
        (0, "completed", False, False),
        (1, "failed", False, False),
        (137, "failed", False, True),
        (-signal.SIGKILL, "killed", False, True),
        (-signal.SIGTERM, "killed", True, True),
        (-signal.SIGPIPE, "failed", True, True),
    ],
)
def test_an_exit_status(status, outcome, is_echo, shows_a_kill):
    end = end_by_status(0, spec_of(), status, was_told_to_stop=False)
    assert (end.outcome, end.is_echo, end.shows_a_kill) == (outcome, is_echo, shows_a_kill)


@pytest.mark.parametrize(
    ("message", "is_echo", "shows_a_kill"),
    [
        ("ValueError: bad batch", False, False),
        ("RuntimeError: [gloo/transport/tcp/pair.cc] Connection closed by peer", True, False),
        ("RuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly", False, True),
        ("BrokenProcessPool: in any words", False, True),
    ],
)
def test_a_cells_error(message, is_echo, shows_a_kill):
    end = end_as_told(1, "failed", message)
    assert (end.is_echo, end.shows_a_kill) == (is_echo, shows_a_kill)
