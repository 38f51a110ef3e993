"""A task's scalar results as tables show them: flattened, and without secrets."""

from functools import cached_property

from ..debug import suppress
from ..errors import StoreError
from ..state.records import Result
from ..state.scalars import Scalars
from ..state.scalars.secrets import has_long_text, secrets_among, without_secrets
from ..store.folder import JobFolder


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

    def results_in(self, result: Result) -> Scalars:
        return self.shown(result.get("scalars", {}) | result.get("fields", {}))
