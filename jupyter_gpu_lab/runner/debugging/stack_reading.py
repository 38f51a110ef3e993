"""Turns what a worker says of its threads into frames as the notebook names them."""

import json
import linecache
import marshal
import re
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import decode_source
from itertools import takewhile
from typing import TypedDict

from ...debug import suppress
from ...errors import GpulabError
from ...state.analysis.cell_numbers import describe_line
from ...state.records import inputs_of
from ...store.folder import JobFolder
from ...store.stacks import StackFrame, ThreadStack
from ..own_code import first_users_frame, is_own_code

RawFrame = tuple[str, int, str]  # file, line and function

_OUTER_FRAMES, _INNER_FRAMES = 40, 60  # of a deep recursion
_MAX_THREADS = 64
_MAX_CODE = 200
# Our signal handlers and hooks run on top of the user's code, and are no part of it.
_OUR_HANDLERS = (
    "/jupyter_gpu_lab/runner/control/listener.py",
    "/jupyter_gpu_lab/runner/control/pausing.py",
)
_THREAD = re.compile(r"(Current thread|Thread) 0x([0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+|\?+) in (.*)')
_ESCAPE = re.compile(r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U[0-9a-f]{8}")


class RawThread(TypedDict):
    name: str
    is_main: bool
    frames: list[RawFrame]  # the outermost first


@dataclass
class Notes:
    """What the worker has told its supervisor beforehand."""

    listener: int = 0  # Linux's id of the thread that answers, once that has started
    main: int = 0  # Python's id of the main thread
    sources: dict[str, list[str]] = field(default_factory=dict)  # the cells' lines, by file


def read_notes(text: str) -> Notes:
    notes = Notes()
    for line in text.split("\n")[:-1]:
        fields = json.loads(line) if line.startswith("{") else {}
        notes.sources |= fields.get("sources", {})
        if "listener" in fields:
            notes.listener, notes.main = fields["listener"], fields["main"]
    return notes


def parse_dump(text: str, main: int) -> list[RawThread]:
    """From `faulthandler`'s text, which has each thread's innermost 100 frames, in ASCII."""
    threads: list[RawThread] = []
    for line in text.split("\n")[:-1]:
        if thread := _THREAD.match(line):
            threads.append({"name": "", "is_main": int(thread[2], 16) == main, "frames": []})
        elif threads and (frame := _FRAME.fullmatch(line)):
            number = int(frame[2]) if frame[2].isdecimal() else 0
            threads[-1]["frames"].insert(0, (_unescaped(frame[1]), number, _unescaped(frame[3])))
    return threads


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), text)


class Describer:
    def __init__(
        self, folder: JobFolder, cells: dict[str, list[str]], cell_files: dict[str, int]
    ) -> None:
        self._folder, self._inputs, self._cells = folder, inputs_of(folder.spec), cells
        if cell_files:
            self._inputs["cell_files"] = cell_files

    def describe(self, threads: list[RawThread]) -> tuple[list[StackFrame], list[ThreadStack]]:
        """The main thread's frames, and the other threads that are in the user's code."""
        main, others = [], []
        for thread in threads:
            if thread["is_main"]:
                main = self._frames(thread["frames"])
            elif any(is_own_code(self._inputs, file) for file, _, _ in thread["frames"]):
                frames = self._frames(thread["frames"])
                others.append(ThreadStack(name=thread["name"], frames=frames))
        return main, sorted(others, key=lambda each: each["name"])[:_MAX_THREADS]

    def _frames(self, raw: list[RawFrame]) -> list[StackFrame]:
        raw = raw[first_users_frame(self._inputs, [file for file, _, _ in raw]) :]
        raw = list(takewhile(lambda frame: not frame[0].endswith(_OUR_HANDLERS), raw))
        omitted = len(raw) - _OUTER_FRAMES - _INNER_FRAMES
        if omitted <= 1:
            return list(map(self._frame, raw))
        gap = StackFrame(place=f"... {omitted:,} more frames", function="", code="", is_own=False)
        outer, inner = raw[:_OUTER_FRAMES], raw[-_INNER_FRAMES:]
        return [*map(self._frame, outer), gap, *map(self._frame, inner)]

    def _frame(self, raw: RawFrame) -> StackFrame:
        file, line, function = raw
        is_own = is_own_code(self._inputs, file)
        lines = self._lines_of(file) if is_own else []
        return StackFrame(
            place=describe_line(self._inputs, file, line),
            function=function,
            code=lines[line - 1].strip()[:_MAX_CODE] if 0 < line <= len(lines) else "",
            is_own=is_own,
        )

    def _lines_of(self, file: str) -> list[str]:
        if file in self._cells:
            return self._cells[file]
        if file in self._submitted_files:
            return decode_source(self._submitted_files[file]).split("\n")
        return linecache.getlines(file)

    @cached_property
    def _submitted_files(self) -> dict[str, bytes]:
        """The user's modules as the job runs them. They may have been edited since."""
        with suppress(GpulabError, OSError, ValueError):
            if digest := self._inputs.get("snapshot"):
                return dict(marshal.loads(self._folder.blobs().read(digest)).values())
        return {}
