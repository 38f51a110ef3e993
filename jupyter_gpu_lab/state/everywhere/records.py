"""What a job's inputs hold for each cell. Stored pickles name these: their fields stay."""

from dataclasses import dataclass
from typing import Any

from ..settings.transfer import Encoded
from .parts import Parts

KEY = "<everywhere>"  # in the inputs' graph


@dataclass
class Rewind:
    """An input's object that has changed since just before the cell ran in the notebook."""

    target: Any
    earlier: Parts  # what it held then, under the keys that differ
    absent: list[Any]  # the keys that it lacked then
    own: list[Any]  # the keys that only the cell has changed. Under these, the job's run counts


@dataclass
class SentSettings:
    """Keys are a group's name and a setting's. Environment variables are one more group."""

    before: Encoded  # the cell's run in the notebook
    after: Encoded
    to_rewind: list[tuple[str, str]]  # these are no longer as they were before it
    changed_since: list[tuple[str, str]]  # and these as they were after it
    seeds: bool  # its code speaks of a seed


@dataclass
class SentCell:
    key: str
    source: str
    python: str
    inputs: dict[str, Any]  # the variables that it reads, as they were bound when it ran
    borrowed: dict[str, str]  # those that an earlier such cell made: their labels
    rewinds: list[Rewind]
    settings: SentSettings
    names: list[str]  # that it binds for the job. It may bind others, which have changed since
    labels: list[str]  # of the objects that the notebook has its own of
    digests: dict[str, str | None]  # of its names' values in the notebook


def title_of(source: str) -> str:
    """How a message names a cell: by its first line of code that imports nothing."""
    lines = [line.strip() for line in source.splitlines() if line.strip()]
    telling = [line for line in lines if not line.startswith(("import ", "from ", "#", "%", "@"))]
    line = (telling or lines or [""])[0]
    return f"`{line}`" if len(line) <= 50 else f"`{line[:49]}…`"
