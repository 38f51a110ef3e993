"""What a Dockerfile comes to once its variables are expanded, and who carries that out."""

import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .syntax import Instruction

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class State:
    """A stage so far, or an image that it starts from."""

    root: Path = field(default_factory=Path)  # of its files, in the job
    variables: dict[str, str] = field(default_factory=dict)  # ENV, with the base image's
    is_read: bool = True  # false at the submit, where the base image may have any variable
    own_variables: dict[str, str] = field(default_factory=dict)  # those that this file sets
    arguments: dict[str, str] = field(default_factory=dict)  # ARG
    labels: dict[str, str] = field(default_factory=dict)
    folder: str = "/"
    user: str = ""
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    sets_start: bool = False  # whether this file has an ENTRYPOINT or a CMD, if only an empty one

    def copy(self) -> "State":
        """It shares the files."""
        return State(**{name: copy.copy(value) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Mount:
    """RUN --mount. Without a `source`, it is an empty folder."""

    target: str
    source: str | None = None
    origin: State | None = None  # whose file the source is, if not the context's
    cache: str | None = None  # steps with the same one share the folder


@dataclass(frozen=True)
class Run:
    argv: list[str]
    variables: dict[str, str]
    mounts: list[Mount]
    script: str | None = None  # a heredoc with a #! line, which is the program


@dataclass(frozen=True)
class Copy:
    sources: list[str]
    texts: dict[str, str]  # heredocs, by name
    target: str  # absolute. It ends in / if it has to be a folder
    origin: State | None
    mode: int | None
    unpacks: bool


class Builder(Protocol):
    def announce(self, instruction: Instruction) -> None: ...

    def remark(self, instruction: Instruction, text: str) -> None:
        """Says what of this line is passed over."""

    def image(self, name: str) -> State:
        """A fresh copy of it."""

    def duplicate(self, stage: State) -> State: ...

    def make_folder(self, stage: State, path: str) -> None: ...

    def run(self, stage: State, step: Run) -> None: ...

    def copy(self, stage: State, step: Copy) -> None: ...
