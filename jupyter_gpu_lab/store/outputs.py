"""A rank's outputs: nbformat outputs, one to a line, plus updates and `clear_output`."""

import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..resources import format_size
from .files import open_private

Output = dict[str, Any]

HEAD_BYTES = 256 * 2**20
TAIL_BYTES = 8 * 2**20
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
    """Appends outputs. Past the limit it holds back the newest, and writes them on closing."""

    def __init__(self, path: Path, head: int = HEAD_BYTES, tail: int = TAIL_BYTES) -> None:
        self._file = open(open_private(path, os.O_WRONLY | os.O_APPEND), "ab")  # noqa: SIM115
        self._head, self._tail_limit = head, tail
        self._tail: deque[bytes] = deque()
        self._size = self._tail_size = self._dropped = 0

    def write(self, output: Output) -> None:
        line = _encode(output)
        if self._size < self._head:
            self._size += len(line)
            self._file.write(line)
            if self._size >= self._head:
                limit = format_size(self._head)
                self._note(f"Output passed {limit}. Its last part follows when the job ends.")
            self._file.flush()
            return
        self._tail.append(line)
        self._tail_size += len(line)
        while self._tail_size > self._tail_limit and len(self._tail) > 1:
            size = len(self._tail.popleft())
            self._tail_size -= size
            self._dropped += size

    def close(self) -> None:
        with self._file:
            if self._dropped:
                self._note(f"{format_size(self._dropped)} of output were left out here.")
            self._file.writelines(self._tail)

    def _note(self, text: str) -> None:
        self._file.write(_encode(stream("stderr", f"\n[{text}]\n")))


def _encode(output: Output) -> bytes:
    return json.dumps(output).encode() + b"\n"


def read_outputs(path: Path, offset: int = 0, limit: int = 2**20) -> tuple[list[Output], int]:
    """About `limit` bytes of whole lines from `offset`, and the offset to go on from."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            lines = file.readlines(limit)
    except FileNotFoundError:
        return [], offset
    if lines and not lines[-1].endswith(b"\n"):
        lines.pop()  # still being written
    return [_decode(line) for line in lines], offset + sum(map(len, lines))


def starts_a_line(path: Path, offset: int) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(offset - 1, 0))
        return offset == 0 or file.read(1) == b"\n"
    return offset == 0


def _decode(line: bytes) -> Output:
    try:
        output = json.loads(line)
    except ValueError:
        output = None
    if isinstance(output, dict):
        shape = _SHAPES.get(str(output.get("output_type")), {"": object})
        if all(key in output and isinstance(output[key], kind) for key, kind in shape.items()):
            return output
    return stream("stderr", "[A damaged piece of output was left out.]\n")


def all_outputs(path: Path) -> Iterator[Output]:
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
