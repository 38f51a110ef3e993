"""Finds what a cell changed among its inputs, and how to repeat each change in the notebook.

The kernel may have names, and holders, for an input that the job never saw. So a changed object
cannot simply be sent back: the kernel's own must be changed. To know which, we note the shallow
state of every object in the inputs' graph before the cell, and compare it after. `states` reads it,
`rows` does so for all the dicts at once, and an array's memory has a digest of its bytes.

A change is then patched, where `patches` has a way. Otherwise the object is replaced by a new one,
and whatever holds it counts as changed in its turn.
"""

import copy
import copyreg
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import is_
from typing import Any

from ...debug import suppress
from ..context import Namespace
from ..memory import Region, RegionIndex
from ..pickling.graph import Originals
from ..pickling.pickler import Pickler, fixture_numbers
from ..reducers.instances import attributes_of, reduce_instance
from . import patches
from .digests import ShallowDigests
from .fields import FieldWatch, Probe
from .patches import Patch
from .rows import DictWatch
from .states import PLAIN, Reduction, States

_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


@dataclass
class Changes:
    patched: set[int] = field(default_factory=set)  # numbers of objects
    replaced: set[int] = field(default_factory=set)  # changed, but not in a way we can repeat
    regions: set[int] = field(default_factory=set)


class Baseline(States):
    """The shallow state of each input. Start with `take`."""

    def __init__(self, originals: Originals, namespace: Namespace) -> None:
        super().__init__(originals.objects)
        self.regions = originals.regions
        self.known: dict[int, int] = {}  # each object's number, by its id
        self.changes = Changes()
        self._namespace = namespace
        self._before: dict[int, Any] = {}
        self._after: dict[int, Any] = {}
        self._dicts = DictWatch([], [])  # these have no state in the two above
        self._fields = FieldWatch(namespace)
        self._owners: dict[int, Any] = {}  # by the id of a dict that is their attributes
        self._strangers: set[int] = set()  # numbers that the kernel has no originals for
        self._gone: set[int] = set()  # the ids of the replaced objects

    @classmethod
    def take(cls, originals: Originals, namespace: Namespace) -> "Baseline":
        """Do so in the job, after loading: a round trip alone changes how objects pickle."""
        self = cls(originals, namespace)
        # Backwards, so that an object that was loaded twice keeps its first number.
        numbers = range(len(self.objects) - 1, -1, -1)
        self.known.update(zip(map(id, reversed(self.objects)), numbers, strict=True))
        self.known |= fixture_numbers(namespace)
        self._index_regions()
        objects, dicts, others = self.objects, list[int](), list[int]()
        for number in self.known.values():
            if number >= 0:
                (dicts if type(objects[number]) is dict else others).append(number)
        self._before = self._after = self._states(others)
        self._note_fields()
        self._note_dicts(dicts)
        return self

    def _note_dicts(self, numbers: list[int]) -> None:
        """One that is an instance's attributes needs a state, to tell which of them changed."""
        if owned := {self.known.get(address, -1) for address in self._owners}:
            self._before |= self._states(filter(owned.__contains__, numbers))
            numbers = [number for number in numbers if number not in owned]
        self._dicts = DictWatch(numbers, self.objects)

    def branch(self) -> "Baseline":
        """One that can compare now, and leaves this one to compare later."""
        other = copy.copy(self)
        other.objects, other.known = list(self.objects), dict(self.known)
        other.regions = list(map(copy.copy, self.regions))  # storing one replaces its digest
        other.changes, other._fields = copy.deepcopy(self.changes), self._fields.branch()
        other._kinds, other._gone = dict(self._kinds), set(self._gone)
        other._strangers = set(self._strangers)
        other._index_regions()
        return other

    def _note_fields(self) -> None:
        own_dicts = {k for k in self._kinds if self._digests.reducer_for(k) is reduce_instance}
        for number, state in self._before.items():
            value = self.objects[number]
            if type(value) in own_dicts:
                self._owners[id(attributes_of(value))] = value
            elif type(state) is Reduction and state.by_its_class:
                self._fields.note(number, value, self._digests)

    def _index_regions(self) -> None:
        self._intact = {n for n, region in enumerate(self.regions) if region and region.intact()}
        self.index = RegionIndex((n, self.regions[n]) for n in self._intact)
        self._digests = ShallowDigests(self._namespace, self.known, self.index)

    def assume_changed(self, objects: list[Any], regions: list[Region]) -> None:
        """Have these sent back even if they end as they began."""
        numbers = {self.known.get(id(each), -1) for each in objects}
        self.changes.patched |= (numbers & self._before.keys()) | (numbers & self._dicts.numbers)
        for number in numbers & self._before.keys():
            if plain := self._plain_fields(number):
                self._fields.assume_changed(number, plain[1], plain[0])
            else:
                self._fields.assume_changed(number, self.objects[number], None)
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
        self._fields.source = source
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
        changes.patched.update(self._dicts.changed())
        changes.replaced |= self._strangers
        changes.patched -= changes.replaced
        if changes.replaced:
            self._spread_replacements()
        changes.replaced -= self._strangers
        self._compare_fields()

    def _compare_fields(self) -> None:
        """A field that the state lacks goes back too, so what it holds counts as held."""
        changes, clean = self.changes, set[int]()

        def has_new_bytes(objects: Iterable[int], regions: Iterable[int]) -> bool:
            held = chain(regions, *map(self._regions_of, objects)) if changes.regions else ()
            return not changes.regions.isdisjoint(held)

        def is_touched(number: int) -> bool:
            return self.is_touched(self.objects[number], clean)

        probe = Probe(self._digests, changes.patched, has_new_bytes, is_touched)
        for number, (objects, regions) in self._fields.compare(self.objects, probe):
            if type(after := self._after.get(number)) is Reduction:
                changes.patched.add(number)
                after.objects.extend(objects)
                after.regions.extend(regions)

    def _can_patch(self, number: int) -> bool:
        value, before, after = self.objects[number], self._before[number], self._after.get(number)
        if type(before) is not Reduction or type(after) is not Reduction:
            return False
        if before.head == after.head:
            return True
        if self._reshaping_for(type(value)):
            return before.outline is not None and before.outline == after.outline
        return patches.is_transparent(type(value)) and not isinstance(value, type)

    def _spread_replacements(self) -> None:
        """Whatever holds a replaced object must be given the new one."""
        holders: dict[int, list[int]] = {}
        for number in chain(self._after, self._dicts.numbers):
            for child in self.children(number):
                holders.setdefault(child, []).append(number)
        changes, todo = self.changes, list(self.changes.replaced)
        while todo:
            number = todo.pop()
            self.known.pop(id(self.objects[number]), None)
            self._gone.add(id(self.objects[number]))
            for holder in set(holders.get(number, ())) - changes.replaced:
                value = self.objects[holder]
                if type(self._after.get(holder)) is Reduction:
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
        state = self._state_now(number)
        if type(state) is Reduction:
            yield from state.objects
            return
        for child in state:
            if (found := self.known.get(id(child), -1)) >= 0:
                yield found

    def _state_now(self, number: int) -> Any:
        if number not in self._after and number in self._dicts.numbers:
            value = self.objects[number]
            return (*value, *value.values())
        return self._after.get(number, ())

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
            if number in seen or number in clean:
                continue
            if number not in self._after and number not in self._dicts.numbers:
                continue
            has_new_bytes = not changes.regions.isdisjoint(self._regions_of(number))
            if has_new_bytes or number in changes.patched:
                return True
            seen.add(number)
            for child in self.children(number):
                if child in changes.patched:  # which spares going through the rest of a long list
                    return True
                todo.append(child)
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
                if number in self.changes.patched and type(now := self._state_now(number)) is tuple:
                    todo += met_in(list(now))
        self.changes.patched &= seen
        self.changes.regions &= regions

    def patch(self, number: int, pickler: Pickler) -> Patch:
        """The patch for one of `changes.patched`."""
        value = self.objects[number]
        if plain := self._plain_fields(number):
            target = self._owners[id(value)] if type(value) is dict else value
            payload = self._fields.plain_edits(number, type(target), *plain, self._gone)
            return patches.set_attributes, target, payload
        if type(value) in (list, dict, set, bytearray):
            return patches.refill, value, patches.contents_of(value)
        before, after = self._before[number], self._after[number]
        parts = patches.parts_of(pickler, value)
        assert parts is not None
        edits = pickler.globals_for(type(value)), self._fields.edits(number, value, pickler)
        reshaping = self._reshaping_for(type(value))
        if reshaping and before.head != after.head:
            return reshaping.follow, value, patches.Fresh(parts)
        # A constructor may fill in what __setstate__ only adds to.
        constructed = isinstance(parts[0], type) and hasattr(value, "__setstate__")
        if before.head != after.head or (constructed and patches.is_transparent(type(value))):
            return patches.rebuild, value, (*edits, patches.Fresh(parts))
        stale = [name for name in before.attributes if name not in after.attributes]
        if patches.is_transparent(type(value)) and parts[5] is None and parts[0] is _NEW:
            stale = list({*before.attributes, *after.attributes})  # as blank as a new one
        return patches.restate, value, (stale, *parts[2:], *edits)

    def not_refilled(self, numbers: list[int]) -> set[int]:
        """Those whose patches do more than refill a list, a dict or a set."""
        return {
            number
            for number in filter(self._before.__contains__, numbers)
            if type(value := self.objects[number]) not in patches.REFILLED
            or id(value) in self._owners
        }

    def _plain_fields(self, number: int) -> tuple[tuple, dict[str, Any]] | None:
        """As they were and as they are, for a plain instance or a dict that is one's attributes."""
        value = self.objects[number]
        if self._kinds[type(value)] == PLAIN:
            return self._before[number][1:], attributes_of(value)
        owner = self._owners.get(id(value)) if type(value) is dict else None
        if owner is not None and id(owner) in self.known and attributes_of(owner) is value:
            return self._before[number], value
        return None
