"""What a search stores: its space, in the spec, and a record in the folder of each trial.

A search is a sweep whose tasks choose their own parameters as they start. They share no database.
Each writes only its own record and reads the others', so nothing needs a lock.
"""

import json
import math
import shutil
from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict, cast

from ..debug import suppress
from ..errors import StoreError
from .blobs import digest_of
from .files import is_first_to_make, make_folder, write_record
from .folder import JobFolder, Task
from .records import Spec

FORMAT = 1
PRUNED = "pruned"  # in a table, the state of a trial that was stopped early

Picks = dict[str, float]  # by parameter: a number in its range, or a place among its choices
Curve = Sequence[Sequence[float]]  # steps that increase, each with its value


class Axis(TypedDict, total=False):
    """One parameter: a range, which is of whole numbers if both ends are, or else choices."""

    low: float
    high: float
    log: bool
    choices: list[Any]  # for display. The objects themselves are among the inputs


class Search(TypedDict):
    axes: dict[str, Axis]
    metric: str
    maximize: bool


class Trial(TypedDict):
    """The first two are written as it starts, and the others as it ends."""

    picks: Picks
    point: dict[str, Any]  # the parameters, for display
    value: NotRequired[float]  # of the metric
    curve: NotRequired[Curve]  # the metric's, thinned
    pruned_at: NotRequired[float]  # the step at which it was stopped early
    lacks_metric: NotRequired[bool]  # it ran to its end, and set no such number


def search_of(spec: Spec) -> Search:
    return cast(Search, spec.search)


def picks_on(axis: Axis) -> range | None:
    """All that there are. None for a range of real numbers."""
    if "choices" in axis:
        return range(len(axis["choices"]))
    low, high = axis["low"], axis["high"]
    return range(low, high + 1) if isinstance(low, int) and isinstance(high, int) else None


def size_of(search: Search) -> float:
    """How many different trials there can be."""
    every = [picks_on(axis) for axis in search["axes"].values()]
    return math.prod(math.inf if picks is None else len(picks) for picks in every)


def point_for(search: Search, picks: Picks) -> dict[str, Any]:
    return {
        name: axis["choices"][int(picks[name])] if "choices" in axis else picks[name]
        for name, axis in search["axes"].items()
    }


def read_trial(task: Task) -> Trial | None:
    """None until it has chosen its parameters."""
    record = task.pack.read_json(task.trial)
    if record and record.pop("format") > FORMAT:
        raise StoreError(f"{task.trial} is from a newer release. Upgrade jupyter-gpu-lab.")
    return record


def begun_trial(task: Task) -> Trial:
    """For one that is known to have chosen its parameters."""
    if trial := read_trial(task):
        return trial
    raise StoreError(f"{task.trial} is missing. Rerun the trial.")


def write_trial(task: Task, trial: Trial) -> None:
    make_folder(task.path)
    write_record(task.trial, {"format": FORMAT, **trial}, sync=True)


def read_trials(folder: JobFolder, tasks: Iterable[int] | None = None) -> dict[int, Trial]:
    """Of the tasks that have begun. One damaged record does not stop the others."""
    found = {}
    for task in sorted(folder.begun_tasks() if tasks is None else tasks):
        with suppress(StoreError):
            if trial := read_trial(folder.task(task)):
                found[task] = trial
    return found


def ran_to_its_end(trial: Trial) -> bool:
    return "value" in trial and "pruned_at" not in trial


def best_task(folder: JobFolder) -> int | None:
    """Of the trials that have completed and were not stopped early. The first wins a tie.

    Raises if the record of a completed trial cannot be read, since that may be the best.
    """
    sign = -1 if search_of(folder.spec)["maximize"] else 1
    begun = sorted(folder.begun_tasks())
    trials = read_trials(folder, begun)
    for task in begun:
        if task not in trials and folder.task(task).is_completed():
            trials[task] = begun_trial(folder.task(task))
    scores = {task: sign * each["value"] for task, each in trials.items() if ran_to_its_end(each)}
    ranked = sorted(scores, key=scores.__getitem__)
    return next((task for task in ranked if folder.task(task).is_completed()), None)


def final_best(folder: JobFolder) -> int | None:
    """For a job that comes after the search. None if that was cut short, or has no best trial."""
    has_had_its_turn = (folder.task(task).latest() for task in folder.spec.tasks)
    return best_task(folder) if folder.may_lose_tasks and all(has_had_its_turn) else None


def outcome_columns(folder: JobFolder, task: int) -> dict[str, Any]:
    """What a completed trial adds to its row of a table."""
    trial = read_trial(folder.task(task))
    if trial is None or "value" not in trial:
        return {}
    columns: dict[str, Any] = {search_of(folder.spec)["metric"]: trial["value"]}
    if "pruned_at" in trial:
        columns |= {"state": PRUNED, "pruned_at": trial["pruned_at"]}
    return columns


def claim(folder: JobFolder, picks: Picks) -> bool:
    """True for only one of the trials that ask for these parameters."""
    claims = folder.path / "claims"
    make_folder(claims)
    name = digest_of([json.dumps(picks, sort_keys=True).encode()])
    return is_first_to_make(claims / name)


def drop_claims(folder: JobFolder) -> None:
    """Once every trial has chosen, their records say the same."""
    if len(folder.begun_tasks()) == len(folder.spec.tasks) == len(read_trials(folder)):
        shutil.rmtree(folder.path / "claims", ignore_errors=True)


def copy_picks(source: JobFolder, target: JobFolder, tasks: Iterable[int]) -> None:
    """Have these trials of a rerun take the parameters that they had, if they got that far."""
    for task, trial in read_trials(source, tasks).items():
        write_trial(target.task(task), Trial(picks=trial["picks"], point=trial["point"]))
