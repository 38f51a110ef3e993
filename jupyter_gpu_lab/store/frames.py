"""A failure's frames, for a debugger to open later.

A rank that fails writes `frames-RANK.json`, reports its end, and only then pickles the frames'
variables into `locals-RANK.zip`. So a reader may find the first file a moment before the second.
"""

import re
import time
from pathlib import Path
from typing import NotRequired, TypedDict

from ..debug import suppress
from . import nfs
from .files import names_in
from .folder import Attempt

KEEPING_SECONDS = 10  # from the first file to the second, at most
_FRAMES_FILE = re.compile(r"frames-(\d+)\.json")
_ANY_FILE = re.compile(r"frames-\d+\.json|locals-\d+\.zip")

Scalar = bool | int | float | str | None


class Scope(TypedDict):
    """A frame's locals, or a module's globals."""

    names: list[str]
    scalars: dict[str, Scalar]  # these need no pickle
    module: NotRequired[str]  # for globals


class Frame(TypedDict):
    file: str
    function: str
    first_line: int  # of its function
    line: int
    arguments: list[str]
    locals: int  # the scopes' numbers, which are equal in a cell's own frame
    globals: int


class Raised(TypedDict):
    """One exception of a chain."""

    name: str
    text: str
    frames: list[Frame]  # the outermost first
    omitted: int  # how many more were in the middle


class Failure(TypedDict):
    exceptions: list[Raised]  # the last is the one that ended the code
    scopes: list[Scope]
    sources: dict[str, str]  # by file
    python: list[int]


def frames_file(rank: int) -> str:
    return f"frames-{rank}.json"


def locals_file(rank: int) -> str:
    return f"locals-{rank}.zip"


def write_failure(attempt: Attempt, rank: int, failure: Failure) -> None:
    attempt.write(f"frames-{rank}", failure)


def read_failure(attempt: Attempt, rank: int) -> Failure | None:
    return attempt.read(f"frames-{rank}")


def ranks_with_frames(names: set[str]) -> list[int]:
    """From the names in an attempt's folder."""
    return sorted(int(match[1]) for match in map(_FRAMES_FILE.fullmatch, names) if match)


def is_post_mortem_file(path: Path) -> bool:
    return path.parent.name.isdecimal() and bool(_ANY_FILE.fullmatch(path.name))


def is_keeping_locals(attempt: Attempt, rank: int | None = None) -> bool:
    """Whether this rank, or any, has failed and still has time to store its frames' variables."""
    with suppress(OSError):
        names = set(names_in(attempt.path))
        return any(
            rank in (None, each)
            and locals_file(each) not in names
            and nfs.age_of(attempt.path / frames_file(each)) < KEEPING_SECONDS
            for each in ranks_with_frames(names)
        )
    return False


def wait_for_locals(attempt: Attempt, rank: int) -> None:
    while is_keeping_locals(attempt, rank):
        time.sleep(0.1)
