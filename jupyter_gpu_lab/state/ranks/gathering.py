"""On each rank, after the cell: has the libraries undo their sharding, and stores its parts."""

import traceback
from collections.abc import Callable, Iterable
from typing import Any

from ...debug import note_swallowed, suppress
from ...store.blobs import Blobs
from .. import libraries
from ..analysis import variables
from ..context import MISSING, Context, same
from ..diff.digests import WholeDigests
from ..diff.tracker import Tracker, VariableChanges
from ..diff.writer import ResultWriter
from ..libraries.ranks import STAND_INS, Share
from ..pickling.graph import GraphWriter
from ..pickling.pickler import fixture_numbers, why_unpicklable
from ..records import AS_SENT, ERROR, Held, RankRecord, ShardRecord, is_variable
from ..settings import transfer
from ..settings.seeding import GeneratorObjects
from .joining import Patches, Shard
from .walking import Ways, reachable


class Gathering:
    """One rank's side. The libraries see it as a `libraries.ranks.Gathering`."""

    def __init__(self, tracker: Tracker, rank: int, ranks: int) -> None:
        self.rank, self.ranks, self.has_failed = rank, ranks, False
        self.notes: dict[str, Any] = {}
        self.record = RankRecord(
            count=ranks,
            ending="",
            parts=None,
            size=0,
            shards=[],
            held={},
            digests={},
            generators={},
        )
        self._tracker, self._namespace = tracker, tracker.namespace
        self._objects: list[Any] = []
        self._classes: set[type] = set()
        self._shards: list[Shard] = []
        self._refused: dict[int, tuple[Any, str]] = {}  # by id, with why
        self._remarks: dict[int, tuple[Any, str]] = {}
        self._remarked: dict[str, str] = {}  # for the result's `lost`
        self._ignored: list[Any] = []
        self._roots_after: dict[str, Any] = {}

    def find(self, kind: Any) -> list[Any]:
        wanted = {each for each in self._classes if issubclass(each, kind)}
        return [each for each in self._objects if type(each) in wanted] if wanted else []

    def each(self, kind: Any, convert: Callable[[Any], object]) -> None:
        for value in self.find(kind):
            try:
                convert(value)
            except Exception as error:
                note_swallowed(error)
                self.refuse(value, f"it could not be made whole: {why_unpicklable(error)}")

    def is_input(self, value: Any) -> bool:
        return id(value) in self._tracker.baseline.known

    def replace(self, value: Any, stand_in: Any) -> None:
        STAND_INS[id(value)] = value, stand_in

    def will_change(self, value: Any) -> None:
        """After the cell nothing need be undone. In the midst of it, see `midway`."""

    def assign(self, value: Any, name: str, new: Any) -> None:
        setattr(value, name, new)

    def refuse(self, value: Any, why: str) -> None:
        self._refused[id(value)] = value, why

    def remark(self, value: Any, why: str) -> None:
        self._remarks[id(value)] = value, why

    def ignore_differences(self, values: Iterable[Any]) -> None:
        self._ignored += values

    def shard(
        self, share: Share, part: Callable[[], Any], join: Callable[..., Any], *arguments: Any
    ) -> Shard:
        self._shards.append(Shard(share, part, join, arguments))
        return self._shards[-1]

    def before_cell(self, inherited: bool) -> None:
        """`inherited` says that the job before it has added to the inputs."""
        if spreading := _libraries_with_ranks():
            found = reachable(self._roots({}).values(), self._namespace) if inherited else None
            self._look_among(found or self._tracker.baseline.objects)
            for each in spreading:
                with suppress(Exception):  # the cell can run without it
                    each.before_cell(self)

    def after_cell(self, extras: dict[str, Any], only: Iterable[str] | None, blobs: Blobs) -> None:
        """Change this process's objects to those of a single one, and store the parts.

        No fault here may cost the result. A sharded value that is left refuses to be pickled.
        """
        self.has_failed = ERROR in extras
        self.record["ending"] = _ending(extras.get(ERROR))
        roots = self._roots_after = self._roots(extras)
        if spreading := _libraries_with_ranks():
            with suppress(Exception):
                self._look_among(reachable(roots.values(), self._namespace))
        for each in spreading:
            with suppress(Exception):
                each.after_cell(self)
        if self._shards or self._refused or self._remarks:
            with suppress(Exception):
                shards = self._record_ways(roots, None if only is None else {*only, *extras})
                self._store_parts(shards, blobs)

    def _roots(self, extras: dict[str, Any]) -> dict[str, Any]:
        before = self._tracker.before
        keys = {*variables.user_names(self._namespace), *before, *self._tracker.imported_keys()}
        roots = {key: variables.lookup(self._namespace, key) for key in keys} | extras
        roots |= {AS_SENT + key: value for key, value in before.items()}
        return {key: value for key, value in roots.items() if value is not MISSING}

    def _look_among(self, objects: list[Any]) -> None:
        self._objects, self._classes = objects, set(map(type, objects))

    def _record_ways(self, roots: dict[str, Any], only: set[str] | None) -> dict[int, Shard]:
        """Record each part with the ways to it, by which a reader finds its fellows.

        Returns those that the result may hold, by their numbers.
        """
        named = [value for value, _ in (self._refused | self._remarks).values()]
        targets = [*self._shards, *named]
        ways = Ways(roots, targets, self._namespace)
        records = {id(each): self._blank_record(each) for each in targets}
        for name, value in roots.items():
            found = ways.starting_at(name, value)
            for target, way in found.items():
                records[target]["ways"][way] = len(found)
                if only is None or name.removeprefix(AS_SENT) in only:
                    records[target]["holders"].append(name)
        for target in ways.held_by_any(self._tracker.baseline.known.__contains__):
            records[target]["is_in_an_input"] = True
        for target, (_, why) in self._remarks.items():
            for name in records[target]["holders"]:
                self._remarked[f"all of {name.removeprefix(AS_SENT)}"] = why
        kept = [t for t in targets if records[id(t)]["holders"] and id(t) not in self._remarks]
        self.record["shards"] = [records[id(each)] for each in kept]
        return {number: each for number, each in enumerate(kept) if isinstance(each, Shard)}

    def _blank_record(self, target: Any) -> ShardRecord:
        signature, slot, slots = target.share if isinstance(target, Shard) else Share("", None, 0)
        _, fault = self._refused.get(id(target), (None, ""))
        return ShardRecord(
            signature=repr(signature),
            slot=slot,
            slots=slots,
            ways={},
            holders=[],
            is_in_an_input=False,
            fault=fault,
        )

    def _store_parts(self, shards: dict[int, Shard], blobs: Blobs) -> None:
        for number, shard in shards.items():
            shard.number = number
        known = fixture_numbers(self._namespace)
        graph = GraphWriter(Context(self._namespace, known=known, returning=True))
        try:
            for number, shard in shards.items():
                graph.add(str(number), shard.part())
            self.record["size"] = graph.measure()
            self.record["parts"] = graph.store(blobs)
        except Exception as error:  # such as after a CUDA error, or on a full disk
            why = f"rank {self.rank} could not store its part: {why_unpicklable(error)}"
            for number in shards:
                self.record["shards"][number]["fault"] = why

    def writer(self, tracker: Tracker, changed: VariableChanges, is_function: bool) -> ResultWriter:
        """It tries no backward pass, which could wait for ever on the other ranks."""
        is_alone = self.ranks == 1 and not self._shards
        wrap = Patches if self.record["shards"] else same
        return ResultWriter(tracker, changed, is_function, gradients=is_alone, wrap_patches=wrap)

    def note_changes(self, changed: VariableChanges) -> None:
        """Call it once the result has been pickled."""
        values, touched = changed.values, changed.touched
        changed.lost |= self._remarked
        if self.record["shards"]:
            self._note_held(touched)
        if self.ranks > 1:
            with suppress(Exception):  # it serves only a warning
                self._note_digests({key: self._tracker.before[key] for key in touched} | values)

    def _note_held(self, touched: set[str]) -> None:
        """The changes that a reader must withhold along with each variable.

        A model may have let go of weights that the cell had changed, and the notebook's still has
        them. So the changes that nothing holds any more go with every holder of a part.
        """
        held, changes = self.record["held"], self._tracker.baseline.changes
        holders = {name for each in self.record["shards"] for name in each["holders"]}
        for name in sorted(holders | {AS_SENT + key for key in touched}):
            objects, regions = self._tracker.changes_held_by(self._roots_after[name])
            held[name] = Held(objects=objects, regions=regions)
        loose_objects = changes.patched.difference(*(each["objects"] for each in held.values()))
        loose_regions = changes.regions.difference(*(each["regions"] for each in held.values()))
        for name in holders:
            held[name]["objects"] += sorted(loose_objects)
            held[name]["regions"] += sorted(loose_regions)

    def _note_digests(self, values: dict[str, Any]) -> None:
        """For a reader to see what differs by rank. An unseeded generator does in every job."""
        objects = self._objects or reachable(values.values(), self._namespace)
        ignored = self._ignored + GeneratorObjects(objects).unseeded()
        digests = WholeDigests(self._namespace, ignored=ignored)
        for key in filter(is_variable, values):
            self.record["digests"][key] = digests.of(values[key]) or ""
        self.record["generators"] = transfer.digests_of_generators()


def _libraries_with_ranks() -> list[Any]:
    """Those that build on another come first, while its objects are still as the cell left them."""
    loaded = [each for each in reversed(libraries.ALL) if each.is_loaded and each.is_supported]
    return [each.ranks for each in loaded if each.ranks]


def _ending(error: BaseException | None) -> str:
    """The same on ranks that stopped at the same place. Only their parts belong together."""
    if error is None:
        return ""
    lines = [line for _, line in traceback.walk_tb(error.__traceback__)]
    return f"{type(error).__name__} at lines {lines[:20]}"
