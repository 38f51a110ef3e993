"""A stored graph: named values, pickled one after another with one memo, and their memory.

Pickle gives each object a number when it first meets it, in its memo, so that a second reference
can be written as that number. The unpickler numbers the objects that it makes in the same order.
So the kernel's memo and the job's are two lists in which an original and its copy have one index,
at no cost in the stored data. A result refers to an input by that number, as a persistent id, and
the kernel finds its own object there.
"""

import io
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

from ...store.blobs import Blobs
from ...store.files import Bytes
from .. import references
from ..context import Context, Namespace
from ..libraries.base import Constant
from ..memory import LARGE, MemoryReader
from ..records import StoredGraph
from .hook_globals import BoundGlobals
from .moved import present_name
from .pickler import Pickler, fixtures

T = TypeVar("T")
_DEEP_STACK = 512 * 2**20
_DEEP_LIMIT = 500_000


def with_deep_stack(work: Callable[[], T]) -> T:
    """Run `work` with room for a long linked list, which pickle walks by recursion.

    Raising the recursion limit alone would overflow the C stack. Only a new thread can be given a
    larger one, and its pages cost nothing until they are used.
    """
    from concurrent.futures import ThreadPoolExecutor

    limit, size = sys.getrecursionlimit(), threading.stack_size(_DEEP_STACK)
    sys.setrecursionlimit(_DEEP_LIMIT)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
    finally:
        threading.stack_size(size)
        sys.setrecursionlimit(limit)


def is_too_deep(error: BaseException | None) -> bool:
    """Whether `with_deep_stack` could help."""
    if error is None or sys.getrecursionlimit() >= _DEEP_LIMIT:
        return False
    return isinstance(error, RecursionError) or is_too_deep(error.__cause__)


class _Sink:
    """Keeps what the pickler writes. A large write is not copied, and becomes its own blob."""

    def __init__(self) -> None:
        self.parts: list[list[Bytes]] = [[]]

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        if len(view) >= LARGE:
            self.parts += [[view], []]
        else:
            self.parts[-1].append(bytes(view))


class GraphWriter:
    """Pickles values one by one. What two of them share is written once."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.keys: list[str] = []
        self._sink = _Sink()
        self._pickler = Pickler(self._sink, context)

    def add(self, key: str, value: object) -> None:
        """After an error the memo is spoiled: start again with a new writer."""
        self._pickler.dump(value)
        self.keys.append(key)

    def small_chunks(self) -> list[bytes]:
        """What has been written so far, without the large buffers."""
        return [chunk for part in self._sink.parts for chunk in part if type(chunk) is bytes]

    def measure(self) -> int:
        """The size in bytes. Call it after the last `add`, and before `store`."""
        self._places = self.context.memory.merge()
        pickled = sum(len(chunk) for part in self._sink.parts for chunk in part)
        return pickled + sum(region.size for region in self.context.memory.regions)

    def store(self, blobs: Blobs) -> StoredGraph:
        stream = [blobs.put(part) for part in self._sink.parts if part]
        self._sink.parts = []
        memory = self.context.memory.store(blobs, self._places) if self._places else None
        return {"keys": self.keys, "stream": stream, "memory": memory}

    def numbers(self) -> dict[int, tuple[int, Any]]:
        """By id, each object's number and the object."""
        return self._pickler.memo.copy()

    @cached_property
    def objects(self) -> list[Any]:
        """By number."""
        numbered = self.numbers().values()
        objects = [None] * len(numbered)
        for number, value in numbered:
            objects[number] = value
        return objects


@dataclass
class Originals:
    """The objects and regions that a result's numbers refer to."""

    objects: list[Any] = field(default_factory=list)
    regions: list[Any] = field(default_factory=list)


class Loader:
    """Loads a stored graph. The functions in its pickles are handed this in place of LOADER."""

    def __init__(
        self,
        stored: StoredGraph,
        blobs: Blobs,
        namespace: Namespace,
        originals: Originals | None = None,
        live_classes: Namespace | None = None,
        may_map: bool = False,
    ) -> None:
        originals = originals or Originals()
        self.keys: list[str] = stored["keys"]
        self.memory = MemoryReader(stored["memory"], blobs, originals.regions, may_map)
        self.live_classes = live_classes or {}
        self.reused: set[int] = set()
        self.namespace, self.globals = namespace, BoundGlobals()
        # Reversed, so that a fixture's negative number is its index too.
        self.by_number = [*originals.objects, *reversed(fixtures(namespace, self))]
        self.stored, self.blobs = stored, blobs

    def find(self, number: int) -> Any:
        """The object that a persistent id stands for."""
        if references.is_reference(number):
            return references.resolve(number, self.namespace)
        if type(constant := self.by_number[number]) is Constant:
            try:
                self.by_number[number] = getattr(import_module(constant.module), constant.name)
            except ImportError:  # in an image that has none
                self.by_number[number] = constant.fallback
        return self.by_number[number]

    def open(self) -> io.BytesIO:
        return io.BytesIO(b"".join(map(self.blobs.read, self.stored["stream"])))

    def load(self) -> dict[str, Any]:
        self._unpickler = _Unpickler(self.open(), self.find)
        return {key: self._unpickler.load() for key in self.keys}

    def originals(self) -> Originals:
        memo = self._unpickler.memo.copy()
        return Originals([*map(memo.__getitem__, range(len(memo)))], self.memory.regions)

    def close(self) -> None:
        """Put the globals back, and break the cycle through the loader's own number."""
        self.globals.restore()
        vars(self).clear()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, find: Callable[[int], Any]) -> None:
        super().__init__(file)
        self._find = find

    def persistent_load(self, number: int) -> Any:
        return self._find(number)

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*present_name(module, name))
