"""Reads one rank's result, with what loading it needs to know of the other ranks. Only JSON."""

from collections import Counter
from typing import cast

from ...errors import JobError, StoreError
from ...store import nfs
from ...store.files import Unreadable, wait_for_file
from ...store.folder import Attempt, JobFolder
from ..records import AS_SENT, PATCHES, Held, Inputs, RankRecord, Result, ShardRecord
from .records import ComparedResult, JoinedGraph

Source = tuple[int, int]  # a rank, and the number of one of its parts


class _NotWhole(Exception):
    """The message says why."""


def record_name(rank: int) -> str:
    return f"result-{rank}" if rank else "result"


def read_result(attempt: Attempt, inputs: Inputs, rank: int = 0) -> Result | None:
    """None if the rank left none. What cannot be whole is taken out of it, and named in `lost`."""
    result: Result | None = _read(attempt, rank, is_expected=rank > 0)
    if result is None or "rank" not in result:
        return result
    own = result["rank"]
    if "graph" not in result:
        raise JobError(f"Rank {rank} could not store its variables ({own.get('failure')}).")
    claims = JobFolder(attempt.path.parents[2]).refs
    if not all(nfs.exists(claims / digest) for digest in own.get("left_out", ())):
        raise JobError(
            f"Rank {rank}'s variables were not stored, since they would have taken more than its "
            "share of the free room. Name the ones that you want with -o, and submit again."
        )
    records = {rank: own}
    for other in set(range(own["count"])) - {rank}:
        if found := _read(attempt, other, is_expected=bool(own["shards"])):
            records[other] = found["rank"]
    compared = cast(ComparedResult, result)
    stored = [each for each in records.values() if "failure" not in each]
    compared["differing"] = _differing([each["digests"] for each in stored])
    compared["parted"] = _differing([each["generators"] for each in stored])
    if own["shards"]:
        _join(result, records, rank, inputs)
    return result


def is_whole(result: Result | None) -> bool:
    """Whether a result that has been read has every part of its sharded values."""
    return result is not None and all(cast(dict, result["graph"]).get("sources", ()))


def _read(attempt: Attempt, rank: int, is_expected: bool) -> Result | None:
    """A record that another host has just written may take a while to show."""
    name = record_name(rank)
    if is_expected and f"{name}.json" not in attempt.names():
        end, first = attempt.end(), attempt.read(record_name(0)) or {}
        if end and end.outcome == "completed" and "rank" in first:
            wait_for_file(attempt.path / f"{name}.json", attempt.end_path())
    try:
        return cast(Result | None, attempt.read(name))
    except StoreError as error:
        if rank == 0 or isinstance(error, Unreadable):
            raise
        return None  # another rank's damaged record costs only what it held


def _differing(by_rank: list[dict[str, str]]) -> list[str]:
    keys = set().union(*by_rank)
    return sorted(key for key in keys if len({each.get(key) for each in by_rank}) > 1)


class _Matcher:
    """Finds, for one rank's part of a value, the other ranks' parts of it."""

    def __init__(self, records: dict[int, RankRecord], rank: int) -> None:
        self._records, self._rank, self._own = records, rank, records[rank]
        # The nearest first: in a mesh, ranks further off hold copies.
        self._others = sorted(records.keys() - {rank}, key=lambda each: abs(each - rank))
        self._by_way = {
            (other, way): number
            for other in self._others
            for number, shard in enumerate(records[other]["shards"])
            for way in shard["ways"]
        }

    def sources(self, number: int) -> list[Source]:
        """In the order of their slots. Raises _NotWhole."""
        shard, own = self._own["shards"][number], (self._rank, number)
        if shard["fault"]:
            raise _NotWhole(shard["fault"])
        fellows = [each for other in self._others if (each := self._fellow(shard, other))]
        if not shard["slots"]:
            return sorted([own, *fellows])
        by_slot: dict[int | None, Source] = {}
        for rank, its_number in [own, *fellows]:
            slot = self._records[rank]["shards"][its_number]["slot"]
            by_slot.setdefault(slot, (rank, its_number))
        if not by_slot.keys() >= set(range(shard["slots"])):
            raise _NotWhole(self._why_missing({rank for rank, _ in fellows}))
        return [by_slot[slot] for slot in range(shard["slots"])]

    def _fellow(self, shard: ShardRecord, other: int) -> Source | None:
        """A way from a model counts for more than one from a loop's variable."""
        record = self._records[other]
        if record["ending"] != self._own["ending"]:
            return None  # one of the two may be a step ahead
        votes: Counter[int] = Counter()
        for way, weight in shard["ways"].items():
            number = self._by_way.get((other, way))
            if number is not None and record["shards"][number]["signature"] == shard["signature"]:
                votes[number] += weight
        best = votes.most_common(2)
        if not best or (len(best) == 2 and best[0][1] == best[1][1]):
            return None
        return None if record["shards"][best[0][0]]["fault"] else (other, best[0][0])

    def _why_missing(self, helped: set[int]) -> str:
        rest = sorted(set(range(self._own["count"])) - helped - {self._rank})
        for rank in rest:
            record = self._records.get(rank)
            if record is None:
                return f"it is sharded, and rank {rank} was stopped before it stored its part"
            if record["ending"] != self._own["ending"]:
                return "it is sharded, and the ranks did not all get equally far in the cell"
            for each in record["shards"]:
                if each["fault"] and record["parts"] is None:
                    return each["fault"]
        return "it is sharded, and not every rank has its part under this name"


def _join(result: Result, records: dict[int, RankRecord], rank: int, inputs: Inputs) -> None:
    own, matcher = records[rank], _Matcher(records, rank)
    sources: list[list[Source]] = []
    lacking: dict[str, str] = {}  # by key, with why
    owners: set[str] = set()
    for number, shard in enumerate(own["shards"]):
        try:
            sources.append(matcher.sources(number))
        except _NotWhole as why:
            sources.append([])
            lacking = {name.removeprefix(AS_SENT): str(why) for name in shard["holders"]} | lacking
            owners.update(_owners(shard))
    parts = {other: each["parts"] for other, each in records.items() if each["parts"]}
    cast(JoinedGraph, result["graph"]).update({"sources": sources, "parts": parts, "withheld": []})
    result["size"] += sum(each["size"] for each in records.values())
    if lacking:
        _withhold_values(result, lacking, inputs)
        _withhold_changes(result, own["held"], owners, lacking)


def _owners(shard: ShardRecord) -> list[str]:
    """The holders that must stay as they are in every way, and not only in this part of them."""
    sent = [name for name in shard["holders"] if name.startswith(AS_SENT)]
    return sent or (shard["holders"] if shard["is_in_an_input"] else [])


def _withhold_values(result: Result, lacking: dict[str, str], inputs: Inputs) -> None:
    # A pull unbinds a lost name, unless it is only the changes to it that are lost.
    in_notebook = {*inputs["graph"]["keys"], *inputs["not_sent"]}
    for key, why in lacking.items():
        result["lost"].pop(key, None)
        result["scalars"].pop(key, None)
        result["lost"][f"the changes to {key}" if key in in_notebook else key] = why
    # They still load, since all values share one memo. The real patches, last, then take that key.
    result["graph"]["keys"] = [PATCHES if k in lacking else k for k in result["graph"]["keys"]]
    result["touched"] = [key for key in result["touched"] if key not in lacking]
    result["succeeded"] = [key for key in result["succeeded"] if key not in lacking]
    result["deleted"] = [key for key in result["deleted"] if key not in lacking]


def _withhold_changes(
    result: Result, held: dict[str, Held], owners: set[str], lacking: dict[str, str]
) -> None:
    objects = {number for name in owners for number in held[name]["objects"]}
    regions = {number for name in owners for number in held[name]["regions"]}
    cast(JoinedGraph, result["graph"])["withheld"] = sorted(objects)
    if contents := result["contents"]:
        contents["skipped"] = [n for n, each in enumerate(result["regions"]) if each in regions]
        result["regions"] = [each for each in result["regions"] if each not in regions]
    why = lacking[min(lacking)]
    for key in list(result["touched"]):
        its = held[AS_SENT + key]
        if objects.intersection(its["objects"]) or regions.intersection(its["regions"]):
            result["lost"][f"the changes to {key}"] = f"they are part of {min(lacking)}: {why}"
            if objects.issuperset(its["objects"]) and regions.issuperset(its["regions"]):
                result["touched"].remove(key)
