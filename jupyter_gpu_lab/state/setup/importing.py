"""What the user has done to the import system: finders, and entries put in `sys.modules`."""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from ..libraries.base import Registration
from ..reducers.instances import attributes_of
from .arrival import Undo
from .places import is_users

PACKAGE = "importlib"  # what these calls count as the set-up of
STORES_A_MODULE = r"sys\.modules(\[.*\] *=(?!=)|\.(setdefault|update)\()"

_made: dict[str, ModuleType] = {}


def finders() -> Iterator[Registration]:
    for finder in list(sys.meta_path):
        if is_users(getattr(finder, "__module__", None)):
            is_first = PathFinder in sys.meta_path[sys.meta_path.index(finder) :]
            yield Registration("sys.meta_path", finder, add_finder, (finder, is_first))


def add_finder(finder: Any, is_first: bool) -> Undo:
    if finder in sys.meta_path:
        return lambda: None
    sys.meta_path.insert(0 if is_first else len(sys.meta_path), finder)
    return partial(sys.meta_path.remove, finder)


def module_names_in(source: str) -> set[str]:
    """The names under which this code may store a module. Libraries store many of their own."""
    if "sys.modules" not in source or not re.search(STORES_A_MODULE, source):
        return set()
    return set(re.findall(r"""["']([\w.]+)["']""", source))


def stand_ins(names: Iterable[str]) -> Iterator[Registration]:
    """Those of these modules that an import would not give: stubs, aliases and blocked ones."""
    modules = {name: sys.modules[name] for name in sorted(names) if name in sys.modules}
    modules.pop("__main__", None)
    stubs = {
        id(module): name
        for name, module in modules.items()
        if attributes_of(module).get("__name__") == name and _is_stub(module)
    }
    for name in stubs.values():
        scope = attributes_of(modules[name])
        links = {key: stubs[id(value)] for key, value in scope.items() if id(value) in stubs}
        others = {key: value for key, value in scope.items() if key not in links}
        yield Registration(f"sys.modules[{name!r}]", None, fill_stub, (name, others, links))
    for name, module in modules.items():
        if attributes_of(module).get("__name__") != name:
            yield Registration(f"sys.modules[{name!r}]", None, set_module, (name, module))


def set_module(name: str, module: Any) -> Undo:
    undo: Undo = partial(sys.modules.pop, name, None)
    if name in sys.modules:
        undo = partial(sys.modules.__setitem__, name, sys.modules[name])
    sys.modules[name] = module
    return undo


def fill_stub(name: str, attributes: dict[str, Any], links: dict[str, str]) -> Undo:
    """A module's own pickle would only import it. `links` name the other stubs that it holds."""
    undo = set_module(name, stub := _stub_named(name))
    vars(stub).update(attributes)
    for key, other in links.items():
        vars(stub)[key] = sys.modules[other] = _stub_named(other)
    return undo


def _stub_named(name: str) -> ModuleType:
    """Always the same one, also after an undo, since variables may hold it."""
    present = sys.modules.get(name)
    if present is not None and _is_stub(present):
        return present
    return _made.setdefault(name, ModuleType(name))


def _is_stub(module: Any) -> bool:
    return getattr(attributes_of(module).get("__spec__"), "loader", None) is None
