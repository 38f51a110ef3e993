"""Set-up as it is stored, under SETUP, first in a graph of inputs or of results."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...debug import suppress
from ..context import Reduced
from . import arrival, entries, importing
from .effects import Call, Cause, Target
from .entries import Entry


class Packed(NamedTuple):
    """An entry with nothing of the user's in it, which stays pickled until its library is loaded.

    Most are the library's own, which the other side has too, and which are never unpickled.
    """

    slot: str
    digest: str
    data: bytes
    is_named: bool  # by the code


@dataclass
class Table:
    target: Target
    cause: Cause
    packed: list[Packed] = field(default_factory=list)
    live: list[Entry] = field(default_factory=list)  # these may share objects with the variables
    removed: list[str] = field(default_factory=list)  # slots
    kept: list[str] | None = None  # if given, every other slot is removed
    spare_calls: list[Call] = field(default_factory=list)  # for a table that is made on first use
    is_whole: bool = False  # from a job that has no earlier state of it to compare with

    @property
    def is_empty(self) -> bool:
        return not (self.packed or self.live or self.removed) and self.kept is None


@dataclass
class Shipment:
    imports: list[str] = field(default_factory=list)  # modules that set others up as they load
    tables: list[Table] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    held_back: dict[str, list[str]] = field(default_factory=dict)  # labels, by unused package
    notes: list[str] = field(default_factory=list)  # of what a job could not send back

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def prepare_imports(self) -> list[arrival.Undo]:
        """Put its finders and stub modules in place, since whatever loads next may need them."""
        return [call.run() for call in self.calls if call.package == importing.PACKAGE]

    def __reduce__(self) -> Reduced:
        return _arrived, tuple(vars(self).values())


def _arrived(imports: list, tables: list, calls: list, held_back: dict, notes: list) -> Shipment:
    shipment = Shipment(imports, tables, calls, held_back, notes)
    if (undos := arrival.undos.get()) is not None:
        undos += shipment.prepare_imports()
        for entry in (entry for table in tables for entry in table.live):
            with suppress(Exception):  # it is reported when the shipment is accepted
                undos.append(entries.put(entry))
    return shipment
