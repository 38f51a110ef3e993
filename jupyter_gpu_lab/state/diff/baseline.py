"""Finds what a cell changed among its inputs, and how to repeat each change in the notebook.

The kernel may have names, and holders, for an input that the job never saw. So a changed object
cannot simply be sent back: the kernel's own must be changed. To know which, we note the shallow
state of every object in the inputs' graph before the cell, and compare it after:

- for a list, a dict or a plain instance, the objects that it holds, compared by identity;
- for any other, digests of what it would be pickled as, which stop at the other known objects;
- for an array's memory, a digest of the bytes.

A change is then patched, where `patches` has a way. Otherwise the object is replaced by a new one,
and whatever holds it counts as changed in its turn.
"""

import copyreg
import datetime
import decimal
import pathlib
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from operator import is_
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

from ...debug import suppress
from ...store.blobs import digest_of
from .. import libraries
from ..context import Namespace
from ..libraries.base import Reshaping
from ..memory import Region, RegionIndex
from ..pickling.graph import Originals, is_too_deep, with_deep_stack
from ..pickling.pickler import Pickler, fixture_numbers
from ..reducers.instances import attributes_of, reduce_instance
from . import fields, patches
from .digests import ShallowDigests
from .fields import CellCode, Edits, Snapshot
from .patches import Patch

_LEAVES: tuple[type, ...] = (
    *(str, bytes, int, float, complex, range, type(None), CodeType, ModuleType, re.Pattern),
    *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, pathlib.PurePath),
    *(Region, weakref.ProxyType, weakref.CallableProxyType),
)
_NEW = copyreg.__newobj__  # type: ignore[attr-defined]
_MOST_HIDDEN = 64 * 2**20  # bytes, of a field that __getstate__ leaves out and a job changed
_LEAF, _SEQUENCE, _DICT, _BYTES, _PLAIN, _OPAQUE = range(6)


class _Reduction(NamedTuple):
    """The state of an object that is known only through the pickle protocol."""

    head: str  # a digest of what makes it
    body: str  # and of what is then put in it
    attributes: tuple  # their names
    objects: list[int]  # the inputs that it holds
    regions: list[int]
    outline: object = None  # an array's: see `Reshaping`

    def differs_from(self, other: object) -> bool:
        return not isinstance(other, _Reduction) or (self.head, self.body) != (
            other.head,
            other.body,
        )


@dataclass
class Changes:
    patched: set[int] = field(default_factory=set)  # numbers of objects
    replaced: set[int] = field(default_factory=set)  # changed, but not in a way we can repeat
    regions: set[int] = field(default_factory=set)


class Baseline:
    """The shallow state of each input. Start with `take`."""

    def __init__(self, originals: Originals, namespace: Namespace) -> None:
        self.objects, self.regions = originals.objects, originals.regions
        self.known: dict[int, int] = {}  # each object's number, by its id
        self.changes = Changes()
        self._namespace = namespace
        self._kinds: dict[type, int] = {dict: _DICT, bytearray: _BYTES}
        self._kinds |= dict.fromkeys((list, set, tuple, frozenset), _SEQUENCE)
        self._reshaping_for: Callable[[type], Reshaping | None] = cache(libraries.reshaping_for)
        self._before: dict[int, Any] = {}
        self._after: dict[int, Any] = {}
        self._snapshots: dict[int, Snapshot] = {}  # of objects that their own code unpickles
        self._owners: dict[int, Any] = {}  # by the id of a dict that is their attributes
        self._strangers: set[int] = set()  # numbers that the kernel has no originals for
        self._gone: set[int] = set()  # the ids of the replaced objects
        self._assumed: dict[int, list[str]] = {}  # plain objects' fields that count as changed
        self._unpickled_by_class: set[int] = set()  # and not by a setter of ours
        self._cell = CellCode("", namespace)

    @classmethod
    def take(cls, originals: Originals, namespace: Namespace) -> "Baseline":
        """Do so in the job, after loading: a round trip alone changes how objects pickle."""
        self = cls(originals, namespace)
        # Backwards, so that an object that was loaded twice keeps its first number.
        numbers = range(len(self.objects) - 1, -1, -1)
        self.known.update(zip(map(id, reversed(self.objects)), numbers, strict=True))
        self.known |= fixture_numbers(namespace)
        self._index_regions()
        self._before = self._after = self._states(n for n in self.known.values() if n >= 0)
        self._note_fields()
        return self

    def _note_fields(self) -> None:
        @cache
        def runs_own_code(kind: type) -> bool:
            is_reduced = any(each.reducer_for(kind) for each in libraries.behind(kind))
            return not is_reduced and bool(kind.__dictoffset__ or hasattr(kind, "__slots__"))

        for number in self._unpickled_by_class:
            if runs_own_code(type(value := self.objects[number])):
                self._snapshots[number] = Snapshot.take(value, self._digests)

    def _index_regions(self) -> None:
        self._intact = {n for n, region in enumerate(self.regions) if region and region.intact()}
        self.index = RegionIndex((n, self.regions[n]) for n in self._intact)
        self._digests = ShallowDigests(self._namespace, self.known, self.index)

    def _kind(self, kind: type) -> int:
        if kind not in self._kinds:
            if _never_changes(kind):
                self._kinds[kind] = _LEAF
            else:
                self._kinds[kind] = _PLAIN if self._digests.is_plain(kind) else _OPAQUE
        return self._kinds[kind]

    def _states(self, numbers: Iterable[int]) -> dict[int, Any]:
        states: dict[int, Any] = {}
        objects, kinds = self.objects, self._kinds
        for number in numbers:
            value = objects[number]
            kind = kinds[type(value)] if type(value) in kinds else self._kind(type(value))
            if kind == _SEQUENCE:
                states[number] = tuple(value)
            elif kind == _DICT:
                states[number] = (*value, *value.values())
            elif kind == _PLAIN:
                scope = attributes_of(value)
                states[number] = (type(value), *scope, *scope.values())
            elif kind == _BYTES:
                states[number] = _Reduction("", digest_of([value]), (), [], [])
            elif kind == _OPAQUE and (state := self._reduction(value)):
                states[number] = state
        return states

    def _reduction(self, value: Any) -> _Reduction | None:
        digests = self._digests
        if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None):
            return None
        try:
            if (parts := patches.parts_of(digests, value)) is None:
                return None
            head, body = digests.of(parts[:2]), digests.of(parts[2:])
        except Exception as error:
            digests.take_met()
            if is_too_deep(error):
                return with_deep_stack(lambda: self._reduction(value))
            return _Reduction("unpicklable", "", (), [], [])  # which writing the result will report
        if parts[5] is None:
            self._unpickled_by_class.add(self.known.get(id(value), -1))
        elif digests.reducer_for(type(value)) is reduce_instance and type(parts[2][0]) is dict:
            self._owners[id(parts[2][0])] = value
        reshaping = self._reshaping_for(type(value))
        outline = reshaping.outline(value) if reshaping else None
        return _Reduction(head, body, tuple(attributes_of(value)), *digests.take_met(), outline)

    def assume_changed(self, objects: list[Any], regions: list[Region]) -> None:
        """Have these sent back even if they end as they began."""
        numbers = {self.known.get(id(each), -1) for each in objects}
        self.changes.patched |= numbers & self._before.keys()
        for number in numbers & self._before.keys():
            value = self.objects[number]
            if snapshot := self._snapshots.get(number):
                snapshot.changed.update(fields.rebound(snapshot.values, fields.fields_of(value)))
            elif self._has_plain_fields(number):
                self._assumed[number] = fields.rebound(*self._plain_fields(number))
        places = (self.index.find(each.device, each.start, each.size) for each in regions)
        self.changes.regions |= {place[0] for place in places if place}

    def assume_replaced(self, objects: list[Any]) -> None:
        """These are not inputs, and go back as new objects. Inputs that hold them must follow."""
        for value in objects:
            self.known[id(value)] = len(self.objects)
            self._strangers.add(len(self.objects))
            self.objects.append(value)

    def compare(self, source: str = "") -> None:
        """Fill `changes`, and take the replaced objects out of `known`. `source` is the cell's."""
        self._cell = CellCode(source, self._namespace)
        self.known |= fixture_numbers(self._namespace)
        self._index_regions()
        changes = self.changes
        changes.regions = {
            n
            for n in self._intact
            if n in changes.regions or self.regions[n].current_digest() != self.regions[n].digest
        }
        self._after = self._states(self._before)
        for number, before in self._before.items():
            after = self._after.get(number, ())
            if type(before) is tuple and type(after) is tuple:
                if len(before) != len(after) or not all(map(is_, before, after)):
                    changes.patched.add(number)
            elif type(before) is tuple or before.differs_from(after):
                found = changes.patched if self._can_patch(number) else changes.replaced
                found.add(number)
        changes.replaced |= self._strangers
        changes.patched -= changes.replaced
        if changes.replaced:
            self._spread_replacements()
        changes.replaced -= self._strangers
        self._compare_fields()
        for value in (self.objects[number] for number in changes.patched):
            if self._kinds[type(value)] == _PLAIN and id(attributes_of(value)) in self.known:
                self._owners[id(attributes_of(value))] = value

    def _compare_fields(self) -> None:
        """Of the patched objects, and of the user's own, where a change may be in no state."""
        changes, clean = self.changes, set[int]()
        hides_fields = cache(_hides_fields)
        for number, snapshot in self._snapshots.items():
            value, after = self.objects[number], self._after.get(number)
            is_watched = hides_fields(type(value))
            if type(after) is not _Reduction or number in changes.replaced:
                continue
            if number in changes.patched or is_watched:
                has_changed = partial(self._has_changed, number, clean)
                objects, regions = snapshot.compare(value, self._digests, has_changed)
                if is_watched and snapshot.hidden:
                    changes.patched.add(number)
                    after.objects.extend(objects)
                    after.regions.extend(regions)
                else:
                    snapshot.hidden = []

    def _has_changed(
        self, holder: int, clean: set[int], objects: list[int], regions: list[int], deep: bool
    ) -> bool:
        changes, others = self.changes, [n for n in objects if n >= 0 and n != holder]
        regions = [*regions, *(region for n in others for region in self._regions_of(n))]
        if not (changes.regions.isdisjoint(regions) and changes.patched.isdisjoint(others)):
            return True
        return deep and any(self.is_touched(self.objects[n], clean) for n in others)

    def _can_patch(self, number: int) -> bool:
        value, before, after = self.objects[number], self._before[number], self._after.get(number)
        if type(before) is not _Reduction or type(after) is not _Reduction:
            return False
        if before.head == after.head:
            return True
        if self._reshaping_for(type(value)):
            return before.outline is not None and before.outline == after.outline
        return patches.is_transparent(type(value)) and not isinstance(value, type)

    def _spread_replacements(self) -> None:
        """Whatever holds a replaced object must be given the new one."""
        holders: dict[int, list[int]] = {}
        for number in self._after:
            for child in self.children(number):
                holders.setdefault(child, []).append(number)
        changes, todo = self.changes, list(self.changes.replaced)
        while todo:
            number = todo.pop()
            self.known.pop(id(self.objects[number]), None)
            self._gone.add(id(self.objects[number]))
            for holder in set(holders.get(number, ())) - changes.replaced:
                value = self.objects[holder]
                if type(self._after[holder]) is _Reduction:
                    self._after[holder] = self._reduction(value)
                    possible = self._can_patch(holder)
                else:
                    possible = type(value) not in (tuple, frozenset)
                if possible:
                    changes.patched.add(holder)
                else:
                    changes.patched.discard(holder)
                    changes.replaced.add(holder)
                    todo.append(holder)

    def children(self, number: int) -> Iterator[int]:
        """The inputs that an input holds now, directly or through objects made since."""
        state = self._after.get(number, ())
        if type(state) is _Reduction:
            yield from state.objects
            return
        for child in state:
            if (found := self.known.get(id(child), -1)) >= 0:
                yield found

    def _regions_of(self, number: int) -> list[int]:
        return getattr(self._after.get(number), "regions", [])

    def is_touched(self, value: Any, clean: set[int]) -> bool:
        """Whether an input holds a change. `clean` remembers what does not, between calls."""
        changes = self.changes
        if not (changes.patched or changes.regions):
            return False
        todo, seen = [self.known.get(id(value), -1)], set()
        while todo:
            number = todo.pop()
            if number not in self._after or number in seen or number in clean:
                continue
            has_new_bytes = not changes.regions.isdisjoint(self._regions_of(number))
            if has_new_bytes or number in changes.patched:
                return True
            seen.add(number)
            todo += self.children(number)
        clean |= seen
        return False

    def holds(self, value: Any, wanted: int) -> bool:
        """Whether the input with this number can be reached from the value."""
        todo, seen = [self.known.get(id(value), -1)], set()
        while todo and wanted not in seen:
            if (number := todo.pop()) not in seen:
                seen.add(number)
                todo += self.children(number)
        return wanted in seen

    def restrict_to(self, values: Iterable[Any]) -> None:
        """Forget the changes that these values do not hold."""
        seen: set[int] = set()
        regions: set[int] = set()

        def met_in(value: Any) -> list[int]:
            with suppress(Exception):  # writing the result will report it
                self._digests.of(value)
            objects, met_regions = self._digests.take_met()
            regions.update(met_regions)
            return objects

        todo = [number for value in values for number in met_in(value)]
        while todo:
            if (number := todo.pop()) not in seen:
                seen.add(number)
                regions.update(self._regions_of(number))
                todo += self.children(number)
                if number in self.changes.patched and type(self._after[number]) is tuple:
                    todo += met_in(list(self._after[number]))
        self.changes.patched &= seen
        self.changes.regions &= regions

    def patch(self, number: int, pickler: Pickler) -> Patch:
        """The patch for one of `changes.patched`."""
        value, before, after = self.objects[number], self._before[number], self._after[number]
        if self._has_plain_fields(number):
            return self._attribute_patch(number)
        if type(value) in (list, dict, set, bytearray):
            return patches.refill, value, patches.contents_of(value)
        parts = patches.parts_of(pickler, value)
        assert parts is not None
        reshaping = self._reshaping_for(type(value))
        if reshaping and before.head != after.head:
            return reshaping.follow, value, patches.Fresh(parts)
        # A constructor may fill in what __setstate__ only adds to.
        constructed = isinstance(parts[0], type) and hasattr(value, "__setstate__")
        if before.head != after.head or (constructed and patches.is_transparent(type(value))):
            return patches.rebuild, value, (*self._edits(number, pickler), patches.Fresh(parts))
        stale = [name for name in before.attributes if name not in after.attributes]
        if patches.is_transparent(type(value)) and parts[5] is None and parts[0] is _NEW:
            stale = list({*before.attributes, *after.attributes})  # as blank as a new one
        return patches.restate, value, (stale, *parts[2:], *self._edits(number, pickler))

    def _has_plain_fields(self, number: int) -> bool:
        value = self.objects[number]
        if (owner := self._owners.get(id(value))) is not None:
            return id(owner) in self.known and attributes_of(owner) is value
        return self._kinds[type(value)] == _PLAIN

    def _plain_fields(self, number: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """As they were, and as they are."""
        value, before = self.objects[number], self._before[number]
        if type(value) is not dict:
            value, before = attributes_of(value), before[1:]
        half = len(before) // 2
        return dict(zip(before[:half], before[half:], strict=True)), value

    def _attribute_patch(self, number: int) -> Patch:
        value = self.objects[number]
        target = self._owners.get(id(value), value)
        before, now = self._plain_fields(number)
        names = fields.rebound(before, now)
        names += self._assumed.get(number, ())
        names += self._cell.assigned.intersection(now)
        if self._gone:
            names += [name for name, each in now.items() if id(each) in self._gone]
        changed = {name: now[name] for name in names if name in now}
        kept = [name for name in before if name in now]
        if kept != list(now)[: len(kept)]:  # only setting them all can change their order
            return patches.set_attributes, target, (type(target), dict(now))
        return patches.set_attributes, target, (type(target), changed, names)

    def _edits(self, number: int, pickler: Pickler) -> tuple[list[Any], Edits | None]:
        """The globals that the object's code reads, and which of its fields are to change."""
        value = self.objects[number]
        needed = pickler.globals_for(type(value))
        if (snapshot := self._snapshots.get(number)) is None:
            return needed, None
        now, hidden = fields.fields_of(value), {}
        for name in snapshot.hidden:
            size = pickler.size_of(now[name])
            if size is not None and size <= _MOST_HIDDEN:
                hidden[name] = now[name]
        changed = {*snapshot.changed, *snapshot.doubtful(), *self._cell.assigned.intersection(now)}
        return needed, (sorted(changed, key=str), hidden, self._cell.words, self._namespace)


def _hides_fields(kind: type) -> bool:
    """Whether the user's own code says what its state is."""
    return any(
        name in vars(base)
        for base in kind.__mro__
        if fields.is_users_class(base)
        for name in ("__getstate__", "__reduce__", "__reduce_ex__")
    )


def _never_changes(kind: type) -> bool:
    if fields.is_users_class(kind) or hasattr(kind, "_member_map_"):
        return False  # the user's subclass of a number or of text, or an enum, may have attributes
    if issubclass(kind, _LEAVES):
        return True
    return any(each.is_supported and each.is_immutable(kind) for each in libraries.behind(kind))
