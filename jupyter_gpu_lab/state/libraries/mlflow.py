"""MLflow. The notebook's store, experiment and open runs are the job's too.

A run lives in the store, so any process may log to it. Only the stack of open ones is a process's
own. It is set directly: `start_run(run_id=...)` would mark as running a run that the notebook has
ended while the job was queued.
"""

import atexit
import os
from importlib import import_module
from typing import Any

from ...debug import suppress
from .base import Library, Settings, Values, lazy

mlflow = lazy("mlflow")
fluent = lazy("mlflow.tracking.fluent")
autologging = lazy("mlflow.utils.autologging_utils")

_given: set[str] = set()  # in a job: the ids of the runs that it did not start itself
_stacks: list[list[Any]] = []  # those that hold them


def _stack() -> list[Any]:
    """Since MLflow 2.18 each thread has its own."""
    stack = fluent._active_run_stack
    return stack if isinstance(stack, list) else stack.get()


def _read(_: Any) -> Values:
    values = {
        "tracking": import_module("mlflow.tracking._tracking_service.utils")._tracking_uri,
        "registry": import_module("mlflow.tracking._model_registry.utils")._registry_uri,
        "experiment": fluent._active_experiment_id,
        "runs": (list(_stack()), sorted(_given)),
    }
    by_all = autologging.AUTOLOGGING_CONF_KEY_IS_GLOBALLY_CONFIGURED
    for name, options in autologging.AUTOLOGGING_INTEGRATIONS.items():
        if options and by_all not in options:
            values[f"autolog {name}"] = dict(options)
    return values


def _write(_: Any, values: Values) -> None:
    if "tracking" in values:
        mlflow.set_tracking_uri(values["tracking"])
    if "registry" in values:
        mlflow.set_registry_uri(values["registry"])
    if "experiment" in values:
        vars(import_module("mlflow.tracking.fluent"))["_active_experiment_id"] = values[
            "experiment"
        ]
    if "runs" in values:
        (_open_in_job if "GPULAB_JOB" in os.environ else _follow_job)(*values["runs"])
    # `mlflow.autolog()` leaves alone a library that has options of its own, so it comes last.
    for key in sorted(values, key="autolog mlflow".__eq__):
        if name := key.partition("autolog ")[2]:
            with suppress(ImportError, AttributeError):  # a library that this side lacks
                (mlflow if name == "mlflow" else getattr(mlflow, name)).autolog(**values[key])


def _open_in_job(runs: list[Any], _: list[str]) -> None:
    stack = _stack()
    stack[:] = runs
    _given.update(run.info.run_id for run in runs)
    _stacks.append(stack)
    atexit.register(_let_go)  # which then runs before MLflow's own handler, that ends the open run


def _let_go() -> None:
    for stack in _stacks:
        stack[:] = [run for run in stack if run.info.run_id not in _given]


def _follow_job(runs: list[Any], given: list[str]) -> None:
    """End here those that the job ended, and go on with those that it started and left open."""
    stack, still_open = _stack(), {run.info.run_id for run in runs}
    for run in [run for run in stack if run.info.run_id in set(given) - still_open]:
        stack.remove(run)
    known = {*given, *(run.info.run_id for run in stack)}
    for run in runs:
        if run.info.run_id not in known:
            mlflow.MlflowClient().update_run(run.info.run_id, status="RUNNING")
            stack.append(run)


def _flush() -> None:
    mlflow.flush_async_logging()
    mlflow.flush_artifact_async_logging()


LIBRARY = Library(
    "mlflow",
    settings={"mlflow": Settings("mlflow", _read, _write)},
    left_alone=r"mlflow(\.(tracking|utils\.autologging_utils)[.:]|[\w.:]*\bautolog\b)",
    end_job=_flush,
)
