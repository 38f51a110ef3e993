"""Open files. They travel as a name and a position."""

import gc
import io
import os
import stat
import sys
from typing import Any

from ...store.files import path_of
from ..context import Context, Reduced, Reducer, refuse

_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_MAX_REREAD = 64 * 2**20
_NEWLINES = ("", "\n", "\r", "\r\n")


def reducer_for(kind: type) -> Reducer | None:
    if kind in _FILES:
        return _reduce_file
    if kind is getattr(sys.modules.get("tempfile"), "TemporaryDirectory", None):
        return _reduce_temporary
    return None


def _reduce_temporary(context: Context, value: Any) -> Reduced:
    """One that the job made ends with it, on a node whose /tmp the notebook may not see."""
    return refuse(context, value) if context.returning else NotImplemented


def _is_plain(file: Any) -> bool:
    """Not a layer over gzip or the like, which has the name and number of the packed file."""
    buffer = getattr(file, "buffer", file)
    return type(getattr(buffer, "raw", buffer)) is io.FileIO


def _reduce_file(context: Context, file: Any) -> Reduced:
    """A regular file is opened again by name, at the same position."""
    if not (file.closed or _is_plain(file)):
        return refuse(context, file)
    name, mode = getattr(file, "name", None), getattr(file, "mode", "r")
    if not (file.closed or hasattr(file, "mode")):  # made by io.TextIOWrapper(...)
        mode = file.buffer.mode.replace("b", "")
    is_text, newline = isinstance(file, io.TextIOWrapper), None
    if file.closed:
        path, position = None, None
    else:
        try:
            path = path_of(file.fileno())
            if not isinstance(name, str | bytes) or not stat.S_ISREG(os.stat(path).st_mode):
                raise OSError
            position = _position(file)
            if file.writable():
                file.flush()
            newline = _newline(file, position) if is_text else None
        except OSError:
            return refuse(context, file)
    if context.comparing:
        path = newline = None  # so that closing a file is a change of state, which can be followed
    text = (file.encoding, file.errors, newline) if is_text else None
    arguments = (path, name, mode, text, type(file) is not io.FileIO)
    return _file, arguments, [position], None, None, _set_file


def _position(file: Any) -> int:
    try:
        return file.tell()
    except OSError:  # a text file in the middle of a `for` loop will not say
        if file.writable() or os.fstat(file.fileno()).st_size > _MAX_REREAD:
            raise
        ahead = len(file.read())
        file.seek(0)
        behind = len(file.read()) - ahead
        file.seek(0)
        file.read(behind)
        return file.tell()


def _newline(file: Any, position: int) -> str | None:
    """The argument that it was opened with, which no attribute gives."""

    def held() -> list[str]:
        return [each for each in gc.get_referents(file) if type(each) is str and each in _NEWLINES]

    if not held():
        return None
    file.seek(0)  # drops the text that was read ahead, which could pass for it
    found = held()
    file.seek(position)
    return found[0] if found else None


def _file(path: str | None, name: Any, mode: str, text: tuple | None, buffered: bool) -> Any:
    def reopen(_: Any, flags: int) -> int:
        return os.open(path or os.devnull, flags & ~(os.O_TRUNC | os.O_EXCL | os.O_CREAT))

    encoding, errors, newline = text or (None, None, None)
    label = name if isinstance(name, str | bytes) else os.devnull
    return open(label, mode, -1 if buffered else 0, encoding, errors, newline, opener=reopen)  # noqa: SIM115


def _set_file(file: Any, state: list) -> None:
    if state[0] is None:
        file.close()
    else:
        file.seek(0, os.SEEK_END)  # drops what was read ahead
        file.seek(state[0])
