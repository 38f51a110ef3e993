"""A list of a folder's files, kept in it, which shows when a purge has taken some of them."""

import os
from pathlib import Path

from .files import read_cache, write_record

_NAME = ".gpulab-manifest.json"


def _files_in(folder: Path) -> set[str]:
    """Without compiled Python, which comes and goes."""
    found: set[str] = set()
    for path, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name != "__pycache__"]
        found.update(os.path.join(path, name).removeprefix(f"{folder}/") for name in names)
    return found


def write_manifest(folder: Path) -> None:
    write_record(folder / _NAME, {"files": sorted(_files_in(folder))})


def has_lost_files(folder: Path) -> bool:
    """False where there is no list to tell by."""
    manifest = read_cache(folder / _NAME)
    return bool(manifest) and not _files_in(folder).issuperset(manifest["files"])


def is_whole(folder: Path) -> bool:
    return read_cache(folder / _NAME) is not None and not has_lost_files(folder)
