"""The store as one of several ranks writes to it. What they all hold is written once.

Equal blobs are one blob anyway. But small arrays are stored together, so that one rank's own loss
would make its copy of all the others new too. And ranks that finish together would all write the
same large array at the same moment.
"""

import json
import time
from collections.abc import Sequence

from . import nfs
from .blobs import IN_PARTS, Blobs, digest_of
from .files import Bytes, is_first_to_make
from .quota import room_in

_TINY = 2**12  # chunks under this size are likely to be a rank's own, and cost little
_PART = 2**18  # about the size of the parts that ranks can share
_SLOWEST_WRITE = 20 * 2**20  # bytes a second, after which we stop waiting for another rank
_FIRST_SECONDS, _LOOK_SECONDS = 2, 0.05
_LARGE, _WORTH_ASKING = 2**20, 2**24


class RankBlobs(Blobs):
    """Writes through `blobs`.

    With `sparing`, it takes no room that the first rank may need: large blobs past its allowance
    are only named in `left_out`. They are there all the same if another rank writes them.
    """

    def __init__(self, blobs: Blobs, ranks: int, sparing: bool = False) -> None:
        super().__init__(blobs.root, blobs.refs, blobs.sync)
        self._blobs, self._ranks, self._sparing = blobs, ranks, sparing
        self._written, self._allowance = 0, -1.0
        self.left_out: list[str] = []

    def put(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        """Without a digest, what it returns is only for `read`."""
        if digest or len(chunks) < 2 or sum(map(len, chunks)) < _PART:
            return self._put_once(chunks, digest)
        extents: list[tuple[str, int, int]] = [("", 0, 0)] * len(chunks)
        for numbers in _parts_of(chunks):
            name, start = self._put_once([chunks[number] for number in numbers]), 0
            for number in numbers:
                extents[number] = name, start, len(chunks[number])
                start += len(chunks[number])
        return self._put_once([json.dumps(_merged(extents)).encode()]) + IN_PARTS

    def _put_once(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        digest, size = digest or digest_of(chunks), sum(map(len, chunks))
        path = self.root / digest
        if self._sparing and not nfs.exists(self.refs / digest) and not self._can_afford(size):
            self.left_out.append(digest)
            return digest
        if size >= _PART and not self._is_first_to_claim(digest):
            deadline = time.monotonic() + _FIRST_SECONDS + size / _SLOWEST_WRITE
            while not nfs.exists(path) and time.monotonic() < deadline:
                time.sleep(_LOOK_SECONDS)
        return self._blobs.put(chunks, digest)

    def _is_first_to_claim(self, digest: str) -> bool:
        try:
            return is_first_to_make(self.refs / digest)
        except OSError:  # if there is no room, writing it will say so
            return True

    def _can_afford(self, size: int) -> bool:
        """The ranks that are sparing take at most half of the room between them."""
        if size >= _LARGE and self._written + size > _WORTH_ASKING:
            if self._allowance < 0:
                self._allowance = room_in(self.root).size / (2 * self._ranks)
            if self._written + size > self._allowance:
                return False
        self._written += size
        return True


def _parts_of(chunks: Sequence[Bytes]) -> list[list[int]]:
    """The chunks' numbers. Where a part ends follows from the content, so ranks agree on it."""
    tiny: list[int] = []
    parts: list[list[int]] = [[]]
    for number, chunk in enumerate(chunks):
        if len(chunk) < _TINY:
            tiny.append(number)
            continue
        parts[-1].append(number)
        if int(digest_of([chunk])[:8], 16) % _PART < len(chunk):
            parts.append([])
    return [part for part in (tiny, *parts) if part]


def _merged(extents: list[tuple[str, int, int]]) -> list[tuple[str, int, int]]:
    merged = extents[:1]
    for name, start, size in extents[1:]:
        last_name, last_start, last_size = merged[-1]
        if (name, start) == (last_name, last_start + last_size):
            merged[-1] = name, last_start, last_size + size
        else:
            merged.append((name, start, size))
    return merged
