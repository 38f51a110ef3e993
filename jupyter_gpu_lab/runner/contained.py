"""Takes the worker into a container image, and carries on there."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from ..containers.apptainer import exec_in, ignores_shims, passed_in, python_in
from ..containers.launch import Launch, read_launch
from ..containers.variables import split_environment
from ..debug import note_command
from ..gpus import vendors
from ..state.settings.hash_seed import SEED
from ..store.folder import JobFolder
from .context import Context
from .nameless import open_nameless


def enter_image(
    context: Context, rank: int, control: socket.socket, variables: dict[str, str]
) -> NoReturn:
    """Replace this process by the image's Python, which calls `resume`.

    Its arguments and the environment go in a file in memory, which it inherits: no shell evaluates
    them, and `ps` does not show them. In a rerun, `resume` can be an older release's, from the
    job's own copy of our code. So its name and the order of that file's list must stay.
    """
    assert context.spec.runtime
    launch = read_launch(context.spec.runtime)
    portable, _ = split_environment(os.environ)
    if launch.python:  # from a kernel in this same image, every variable holds as it did there
        overriding = portable
    else:
        prefixes = (*context.scheduler.variable_prefixes, *vendors.VARIABLES)
        overriding = {name: portable[name] for name in portable if name.startswith(prefixes)}
    where = [str(context.folder.path), context.task.index, context.attempt.number, rank]
    note = _file_in_memory([*where, control.fileno(), portable, overriding | variables])
    control.set_inheritable(True)
    code = f"from jupyter_gpu_lab.runner.contained import resume; resume({note})"
    argv, environment = _command(context, launch, code)
    if SEED in portable:  # Python reads it only as it starts
        environment |= passed_in({SEED: portable[SEED]})
    note_command(argv)
    os.execve(argv[0], argv, environment)


def _file_in_memory(value: object) -> int:
    descriptor = open_nameless()
    os.write(descriptor, json.dumps(value).encode())
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def _command(context: Context, launch: Launch, code: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run `code` in the job's image."""
    spec = context.spec
    assert spec.image
    gpus = bool(spec.resources.gpus or spec.resources.shards)
    binds = [*launch.binds, str(context.folder.home)]
    if launch.python:
        argv = [*exec_in(spec.image, binds, gpus), launch.python, "-P", "-c", code]
        environment = os.environ | passed_in(launch.variables)
    else:
        binds += [spec.cwd, spec.tensorboard or "/"]
        argv, environment = python_in(spec.image, str(launch.runtime), code, binds, gpus)
    if spec.requeue and ignores_shims():
        argv.insert(argv.index(spec.image), "--unsquash")  # so that no signal can take its files
    return argv, environment


def resume(note: int) -> None:
    from .worker import work

    with open(note) as file:
        path, task, attempt, rank, control, host, variables = json.load(file)
    for name, value in host.items():
        os.environ.setdefault(name, value)  # the image's own settings come first
    del sys.argv[1:]
    work(JobFolder(Path(path)), task, attempt, rank, socket.socket(fileno=control), variables)
