"""What a stack says of the place that a running cell has reached."""

import ast
import linecache
import sys
import time
from collections.abc import Iterable
from functools import cache
from traceback import walk_stack
from types import FrameType, TracebackType
from typing import NamedTuple

from ...debug import suppress
from ...state import libraries
from ...state.analysis.cell_numbers import describe_line
from ...state.libraries.base import Training
from ...state.records import Inputs
from ...store.snapshots import Moment
from ..own_code import is_our_code, is_own_code

# Each of these holds a lock, or awaits an answer, that taking a snapshot may need.
_BUSY_FILES = (
    *("<frozen importlib._bootstrap>", "/logging/__init__.py"),
    *("/jupyter_gpu_lab/runner/channel.py", "/jupyter_gpu_lab/runner/control/pausing.py"),
)


class Loop(NamedTuple):
    frame: FrameType
    head: int  # the line of its `for` or `while`


class Places:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._is_own = cache(lambda file: is_own_code(inputs, file))

    def is_own(self, frame: FrameType) -> bool:
        return self._is_own(frame.f_code.co_filename)

    def own_frames(self, frame: FrameType) -> list[FrameType]:
        """The user's, the innermost first."""
        return [each for each, _ in walk_stack(frame) if self.is_own(each)]

    def loops_around(self, frame: FrameType) -> list[Loop]:
        """The user's, the outermost first."""
        return [
            Loop(each, first)
            for each in reversed(self.own_frames(frame))
            for first, last in _loops_in(each.f_code.co_filename)
            if each.f_code.co_firstlineno <= first <= (each.f_lineno or 0) <= last
        ]

    def moment(self, lines: Iterable[tuple[FrameType, int]]) -> Moment:
        """Now, at the first of these lines that is the user's."""
        for frame, line in lines:
            if self.is_own(frame) and line:
                place = describe_line(self._inputs, frame.f_code.co_filename, line)
                return Moment(time=time.time(), place=place, line=line)
        return Moment(time=time.time(), place="", line=None)

    def position(self, frame: FrameType, steps: int) -> str | None:
        """The same on ranks whose parts of a sharded value belong together. None if unknown.

        Weights change only in an optimizer's step. With none, a line will do if it runs only once.
        """
        if is_midway(frame):
            return None
        if steps:
            return f"after {steps} steps"
        if self.is_own(frame) and not self.loops_around(frame):
            return f"at lines {[each.f_lineno for each in self.own_frames(frame)]}"
        return None


def is_midway(frame: FrameType) -> bool:
    """Whether a library is in the middle of an update, such as an optimizer's step."""
    return bool(_trainings_midway(frame))


def is_unreadable(frame: FrameType) -> bool:
    """Whether no snapshot can be taken there, even as a last resort."""
    if any(each.f_code.co_filename.endswith(_BUSY_FILES) for each, _ in walk_stack(frame)):
        return True
    return not all(each.is_readable_midway for each in _trainings_midway(frame))


def _trainings_midway(frame: FrameType) -> list[Training]:
    frames = [each for each, _ in walk_stack(frame)]
    trainings = [each.training for each in libraries.ALL if each.training]
    loaded = [each for each in trainings if each.module in sys.modules]
    return [each for each in loaded if any(map(each.is_midway, frames))]


def drop_our_last_frames(traceback: TracebackType | None) -> None:
    """An interrupt is raised by a function of ours, which is no part of the user's story."""
    last_theirs = None
    while traceback:
        frame = traceback.tb_frame
        is_repeat = last_theirs and last_theirs.tb_frame is frame  # as a trace function leaves
        if not is_our_code(frame.f_code.co_filename) and not is_repeat:
            last_theirs = traceback
        traceback = traceback.tb_next
    if last_theirs:
        last_theirs.tb_next = None


@cache
def _loops_in(file: str) -> list[tuple[int, int]]:
    """The first and the last line of each, in order."""
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        loops = [node for node in nodes if isinstance(node, ast.For | ast.AsyncFor | ast.While)]
        return sorted((loop.lineno, loop.body[-1].end_lineno or 0) for loop in loops)
    return []
