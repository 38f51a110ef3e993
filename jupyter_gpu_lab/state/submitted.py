"""What a kernel keeps from a submit, to apply the result to the same objects and see conflicts."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..garbage import collector_paused
from .analysis import variables
from .capture import Capture
from .context import MISSING, Namespace
from .diff.digests import WholeDigests
from .memory import Region
from .pickling.graph import GraphWriter, Originals
from .records import Result, is_in_module, is_variable
from .settings import transfer

Digests = dict[str, str | None]  # by key: "" if there is no such variable, None if it won't pickle


@dataclass
class Submitted:
    """It keeps the submitted objects alive until the job is pulled."""

    namespace: Namespace
    graph: GraphWriter
    values: dict[str, Any]  # by key
    watched: set[str]  # the keys that the job has, or that its code may assign
    settings: transfer.Encoded  # as they were sent
    ancestors: frozenset[str] = frozenset()  # the jobs whose results this one starts from
    # How things stood when the notebook went on. While it waits for the job, nothing can conflict.
    digests: Digests | None = None
    identities: dict[str, int] = field(default_factory=dict)
    branched: transfer.Encoded = field(default_factory=dict)  # the notebook's random generators

    @classmethod
    def of(cls, captured: Capture, ancestors: frozenset[str] = frozenset()) -> "Submitted":
        values = {key: value for key, value in captured.values.items() if is_variable(key)}
        watched = {*values, *captured.needs.assigned, *captured.needs.deleted}
        return cls(
            captured.namespace, captured.graph, values, watched, captured.settings, ancestors
        )

    @property
    def is_detached(self) -> bool:
        return self.digests is not None

    def detach(self, just_stored: bool = False) -> None:
        """The notebook is about to go on: note how things stand, to see conflicts later.

        `just_stored` says that the memory's digests are still true, and need not be taken again.
        """
        regions = self.graph.context.memory.regions if just_stored else None
        named = self.namespace | self.values
        self.identities = {name: id(value) for name, value in named.items()}
        self.digests = digests_of(self.namespace, self.watched, self.namespace, regions)
        self.branched = transfer.branch_generators()

    def untouched(self, names: set[str]) -> set[str]:
        """Those of these names, and of the watched ones, that are as they were at the submit."""
        now = self._digests_now(self.watched)
        then = self.digests or now
        return {
            key
            for key in names | self.watched
            if self.is_same_object(key) and now.get(key) == then.get(key)
        }

    def accept(self, keys: set[str]) -> None:
        """Take the present values of these as the submitted ones."""
        if self.digests is not None:
            self.digests |= self._digests_now(keys & self.watched)
            self.identities |= {key: id(variables.lookup(self.namespace, key)) for key in keys}

    def is_still_held(self) -> bool:
        """Whether the notebook has let go of none of the inputs that may take up memory."""
        return all(
            self.is_same_object(key)
            for key, value in self.values.items()
            if not (is_in_module(key) or isinstance(value, int | float | str | None))
        )

    def originals(self) -> Originals:
        return Originals(self.graph.objects, self.graph.context.memory.regions)

    def prepare_pull(self) -> None:
        """Number the objects now, in time that would be spent waiting for the job."""
        with collector_paused():
            self.originals()

    def conflicts(self, result: Result, keys: set[str]) -> list[str]:
        """Those of the keys that a pull is to change, and that the notebook has changed too."""
        if self.digests is None:
            return []
        now = self._digests_now(keys & self.digests.keys())
        return [key for key in sorted(keys) if self._is_conflict(key, result, self.digests, now)]

    def _is_conflict(self, key: str, result: Result, then: Digests, now: Digests) -> bool:
        value = variables.lookup(self.namespace, key)
        is_rebound = not self.is_same_object(key)
        if is_rebound and key in result["touched"]:
            return True  # the changes would go to an object that has lost this name
        if key not in now:  # the code did not show that it assigns this
            is_data = value is not MISSING and not isinstance(value, ModuleType)
            return is_rebound and is_data and not is_in_module(key)
        if value is MISSING and key not in self.values:
            return False  # deleted here, and the job did not start from it
        return now[key] != then[key] or (now[key] is None and is_rebound)

    def is_same_object(self, key: str) -> bool:
        """Whether the key names the object that it did when the notebook went on."""
        return id(variables.lookup(self.namespace, key)) == self.identities.get(key, id(MISSING))

    def _digests_now(self, keys: Iterable[str]) -> Digests:
        return digests_of(self.namespace, keys, self.namespace)


def digests_of(
    scope: Namespace, keys: Iterable[str], notebook: Namespace, stored: list[Region] | None = None
) -> Digests:
    """Of the values that these keys have in `scope`. `notebook` is their functions' globals."""
    digests = WholeDigests(notebook, stored)
    values = {key: variables.lookup(scope, key) for key in keys}
    with collector_paused():
        return {key: "" if value is MISSING else digests.of(value) for key, value in values.items()}


def keys_changed_by(result: Result) -> set[str]:
    keys = {*result["graph"]["keys"], *result["touched"], *result["deleted"]}
    keys |= {key for key in result["lost"] if key.isidentifier()}
    return set(filter(is_variable, keys))
