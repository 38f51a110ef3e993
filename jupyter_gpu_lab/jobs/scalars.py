"""A task's parameters and scalar results as tables show them: flattened, and without secrets."""

from functools import cached_property
from typing import Any

from ..debug import suppress
from ..errors import StoreError
from ..state.records import Result
from ..state.scalars import Scalars
from ..state.scalars.secrets import MASK, has_long_text, is_a_choice, secrets_among, without_secrets
from ..store.folder import JobFolder
from ..store.records import State


class JobScalars:
    """Older releases stored every scalar, and a pull needs them all. So readers filter them."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder

    @cached_property
    def secrets(self) -> set[str]:
        """Those in the job's environment."""
        environment: dict[str, str] = {}
        with suppress(StoreError):
            environment = self._folder.read("env") or {}
        return secrets_among([*environment.items(), *self._folder.spec.env.items()])

    def shown(self, values: Scalars) -> Scalars:
        return without_secrets(values, self.secrets if has_long_text(values) else ())

    def shown_parameters(self, point: Scalars) -> Scalars:
        choices = {name: value for name, value in point.items() if is_a_choice(name, value)}
        return self.shown(point) | choices

    def masked_parameters(self, task: int) -> Scalars:
        """For a sweep's own table, which has a column for each."""
        point = self._folder.parameters(task)
        return dict.fromkeys(point, MASK) | self.shown_parameters(point)

    def results_in(self, result: Result) -> Scalars:
        return self.shown(result.get("scalars", {}) | result.get("fields", {}))

    def row(self, task: int, state: State) -> dict[str, Any]:
        """For a sweep's table: a task's parameters, its state, and the scalars that it left."""
        parameters = self.masked_parameters(task)
        row = parameters | {"state": state.value}
        values = self._results(task) if state is State.COMPLETED else {}
        values |= parameters  # a task is known by what it was given, even if it changed that
        if "state" in values:  # the user's own variable, whose column is taken
            values["state_"] = values.pop("state")
        if self._folder.spec.search and state is State.COMPLETED:
            from ..store.trials import outcome_columns

            outcome = outcome_columns(self._folder, task)
            row, values = row | outcome, values | outcome  # the metric comes first, and wins
        return row | values

    def _results(self, task: int) -> dict[str, Any]:
        attempt = self._folder.task(task).latest()
        result: Result | None = attempt.read("result") if attempt else None
        return {} if result is None else self.results_in(result)

    def of_curves(self, task: int) -> Scalars:
        """Such as `loss.last` and `loss.best`."""
        from ..store.curves.goals import summary_of
        from ..store.curves.reading import read_curves

        return {
            f"{name}.{word}": value
            for name, curve in read_curves(self._folder, task).items()
            for word, value in summary_of(name, curve, self._folder.spec.search).items()
        }
