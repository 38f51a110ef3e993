"""Reads the files of a folder, zip or tar, one at a time. No name inside is ever written to."""

import os
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ...debug import suppress
from ...errors import OptionError
from ...resources import format_size

MAX_FILES = 2_000_000
MAX_BYTES = 200 * 2**30  # unpacked
MAX_FILE_BYTES = 256 * 2**20
DAMAGE = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, RuntimeError)

_Member = tuple[str, int, Callable[[], bytes]]


def files_in(path: Path) -> Iterator[tuple[tuple[str, ...], Callable[[], bytes]]]:
    """Each file's path in parts, and a way to read it. What systems leave behind is passed over."""
    total = 0
    try:
        for count, (name, size, read) in enumerate(_members(path), 1):
            name = unicodedata.normalize("NFC", name.replace("\\", "/"))
            parts = tuple(part for part in name.split("/") if part not in ("", "."))
            if name.startswith("/") or name[1:3] == ":/" or ".." in parts:
                raise OptionError(f"{path} holds {name!r}, which leaves its folder. Pack it again.")
            total += size
            if count > MAX_FILES or total > MAX_BYTES or size > MAX_FILE_BYTES:
                raise OptionError(
                    f"{path} is past the limits of {MAX_FILES:,} files, {format_size(MAX_BYTES)} "
                    f"in all and {format_size(MAX_FILE_BYTES)} for one (at {name!r}). Use a part."
                )
            if parts and not any(map(_is_litter, parts)):
                yield parts, read
    except DAMAGE as error:
        raise OptionError(f"Cannot read {path} as a folder, zip or tar: {error}") from None


def _is_litter(part: str) -> bool:
    return part.startswith(".") or part.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def _members(path: Path) -> Iterator[_Member]:
    if path.is_dir():
        seen = set()
        for folder, folders, names in os.walk(path, followlinks=True):
            seen.add(os.path.realpath(folder))
            folders[:] = [n for n in folders if os.path.realpath(Path(folder, n)) not in seen]
            for file in (Path(folder, name) for name in names):
                size = file.stat().st_size if file.is_file() else 0
                yield str(file.relative_to(path)), size, file.read_bytes if size else bytes
    elif zipfile.is_zipfile(path) and not tarfile.is_tarfile(path):
        with zipfile.ZipFile(path) as packed:
            for info in packed.infolist():
                if not info.is_dir():
                    yield _zip_name(info), info.file_size, partial(packed.read, info)
    else:
        with tarfile.open(path) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # or it remembers them all
                if not member.isdir():  # a link reads as empty, and so is reported as skipped
                    yield member.name, member.size, partial(_tar_bytes, tar, member)


def _tar_bytes(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(member) if member.isfile() else None
    return file.read() if file else b""


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Chinese Windows writes GBK."""
    for encoding in () if info.flag_bits & 0x800 else ("utf-8", "gbk"):
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode(encoding)
    return info.filename
