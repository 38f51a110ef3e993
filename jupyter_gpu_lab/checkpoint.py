"""For cells submitted with `--requeue`: where to save, when to stop, and how to go on.

if checkpoint.requested():
    torch.save(state, checkpoint.folder() / "state.pt")
    checkpoint.requeue()
"""

import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NoReturn

from .errors import JobError

__all__ = ["attempt", "folder", "requested", "requeue"]

_warned = False  # set by the runner's signal handler


class _Requeue(BaseException):
    """Leaves the cell. Not an Exception, so that the user's handlers let it through."""


def folder() -> Path:
    """A folder that lasts across this job's attempts. Outside a job, a temporary one."""
    if "GPULAB_CHECKPOINTS" not in os.environ:
        return Path(_scratch().name)
    path = Path(os.environ["GPULAB_CHECKPOINTS"])
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def attempt() -> int:
    """0 on the first run, and one more after each requeue."""
    return int(os.environ.get("GPULAB_ATTEMPT", 0))


def requested() -> bool:
    """Whether the job has been warned that it is about to be stopped, with `--requeue` or not.

    In a torch process group, call it on every rank: they agree, so that all stop at one step.
    """
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        device = "cuda" if group.get_backend() == "nccl" else "cpu"
        warned = sys.modules["torch"].tensor(int(_warned), device=device)
        group.all_reduce(warned)
        return bool(warned)
    return _warned


def requeue() -> NoReturn:
    """End this attempt. The cell starts again from its first line, with the same inputs."""
    if "GPULAB_CHECKPOINTS" not in os.environ:
        raise JobError("checkpoint.requeue() works only in a job: submit with --requeue N.")
    raise _Requeue


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="gpulab-checkpoints-")
