"""Takes the worker into a container image, and carries on there."""

import json
import os
import re
import socket
import sys
from pathlib import Path
from typing import NoReturn

from ..containers.apptainer import python_in
from ..store.folder import JobFolder

# These point at the host's software. The image has its own.
_HOST_ONLY = re.compile(
    r"PATH|PYTHON\w+|LD_\w+|CONDA\w*|VIRTUAL_ENV\w*|\w*_(HOME|ROOT|PREFIX|DIRS?|PATH)|BASH_\w+.*"
)
_KEPT = re.compile(r"(GPULAB|HF|TORCH|WANDB|XDG_CACHE)_\w+|PYTHON(HASHSEED|WARNINGS)")


def enter_image(
    folder: JobFolder,
    task: int,
    attempt: int,
    rank: int,
    control: socket.socket,
    variables: dict[str, str],
) -> NoReturn:
    """The environment goes by a private pipe: no shell evaluates it, and `ps` does not show it."""
    spec = folder.spec
    host = {
        name: value
        for name, value in os.environ.items()
        if not _HOST_ONLY.fullmatch(name) or _KEPT.fullmatch(name) or _is_data_path(name, value)
    }
    given = {k: v for k, v in host.items() if k.startswith(("SLURM_", "CUDA_VISIBLE_"))}
    plan = [str(folder.path), task, attempt, rank, control.fileno(), host, given | variables]
    note = os.memfd_create("gpulab", 0)
    os.write(note, json.dumps(plan).encode())
    os.lseek(note, 0, os.SEEK_SET)
    control.set_inheritable(True)
    assert spec.image and spec.runtime
    code = f"from jupyter_gpu_lab.runner.contained import resume; resume({note})"
    gpus = bool(spec.resources.gpus or spec.resources.shards)
    argv, environment = python_in(
        spec.image, spec.runtime, code, [folder.home, spec.cwd, spec.tensorboard or "/"], gpus
    )
    os.execve(argv[0], argv, environment)


def _is_data_path(name: str, value: str) -> bool:
    return bool(re.search("DATA|OUT|SCRATCH|WORK|CACHE|MODEL|LOG", name)) and not name.startswith(
        "XDG"
    )


def resume(note: int) -> None:
    from .worker import work

    with open(note) as file:
        path, task, attempt, rank, control, host, variables = json.load(file)
    for name, value in host.items():
        os.environ.setdefault(name, value)  # the image's own settings come first
    del sys.argv[1:]
    work(JobFolder(Path(path)), task, attempt, rank, socket.socket(fileno=control), variables)
