"""Standard objects that plain pickling refuses, or would cut loose from what they stand for."""

import gc
import importlib
import re
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ...debug import suppress
from ..context import Context, Reduced, Reducer, refuse

_METHODS = ("keys", "values", "items")
_EMPTY_VIEWS = [getattr(kind(), method)() for kind in (dict, OrderedDict) for method in _METHODS]
_VIEWS = dict(zip(map(type, _EMPTY_VIEWS), _METHODS * 2, strict=True))
_TABLE_ITERATORS = {type(iter(set[int]())), *(type(iter(view)) for view in _EMPTY_VIEWS)}
_TABLE_ITERATORS |= {type(reversed(view)) for view in _EMPTY_VIEWS}
_SET_TO_NONE = rb"\n(\w+)(?::[^=\n]+)? *= *None\b"

_rebound: set[str] = set()


def reducer_for(kind: type) -> Reducer | None:
    if kind in _TABLE_ITERATORS:
        return _reduce_table_iterator
    if kind in weakref.ProxyTypes:
        return _reduce_proxy
    if kind is getattr(sys.modules.get("decimal"), "Context", None):
        return _reduce_decimal_context
    if kind in _VIEWS or kind is MappingProxyType:
        return _reduce_view
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return lambda context, mapping: (kind, (), None, None, iter(list(mapping.items())))
    reducers: dict[type, Reducer] = {
        weakref.ref: lambda context, reference: (_weak_reference, (reference(),)),
        object: _reduce_sentinel,
        memoryview: refuse,
    }
    return reducers.get(kind)


def module_attribute(module: str, name: str) -> Any:
    if (value := getattr(importlib.import_module(module), name)) is None:
        raise AttributeError(f"{module}.{name} is not set here")
    return value


def _reduce_sentinel(context: Context, sentinel: object) -> Reduced:
    """A bare `object()` means something only by identity, so a module's own is looked up."""
    if "sentinels" not in context.notes:
        context.notes["sentinels"] = {
            id(value): (module_name, name)
            for module_name, module in reversed(list(sys.modules.items()))
            if module_name not in ("__main__", "builtins")
            and (scope := _scope_of(module)) is not context.namespace
            for name, value in list(scope.items())
            if type(value) is object
        }
    place = context.notes["sentinels"].get(id(sentinel))
    return (module_attribute, place) if place else NotImplemented


def _scope_of(module: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(module, "__dict__")  # without waking a lazy module
    except AttributeError:
        return {}


def singletons_of(kind: type) -> dict[int, tuple[str, str]]:
    """The instances that a library keeps beside their class or in its package, like `rcParams`."""
    home = str(kind.__module__)
    return {
        id(value): (module, name)
        for module in dict.fromkeys((home.partition(".")[0], home))
        for name, value in list(_scope_of(sys.modules.get(module)).items())
        if type(value) is kind and not _may_differ(module, name)
    }


def note_rebound(keys: Iterable[str]) -> None:
    """The user's code has had these assigned. Each is `module:name`."""
    _rebound.update(keys)


def _may_differ(module: str, name: str) -> bool:
    """Whether the other side may have something else under that name, or nothing yet."""
    return f"{module}:{name}" in _rebound or name in _empty_at_import(module)


@cache
def _empty_at_import(module: str) -> frozenset[str]:
    with suppress(OSError, KeyError, TypeError):
        source = Path(_scope_of(sys.modules[module])["__file__"]).with_suffix(".py").read_bytes()
        return frozenset(map(bytes.decode, re.findall(_SET_TO_NONE, source)))
    return frozenset()


def _reduce_view(context: Context, view: Any) -> Reduced:
    return _view, (gc.get_referents(view)[0], _VIEWS.get(type(view)))


def _view(mapping: Any, method: str | None) -> Any:
    if method is None:
        return MappingProxyType(mapping)
    return getattr(OrderedDict if isinstance(mapping, OrderedDict) else dict, method)(mapping)


def _reduce_table_iterator(context: Context, iterator: Any) -> Reduced:
    """Pickle makes it a list's, whose position would be patched onto one that has none. A
    deque's is replaced instead."""
    return iter, (deque(*iterator.__reduce__()[1]),)


def _reduce_decimal_context(context: Context, value: Any) -> Reduced:
    current = sys.modules["decimal"].getcontext
    return (current, ()) if value is current() else NotImplemented


def _reduce_proxy(context: Context, proxy: Any) -> Reduced:
    """Plain pickling would make a copy of its target."""
    try:
        return weakref.proxy, (proxy.__dir__.__self__,)
    except ReferenceError:
        return _dead_proxy, ()


def _dead_proxy() -> Any:
    return weakref.proxy(set())


def _weak_reference(target: Any) -> Any:
    return weakref.ref(set() if target is None else target)  # the set dies at once
