"""Digests that tell whether something has changed, without keeping a copy of it."""

import copyreg
import pickle
from collections.abc import Iterable
from typing import Any

import xxhash

from ..context import Context, Namespace
from ..memory import MemoryWriter, Region, RegionIndex
from ..pickling.graph import is_too_deep, with_deep_stack
from ..pickling.pickler import Pickler, fixture_numbers

Digests = dict[tuple[str, int, int], str]  # by device, address and size


class _Hash:
    def __init__(self) -> None:
        self.hasher = xxhash.xxh3_128()

    def write(self, data: Any) -> None:
        self.hasher.update(pickle.PickleBuffer(data).raw())

    def take(self) -> str:
        digest = self.hasher.hexdigest()
        self.hasher.reset()
        return digest


class _ByContent(MemoryWriter):
    def __init__(self, known: RegionIndex | None, digests: Digests | None) -> None:
        super().__init__(known)
        self.digests = digests
        self.met: list[int] = []

    def place(self, part: Region) -> Any:
        if found := self.known.find(part.device, part.start, part.size):
            self.met.append(found[0])
            return found
        if self.digests is None:
            return part.current_digest()
        if (key := (part.device, part.start, part.size)) not in self.digests:
            self.digests[key] = part.current_digest()
            self._parts.append(part)  # held, or its address could be reused
        return self.digests[key].encode()  # a new object each time, so that the memo is the same


class WholeDigests:
    """Digests of values with all that they hold. Memory is hashed once for each instance.

    The `ignored` objects count as equal, whatever their state.
    """

    def __init__(
        self, namespace: Namespace, stored: list[Region] | None = None, ignored: Iterable[Any] = ()
    ) -> None:
        digests = {(r.device, r.start, r.size): r.digest for r in stored or []}
        memory, known = _ByContent(None, digests), fixture_numbers(namespace)
        known |= dict.fromkeys(map(id, ignored), 0)
        self._context = Context(namespace, memory, known, comparing=True)

    def of(self, value: Any) -> str | None:
        """None if it cannot be pickled."""
        try:
            Pickler(file := _Hash(), self._context).dump(value)
        except Exception as error:
            return with_deep_stack(lambda: self.of(value)) if is_too_deep(error) else None
        return file.take()


class ShallowDigests(Pickler):
    """Digests that stop at known objects and regions, and record which ones they met."""

    def __init__(self, namespace: Namespace, known: dict[int, int], regions: RegionIndex) -> None:
        self._hash, self._memory = _Hash(), _ByContent(regions, None)
        self._met: list[int] = []
        super().__init__(self._hash, Context(namespace, self._memory, known, comparing=True))

    def persistent_id(self, value: object) -> int | None:
        if (number := self._known(id(value))) is not None and number >= 0:
            self._met.append(number)
        return number

    def of(self, value: Any) -> str:
        self._hash.take()
        # clear_memo would sweep a table as large as the largest value so far.
        self.memo: Any = {}
        self.dump(value)
        return self._hash.take()

    def of_maker(self, maker: Any, arguments: tuple) -> str:
        """Most objects are made blank from a known class, which needs no pickling to tell."""
        is_blank = maker is copyreg.__newobj__ and len(arguments) == 1  # type: ignore[attr-defined]
        if is_blank and (number := self.persistent_id(arguments[0])) is not None:
            return f"blank {number}"
        return self.of((maker, arguments))

    def take_met(self) -> tuple[list[int], list[int]]:
        """The numbers of the objects, and of the regions, met since the last call."""
        met = self._met, self._memory.met
        self._met, self._memory.met = [], []
        return met
