"""The objects of which the notebook and the workers each have a copy, as they last agreed."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from ...garbage import collector_paused
from ..context import Namespace
from ..diff import patches
from ..diff.baseline import Baseline
from ..diff.states import LEAF
from ..memory import Region
from ..pickling.graph import Originals
from ..pickling.pickler import Pickler, fixture_numbers
from ..ranks.walking import reachable
from ..reducers.instances import attributes_of

Runs = list[list[int]]  # numbers as JSON: the start and the stop of each run

# Looking for garbage walks all the variables, so it waits until this much may have become garbage.
_LOOSE_BYTES, _LOOSE_OBJECTS = 4 * 2**20, 200
_BYTES_WORTH_A_STEP = 256  # of such a walk


@dataclass
class Numbers:
    """Some of a table's objects and regions."""

    objects: set[int] = field(default_factory=set)
    regions: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.objects or self.regions)

    def add(self, other: "Numbers") -> None:
        self.objects |= other.objects
        self.regions |= other.regions

    def __or__(self, other: "Numbers") -> "Numbers":
        return Numbers(self.objects | other.objects, self.regions | other.regions)

    def __and__(self, other: "Numbers") -> "Numbers":
        return Numbers(self.objects & other.objects, self.regions & other.regions)

    def __sub__(self, other: "Numbers") -> "Numbers":
        return Numbers(self.objects - other.objects, self.regions - other.regions)

    def meets(self, other: "Numbers") -> bool:
        return not (
            self.objects.isdisjoint(other.objects) and self.regions.isdisjoint(other.regions)
        )

    def to_json(self) -> list[Runs]:
        return [_runs(self.objects), _runs(self.regions)]

    @classmethod
    def from_json(cls, *stored: list[Runs]) -> "Numbers":
        """The union of them all."""
        self = cls()
        for each in stored:
            for numbers, runs in zip((self.objects, self.regions), each, strict=True):
                for start, stop in runs:
                    numbers.update(range(start, stop))
        return self


def _runs(numbers: Iterable[int]) -> Runs:
    runs = []
    for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        runs.append([run[0], run[-1] + 1])
    return runs


def _overlap(one: Region, other: Region) -> bool:
    is_apart = one.start + one.size <= other.start or other.start + other.size <= one.start
    return one.device == other.device and not is_apart


class Table(Baseline):
    """A baseline that grows, shrinks and is noted again. Only a `view` of it is ever compared.

    A number is never used twice. One that this side has no object for holds None.
    """

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(Originals(), namespace)
        self._compared: Collection[int] | None = None  # a view's regions. None is all
        self._whole: Collection[int] = ()  # a view's objects whose patches leave out no field
        self._under: dict[int, Numbers] = {}  # what `under` has found, by an object's number
        self._loose_bytes = self._loose_objects = self._walked = 0
        self._index_regions()

    @property
    def ends(self) -> list[int]:
        """The next numbers, for an object and for a region."""
        return [len(self.objects), len(self.regions)]

    def extend_to(self, ends: list[int]) -> None:
        for items, end in zip((self.objects, self.regions), ends, strict=True):
            items += [None] * (end - len(items))

    def present(self) -> Numbers:
        objects, regions = (
            {number for number, each in enumerate(items) if each is not None}
            for items in (self.objects, self.regions)
        )
        return Numbers(objects, regions)

    def originals(self) -> Originals:
        """For loading. With no digest to find a region's old bytes by, an undo copies them."""
        regions = [each and type(each)(each.start, each.size, each.claims) for each in self.regions]
        return Originals(self.objects, regions)

    def may_change(self, kind: type) -> bool:
        return self._kind(kind) != LEAF

    def add(self, starts: list[int], new: Originals, is_writer: bool) -> Numbers:
        """Number these from `starts`. Call `note` before they can change.

        The writer of an exchange may have had one under a number that the reader lacked. The
        reader may get one object for two, as for a model and its DDP wrapper.
        """
        first, first_region = starts
        if is_writer:
            self.forget(Numbers({self.known[id(v)] for v in new.objects if id(v) in self.known}))
            places = (self.index.find(r.device, r.start, r.size) for r in new.regions if r)
            self.forget(Numbers(regions={place[0] for place in places if place}))
        self.extend_to([first + len(new.objects), first_region + len(new.regions)])
        self.objects[first : first + len(new.objects)] = new.objects
        self.regions[first_region : first_region + len(new.regions)] = new.regions
        added = Numbers(regions=set(range(first_region, first_region + len(new.regions))))
        for number, value in enumerate(new.objects, first):
            if value is not None and self.known.setdefault(id(value), number) == number:
                added.objects.add(number)
        return added

    def note(self, numbers: Collection[int], digests: Mapping[int, str]) -> None:
        """Take it that both sides agree on these objects as they are, and on these regions."""
        for number, digest in digests.items():
            if region := self.regions[number]:
                region.digest = digest
        numbers = {number for number in numbers if self.objects[number] is not None}
        self._forget_states(numbers)
        fixtures = {
            a: n for a, n in fixture_numbers(self._namespace).items() if a not in self.known
        }
        states = self._before
        self.known |= fixtures
        try:
            self._index_regions()
            with collector_paused():
                self._before = self._states(numbers)
                self._note_fields()
            states |= self._before
        finally:
            self._before = self._after = states
            self._owners.clear()
            for address in fixtures:  # such as stdout, whose id may be another's by next time
                del self.known[address]

    def forget(self, numbers: Numbers) -> None:
        if not numbers:
            return
        for number in numbers.objects:
            if number < len(self.objects):
                if self.known.get(id(self.objects[number])) == number:
                    del self.known[id(self.objects[number])]
                self.objects[number] = None
        for number in numbers.regions:
            if number < len(self.regions):
                self.regions[number] = None
        self._forget_states(numbers.objects)
        self._index_regions()

    def _forget_states(self, numbers: set[int]) -> None:
        for states in (self._before, self._fields._before, self._fields._digests):
            for number in numbers & states.keys():
                del states[number]
        self._under = {n: its for n, its in self._under.items() if its.objects.isdisjoint(numbers)}

    def closure(self, numbers: Numbers) -> Numbers:
        """These, and all that they held when they were noted."""
        found, todo = Numbers(regions=set(numbers.regions)), list(numbers.objects)
        while todo:
            if (number := todo.pop()) not in found.objects:
                found.objects.add(number)
                found.regions.update(self._regions_of(number))
                todo += self.children(number)
        return found

    def under(self, value: Any) -> Numbers:
        """The closure of a variable's value. It is remembered, so it must not be changed."""
        number = self.known.get(id(value), -1)
        if number < 0:
            return Numbers()
        if number not in self._under:
            self._under[number] = self.closure(Numbers({number}))
        return self._under[number]

    def holders_of(self, numbers: Numbers) -> Numbers:
        """These, and all that held any of them."""
        holders: dict[int, list[int]] = {}
        for number in self._before:
            for child in self.children(number):
                holders.setdefault(child, []).append(number)
        found, todo = Numbers(regions=set(numbers.regions)), list(numbers.objects)
        todo += [n for n in self._before if not numbers.regions.isdisjoint(self._regions_of(n))]
        while todo:
            if (number := todo.pop()) not in found.objects:
                found.objects.add(number)
                todo += holders.get(number, ())
        return found

    def size_of(self, numbers: Numbers) -> int:
        """The bytes in their regions."""
        return sum(region.size for n in numbers.regions if (region := self.regions[n]))

    def regions_near(self, memory: Iterable[Region]) -> set[int]:
        """The numbers of the regions that hold, or else overlap, this memory."""
        found, outside = set(), []
        for part in memory:
            if place := self.index.find(part.device, part.start, part.size):
                found.add(place[0])
            else:
                outside.append(part)
        for number in self._intact if outside else ():
            region = self.regions[number]
            if any(_overlap(each, region) for each in outside):
                found.add(number)
        return found

    def view(self, numbers: Numbers | None, shared: Numbers | None = None) -> "Table":
        """A copy that compares only these, or all. Outside `shared`, objects count as new."""
        other: Any = self.branch()
        wanted = self._before.keys() if numbers is None else numbers.objects & self._before.keys()
        other._before = other._after = {number: self._before[number] for number in wanted}
        fields = self._fields
        other._fields._before = {n: fields._before[n] for n in wanted & fields._before.keys()}
        other._fields._digests, other._under = dict(fields._digests), {}
        other._compared = None if numbers is None else numbers.regions
        if shared is not None:
            other.forget(self.present() - shared)
        return other

    def overwrite(self, theirs: Numbers, replaced: Collection[int]) -> None:
        """Have a view send whatever undoes these changes of the other side's."""
        self._whole = theirs.objects & self._before.keys()
        self.changes.patched |= self._whole
        self.changes.regions |= theirs.regions
        self.changes.replaced |= self._before.keys() & set(replaced)
        for number in self._whole:
            self._fields._before.pop(number, None)

    def patch(self, number: int, pickler: Pickler) -> patches.Patch:
        value = self.objects[number]
        if number in self._whole and self._plain_fields(number):
            return patches.set_attributes, value, (type(value), dict(attributes_of(value)))
        return super().patch(number, pickler)

    @cached_property
    def changed(self) -> Numbers:
        """Of a view that has been compared."""
        return Numbers(self.changes.patched | self.changes.replaced, set(self.changes.regions))

    def _index_regions(self) -> None:
        super()._index_regions()
        if self._compared is not None:
            self._intact &= set(self._compared)

    def release(self, value: Any) -> None:
        """A variable has let go of it."""
        held = self.under(value)
        self._loose_objects += len(held.objects)
        self._loose_bytes += self.size_of(held)

    def garbage(self, roots: Iterable[Any]) -> Numbers:
        """What only this table keeps alive. Nothing, until enough has been released."""
        most_bytes = max(_LOOSE_BYTES, self._walked * _BYTES_WORTH_A_STEP)
        most_objects = max(_LOOSE_OBJECTS, self._walked // 8)
        if self._loose_bytes < most_bytes and self._loose_objects < most_objects:
            return Numbers()
        with collector_paused():
            alive = reachable(roots, self._namespace)
            kept = self.closure(Numbers({self.known[id(v)] for v in alive if id(v) in self.known}))
        self._loose_bytes, self._loose_objects, self._walked = 0, 0, len(alive)
        mine = self.present()
        lost = {n for n in mine.objects if self.known.get(id(self.objects[n])) not in kept.objects}
        return Numbers(lost, mine.regions - kept.regions)
