"""Finds which variables a cell assigned, deleted, or changed in place."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from ...garbage import collector_paused
from .. import libraries
from ..analysis import variables
from ..analysis.user_modules import is_own
from ..context import MISSING, Namespace
from ..pickling.graph import Originals
from ..records import ERROR, Inputs, is_in_module
from .baseline import Baseline
from .digests import WholeDigests


@dataclass
class VariableChanges:
    values: dict[str, Any]  # to be sent back, by key
    deleted: set[str]
    touched: set[str]  # these name the object that they did, and it holds a change
    lost: dict[str, str] = field(default_factory=dict)  # what cannot be sent back, and why


@dataclass
class Tracker:
    """How the variables and their objects stood just after the inputs were loaded."""

    namespace: Namespace
    inputs: Inputs
    baseline: Baseline
    before: dict[str, Any]  # by key
    staying: frozenset[str]  # modules that the kernel must not be made to import
    inherited: set[str] = field(default_factory=set)  # names that a parent job assigned
    # What was sent back. It is the notebook's now, so its `__del__` must not run here at exit.
    returned: dict[str, Any] = field(default_factory=dict)
    _as_imported: dict[str, tuple[Any, str | None]] = field(default_factory=dict)

    @classmethod
    def start(
        cls, namespace: Namespace, inputs: Inputs, loaded: dict[str, Any], originals: Originals
    ) -> "Tracker":
        with collector_paused():
            baseline = Baseline.take(originals, namespace)
        keys = {*variables.user_names(namespace), *filter(is_in_module, loaded)}
        before = {key: variables.lookup(namespace, key) for key in keys}
        # If the kernel used one of these, loading its inputs would have imported it by now.
        staying = frozenset(libraries.MODULES_WITH_EFFECTS - sys.modules.keys())
        return cls(namespace, inputs, baseline, before, staying)

    def branch(self) -> "Tracker":
        """One to collect with while the cell is running, which leaves this one as it is."""
        return replace(self, baseline=self.baseline.branch(), inherited=set(self.inherited))

    def had(self, key: str, value: Any) -> bool:
        """Whether the key named this very object at the start."""
        return value is self.before.get(key, MISSING)

    def watch_import(self, module: ModuleType) -> None:
        """Note the variables of one of the user's modules that the job is the first to import."""
        digests = WholeDigests(self.namespace)
        for key in variables.module_keys(module):
            value = variables.lookup(self.namespace, key)
            self._as_imported[key] = value, digests.of(value)

    def changed_variables(self, assigned: set[str], completed: bool) -> VariableChanges:
        """Call it after `baseline.compare`. `assigned` are keys that the cell set on libraries."""
        namespace, baseline = self.namespace, self.baseline
        keys = {*variables.user_names(namespace), *self.before, *assigned}
        keys |= self._changed_after_import()
        now = {key: variables.lookup(namespace, key) for key in sorted(keys)}

        # `x = 0` over `x = 0` leaves no trace, yet must win over a later `x = 1` in the notebook.
        certain = self.inherited.union(self.inputs["certain"] if completed else ())
        replaced = {id(baseline.objects[number]) for number in baseline.changes.replaced}
        values = {}
        for key, value in now.items():
            is_new = not self.had(key, value) or key in certain or id(value) in replaced
            if is_new and value is not MISSING:
                values[key] = value

        deleted = {key for key in self.before if now[key] is MISSING}
        if completed:
            deleted |= {name for name in self.inputs["deleted"] if name not in namespace}
        return VariableChanges(values, deleted, self._touched(set(self.before)))

    def restrict(
        self, changed: VariableChanges, only: Sequence[str], extras: dict[str, Any]
    ) -> None:
        """Keep the names of `-o`, and the changes that they or the extras hold."""
        for name in only:
            if name in self.namespace:
                changed.values[name] = self.namespace[name]
            elif ERROR not in extras and name not in changed.deleted:
                changed.lost[name] = "the cell never assigned it"
        changed.values = {name: value for name, value in changed.values.items() if name in only}
        changed.deleted &= set(only)
        self.baseline.restrict_to([*changed.values.values(), *extras.values()])
        changed.touched = self._touched(changed.touched)

    def imported_keys(self) -> list[str]:
        """The variables of the user's modules that the job was the first to import."""
        return list(self._as_imported)

    def changes_held_by(self, value: Any) -> tuple[list[int], list[int]]:
        """The numbers of the patched objects, and of the changed regions, that a value holds."""
        changes = self.baseline.changes
        patched, regions = set(changes.patched), set(changes.regions)
        self.baseline.restrict_to([value])
        held = sorted(changes.patched), sorted(changes.regions)
        changes.patched, changes.regions = patched, regions
        return held

    def _touched(self, keys: set[str]) -> set[str]:
        clean: set[int] = set()
        return {key for key in keys if self.baseline.is_touched(self.before[key], clean)}

    def _changed_after_import(self) -> set[str]:
        """The notebook will import these modules itself, and needs only what differs from that."""
        digests, changed = WholeDigests(self.namespace), set()
        keys = filter(is_in_module, (*self.before, *self._as_imported))
        for name in {key.partition(":")[0] for key in keys}:
            module = sys.modules.get(name)
            if module is None or not is_own(module):
                continue
            for key in set(variables.module_keys(module)) - self.before.keys():
                value = variables.lookup(self.namespace, key)
                if key in self.inputs["not_sent"] or isinstance(value, ModuleType):
                    continue
                old, digest = self._as_imported.get(key, (MISSING, None))
                if value is not old or digests.of(value) != digest:
                    changed.add(key)
        return changed
