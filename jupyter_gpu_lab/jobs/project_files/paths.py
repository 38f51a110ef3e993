"""Variables that name a place on this machine, which a job on another will not find."""

import io
import os
from pathlib import PurePath
from typing import Any

from .ledger import listed

_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def remarks_on_paths(values: dict[str, Any], here: str, host: str) -> list[str]:
    """Only of paths in the notebook's folder: any other may well be meant for the host."""
    names = [name for name, value in values.items() if name.isidentifier() and _is_in(value, here)]
    if not names:
        return []
    return [
        f"A full path of this machine is in {listed(names)}, and {host} has other folders. Use a "
        "path relative to the notebook's, and open files in the cell."
    ]


def _is_in(value: Any, here: str) -> bool:
    if type(value) in _FILES:  # it travels by its full path, however it was opened
        return not value.closed and isinstance(getattr(value, "name", None), str)
    if type(value) is str or issubclass(type(value), PurePath):
        return f"{os.fspath(value)[: len(here) + 1]}/".startswith(f"{here}/")
    return False
