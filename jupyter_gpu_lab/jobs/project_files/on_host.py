"""The host's half, which the other side calls. `top` is a project's folder there."""

import glob
import os
from pathlib import Path
from typing import Any

from ...errors import OptionError, StoreError
from ...store import nfs
from ...store.files import NO_ROOM, make_folder, write_file
from ..reports.written import WrittenFiles, written_files
from ..stored import find_job
from . import MAX_FILE_BYTES, NOT_OURS
from .ledger import file_digest

MAX_NAMED = 20_000
_LARGE = "large"  # it may be a dataset, which is not read


def compare(top: str, names: list[str], folders: list[str]) -> dict[str, str | None]:
    """Makes the folders, and gives each file's digest, or None if there is none."""
    for name in ["", *folders]:
        if not _has_obstacle(top, name) and not os.path.lexists(Path(top, name)):
            make_folder(Path(top, name))
    return {name: _state_of(top, name) for name in names}


def _has_obstacle(top: str, name: str) -> bool:
    """A link is the user's way to a dataset, so nothing is written through one."""
    above = [Path(top, parent) for parent in Path(name).parents[:-1]]
    return any(path.is_symlink() or path.is_file() for path in above)


def _state_of(top: str, name: str) -> str | None:
    path = Path(top, name)
    nfs.refresh(path.parent)
    if _has_obstacle(top, name) or path.is_symlink() or path.is_dir():
        return NOT_OURS
    return _LARGE if path.is_file() and path.stat().st_size > MAX_FILE_BYTES else file_digest(path)


def put(top: str, name: str, data: bytes, is_program: bool, keep_as: str | None) -> None:
    """`keep_as` is a new name for the file that is there."""
    path = Path(top, name)
    try:
        make_folder(path.parent)
        if keep_as:
            path.replace(Path(top, keep_as))
        write_file(path, [data])
    except OSError as error:
        remedy = "Make room there" if error.errno in NO_ROOM else "Mend that"
        raise StoreError(f"Cannot write {path} ({error.strerror}). {remedy}, and retry.") from None
    if is_program:
        path.chmod(0o700)


def remove(top: str, name: str) -> None:
    Path(top, name).unlink(missing_ok=True)


def written(job_id: str) -> WrittenFiles:
    found = written_files(find_job(job_id), "/")
    return {**found, "files": [{**file, "path": None} for file in found["files"]]}


def named(job_id: str, patterns: list[str]) -> list[dict[str, Any]]:
    """The files that these name, in the job's working folder or else in its own."""
    job = find_job(job_id)
    found: dict[tuple[str, str], int] = {}
    for pattern in patterns:
        place, top = "work", job.spec.cwd
        if not _matches(top, pattern) and pattern.split("/")[0] in ("tasks", "tensorboard"):
            place, top = "job", str(job.folder.path)
        if not (matches := _matches(top, pattern)):
            raise OptionError(f"{job.spec.cwd} has no {pattern}.")
        for match in (Path(top, name) for name in matches):
            for path in filter(Path.is_file, match.rglob("*") if match.is_dir() else [match]):
                found[place, path.relative_to(top).as_posix()] = path.stat().st_size
                if len(found) > MAX_NAMED:
                    raise OptionError(f"That is over {MAX_NAMED:,} files. Use rsync for so many.")
    return [{"place": place, "name": name, "size": size} for (place, name), size in found.items()]


def _matches(top: str, pattern: str) -> list[str]:
    if nfs.exists(Path(top, pattern)):
        return [pattern]
    return glob.glob(pattern, root_dir=top, recursive=True)


def describe(path: str, size: int) -> tuple[str | None, bool]:
    """The digest of a file's first bytes, as it may be growing, and whether it is a program."""
    return file_digest(Path(path), size), os.access(path, os.X_OK)


def own_folder(job_id: str) -> str:
    return str(find_job(job_id).folder.path)


def read(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        return os.pread(file.fileno(), size, offset)
