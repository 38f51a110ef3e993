"""Raw memory, which travels outside the pickle.

Each array or storage claims the addresses that it uses. Overlapping claims merge into a region
that is stored once, so views still share memory on the other side, whichever library made them.

The claims can be merged only once all are known, which is after the pickle is written. So the
pickle holds a token for each, and a table beside it gives each token's region and offset.
"""

import bisect
import ctypes
import marshal
import mmap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..store.blobs import Blobs, digest_of
from .records import StoredMemory

LARGE = 2**20  # from this size a region is a blob of its own, which later submits can reuse
MAPPED = 64 * 2**20  # from this size a job maps the blob instead of reading it

# A memoryview over any address, with no copy. ctypes' own way makes a new class for each size.
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_WRITABLE = 0x200

Extent = tuple[int, int]  # address and size


class Claim(NamedTuple):
    """The addresses an object used when it was seen. Holding the object keeps them valid."""

    start: int
    size: int
    owner: Any
    locate: Callable[[Any], Extent]

    def moved(self) -> bool:
        return self.locate(self.owner) != (self.start, self.size)


class Region:
    """A run of the host's memory."""

    device = "cpu"

    def __init__(self, start: int, size: int, claims: list[Claim], digest: str = "") -> None:
        self.start, self.size, self.claims, self.digest = start, size, claims, digest

    def intact(self) -> bool:
        """False after a resize, when the addresses may be freed and must not be touched."""
        return not any(claim.moved() for claim in self.claims)

    def read(self) -> memoryview:
        return _memory_view(self.start, self.size, _WRITABLE)

    def fill(self, write: Callable[[memoryview], None]) -> None:
        write(self.read())

    def window(self, offset: int, size: int) -> Any:
        """A writable buffer over part of the region, which keeps it alive."""
        window: Any = (ctypes.c_char * size).from_address(self.start + offset)
        window.owners = [claim.owner for claim in self.claims]
        return window

    def current_digest(self) -> str:
        return digest_of([self.read()])


class RegionIndex:
    """Finds the region that holds some addresses."""

    def __init__(self, regions: Iterable[tuple[int, Region]] = ()) -> None:
        self._sorted = sorted((r.device, r.start, r.start + r.size, n) for n, r in regions)

    def find(self, device: str, start: int, size: int) -> tuple[int, int] | None:
        """The region's number and the offset in it."""
        at = bisect.bisect_right(self._sorted, (device, start + 1))
        if at:  # the one before it is the last that starts at or below the address
            its_device, its_start, its_end, number = self._sorted[at - 1]
            if its_device == device and start + size <= its_end:
                return number, start - its_start
        return None


class MemoryWriter:
    """Gathers claims while a graph is pickled, and stores them afterwards."""

    def __init__(self, known: RegionIndex | None = None) -> None:
        self.known = known or RegionIndex()
        self._parts: list[Region] = []
        self.regions: list[Region] = []

    def place(self, part: Region) -> Any:
        """A token for the pickle: a claim's number, or a place in a region the reader has."""
        if found := self.known.find(part.device, part.start, part.size):
            return found
        self._parts.append(part)
        return len(self._parts) - 1

    def merge(self) -> list[tuple[int, int]]:
        """Fill `regions`, and return each claim's region and offset."""
        parts, self.regions = self._parts, []
        places = [(0, 0)] * len(parts)
        groups: list[list[int]] = []
        device, end = "", 0
        for n in sorted(range(len(parts)), key=lambda n: (parts[n].device, parts[n].start)):
            if parts[n].device != device or parts[n].start >= end:
                groups.append([])
                device, end = parts[n].device, 0
            groups[-1].append(n)
            end = max(end, parts[n].start + parts[n].size)
        # In the order met, not by address, so that equal graphs are stored alike.
        for group in sorted(groups, key=min):
            first = parts[group[0]]
            size = max(parts[n].start + parts[n].size for n in group) - first.start
            for n in group:
                places[n] = (len(self.regions), parts[n].start - first.start)
            claims = [claim for n in group for claim in parts[n].claims]
            self.regions.append(type(first)(first.start, size, claims))
        return places

    def store(self, blobs: Blobs, places: list[tuple[int, int]]) -> StoredMemory:
        stored = store_regions(self.regions, blobs)
        stored["places"] = blobs.put([marshal.dumps(places, 2)])
        return stored


def store_regions(regions: list[Region], blobs: Blobs) -> StoredMemory:
    """Large regions become blobs; the small ones are packed into one."""
    small = []
    for region in regions:
        data = region.read()
        region.digest = digest_of([data])
        if region.size >= LARGE:
            blobs.put([data], region.digest)
        else:
            small.append(data)
    table = [(region.size, region.digest) for region in regions]
    return {"table": blobs.put([marshal.dumps(table, 2)]), "pack": blobs.put(small)}


class StoredRegions:
    """What `store_regions` wrote."""

    def __init__(self, stored: StoredMemory | None, blobs: Blobs) -> None:
        self.blobs = blobs
        self.table: list[tuple[int, str]] = []
        self._offsets = [0]
        if stored:
            self.table = marshal.loads(blobs.read(stored["table"]))
            self._pack = memoryview(blobs.read(stored["pack"]))
        for size, _ in self.table:
            self._offsets.append(self._offsets[-1] + (size if size < LARGE else 0))
        if stored and (skipped := set(stored.get("skipped", ()))):  # parts of sharded tensors
            kept = [n for n in range(len(self.table)) if n not in skipped]
            self.table = [self.table[n] for n in kept]
            self._offsets = [self._offsets[n] for n in kept]

    def copy(self, number: int, target: Region) -> None:
        size, digest = self.table[number]

        def write(view: memoryview) -> None:
            if size >= LARGE:
                self.blobs.read_into(digest, view)
            else:
                view[:] = self._pack[self._offsets[number] : self._offsets[number] + size]

        target.fill(write)


class MemoryReader:
    """Gives each stored region a home when the first of its claims is unpickled."""

    def __init__(
        self, stored: StoredMemory | None, blobs: Blobs, known: list[Any], may_map: bool
    ) -> None:
        self._stored = StoredRegions(stored, blobs)
        self._places = marshal.loads(blobs.read(stored["places"])) if stored else []
        self._known, self._may_map = known, may_map
        self.regions: list[Any] = [None] * len(self._stored.table)

    def may_own(self, token: Any, size: int, on_host: bool = True) -> bool:
        """Whether the claimant should allocate the region itself and pass it to `adopt`."""
        if not isinstance(token, int):
            return False
        number, _ = self._places[token]
        whole = size == self._stored.table[number][0]
        return self.regions[number] is None and whole and not (on_host and self._maps(size))

    def adopt(self, token: int, region: Region) -> None:
        number, _ = self._places[token]
        self._stored.copy(number, region)
        region.digest = self._stored.table[number][1]
        self.regions[number] = region

    def find(self, token: Any) -> tuple[Region, int]:
        if not isinstance(token, int):
            return self._known[token[0]], token[1]
        number, offset = self._places[token]
        if self.regions[number] is None:
            size, digest = self._stored.table[number]
            if self._maps(size):
                with self._stored.blobs.open(digest) as file:
                    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                self._stored.blobs.verify(digest, memoryview(mapping))
                self.regions[number] = _region_in(mapping, digest)
            else:
                self.adopt(token, _region_in(_allocate(size)))
        return self.regions[number], offset

    def _maps(self, size: int) -> bool:
        return self._may_map and size >= MAPPED


def _allocate(size: int) -> Any:
    # Private, or forked workers would write to the parent's arrays.
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE) if size >= LARGE else bytearray(size)


def _extent_of(buffer: Any) -> Extent:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer)


def _region_in(buffer: Any, digest: str = "") -> Region:
    start, size = _extent_of(buffer)
    return Region(start, size, [Claim(start, size, buffer, _extent_of)], digest)


class RegionLister(MemoryWriter):
    """For a pickle to nowhere: lists the regions that it meets, and reads none."""

    def __init__(self) -> None:
        super().__init__()
        self.met: list[Region] = []

    def place(self, part: Region) -> Any:
        self.met.append(part)
        return 0
