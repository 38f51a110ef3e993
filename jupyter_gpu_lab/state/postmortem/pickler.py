"""A graph writer that goes on past what it cannot pickle, and stops at a size."""

import io
import logging
import pickle
from types import FunctionType
from typing import Any, NamedTuple

from .. import libraries, references
from ..context import Context, Namespace, Reduced
from ..memory import MemoryWriter, Region
from ..pickling.graph import GraphWriter
from ..pickling.pickler import PROTOCOL, Pickler, fixture_numbers, why_unpicklable
from .records import LeftOut
from .sizes import CONTAINERS, TEXTS, describe, is_array

SMALL_BYTES = 2**16
MAX_ITEMS = 100_000  # in one container
FEW_ITEMS = 1000  # the same, in a variable that was too large as a whole
_MAX_OBJECTS = 1_000_000  # in one variable. Each takes time, and room in the pickler's memo
_OBJECTS_IN_AN_ARRAY = 20
# Loading one of these would open the kernel's files, or change its loggers.
_HANDLES = (io.IOBase, logging.Logger, logging.Handler)
_IN_MEMORY = (io.BytesIO, io.StringIO)

TOO_LARGE = "too large"


class TooLarge(BaseException):
    """Not an Exception, which a reducer on the way might take for its own object's fault."""


class Part(NamedTuple):
    """An array, a long text or a long container, which the pickle has only the number of."""

    value: Any
    owner: str  # the key of the first variable that holds it


class BoundedWriter(GraphWriter):
    """With `sets_aside`, bulky values go in `parts`, and are not written."""

    def __init__(self, namespace: Namespace, limit: int, sets_aside: bool) -> None:
        with references.suspended():  # the kernel's %%everywhere objects are not the job's
            known = fixture_numbers(namespace)
        staying = libraries.MODULES_WITH_EFFECTS
        context = Context(namespace, _CountedMemory(self), known, returning=True, staying=staying)
        super().__init__(context)
        self.room = limit
        self._pickler = self._lenient = _LenientPickler(self, context, sets_aside)
        self.parts, self.incomplete = self._lenient.parts, self._lenient.incomplete

    def add(self, key: str, value: object, max_items: int = MAX_ITEMS) -> None:
        self._lenient.begin(key, max_items)
        super().add(key, value)

    def write(self, data: Any) -> None:
        """As the pickler's file."""
        self.use(len(pickle.PickleBuffer(data).raw()))
        self._sink.write(data)

    def use(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise TooLarge


class _CountedMemory(MemoryWriter):
    def __init__(self, writer: BoundedWriter) -> None:
        super().__init__()
        self._writer = writer
        self._counted: set[tuple[str, int, int]] = set()

    def place(self, part: Region) -> Any:
        if (extent := (part.device, part.start, part.size)) not in self._counted:
            self._counted.add(extent)
            self._writer.use(part.size)
        return super().place(part)


class _LenientPickler(Pickler):
    def __init__(self, file: Any, context: Context, sets_aside: bool) -> None:
        super().__init__(file, context)
        self.parts: list[Part] = []
        self.incomplete: dict[str, list[str]] = {}  # by key: what could not be pickled, and why
        self._sets_aside = sets_aside
        self._numbers: dict[int, int] = {}  # of the parts, by id
        self.begin("", MAX_ITEMS)

    def begin(self, key: str, max_items: int) -> None:
        self._key, self._max_items, self._objects = key, max_items, 0

    def persistent_id(self, value: Any) -> int | None:
        self._objects += 1
        if self._objects > _MAX_OBJECTS:
            raise TooLarge
        number = self._known(id(value))
        if number is None and self._sets_aside and self._is_bulky(value):
            self._objects += _OBJECTS_IN_AN_ARRAY
            number = self._numbers.setdefault(id(value), len(self.parts))
            if number == len(self.parts):
                self.parts.append(Part(value, self._key))
        return number

    def _is_bulky(self, value: Any) -> bool:
        kind: type = type(value)
        if kind in TEXTS:
            return len(value) > SMALL_BYTES
        return len(value) > self._max_items if kind in CONTAINERS else is_array(kind)

    def reducer_override(self, value: Any) -> Reduced:
        """It also takes pickle's own next step, which would raise where we could not catch it."""
        kind = type(value)
        if issubclass(kind, _HANDLES) and not issubclass(kind, _IN_MEMORY):
            return self._leave_out(value, "it belongs to the job's process")
        try:
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented or issubclass(kind, type | FunctionType):
                return reduced
            reducer = self.dispatch_table.get(kind)
            return reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        except TypeError:
            return self._leave_out(value, "it cannot be pickled")
        except Exception as error:
            return self._leave_out(value, why_unpicklable(error))

    def _leave_out(self, value: Any, reason: str) -> Reduced:
        self.incomplete.setdefault(self._key, [describe(value), reason])
        return LeftOut, (describe(value), reason)
