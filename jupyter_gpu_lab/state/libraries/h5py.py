"""h5py. A file is opened again by its name, and a group or a dataset is found again in it."""

import os
import time
from typing import Any

from ...store.files import path_of
from ..context import Context, Reduced, Reducer, Unpicklable
from .base import Library, lazy

h5py = lazy("h5py")

_BESIDE_A_WRITER = "beside a writer"  # a mode
_LOCK_SECONDS = 20


def reducer_for(kind: type) -> Reducer | None:
    return _reduce if kind in (h5py.File, h5py.Group, h5py.Dataset) else None


def _reduce(context: Context, node: Any) -> Reduced:
    """Whether it is open is its only state. The rest is in the file."""
    kind, rest = type(node), ([bool(node)], None, None, _set_open)
    if context.comparing or not node:
        return _closed, (kind,), *rest
    file = node.file
    if file.driver != "sec2" or node.name is None:
        name = f"h5py.{kind.__name__} that is not in an ordinary file"
        raise Unpicklable(kind, name)
    path, mode = path_of(file.id.get_vfd_handle()), file.mode
    if mode != "r":
        file.flush()
    if mode != "r" and not context.returning:
        mode = _BESIDE_A_WRITER
        warning = (
            f"{os.path.basename(path)} is open for writing here, so the job can only read it. "
            "To write to it, close it here and open it in the cell."
        )
        context.warnings += [] if warning in context.warnings else [warning]
    return _open, (path, mode, None if kind is h5py.File else node.name), *rest


def _open(path: str, mode: str, name: str | None) -> Any:
    file = _beside_a_writer(path) if mode == _BESIDE_A_WRITER else _when_unlocked(path, mode)
    return file if name is None else file[name]


def _beside_a_writer(path: str) -> Any:
    """HDF5 lets one process write, and its lock would keep even a reader out."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:  # this process is the writer, as when `result()` loads the inputs
        return h5py.File(path, "r")


def _when_unlocked(path: str, mode: str) -> Any:
    """A pull can begin before the process of the job that wrote it has gone."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return h5py.File(path, mode)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _closed(kind: type) -> Any:
    with h5py.File(os.urandom(16).hex(), "w", driver="core", backing_store=False) as file:
        nodes = (file, file.create_group("group"), file.create_dataset("dataset", data=[0]))
    return next(node for node in nodes if type(node) is kind)


def _set_open(node: Any, state: list[bool]) -> None:
    if not state[0] and isinstance(node, h5py.File):
        node.close()


LIBRARY = Library("h5py", reducer_for=reducer_for)
