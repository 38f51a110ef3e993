"""Takes a pull's changes out of the submitted objects, to put another task's in their place."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .analysis import variables
from .apply import Applied, Undo
from .context import MISSING, Context, Namespace
from .diff import patches
from .memory import Region
from .pickling.pickler import Pickler


@dataclass
class Rewind:
    """What pulls have changed in place, and how to undo it."""

    keys: set[str] = field(default_factory=set)  # the inputs that hold the changes
    bindings: dict[str, Any] = field(default_factory=dict)  # what the names that it bound were
    _undo: list[Undo] = field(default_factory=list)
    _targets: list[Any] = field(default_factory=list)
    _regions: list[Region] = field(default_factory=list)

    @classmethod
    def of(cls, applied: Applied, keys: set[str], regions: list[Region]) -> "Rewind":
        """Call it before any name is bound, or it would keep their old values alive."""
        return cls(keys, {}, list(applied.undo), list(applied.targets), regions)

    def note_bindings(
        self, keys: set[str], namespace: Namespace, sent: Namespace, earlier: "Rewind"
    ) -> None:
        """Before these are bound. A large value that was not an input is let go, as ever."""
        for key in keys:
            old = earlier.bindings.get(key, variables.lookup(namespace, key))
            if old is MISSING or key in sent or isinstance(old, int | float | str | None):
                self.bindings[key] = sent.get(key, old)

    def __bool__(self) -> bool:
        return bool(self._undo or self.bindings)

    @property
    def is_in_place(self) -> bool:
        """Whether any object was changed, and not only names."""
        return bool(self._undo)

    def add(self, later: "Rewind") -> None:
        self.keys |= later.keys
        self.bindings = later.bindings | self.bindings
        self._undo += later._undo
        self._targets += later._targets
        self._regions += later._regions

    @property
    def is_possible(self) -> bool:
        return all(region.intact() for region in self._regions)

    def run(self, namespace: Namespace, applied: Applied) -> None:
        """`applied` is told how to bring the changes back, should the next pull fail."""
        if not self._undo:
            return
        pickler = Pickler(patches.Discard(), Context(namespace))
        for region in self._regions:
            applied.undo.append(Undo("an array", partial(_refill, region, bytes(region.read()))))
        for target in self._targets:
            redo = patches.undo_for(pickler, target)
            applied.undo.append(Undo(f"a {type(target).__name__}", redo))
        for undo in reversed(self._undo):
            undo.run()


def _refill(region: Region, data: bytes) -> None:
    region.fill(lambda view: view.__setitem__(slice(None), data))
