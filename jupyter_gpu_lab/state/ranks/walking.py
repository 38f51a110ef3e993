"""Finds the objects that variables hold, and the ways to them, without running their code."""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import xxhash

from .. import references
from ..analysis import variables
from ..context import Namespace
from ..libraries.ranks import STAND_INS
from ..reducers.instances import attributes_of
from .joining import Shard

_NOT_ENTERED = (ModuleType, FrameType, TracebackType)
_KEYS = (str, int, bytes, float, bool, type(None))


def _outside(namespace: Namespace) -> set[int]:
    """The ids of what never travels, and leads to everything."""
    scopes = [attributes_of(each) for each in list(sys.modules.values())]
    found = [namespace, sys.modules, variables.shell_of(namespace), *scopes]
    return {*map(id, found), *references.numbers}


def _is_entered(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, type):
        return vars(value).get("__module__") == "__main__"
    return not issubclass(kind, _NOT_ENTERED)


def reachable(values: Iterable[Any], namespace: Namespace) -> list[Any]:
    """The values and all that they hold, without numbers and text."""
    seen, found, level = _outside(namespace), list[Any](), list(values)
    while level:
        fresh = {id(each): each for each in level if type(each) not in _KEYS}
        level = [each for key, each in fresh.items() if key not in seen and _is_entered(each)]
        seen.update(fresh)
        found += level
        level = gc.get_referents(*level)
    return found


def _steps_from(value: Any) -> Iterator[tuple[object, Any]]:
    """What it holds, each with a label that is the same in another rank's copy of it.

    A position counts only together with the length, since one rank may have added an item.
    """
    if id(value) in STAND_INS:
        yield "", STAND_INS[id(value)][1]
        return
    kind, attributes = type(value), dict(attributes_of(value))
    yield from ((f".{name}", each) for name, each in attributes.items())
    if issubclass(kind, dict):
        for position, (key, each) in enumerate(dict.items(value)):
            if type(key) in _KEYS:
                yield [key], each
            else:
                yield ("key", position, dict.__len__(value)), key
                yield (position, dict.__len__(value)), each
    elif kind is FunctionType:
        yield from enumerate([value.__closure__, value.__defaults__, value.__kwdefaults__])
    elif not issubclass(kind, set | frozenset):  # whose order is that of addresses
        named = {id(attributes_of(value)), *map(id, attributes.values())}
        rest = [each for each in gc.get_referents(value) if id(each) not in named]
        yield from (((position, len(rest)), each) for position, each in enumerate(rest))


class Ways:
    """The ways from some named values to some objects."""

    def __init__(self, roots: Mapping[str, Any], targets: list[Any], namespace: Namespace) -> None:
        self._targets = set(map(id, targets))
        self._steps_to: dict[int, list[tuple[int, object]]] = {}  # by id: its holders' ids
        self._walk(roots.values(), _outside(namespace))
        self._steps = self._steps_toward_targets()

    def _walk(self, values: Iterable[Any], seen: set[int]) -> None:
        todo = list(values)
        while todo:
            value = todo.pop()
            if id(value) in seen or type(value) is Shard or not _is_entered(value):
                continue
            seen.add(id(value))
            for label, each in _steps_from(value):
                if type(each) not in _KEYS:
                    self._steps_to.setdefault(id(each), []).append((id(value), label))
                    todo.append(each)

    def _steps_toward_targets(self) -> dict[int, list[tuple[str, int]]]:
        steps: dict[int, list[tuple[str, int]]] = {key: [] for key in self._targets}
        todo = list(self._targets)
        while todo:
            held = todo.pop()
            for holder, label in self._steps_to.get(held, ()):
                if holder not in steps:
                    todo.append(holder)
                steps.setdefault(holder, []).append((repr(label), held))
        return {holder: sorted(each) for holder, each in steps.items()}

    def held_by_any(self, is_holder: Callable[[int], bool]) -> set[int]:
        """The ids of the targets that are held by an object whose id passes the test."""
        seen = set(filter(is_holder, self._steps))
        todo = list(seen)
        while todo:
            fresh = {held for _, held in self._steps[todo.pop()]} - seen
            seen |= fresh
            todo += fresh
        return seen & self._targets

    def starting_at(self, name: str, value: Any) -> dict[int, str]:
        """By the id of each target that the value holds, a digest of the shortest way to it."""
        ways, todo = {id(value): name}, deque([id(value)])
        while todo:
            holder = todo.popleft()
            for label, held in self._steps.get(holder, ()):
                if held not in ways:
                    ways[held] = xxhash.xxh3_64_hexdigest(ascii((ways[holder], label)).encode())
                    todo.append(held)
        return {key: way for key, way in ways.items() if key in self._targets}
