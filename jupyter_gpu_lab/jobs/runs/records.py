"""What readers get of runs. All of it is JSON, with NaN and infinities."""

from typing import Any, TypedDict

from ...state.scalars import Scalars
from ..reports.curves import Charts

INITIAL = ".initial"  # after the name of an input that the job changes
FACTS = (
    *("id", "job", "task", "name", "state", "created", "seconds", "gpu_hours"),
    *("notebook", "tags", "note", "commit"),
)
GROUPS = ("inputs", "results", "curves")


class Run(TypedDict):
    """A job, or a task of a sweep. No name is in two of its groups, or is one of `FACTS`."""

    id: str
    job: str
    task: int | None
    name: str
    kind: str
    state: str
    created: float
    seconds: float | None
    gpu_hours: float | None
    notebook: str | None  # its path
    tags: list[str]
    note: str
    commit: str | None
    has_data: bool
    variables: list[str]  # all that its result holds, scalars or not
    swept: list[str]  # those of its inputs that are parameters of a sweep
    inputs: Scalars
    results: Scalars
    curves: Scalars  # `loss.last`, and `loss.best` or else `.min` and `.max`


class CodeChange(TypedDict):
    title: str  # "cell", "helper NAME", or a file's path
    base: str  # a run's id
    other: str
    diff: str  # unified, with no header


class Comparison(TypedDict):
    """Only what differs. Each list has a value for each run, and None where that has none."""

    runs: list[Run]
    inputs: dict[str, list[Any]]
    results: dict[str, list[Any]]
    setup: dict[str, list[Any]]  # resources, image, commit and the like
    packages: dict[str, list[str | None]]
    code: list[CodeChange]
    curves: Charts  # overlaid, and labelled with the runs' ids
    remarks: list[str]  # on what could not be compared


def columns_of(run: Run) -> dict[str, Any]:
    """The run as one row."""
    facts: dict[str, Any] = dict(run)
    return {name: facts[name] for name in FACTS} | run["inputs"] | run["results"] | run["curves"]


def column_names(runs: list[Run]) -> list[str]:
    """The facts, and then each group's in alphabetical order."""
    names = dict.fromkeys(FACTS)
    for group in GROUPS:
        found = set().union(*(run[group] for run in runs))  # type: ignore[literal-required]
        names |= dict.fromkeys(sorted(found, key=lambda name: (name.casefold(), name)))
    return list(names)
