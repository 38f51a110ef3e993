"""Describes a value in a way that two processes can compare, whether or not it pickles."""

import functools
import pickle
import sys
from collections import deque
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ...debug import suppress
from ...store.blobs import digest_of
from ..analysis.code import fingerprint, is_importable
from ..reducers.instances import contents_of, native_base, slot_values
from .places import attributes_in, is_a, is_users

_ATOMS = (str, bytes, int, float, complex, bool, type(None))
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_PARTS = {
    MethodType: ("__func__", "__self__"),
    property: ("fget", "fset", "fdel"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
}
_MOST_OBJECTS = 5000
_DEEPEST = 16


@dataclass
class Description:
    digest: str = ""
    is_users: bool = False  # it holds a function, a class or a variable's value of the user's
    is_data: bool = True  # it holds nothing but numbers, text and containers of them
    packages: set[str] = field(default_factory=set)  # that its classes and functions are from


def describe(value: Any, variables: frozenset[int] = frozenset()) -> Description:
    """`variables` are the ids of the values of the notebook's variables."""
    describer = _Describer(variables)
    text = describer.text_of(value, 0)
    describer.found.digest = digest_of([text.encode(errors="backslashreplace")])
    return describer.found


class _Describer:
    def __init__(self, variables: frozenset[int]) -> None:
        self.found = Description()
        self._variables = variables
        self._open: set[int] = set()
        self._count = 0

    def text_of(self, value: Any, depth: int) -> str:
        if type(value) in _ATOMS:
            return hex(value) if type(value) is int else repr(value)  # Python limits the digits
        self.found.is_data &= type(value) in _CONTAINERS
        if name := self._name_of(value):
            return name
        self._count += 1
        if id(value) in self._open or depth > _DEEPEST or self._count > _MOST_OBJECTS:
            return "..."
        is_shared = id(value) in self._variables and type(value) not in (tuple, frozenset)
        # Arrays and their like are the user's data, which other objects may share.
        self.found.is_users |= is_shared or _is_array(type(value))
        self._open.add(id(value))
        parts = [self.text_of(part, depth + 1) for part in self._parts_of(value)[:_MOST_OBJECTS]]
        self._open.discard(id(value))
        if is_a(value, (set, frozenset)):
            parts.sort()
        return f"{self._name_of(type(value))}({', '.join(parts)})"

    def _name_of(self, value: Any) -> str | None:
        """For what is known by its name."""
        if is_a(value, ModuleType):
            return f"module {attributes_in(value).get('__name__')}"
        is_function = is_a(value, (FunctionType, BuiltinFunctionType))
        if not (is_a(value, type) or (is_function and is_importable(value))):
            return None
        self.found.is_users |= is_users(value.__module__)
        self.found.packages.add(str(value.__module__).partition(".")[0])
        return f"{value.__module__}:{value.__qualname__}"

    def _parts_of(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is FunctionType:
            self.found.is_users |= is_users(value.__globals__.get("__name__"))
            return [fingerprint(value.__code__), value.__defaults__, *_closure_of(value)]
        if kind is BuiltinFunctionType:
            return [value.__name__, value.__self__]
        if kind in _PARTS:
            return [getattr(value, name) for name in _PARTS[kind]]
        if any(value is each for each in (sys.stdout, sys.stderr, sys.modules)):
            return [value is sys.stdout]
        parts = [*attributes_in(value).items(), *slot_values(value).items()]
        base = native_base(kind)
        if issubclass(base, _CONTAINERS):
            return parts + contents_of(value)
        if base is not object and not self.found.is_users:
            with suppress(Exception):  # compiled, so only its pickle tells of it
                parts.append(digest_of([pickle.dumps(value)]))
        return parts


def _is_array(kind: type) -> bool:
    return hasattr(kind, "__dlpack__")


def _closure_of(function: FunctionType) -> list[Any]:
    found = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            found.append(cell.cell_contents)
    return found
