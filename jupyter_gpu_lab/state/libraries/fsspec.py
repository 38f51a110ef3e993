"""fsspec. The files of its `memory://` are in one table of the process, and travel as settings."""

from typing import Any

from .base import Library, Settings, Values

_seen: set[str] = set()  # so that a file that has been deleted reads as a change


def _read_files(memory: Any) -> Values:
    files = {path: file.getvalue() for path, file in memory.MemoryFileSystem.store.items()}
    _seen.update(files)
    return dict.fromkeys(_seen) | files


def _write_files(memory: Any, files: Values) -> None:
    system = memory.MemoryFileSystem()
    for path, data in files.items():
        if data is None:
            system.store.pop(path, None)
        else:
            system.pipe_file(path, data)


LIBRARY = Library(
    "fsspec",
    settings={
        "fsspec.memory": Settings("fsspec.implementations.memory", _read_files, _write_files)
    },
)
