"""Applies the part of a result that belongs to some names, and later the rest.

A result is one graph: new values, patches and new bytes. A name's part is its value, and the
patches and bytes of all that can be reached from it. We find that by pickling the value to nowhere,
which follows the same references as the submit did.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from ..errors import TransferError
from ..garbage import collector_paused
from ..store.blobs import Blobs
from . import libraries
from .analysis.code import is_importable
from .analysis.needs import Needs
from .analysis.variables import display_name
from .apply import Applied, all_or_nothing, load_result, roll_back, run_patches, write_memory
from .context import Context, Namespace
from .diff.patches import Discard, Patch
from .memory import Region, RegionIndex, RegionLister
from .pickling.graph import Originals, is_too_deep, with_deep_stack
from .pickling.pickler import Pickler, fixture_numbers, why_unpicklable
from .records import SETUP, Result
from .submitted import keys_changed_by

_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
_WORD = re.compile(r"\w+")


@dataclass
class _Loaded:
    """A result in memory, with nothing of it applied."""

    values: dict[str, Any]
    lost: dict[str, str]
    patches: Iterable[Patch]


@dataclass
class Progress:
    """How much of one result has been applied to one set of originals."""

    keys: set[str] = field(default_factory=set)
    targets: set[int] = field(default_factory=set)  # the ids of the objects that were patched
    regions: set[int] = field(default_factory=set)
    # Kept only while the rest shares new objects with what was pulled, as an optimizer does with
    # its model. Loaded a second time, it would have copies of its own.
    loaded: _Loaded | None = None

    @property
    def is_tied(self) -> bool:
        """Whether it holds only for those originals."""
        return bool(self.targets or self.regions or self.loaded)


@dataclass
class Part:
    """What a pull of some names comes to."""

    keys: set[str]  # the names, and those that come with them
    loaded: _Loaded
    targets: set[int]
    regions: set[int]
    shares_with_rest: bool = False
    is_rest: bool = False
    affected: set[str] = field(default_factory=set)  # other inputs that hold some of its changes
    # Those of them that are changed through a new value, whose name has no digest to check.
    unchecked: set[str] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)  # globals that its functions read


@dataclass
class _Reach:
    """All that some values hold."""

    objects: dict[int, Any]  # by id
    targets: set[int]  # the ids of those that have a patch
    regions: set[int]  # the originals' regions that have new bytes
    new_memory: list[Region]
    globals: set[str]

    def has_changes_among(self, targets: set[int], regions: set[int]) -> bool:
        return not (self.targets.isdisjoint(targets) and self.regions.isdisjoint(regions))


class _Walk(Pickler):
    """Notes each object that it meets, and the patches for those."""

    def __init__(self, namespace: Namespace, patches: dict[int, list[Patch]]) -> None:
        self.memory, self.patches = RegionLister(), patches
        self.met: dict[int, Any] = {}
        self.todo: list[Any] = []
        context = Context(namespace, self.memory, fixture_numbers(namespace), comparing=True)
        super().__init__(Discard(), context)

    def persistent_id(self, value: object) -> int | None:
        number = super().persistent_id(value)
        if number is None and type(value) not in _ATOMS and id(value) not in self.met:
            self.met[id(value)] = value
            self.todo += [payload for _, _, payload in self.patches.get(id(value), ())]
        return number


class Selector:
    """`sent` are the inputs by key, and `originals` their objects, which the result patches."""

    def __init__(
        self,
        result: Result,
        blobs: Blobs,
        namespace: Namespace,
        sent: dict[str, Any],
        originals: Originals,
        progress: Progress,
    ) -> None:
        self._result, self._blobs, self._namespace = result, blobs, namespace
        self._sent, self._originals, self._progress = sent, originals, progress
        self._index = RegionIndex((n, each) for n, each in enumerate(originals.regions) if each)
        self._patches: dict[int, list[Patch]] = {}

    def select(self, keys: set[str] | None, with_sharers: bool = False) -> Part:
        """None is all that is left. A key that has been pulled before is loaded anew.

        `with_sharers` adds the names that share new or changed objects with these.
        """
        progress, every = self._progress, keys_changed_by(self._result)
        is_again = keys is not None and not keys.isdisjoint(progress.keys)
        with collector_paused():
            if keys is None:
                loaded = progress.loaded or self._load()
                targets = {id(target) for _, target, _ in loaded.patches} - progress.targets
                regions = set(self._result["regions"]) - progress.regions
                return Part(every - progress.keys, loaded, targets, regions, is_rest=True)
            kept = None if is_again else progress.loaded
            if not kept and (numbers := self._numbers_alone(keys)):
                return numbers
            loaded = kept or self._load()
            for patch in loaded.patches:
                self._patches.setdefault(id(patch[1]), []).append(patch)
            part = self._part_of(set(keys), loaded, with_sharers)
            if not is_again:
                part.targets -= progress.targets
                part.regions -= progress.regions
            self._find_affected(part)
            return part

    @contextlib.contextmanager
    def apply(self, part: Part) -> Iterator[Applied]:
        """As `apply.apply` does for a whole result."""
        result, loaded, progress = self._result, part.loaded, self._progress
        others = keys_changed_by(result) - part.keys
        with all_or_nothing(result) as applied:
            applied.values = {key: each for key, each in loaded.values.items() if key not in others}
            applied.lost = {
                key: why
                for key, why in loaded.lost.items()
                if key not in others
                and (part.is_rest or part.keys.intersection(_WORD.findall(key)))
            }
            todo = [patch for patch in loaded.patches if id(patch[1]) in part.targets]
            with collector_paused():
                write_memory(result, self._blobs, self._originals, applied, part.regions)
                run_patches(todo, self._namespace, applied)
            yield applied
        progress.keys |= part.keys
        progress.targets |= part.targets
        progress.regions |= part.regions
        if part.shares_with_rest:
            progress.loaded = loaded

    def _load(self, with_memory: bool = True) -> _Loaded:
        """New objects may read the job's bytes as they load, so those are put in for that long."""
        result, originals = self._result, self._originals
        numbers = set(result["regions"] if with_memory else ()) - self._progress.regions
        intact = {number for number in numbers if originals.regions[number].intact()}
        with all_or_nothing(result) as trial:
            write_memory(result, self._blobs, originals, trial, intact)
            patches = load_result(result, self._blobs, self._namespace, originals, trial)
            if failures := roll_back(trial):
                raise TransferError(f"These could not be put back: {'; '.join(failures)}.")
        return _Loaded(trial.values, trial.lost, patches)

    def _numbers_alone(self, keys: set[str]) -> Part | None:
        """A short cut for `pull("accuracy")`, which need not read a model's weights."""
        if not (self._result["regions"] and keys <= self._result["scalars"].keys()):
            return None
        loaded = self._load(with_memory=False)
        is_plain = all(type(loaded.values.get(key, loaded)) in _ATOMS for key in keys)
        return Part(set(keys), loaded, set(), set()) if is_plain else None

    def _part_of(self, keys: set[str], loaded: _Loaded, with_sharers: bool) -> Part:
        every = keys_changed_by(self._result)
        while True:
            reach = self._reach(keys, loaded)
            more = {key for key in reach.globals & every if key not in self._namespace} - keys
            rest = every - keys
            if not with_sharers:
                rest = (rest - self._progress.keys) | (loaded.values.keys() & {SETUP})
            shares = self._sharing_test(reach)
            sharers = (key for key in rest if shares and shares(self._reach_or_none(key, loaded)))
            if with_sharers:
                more.update(sharers)
            if not more:
                is_shared = any(True for _ in sharers)
                return Part(
                    keys, loaded, reach.targets, reach.regions, is_shared, needed=reach.globals
                )
            keys |= more

    def _find_affected(self, part: Part) -> None:
        """An input that has all its changes once the part is applied counts as pulled too."""
        if not (part.targets or part.regions):
            return
        progress, touched = self._progress, self._result["touched"]
        own = self._walk(
            [self._sent[key] for key in touched if key in part.keys & self._sent.keys()]
        )
        rebound = {*part.loaded.values, *self._result["deleted"], *part.loaded.lost}
        for key in set(touched) & self._sent.keys() - part.keys - progress.keys:
            reach = self._reach_or_none(key, part.loaded, as_sent=True)
            if not reach or not reach.has_changes_among(part.targets, part.regions):
                continue
            if reach.has_changes_among(part.targets - own.targets, part.regions - own.regions):
                part.unchecked.add(key)
            is_whole = reach.targets <= part.targets | progress.targets
            is_whole = is_whole and reach.regions <= part.regions | progress.regions
            if is_whole and key not in rebound and self._namespace.get(key) is self._sent[key]:
                part.keys.add(key)
            else:
                part.affected.add(key)

    def _reach(self, keys: Iterable[str], loaded: _Loaded) -> _Reach:
        inputs = {key: self._sent[key] for key in self._result["touched"] if key in self._sent}
        values = {key: each for key, each in (inputs | loaded.values).items() if key in keys}
        try:
            return self._walk(list(values.values()))
        except Exception as error:
            raise TransferError(
                f"Cannot tell which changes belong to {', '.join(map(display_name, values))} "
                f"({why_unpicklable(error)}). Pull everything, or use result()."
            ) from None

    def _reach_or_none(self, key: str, loaded: _Loaded, as_sent: bool = False) -> _Reach | None:
        """Of a name that was not asked for, whose faults must not stop the pull."""
        is_new = key in loaded.values and not as_sent
        try:
            return self._walk([loaded.values[key] if is_new else self._sent.get(key)])
        except Exception:
            return None

    def _walk(self, values: list[Any]) -> _Reach:
        walk = _Walk(self._namespace, self._patches)
        walk.todo += values
        try:
            while walk.todo:
                walk.dump(walk.todo.pop())
        except Exception as error:
            if is_too_deep(error):
                return with_deep_stack(lambda: self._walk(values))
            raise
        regions, new_memory, needs = set(), [], Needs()
        for each in walk.memory.met:
            if found := self._index.find(each.device, each.start, each.size):
                regions.add(found[0])
            else:
                new_memory.append(each)
        for code in walk.context.code:
            needs.add_function(code)
        regions.intersection_update(self._result["regions"])
        targets = walk.met.keys() & self._patches.keys()
        return _Reach(walk.met, targets, regions, new_memory, set(needs.required))

    def _sharing_test(self, ours: _Reach) -> Callable[[_Reach | None], bool] | None:
        """Whether another name holds any of the same new or changed objects. None if none can."""
        old = set(map(id, self._originals.objects))
        new = {key for key, each in ours.objects.items() if key not in old and _has_identity(each)}
        if not (new or ours.new_memory or ours.targets or ours.regions):
            return None

        def shares(theirs: _Reach | None) -> bool:
            return (
                theirs is None
                or theirs.has_changes_among(ours.targets, ours.regions)
                or not new.isdisjoint(theirs.objects)
                or _overlap(ours.new_memory, theirs.new_memory)
            )

        return shares


def _has_identity(value: Any) -> bool:
    """False where a second copy would do as well, or where loading gives the same object again."""
    kind = type(value)
    if issubclass(kind, type | FunctionType):
        return not is_importable(value)
    if issubclass(kind, tuple | frozenset | ModuleType | type(len)):
        return False
    return not any(each.is_immutable(kind) for each in libraries.behind(kind))


def _overlap(ours: list[Region], theirs: list[Region]) -> bool:
    starts = [(each.device, each.start, each.size, 0) for each in ours]
    starts += [(each.device, each.start, each.size, 1) for each in theirs]
    ends: dict[tuple[str, int], int] = {}
    for device, start, size, side in sorted(starts):
        if start < ends.get((device, 1 - side), 0):
            return True
        ends[device, side] = max(ends.get((device, side), 0), start + size)
    return False
