"""Gives a rank's or a task's generator objects the streams that a separate process would have."""

from typing import Any, NamedTuple

from ...state import libraries
from ...state.context import Namespace
from ...state.ranks.walking import reachable
from ...state.settings.seeding import GeneratorObjects


class Process(NamedTuple):
    """Which of a job's processes this is. Rank 0 of a job that is no sweep is the notebook's."""

    job: str  # a rerun keeps its original's
    task: int | None
    attempt: int
    rank: int


def separate(process: Process, inputs: list[Any], namespace: Namespace, inherited: bool) -> None:
    """`inherited` says that the job before it has added to the inputs."""
    objects = reachable([*inputs, *namespace.values()], namespace) if inherited else inputs
    GeneratorObjects(objects).restart_unseeded(f"{process.job} {process.task} {process.rank}")
    if process.task is None:
        return
    if kinds := set(filter(_explores, set(map(type, objects)))):
        theirs = reachable([each for each in objects if type(each) in kinds], namespace)
        # The attempt counts too, or a worker that was requeued would repeat its own trials.
        GeneratorObjects(theirs).restart_all(f"task {process.task} attempt {process.attempt}")


def _explores(kind: type) -> bool:
    return any(library.explores(kind) for library in libraries.behind(kind))
