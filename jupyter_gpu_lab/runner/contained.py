"""Takes the worker into a container image, and carries on there."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from ..containers.apptainer import exec_in, ignores_shims, passed_in, python_in
from ..containers.launch import read_launch
from ..containers.variables import split_environment
from ..debug import note_command
from ..gpus import vendors
from ..state.settings.hash_seed import SEED
from ..store.folder import JobFolder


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
    assert spec.image and spec.runtime
    launch, host = read_launch(spec.runtime), split_environment(os.environ)[0]
    # From a kernel in this same image, every variable holds as it did there.
    wins = ("",) if launch.python else ("SLURM_", *vendors.VARIABLES)
    given = {k: v for k, v in host.items() if k.startswith(wins)}
    plan = [str(folder.path), task, attempt, rank, control.fileno(), host, given | variables]
    note = os.memfd_create("gpulab", 0)
    os.write(note, json.dumps(plan).encode())
    os.lseek(note, 0, os.SEEK_SET)
    control.set_inheritable(True)
    code = f"from jupyter_gpu_lab.runner.contained import resume; resume({note})"
    gpus = bool(spec.resources.gpus or spec.resources.shards)
    binds = [*launch.binds, str(folder.home)]
    if launch.python:
        argv = [*exec_in(spec.image, binds, gpus), launch.python, "-P", "-c", code]
        environment = os.environ | passed_in(launch.variables)
    else:
        binds += [spec.cwd, spec.tensorboard or "/"]
        argv, environment = python_in(spec.image, str(launch.runtime), code, binds, gpus)
    if spec.requeue and ignores_shims():
        argv.insert(argv.index(spec.image), "--unsquash")  # so that no signal can take its files
    note_command(argv)
    os.execve(argv[0], argv, environment | passed_in({SEED: host[SEED]} if SEED in host else {}))


def resume(note: int) -> None:
    from .worker import work

    with open(note) as file:
        path, task, attempt, rank, control, host, variables = json.load(file)
    for name, value in host.items():
        os.environ.setdefault(name, value)  # the image's own settings come first
    del sys.argv[1:]
    work(JobFolder(Path(path)), task, attempt, rank, socket.socket(fileno=control), variables)
