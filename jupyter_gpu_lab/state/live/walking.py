"""Finds what values hold: objects and memory as a pickle meets them, and the globals of code."""

from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..analysis.needs import Needs
from ..context import MISSING, Context, Namespace
from ..diff.digests import WholeDigests
from ..diff.patches import Discard
from ..memory import RegionLister
from ..pickling.graph import is_too_deep, with_deep_stack
from ..pickling.pickler import Pickler, fixture_numbers
from ..ranks.walking import reachable
from .table import Numbers, Table

ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_RUN_AT_ONCE = ("<module>", "<listcomp>", "<setcomp>", "<dictcomp>")


class _TooMany(Exception):
    pass


class Walk(Pickler):
    """Pickles to nowhere, reads no array, and stops at the `known` objects but those `entered`."""

    def __init__(
        self,
        namespace: Namespace,
        known: Mapping[int, int],
        entered: Iterable[Any] = (),
        most: float = float("inf"),
    ) -> None:
        self.met: dict[int, Any] = {}  # by id, in order
        self.is_complete = True
        self._memory, self._numbers = RegionLister(), set[int]()
        self._table, self._entered, self._steps_left = known, set(map(id, entered)), most
        context = Context(namespace, self._memory, fixture_numbers(namespace), comparing=True)
        super().__init__(Discard(), context)

    def persistent_id(self, value: object) -> int | None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _TooMany
        if type(value) in ATOMS:
            return None
        address = id(value)
        if address not in self._entered:
            if (number := self._table.get(address, -1)) >= 0:
                self._numbers.add(number)
                return number
            if self._known(address) is not None:
                return 0
        self.met[address] = value
        return None

    def through(self, values: Iterable[Any]) -> "Walk":
        for value in values:
            try:
                self.dump(value)
            except Exception as error:
                if is_too_deep(error):
                    self.memo: Any = {}
                    with_deep_stack(lambda: self.through([value]))  # noqa: B023
                else:
                    self.is_complete = False
        return self

    def numbers_in(self, table: Table) -> Numbers:
        """The table's objects at which it stopped, and the regions that it touched."""
        return Numbers(set(self._numbers), table.regions_near(self._memory.met))


def globals_read_by(codes: Iterable[CodeType]) -> set[str]:
    """By those that may run after their cell has ended."""
    needs = Needs()
    for code in codes:
        if code.co_name not in _RUN_AT_ONCE:
            needs.add_function(code)
    return needs.required.keys() | needs.optional


def globals_reached(names: Iterable[str], namespace: Namespace) -> set[str]:
    """The variables that the notebook's functions and classes in these may use, in turn."""
    found: set[str] = set()
    level = set(names)
    while level:
        codes, definitions = [], set()
        for each in reachable(map(namespace.get, level), namespace):
            if type(each) is FunctionType and each.__globals__ is namespace:
                codes.append(each.__code__)
            elif issubclass(type(each), type) and namespace.get(name := each.__qualname__) is each:
                definitions.add(name)
        level = ((globals_read_by(codes) | definitions) & namespace.keys()) - found
        found |= level
    return found


def simple_digests(values: Mapping[str, Any], namespace: Namespace) -> dict[str, str]:
    """Of the numbers, text, modules and definitions among them. Two equal ones are no conflict."""
    digests, found = WholeDigests(namespace), {}
    for key, value in values.items():
        kind = type(value)
        is_simple = kind in ATOMS or issubclass(kind, ModuleType | FunctionType | type)
        if is_simple and value is not MISSING and (digest := digests.of(value)):
            found[key] = digest
    return found
