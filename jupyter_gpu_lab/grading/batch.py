"""The folder at which the grading command and its array of jobs meet. No container sees it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from ..debug import suppress
from ..errors import StoreError
from ..store.blobs import digest_of
from ..store.files import make_folder, read_bytes, read_json, write_record

FORMAT = 1
OUT_OF_MEMORY = "used more memory than the job had"  # a cell's fault


@dataclass(frozen=True)
class Plan:
    """How each submission of a batch is run."""

    image: str
    runtime: str  # our code and a kernel, for an image that has only Python
    seconds: int  # for a whole submission
    cell_seconds: int
    memory_mb: int | None
    has_gpus: bool
    private: list[str]  # what the container is checked not to reach
    data: list[str] = field(default_factory=list)  # folders that it may read
    variables: dict[str, str] = field(default_factory=dict)


class Ran(TypedDict):
    """A line of `cells.jsonl`. The outputs come from the container, and may be anything."""

    notebook: str
    cell: int  # its index
    outputs: NotRequired[Any]  # left out of the line that says that the cell has begun
    raised: NotRequired[bool]  # whether or not the outputs show it
    fault: NotRequired[str]  # what it did to be stopped, as in "ran for over 30s"


class Ending(TypedDict):
    """`end.json`. `refused` is for a container that does not contain, `broken` for its node."""

    outcome: Literal["ran", "refused", "broken"]
    message: str
    cells: NotRequired[str]  # the digest of `cells.jsonl`


def read_stored(path: Path) -> dict[str, Any] | None:
    """One of grading's records, without its `format`."""
    record = read_json(path)
    if record is not None and record.pop("format", FORMAT) > FORMAT:
        raise StoreError(f"{path} is from a newer jupyter-gpu-lab. Upgrade this one.")
    return record


def store(path: Path, record: Any) -> None:
    make_folder(path.parent)
    write_record(path, {"format": FORMAT, **record}, sync=True)


@dataclass(frozen=True)
class Batch:
    path: Path

    @property
    def source(self) -> Path:
        """The instructor's files that go with the assignment. They replace the student's."""
        return self.path / "source"

    def files(self, student: str) -> Path:
        return self.path / "students" / student / "files"

    def cells(self, student: str) -> Path:
        return self.files(student).with_name("cells.jsonl")

    def ending(self, student: str) -> Path:
        return self.files(student).with_name("end.json")

    def notebooks(self, student: str) -> Path:
        """Holds `notebooks`, by name and with the instructor's tests put back, and `notes`."""
        return self.files(student).with_name("notebooks.json")

    def write_plan(self, plan: Plan) -> None:
        store(self.path / "plan.json", asdict(plan))

    def read_plan(self) -> Plan:
        return Plan(**self.read(self.path / "plan.json"))

    def read(self, path: Path) -> dict[str, Any]:
        record = read_stored(path)
        if record is None:
            raise StoreError(f"{path} is missing. Run `gpulab course grade` again.")
        return record

    def digest_of_cells(self, student: str) -> str:
        with suppress(FileNotFoundError):
            return digest_of([read_bytes(self.cells(student))])
        return ""

    def read_ending(self, student: str) -> dict[str, Any]:
        """Empty if there is none. Damage counts as the node's fault: a lost line would score 0."""
        try:
            ending = read_stored(self.ending(student)) or {}
            if "cells" in ending and ending["cells"] != self.digest_of_cells(student):
                raise StoreError(f"{self.cells(student)} is damaged.")
        except (StoreError, OSError) as error:
            return {"outcome": "broken", "message": f"Its records cannot be read. {error}"}
        return ending

    def read_cells(self, student: str) -> list[Ran]:
        """The last line of a job that was killed may be cut short."""
        with suppress(FileNotFoundError):
            return list(map(json.loads, read_bytes(self.cells(student)).split(b"\n")[:-1]))
        return []
