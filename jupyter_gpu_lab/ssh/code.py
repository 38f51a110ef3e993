"""Sends this very package to a host, since no index has it and both sides must agree.

Each state of it gets a folder of its own, so a queued job keeps the code that submitted it.
"""

import io
import os
import tarfile
from functools import cache
from pathlib import Path

from ..store.blobs import digest_of
from .connections import Connection
from .link import Link
from .scripts import run_script

_PACKAGE = Path(__file__).parent.parent


@cache
def _files() -> dict[str, bytes]:
    """Read once, so that an upgrade under a running kernel changes nothing for it."""
    files = {}
    for folder, inner, names in os.walk(_PACKAGE, followlinks=True):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            files[f"{_PACKAGE.name}/{path.relative_to(_PACKAGE)}"] = path.read_bytes()
    return files


@cache
def _digest(python: str) -> str:
    files = _files()
    return digest_of([repr((python, list(files))).encode(), *files.values()])[:16]


def folder_for(connection: Connection) -> str:
    return f"{connection.software}/code-{_digest(connection.python)}"


def archive_of(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o600
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def install(link: Link, connection: Connection) -> None:
    request = {"folder": folder_for(connection), "python": connection.python}
    run_script(link, connection.python, "install_code", request, archive_of(_files()))
