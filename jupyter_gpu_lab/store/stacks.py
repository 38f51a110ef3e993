"""Where a rank is: the record with which its supervisor answers a request for its stack."""

import re
from collections.abc import Iterable
from typing import TypedDict

from .folder import Attempt

KINDS = ("cell", "function", "script", "live")  # the jobs whose process is a Python of ours
_STACK_FILE = re.compile(r"stack-(\d+)\.json")


class StackFrame(TypedDict):
    place: str  # as in `Cell In[4], line 7`
    function: str
    code: str  # the line's text, where that is known
    is_own: bool  # the user's code, and not a library's


class ThreadStack(TypedDict):
    name: str
    frames: list[StackFrame]  # the outermost first


class Stack(TypedDict):
    """One rank's, at one moment."""

    main: list[StackFrame]  # empty if the rank gave no answer
    threads: list[ThreadStack]  # the other threads that are in the user's code
    holds_gil: bool  # compiled code had kept every other thread from running
    seconds: float  # since the rank started
    is_near_end: bool  # the job was about to be stopped
    requests: list[str]  # the names of those that it answers


def ranks_with_stacks(names: Iterable[str]) -> list[int]:
    """From the names in an attempt's folder."""
    return sorted(int(match[1]) for match in map(_STACK_FILE.fullmatch, names) if match)


def write_stack(attempt: Attempt, rank: int, stack: Stack) -> None:
    attempt.write(f"stack-{rank}", stack)


def read_stack(attempt: Attempt, rank: int) -> Stack | None:
    return attempt.read(f"stack-{rank}")
