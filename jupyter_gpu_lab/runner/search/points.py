"""A trial's parameters as objects."""

from typing import Any

from ...store import trials
from ...store.folder import JobFolder


def point_of(folder: JobFolder, task: int, points: list[dict[str, Any]]) -> dict[str, Any]:
    """Choice N of each parameter has travelled with the inputs, in point N."""
    picks, axes = (
        trials.begun_trial(folder.task(task))["picks"],
        trials.search_of(folder.spec)["axes"],
    )
    return {
        name: points[int(picks[name])][name] if "choices" in axis else picks[name]
        for name, axis in axes.items()
    }
