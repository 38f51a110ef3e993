"""What is said of a search's best trial."""

from ...store import trials
from ...store.folder import JobFolder


def describe_best(folder: JobFolder, task: int) -> str:
    trial, search = trials.begun_trial(folder.task(task)), trials.search_of(folder.spec)
    point = ", ".join(f"{name}={_short(value)}" for name, value in trial["point"].items())
    return f"The best trial is {task}, with {search['metric']} {_short(trial['value'])}: {point}"


def _short(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
