"""A job's large temporary folder on its node.

A job that is killed outright cannot remove its own. So each is locked while it is in use, and the
user's next such job on that node removes those that are not.
"""

import fcntl
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..debug import suppress

_REMOVAL_SECONDS = 300


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """A private folder in `parent`, or else in TMPDIR."""
    # With the node's name, since the parent may be shared and its locks not.
    prefix = f"gpulab-scratch-{socket.gethostname()}+"
    # Under a hidden name until it is locked, or another job could take it for abandoned.
    hidden = Path(tempfile.mkdtemp(prefix=f".{prefix}", dir=parent)).resolve()
    with _opened(hidden) as descriptor:
        _lock(descriptor)
        folder = hidden.rename(hidden.with_name(hidden.name.removeprefix(".")))
        try:
            for other in folder.parent.glob(f"{prefix}*"):
                if other != folder:
                    _remove_if_abandoned(other)
            yield folder
        finally:
            remove_folder(folder)


def remove_folder(folder: Path) -> None:
    """These programs follow no link, and cope with any depth and any mode."""
    for argv in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        with suppress(subprocess.TimeoutExpired):
            subprocess.run([*argv, folder], capture_output=True, timeout=_REMOVAL_SECONDS)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError), _opened(folder) as descriptor:
        if os.fstat(descriptor).st_uid == os.geteuid() and _lock(descriptor):
            remove_folder(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    """False if it is in use, or if its filesystem has no locks."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
