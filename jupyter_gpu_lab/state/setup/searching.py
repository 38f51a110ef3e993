"""Searches libraries for the user's functions and classes, where tracing has lost the way."""

import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from ...debug import suppress
from ..context import Namespace
from . import naming
from .describing import describe
from .effects import CONTENTS, Effects, Target
from .places import Place, attributes_in, is_a, is_users, place_by_name

_DEEPEST = 3  # attributes below a module


def patched_attributes(effects: Effects, namespace: Namespace) -> Iterator[Target]:
    """Of the classes and modules that the code names, and of the variables' classes."""
    if not effects.patches_unseen:
        return
    holders = [type(value) for value in list(namespace.values())]
    for named in effects.named:
        with suppress(Exception):
            holders.append(named.find())
    holders += [base for each in holders if is_a(each, type) for base in each.__mro__]
    for holder in {id(each): each for each in holders}.values():
        with suppress(Exception):  # it looks into objects of any class
            place = place_by_name(holder)
            if place and not naming.is_left_alone(place):
                held = list(vars(holder).items())
                yield from (Target(place, name) for name, each in held if _is_users_code(each))


def _is_users_code(value: Any) -> bool:
    if type(value) is FunctionType and not value.__closure__:
        return is_users(value.__globals__.get("__name__"))
    if is_a(value, type):
        return is_users(value.__module__)
    is_wrapper = type(value) in (FunctionType, property, classmethod, staticmethod)
    is_partial = type(value).__module__ == "functools" and not callable(value)
    return (
        describe(value).is_users if is_wrapper or is_partial else is_users(type(value).__module__)
    )


def tables_in(package: str) -> Iterator[Target]:
    """Those of its tables whose newest entries hold something of the user's."""
    seen: set[int] = set()
    todo: list[tuple[Place, Any]] = [(Place(name), each) for name, each in _modules_of(package)]
    for place, holder in todo:  # it grows, so the shortest paths come first
        scope = vars(holder) if is_a(holder, type) else attributes_in(holder)
        for name, value in list(scope.items()):
            if id(value) in seen or not isinstance(name, str) or name.startswith("__"):
                continue
            seen.add(id(value))
            if is_a(value, (dict, list, set)) and describe(_newest(value)).is_users:
                yield Target(place.then(name), CONTENTS)
            kind = value if is_a(value, type) else type(value)
            is_its_own = str(kind.__module__).partition(".")[0] == package
            if is_its_own and not is_a(value, ModuleType) and len(place.steps) < _DEEPEST:
                todo.append((place.then(name), value))


def _newest(table: Any) -> list[Any]:
    if is_a(table, dict):
        return list(dict.items(table))[-8:]
    return list.copy(table)[-8:] if is_a(table, list) else []


def _modules_of(package: str) -> list[tuple[str, Any]]:
    modules = list(sys.modules.items())
    return [(name, each) for name, each in modules if name.partition(".")[0] == package and each]


def with_dependencies(packages: Iterable[str]) -> set[str]:
    """These, and the packages that their loaded modules have imported."""
    found, todo = set(packages), list(packages)
    while todo:
        package = todo.pop()
        if package not in sys.stdlib_module_names and package != "__main__":
            todo += (new := _imported_by(package, len(sys.modules)) - found)
            found |= new
    return found


@lru_cache(512)
def _imported_by(package: str, modules_loaded: int) -> frozenset[str]:
    names = set()
    for _, module in _modules_of(package):
        for value in list(attributes_in(module).values()):
            if is_a(value, ModuleType):
                names.add(attributes_in(value).get("__name__"))
            elif is_a(value, (type, FunctionType)):
                names.add(getattr(value, "__module__", None))
    return frozenset(name.partition(".")[0] for name in names if isinstance(name, str))
