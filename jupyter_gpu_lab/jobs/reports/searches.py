"""What is said of a search's best trial."""

from ...store import trials
from ...store.folder import JobFolder
from ..scalars import JobScalars


def describe_best(folder: JobFolder, task: int) -> str:
    trial, search = trials.begun_trial(folder.task(task)), trials.search_of(folder.spec)
    parameters = JobScalars(folder).masked_parameters(task)
    point = ", ".join(f"{name}={_short(value)}" for name, value in parameters.items())
    return f"The best trial is {task}, with {search['metric']} {_short(trial['value'])}: {point}"


def _short(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
