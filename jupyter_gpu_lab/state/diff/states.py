"""The shallow state of one object, which tells whether the object itself has changed.

- For a list, a dict or a plain instance, it is the objects that it holds, compared by identity.
- For any other, it is digests of what it would be pickled as, which stop at other known objects.
"""

import datetime
import pathlib
import re
import sys
import weakref
from collections.abc import Callable, Iterable
from functools import cache
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

from ...store.blobs import digest_of
from .. import libraries
from ..libraries.base import Reshaping
from ..memory import Region
from ..pickling.graph import is_too_deep, with_deep_stack
from ..reducers.instances import attributes_of
from . import patches
from .digests import ShallowDigests
from .keeping import is_users_class

_LEAVES: tuple[type, ...] = (
    *(str, bytes, int, float, complex, range, type(None), CodeType, ModuleType, re.Pattern),
    *(datetime.date, datetime.time, datetime.timedelta, pathlib.PurePath),
    *(Region, weakref.ProxyType, weakref.CallableProxyType),
)
LEAF, SEQUENCE, DICT, BYTES, PLAIN, OPAQUE = range(1, 7)


class Reduction(NamedTuple):
    """The state of an object that is known only through the pickle protocol."""

    head: str  # a digest of what makes it
    body: str  # and of what is then put in it
    attributes: tuple  # their names
    objects: list[int]  # the inputs that it holds
    regions: list[int]
    outline: object = None  # an array's: see `Reshaping`
    by_its_class: bool = False  # its state is set, and not by a function of ours

    def differs_from(self, other: object) -> bool:
        return not isinstance(other, Reduction) or (self.head, self.body) != (
            other.head,
            other.body,
        )


class States:
    """Reads the states of numbered objects. `Baseline` keeps them, and compares them."""

    _digests: ShallowDigests  # set by the subclass, which knows the objects' memory

    def __init__(self, objects: list[Any]) -> None:
        self.objects = objects
        self._kinds: dict[type, int] = {dict: DICT, bytearray: BYTES}
        self._kinds |= dict.fromkeys((list, set, tuple, frozenset), SEQUENCE)
        self._reshaping_for: Callable[[type], Reshaping | None] = cache(libraries.reshaping_for)

    def _kind(self, kind: type) -> int:
        if kind not in self._kinds:
            if _never_changes(kind):
                self._kinds[kind] = LEAF
            else:
                self._kinds[kind] = PLAIN if self._digests.is_plain(kind) else OPAQUE
        return self._kinds[kind]

    def _states(self, numbers: Iterable[int]) -> dict[int, Any]:
        states: dict[int, Any] = {}
        objects, kinds = self.objects, self._kinds
        for number in numbers:
            value = objects[number]
            kind = kinds.get(type(value)) or self._kind(type(value))
            if kind == DICT:
                states[number] = (*value, *value.values())
            elif kind == SEQUENCE:
                states[number] = tuple(value)
            elif kind == PLAIN:
                scope = attributes_of(value)
                states[number] = (type(value), *scope, *scope.values())
            elif kind == BYTES:
                states[number] = Reduction("", digest_of([value]), (), [], [])
            elif kind == OPAQUE and (state := self._reduction(value)):
                states[number] = state
        return states

    def _reduction(self, value: Any) -> Reduction | None:
        digests = self._digests
        if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None):
            return None
        try:
            if (parts := patches.parts_of(digests, value)) is None:
                return None
            head, body = digests.of_maker(*parts[:2]), digests.of(parts[2:])
        except Exception as error:
            digests.take_met()
            if is_too_deep(error):
                return with_deep_stack(lambda: self._reduction(value))
            return Reduction("unpicklable", "", (), [], [])  # which writing the result will report
        reshaping = self._reshaping_for(type(value))
        outline = reshaping.outline(value) if reshaping else None
        attributes = tuple(attributes_of(value))
        return Reduction(head, body, attributes, *digests.take_met(), outline, parts[5] is None)


def _never_changes(kind: type) -> bool:
    if is_users_class(kind) or hasattr(kind, "_member_map_"):
        return False  # the user's subclass of a number or of text, or an enum, may have attributes
    decimal = getattr(sys.modules.get("decimal"), "Decimal", ())  # which few jobs import
    if issubclass(kind, (_LEAVES, decimal)):
        return True
    return any(each.is_supported and each.is_immutable(kind) for each in libraries.behind(kind))
