"""A failure's frames, for a debugger to open later.

`frames-RANK.json` names blobs, so equal data is stored once, and is deleted as other data is.
"""

import re
from typing import Any, NotRequired, TypedDict

from .folder import Attempt
from .records import Spec

JOB_BYTES = 256 * 2**20  # of variables, shared among a job's ranks and tasks
_LEAST_BYTES = 2**20
_FRAMES_FILE = re.compile(r"frames-(\d+)\.json")

Scalar = bool | int | float | str | None


class Scope(TypedDict):
    """A frame's locals, or a module's globals."""

    title: str  # the function's or the module's name
    scalars: dict[str, Scalar]  # these need no pickle
    objects: dict[str, int]  # each name's place in the failure's `objects`


class Frame(TypedDict):
    file: str  # or a cell's name, as `<Cell In[4]>`
    function: str
    first_line: int  # of its function
    line: int
    arguments: list[str]
    module: str
    locals: int  # the scopes' numbers, which are equal in a cell's own frame
    globals: int | None  # None in a library


class Raised(TypedDict):
    """One exception of a chain."""

    name: str
    text: str
    frames: list[Frame]  # the outermost first
    omitted: int  # how many more were in the middle


class Failure(TypedDict):
    exceptions: list[Raised]  # the last is the one that ended the code
    scopes: list[Scope]  # those that matter most come first
    objects: list[str]  # a description of each
    python: list[int]
    path: list[str]  # the user's own folders on sys.path


class FramesRecord(TypedDict):
    """It is written twice, first with no variables, since storing those may end the process."""

    failure: str  # the blob of a `Failure`
    sources: str  # the blob of each file's text
    variables: NotRequired[Any]  # a `state.postmortem.records.StoredVariables`


def bytes_per_rank(spec: Spec) -> int:
    return max(JOB_BYTES // (spec.launched_ranks * len(spec.tasks)), _LEAST_BYTES)


def write_frames(attempt: Attempt, rank: int, record: FramesRecord) -> None:
    attempt.write(f"frames-{rank}", record)


def read_frames(attempt: Attempt, rank: int) -> FramesRecord | None:
    return attempt.read(f"frames-{rank}")


def ranks_with_frames(attempt: Attempt) -> list[int]:
    return sorted(int(match[1]) for match in map(_FRAMES_FILE.fullmatch, attempt.names()) if match)
