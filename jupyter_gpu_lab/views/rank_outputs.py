"""Groups the ranks' outputs. The first rank's have been shown as they came; these follow them."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator

from xxhash import xxh3_128

from ..jobs.reports.stacks import ranks_text
from ..store.outputs import Output, stream

_KEPT_CHARACTERS = 2**20  # the last of each rank's
_MOST_GROUPS = 16
_STREAMS = ("stdout", "stderr")


class _Rank:
    """Its two streams and its displays are compared apart, since they come in no fixed order."""

    def __init__(self) -> None:
        self.outputs: deque[tuple[Output, int]] = deque()  # with their sizes
        self.is_cut = False
        self._size = 0
        self._digests = {name: xxh3_128() for name in (*_STREAMS, "")}

    def add(self, output: Output) -> None:
        content = _content_of(output)
        self._digests[output.get("name", "")].update(content.encode(errors="replace"))
        if output["output_type"] == "clear_output":
            self.outputs.clear()
            self._size = 0
            return
        self.outputs.append((output, len(content)))
        self._size += len(content)
        while self._size > _KEPT_CHARACTERS and len(self.outputs) > 1:
            self._size -= self.outputs.popleft()[1]
            self.is_cut = True

    def digest(self) -> tuple[bytes, ...]:
        return tuple(each.digest() for each in self._digests.values())

    def pieces(self, name: str) -> list[Output]:
        """A stream's lines, or with "" the displays."""
        outputs = [output for output, _ in self.outputs if output.get("name", "") == name]
        if not name:
            return outputs
        text = "".join(output["text"] for output in outputs)
        return [stream(name, line) for line in text.splitlines(keepends=True)]


def _content_of(output: Output) -> str:
    if output["output_type"] == "stream":
        return output["text"]
    return json.dumps([output.get("data"), output.get("traceback")])


class RankOutputs:
    def __init__(self) -> None:
        self._ranks: defaultdict[int, _Rank] = defaultdict(_Rank)

    def add(self, rank: int, output: Output) -> None:
        self._ranks[rank].add(output)

    def rest(self, ranks: int, job_id: str) -> Iterator[str | Output]:
        """Labels, and under each what those ranks showed. Silent ranks are not mentioned."""
        groups = defaultdict(list)
        for rank in sorted(self._ranks):
            groups[self._ranks[rank].digest()].append(rank)
        for number, group in enumerate(groups.values()):
            logs = f"%jobs logs {job_id} --rank {group[0]}"
            if len(group) == ranks:
                yield f"[The same on all {ranks} ranks]"
            elif number > _MOST_GROUPS:
                yield f"[More ranks differ. For the next one's output: {logs}]"
                return
            elif group[0] == 0:
                if len(self._ranks) > 1:
                    yield f"[Above: {ranks_text(group)}]"
            else:
                own = self._ranks[group[0]]
                cut = f", its last part. For all: {logs}" if own.is_cut else ""
                shown = self._not_shared(
                    own, [self._ranks[each[0]] for each in groups.values()], ranks
                )
                yield f"[{ranks_text(group).capitalize()}{cut if shown else ': nothing more'}]"
                yield from shown

    def _not_shared(self, own: _Rank, kinds: list[_Rank], ranks: int) -> list[Output]:
        """Without the first and the last lines that every rank has."""
        shown: list[Output] = []
        can_share = len(self._ranks) == ranks and not any(each.is_cut for each in kinds)
        for name in (*_STREAMS, ""):
            pieces = own.pieces(name)
            if can_share:
                contents = [list(map(_content_of, each.pieces(name))) for each in kinds]
                first = _shared_at_start(contents)
                last = _shared_at_start([each[first:][::-1] for each in contents])
                pieces = pieces[first : len(pieces) - last]
            if name and pieces:
                pieces = [stream(name, "".join(piece["text"] for piece in pieces))]
            shown += pieces
        return shown


def _shared_at_start(lists: list[list[str]]) -> int:
    for count, row in enumerate(zip(*lists, strict=False)):
        if len(set(row)) > 1:
            return count
    return min(map(len, lists))
