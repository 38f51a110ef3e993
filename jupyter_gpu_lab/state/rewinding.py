"""Takes a pull's changes out of the submitted objects, to put another task's in their place."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .apply import Applied, Undo
from .context import Context, Namespace
from .diff import patches
from .memory import Region
from .pickling.pickler import Pickler


@dataclass
class Rewind:
    """What pulls have changed in place, and how to undo it."""

    keys: set[str] = field(default_factory=set)  # the inputs that hold the changes
    _undo: list[Undo] = field(default_factory=list)
    _targets: list[Any] = field(default_factory=list)
    _regions: list[Region] = field(default_factory=list)

    @classmethod
    def of(cls, applied: Applied, keys: set[str], regions: list[Region]) -> "Rewind":
        """Call it before any name is bound, or it would keep their old values alive."""
        return cls(keys, list(applied.undo), list(applied.targets), regions)

    def __bool__(self) -> bool:
        return bool(self._undo)

    def add(self, later: "Rewind") -> None:
        self.keys |= later.keys
        self._undo += later._undo
        self._targets += later._targets
        self._regions += later._regions

    @property
    def is_possible(self) -> bool:
        return all(region.intact() for region in self._regions)

    def run(self, namespace: Namespace, applied: Applied) -> None:
        """`applied` is told how to bring the changes back, should the next pull fail."""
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
