"""Pickles a result, leaving out as little as it can of what will not pickle."""

from collections.abc import Callable
from typing import Any

from ..analysis import variables
from ..context import Context, same
from ..memory import MemoryWriter
from ..pickling.graph import GraphWriter, is_too_deep, with_deep_stack
from ..pickling.pickler import Pickler, why_unpicklable
from ..records import LAST, PATCHES, is_variable
from . import patches
from .patches import Patch
from .tracker import Tracker, VariableChanges

_FEWEST_TO_PACK = 100  # patches


class ResultWriter:
    """What it leaves out is taken from `changed.values`, and named in `changed.lost`."""

    def __init__(
        self,
        tracker: Tracker,
        changed: VariableChanges,
        is_function: bool,
        gradients: bool = True,  # carry what backward() needs
        wrap_patches: Callable[[Any], Any] = same,
    ) -> None:
        self._gradients, self._wrap_patches = gradients, wrap_patches
        self._tracker, self._baseline = tracker, tracker.baseline
        self._changed, self._is_function = changed, is_function
        self._dropped: set[int] = set()  # the numbers of objects whose patches cannot go
        self._trimmed: dict[int, Patch] = {}  # and the parts that can, of others

    def leave_out_gradients(self) -> None:
        """Finding them takes backward passes, which run the hooks of a cell that is to go on."""
        self._gradients = False

    def write(self) -> GraphWriter:
        """A failure spoils a pickler, so each one starts the graph again with less in it."""
        while True:
            graph, key = GraphWriter(self._context()), PATCHES
            try:
                for key, value in self._changed.values.items():
                    graph.add(key, value)
                key = PATCHES
                found = self._patches(Pickler(patches.Discard(), graph.context))
                graph.add(key, self._wrap_patches(found))
                return graph
            except Exception as error:
                if is_too_deep(error):
                    return with_deep_stack(self.write)
                if key != PATCHES:
                    self._drop_value(key, error)
                elif not self._drop_failing_patches():
                    raise

    def _context(self) -> Context:
        return Context(
            self._tracker.namespace,
            MemoryWriter(self._baseline.index),
            self._baseline.known,
            returning=True,
            gradients=self._gradients,
            staying=self._tracker.staying,
        )

    def _patches(self, pickler: Pickler) -> Any:
        """What loads as the list of them."""
        # Later numbers were met deeper in the graph: parts are patched before what holds them.
        numbers = sorted(self._baseline.changes.patched - self._dropped, reverse=True)
        if len(numbers) < _FEWEST_TO_PACK:
            return [self._patch(number, pickler) for number in numbers]
        from .packed import PackedPatches

        special = self._baseline.not_refilled(numbers) | self._trimmed.keys()
        others = {n: self._patch(n, pickler) for n in sorted(special, reverse=True)}
        return PackedPatches(numbers, self._baseline.objects, others)

    def _patch(self, number: int, pickler: Pickler) -> Patch:
        return self._trimmed.get(number) or self._baseline.patch(number, pickler)

    def _drop_value(self, key: str, error: Exception) -> None:
        """A cell's last expression and its exception have been shown, so they go with no word."""
        del self._changed.values[key]
        if is_variable(key) or (key == LAST and self._is_function):
            self._changed.lost[key] = why_unpicklable(error)

    def _drop_failing_patches(self) -> bool:
        """Try each patch alone. False if none fails."""
        pickler, has_dropped = Pickler(patches.Discard(), self._context()), False
        for number in self._baseline.changes.patched - self._dropped - self._trimmed.keys():
            try:
                patch = self._baseline.patch(number, pickler)
            except Exception as error:
                self._drop_patch(number, None, why_unpicklable(error))
                has_dropped = True
                continue
            if fault := self._fault(patch):
                self._drop_patch(number, patch, fault)
                has_dropped = True
        return has_dropped

    def _drop_patch(self, number: int, patch: Patch | None, fault: str) -> None:
        label = self._label(number)
        trimmed, parts = self._trim(patch) if patch else (None, [])
        if trimmed and not self._fault(trimmed):
            self._trimmed[number] = trimmed
            self._changed.lost |= {f"{label}{part}": fault for part in parts}
        else:
            self._dropped.add(number)
            self._changed.lost[f"the changes to {label}"] = fault

    def _trim(self, patch: Patch) -> tuple[Patch | None, list[str]]:
        """The patch without the entries or attributes that cannot travel, and their names."""
        function, target, payload = patch
        if function is patches.refill and type(target) is dict:
            bad = [key for key, value in payload if self._fault(value)]
            kept = [(key, value) for key, value in payload if key not in bad]
            return (function, target, kept), [f"[{key!r}]" for key in bad]
        if function in (patches.set_attributes, patches.restate):
            first, state, *rest = payload
            if type(state) is dict:
                bad = [name for name, value in state.items() if self._fault(value)]
                state = {name: value for name, value in state.items() if name not in bad}
                return (function, target, (first, state, *rest)), [f".{name}" for name in bad]
        return None, []

    def _fault(self, value: Any) -> str | None:
        """Why it cannot be pickled, if it cannot."""
        context = self._context()
        context.gradients = False
        try:
            Pickler(patches.Discard(), context).dump(value)
        except Exception as error:
            return why_unpicklable(error)
        return None

    def _label(self, number: int) -> str:
        """An input's name, or else its type and the variables that hold it."""
        value, before = self._baseline.objects[number], self._tracker.before
        for key, each in before.items():
            if each is value:
                return variables.display_name(key)
        touched = sorted(self._changed.touched)
        holders = [key for key in touched if self._baseline.holds(before[key], number)]
        return f"a {type(value).__name__} in {', '.join(holders) or 'the inputs'}"
