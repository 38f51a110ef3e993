"""Gathers a rank's parts while its cell is running, and then undoes all that this changed.

The libraries' `after_cell` functions turn a rank's objects into those of a single process, in
place. They change only objects that they have asked for with `find`, and those objects' tables.
So we note how those stand, and see right afterwards what differs. Only that is put back, since the
cell's other threads run on, and what they do meanwhile must stay.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from operator import is_
from typing import Any

from ...store.blobs import Blobs
from ..diff.tracker import Tracker
from ..libraries.ranks import STAND_INS
from ..reducers.instances import attributes_of
from .gathering import Gathering
from .joining import Shard

_DEEPEST_TABLE = 3  # an optimizer's attributes hold its groups, which hold lists of parameters


class MidwayGathering(Gathering):
    """The objects are as they were again once `undo` closes. `notes` are from before the cell."""

    def __init__(
        self, tracker: Tracker, rank: int, ranks: int, notes: dict[str, Any], undo: ExitStack
    ) -> None:
        super().__init__(tracker, rank, ranks)
        self.notes, self._undo = dict(notes), undo
        self._tables: dict[int, tuple[Any, list[Any]]] = {}  # by id, each with what it held
        self._kinds: dict[int, tuple[Any, type]] = {}

    def find(self, kind: Any) -> list[Any]:
        found = super().find(kind)
        for value in found:
            self.will_change(value)
        return found

    def will_change(self, value: Any) -> None:
        if id(value) not in self._kinds:
            self._kinds[id(value)] = value, type(value)
            self._note_table(value, 0)  # it may be a dict itself
            self._note_table(attributes_of(value), _DEEPEST_TABLE)

    def assign(self, value: Any, name: str, new: Any) -> None:
        self._undo.callback(setattr, value, name, getattr(value, name))
        super().assign(value, name, new)

    def _note_table(self, table: Any, depth: int) -> None:
        if issubclass(type(table), dict | list) and id(table) not in self._tables:
            contents = _contents(table)
            self._tables[id(table)] = table, contents
            for each in contents if depth else ():
                self._note_table(each, depth - 1)

    def after_cell(self, extras: dict[str, Any], only: Iterable[str] | None, blobs: Blobs) -> None:
        self._undo.callback(STAND_INS.clear)
        try:
            super().after_cell(extras, only, blobs)
        finally:
            self._plan_undo()

    def _record_ways(self, roots: dict[str, Any], only: set[str] | None) -> dict[int, Shard]:
        self._plan_undo()  # the changes are made, and storing the parts may take long
        return super()._record_ways(roots, only)

    def _plan_undo(self) -> None:
        for table, before in self._tables.values():
            now = _contents(table)
            if len(now) != len(before) or not all(map(is_, now, before)):
                self._undo.callback(_refill, table, before)
        for value, kind in self._kinds.values():
            if type(value) is not kind:
                self._undo.callback(object.__setattr__, value, "__class__", kind)
        self._tables, self._kinds = {}, {}


def _contents(table: Any) -> list[Any]:
    """A dict's keys and values, by turns."""
    if isinstance(table, list):
        return list(table)
    return [each for pair in list(table.items()) for each in pair]


def _refill(table: Any, contents: list[Any]) -> None:
    if isinstance(table, list):
        table[:] = contents
    else:
        table.clear()
        table.update(zip(contents[::2], contents[1::2], strict=True))
