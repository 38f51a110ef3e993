"""A rank's outputs: nbformat outputs, one to a line, plus updates and `clear_output`."""

import errno
import json
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Required, TypedDict, TypeGuard

from ..debug import suppress
from ..resources import format_size
from .files import Readable, open_private


class Output(TypedDict, total=False):
    """Its `output_type` says which of the other keys it has: `_SHAPES` lists them."""

    output_type: Required[str]
    name: str  # of a stream: stdout or stderr
    text: str
    ename: str
    evalue: str
    traceback: list[str]
    data: dict[str, Any]  # by MIME type
    metadata: dict[str, Any]
    transient: dict[str, Any] | None  # holds the id by which a display is updated
    wait: bool  # clear only when the next output comes


HEAD_BYTES = 256 * 2**20
TAIL_BYTES = 8 * 2**20
_HOLE_SECONDS = 0.5
_BUNDLE = {"data": dict, "metadata": dict}
_SHAPES: dict[str, dict[str, Any]] = {
    "stream": {"name": str, "text": str},
    "error": {"ename": str, "evalue": str, "traceback": list},
    "clear_output": {"wait": object},
    "execute_result": _BUNDLE,
    "display_data": _BUNDLE,
    "update_display_data": _BUNDLE,
}
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def stream(name: str, text: str) -> Output:
    return {"output_type": "stream", "name": name, "text": text}


class OutputWriter:
    """Appends outputs. What it cannot write yet, on a full disk or past the limit, it holds back.

    A job that prints without end must not fill the disk, and the first and the last of its output
    are what explain it. So `head` bytes are written as they come. After that, or while a full disk
    keeps the backlog from shrinking, only the newest `tail` bytes are kept, in memory. They are
    written on closing at the latest, after a note of how much was left out.
    """

    def __init__(self, path: Path, head: int = HEAD_BYTES, tail: int = TAIL_BYTES) -> None:
        self._path, self._head, self._tail_limit = path, head, tail
        self._head_ends = head
        self._file: int | None = None
        self._saved = 0  # bytes that are known to be on the disk
        self._unsaved = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = self._dropped = 0
        self._is_past_head = False

    @property
    def backlog(self) -> int:
        return len(self._unsaved)

    def write(self, output: Output) -> None:
        """It shows after the next `flush`."""
        line = _encode(output)
        if not (self._is_past_head or self._tail or self.backlog > TAIL_BYTES):
            self._unsaved += line
            if self._saved + self.backlog >= self._head_ends:
                self._is_past_head = True
                limit = format_size(self._head)
                self._note(f"Output passed {limit}. Its last part follows when the job ends.")
            return
        self._tail.append(line)
        self._tail_size += len(line)
        while self._tail_size > self._tail_limit and len(self._tail) > 1:
            size = len(self._tail.popleft())
            self._tail_size -= size
            self._dropped += size

    def flush(self) -> None:
        """After an OSError nothing is lost: the next flush writes the same bytes again."""
        if self._file is None:
            self._file = open_private(self._path, os.O_WRONLY)
        # NFS sends a file's data, and reports a full quota, when any descriptor of it is closed.
        with open(os.dup(self._file), "wb") as file:
            file.seek(self._saved)
            file.write(self._unsaved)
        self._saved += self.backlog
        self._unsaved.clear()
        if self._tail and not self._is_past_head:
            self._release_tail()
            self.flush()

    def begin_again(self) -> None:
        """Count the limit anew from here, as for a live worker's next cell."""
        self._release_tail()
        self._is_past_head, self._head_ends = False, self._saved + self.backlog + self._head

    def close(self) -> None:
        self._release_tail()
        self.flush()
        if self._file is not None:
            os.close(self._file)

    def _release_tail(self) -> None:
        if self._dropped:
            self._note(f"{format_size(self._dropped)} of output were left out here.")
        self._unsaved += b"".join(self._tail)
        self._tail.clear()
        self._tail_size = self._dropped = 0

    def _note(self, text: str) -> None:
        self._unsaved += _encode(stream("stderr", f"\n[{text}]\n"))


def _encode(output: Output) -> bytes:
    return json.dumps(output).encode() + b"\n"


def read_outputs(path: Readable, offset: int = 0, limit: int = 2**20) -> tuple[list[Output], int]:
    """About `limit` bytes of whole lines from `offset`, and the offset to go on from."""
    lines = _read_lines(path, offset, limit)
    if any(b"\0" in line for line in lines):  # on NFS a file can grow before its data arrives
        time.sleep(_HOLE_SECONDS)
        lines = _read_lines(path, offset, limit)
    if lines and not lines[-1].endswith(b"\n"):
        lines.pop()  # still being written
    return [_decode(line) for line in lines], offset + sum(map(len, lines))


def _read_lines(path: Readable, offset: int, limit: int) -> list[bytes]:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.readlines(limit)
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
            raise
        return []


def starts_a_line(path: Readable, offset: int) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(offset - 1, 0))
        return offset == 0 or file.read(1) == b"\n"
    return offset == 0


def _decode(line: bytes) -> Output:
    try:
        output = json.loads(line)
    except ValueError:
        output = None
    if _is_output(output):
        return output
    return stream("stderr", "[A damaged piece of output was left out.]\n")


def _is_output(value: object) -> TypeGuard[Output]:
    if not isinstance(value, dict):
        return False
    shape = _SHAPES.get(str(value.get("output_type")))
    if shape is None:
        return False
    return all(key in value and isinstance(value[key], kind) for key, kind in shape.items())


def all_outputs(path: Readable) -> Iterator[Output]:
    outputs, offset = read_outputs(path)
    while outputs:
        yield from outputs
        outputs, offset = read_outputs(path, offset)


def as_text(outputs: Iterable[Output]) -> str:
    return "".join(map(_text_of, outputs))


def _text_of(output: Output) -> str:
    match output["output_type"]:
        case "stream":
            return output["text"]
        case "error":
            return _COLOURS.sub("", "\n".join(output["traceback"])) + "\n"
        case "display_data" | "execute_result" if "text/plain" in output["data"]:
            return output["data"]["text/plain"] + "\n"
    return ""
