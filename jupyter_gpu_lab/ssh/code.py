"""Sends this very package to a host, since no index has it and both sides must agree.

Each state of it gets a folder of its own, so a queued job keeps the code that submitted it.
"""

import io
import os
import zipfile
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
        inside = _PACKAGE.name + folder.removeprefix(str(_PACKAGE))
        for name in sorted(name for name in names if not name.startswith(".")):
            with open(os.path.join(folder, name), "rb") as file:
                files[f"{inside}/{name}"] = file.read()
    return files


@cache
def _digest(python: str) -> str:
    files = _files()
    return digest_of([repr((python, list(files))).encode(), *files.values()])[:16]


def folder_for(connection: Connection) -> str:
    return f"{connection.software}/code-{_digest(connection.python)}"


def extras_for(connection: Connection) -> str:
    """The folder of the libraries that we need, and that a user's own environment lacks."""
    key = digest_of([repr((connection.python, connection.version)).encode()])[:16]
    return f"{connection.software}/extras-{key}/site-packages"


def archive_of(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def install(link: Link, connection: Connection) -> None:
    folders = {"folder": folder_for(connection), "extras": extras_for(connection)}
    request = folders | {"python": connection.python}
    run_script(link, connection.python, "install_code", request, archive_of(_files()))
