"""Groups the ranks' outputs. The first rank's have been shown as they came; these follow them."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby

import xxhash

from ..jobs.reports.stacks import ranks_text
from ..store.outputs import Output, stream

_KEPT_CHARACTERS = 2**20  # the last of each rank's
_MOST_GROUPS = 16


class RankOutputs:
    """Stderr is grouped apart, since a warning that holds the time differs on every rank."""

    def __init__(self, ranks: int, job_id: str) -> None:
        self._ranks = ranks
        self._main, self._stderr = _Kind(ranks, job_id, ""), _Kind(ranks, job_id, ", on stderr")

    def add(self, rank: int, output: Output) -> None:
        kind = self._stderr if output.get("name") == "stderr" else self._main
        kind.by_rank[rank].add(output)

    def rest(self) -> Iterator[str | Output]:
        """Labels, and under each what those ranks showed. Silent ranks are not mentioned."""
        kinds = [kind for kind in (self._main, self._stderr) if kind.by_rank]
        if kinds and kinds[0].is_same_on_all():
            yield f"[The same on {'both' if self._ranks == 2 else f'all {self._ranks}'} ranks]"
        for kind in kinds:
            if not kind.is_same_on_all():
                yield from kind.rest()


class _Shown:
    """By one rank."""

    def __init__(self) -> None:
        self.is_cut = False
        self.hasher = xxhash.xxh3_128()
        self._outputs: deque[tuple[Output, int]] = deque()  # with their sizes
        self._size = 0

    def add(self, output: Output) -> None:
        content = _content_of(output)
        self.hasher.update(content.encode(errors="replace"))
        if output["output_type"] == "clear_output":
            self._outputs.clear()
            self._size = 0
            return
        self._outputs.append((output, len(content)))
        self._size += len(content)
        while self._size > _KEPT_CHARACTERS and len(self._outputs) > 1:
            self._size -= self._outputs.popleft()[1]
            self.is_cut = True

    def pieces(self) -> list[Output]:
        """Displays, and text by the line."""
        pieces: list[Output] = []
        for output in _joined([output for output, _ in self._outputs]):
            if output["output_type"] == "stream":
                lines = output["text"].splitlines(keepends=True)
                pieces += [stream(output["name"], line) for line in lines]
            else:
                pieces.append(output)
        return pieces


class _Kind:
    def __init__(self, ranks: int, job_id: str, suffix: str) -> None:
        self._ranks, self._job_id, self._suffix = ranks, job_id, suffix
        self.by_rank: defaultdict[int, _Shown] = defaultdict(_Shown)

    def is_same_on_all(self) -> bool:
        return len(self._groups()[0]) == self._ranks

    def rest(self) -> Iterator[str | Output]:
        groups = self._groups()
        shown = groups[: _MOST_GROUPS + 1]
        pieces = [self.by_rank[group[0]].pieces() for group in shown]
        is_cut = any(each.is_cut for each in self.by_rank.values())
        if len(self.by_rank) == self._ranks and not is_cut:
            pieces = _without_shared_ends(pieces)
        for group, own in zip(shown, pieces, strict=True):
            who = f"{ranks_text(group)}{self._suffix}"
            if group[0] == 0:
                yield from [f"[Above: {who}]"] if len(self.by_rank) > 1 else []
                continue
            remark = "" if own else ": nothing more"
            if self.by_rank[group[0]].is_cut:
                remark = f", the last part. For all of it: {self._logs(group)}"
            yield f"[{who.capitalize()}{remark}]"
            yield from _joined(own)
        if len(groups) > len(shown):
            yield f"[More ranks differ. For the next one's: {self._logs(groups[len(shown)])}]"

    def _groups(self) -> list[list[int]]:
        groups = defaultdict(list)
        for rank in sorted(self.by_rank):
            groups[self.by_rank[rank].hasher.digest()].append(rank)
        return list(groups.values())

    def _logs(self, group: list[int]) -> str:
        return f"%jobs logs {self._job_id} --rank {group[0]}"


def _content_of(output: Output) -> str:
    """Not a display's id, which is random."""
    if output["output_type"] == "stream":
        return output["text"]
    return json.dumps([output.get("data"), output.get("traceback")])


def _joined(outputs: list[Output]) -> list[Output]:
    """With each run of text as one output."""
    joined: list[Output] = []
    for name, run in groupby(outputs, key=lambda output: output.get("name")):
        alike = list(run)
        joined += [stream(name, "".join(each["text"] for each in alike))] if name else alike
    return joined


def _without_shared_ends(lists: list[list[Output]]) -> list[list[Output]]:
    contents = [list(map(_content_of, each)) for each in lists]
    first = _shared_at_start(contents)
    last = _shared_at_start([each[first:][::-1] for each in contents])
    return [each[first : len(each) - last] for each in lists]


def _shared_at_start(lists: list[list[str]]) -> int:
    for count, row in enumerate(zip(*lists, strict=False)):
        if len(set(row)) > 1:
            return count
    return min(map(len, lists))
