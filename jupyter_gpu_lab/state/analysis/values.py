"""Which of the notebook's objects an expression may stand for, found without running any code."""

import ast
import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

from ...debug import suppress
from ..context import MISSING
from .reads import ATOMS

_PASSES_ITEMS_ON = ("reversed", "sorted", "list", "tuple", "iter", "tqdm")
_GIVES_PARTS = re.compile(r"(named_)?(parameters|buffers|modules|children)|values|items")
_MOST_ITEMS = 20


@dataclass
class Value:
    """What an expression may come to."""

    objects: list[Any] = field(default_factory=list)  # the notebook's own
    sources: list[Any] = field(default_factory=list)  # those that a new object was made from
    definition: ast.FunctionDef | ast.AsyncFunctionDef | None = None  # a function of the cell's
    parts: "list[Value] | None" = None  # of a tuple or a list that the code makes
    item: "Value | None" = None  # of an iterator that it makes

    @property
    def everything(self) -> list[Any]:
        return self.objects + self.sources


def type_has(value: Any, *names: str) -> bool:
    return any(hasattr(type(value), name) for name in names)


def all_in(values: Iterable[Value]) -> list[Any]:
    return _distinct(each for value in values for each in value.everything)


def item_from(name: str, receiver: Value, arguments: list[Value]) -> Value | None:
    """What a loop over the call's result gets, where that is not new."""
    if name == "zip":
        return Value(parts=list(map(items_of, arguments)))
    if name == "enumerate" and arguments:
        return Value(parts=[Value(), items_of(arguments[0])])
    if name in _PASSES_ITEMS_ON and arguments:
        return items_of(arguments[0])
    if not _GIVES_PARTS.fullmatch(name):
        return None
    part = Value(sources=receiver.sources)
    for each in receiver.objects:
        part.objects += _items_in(each.values()) if type(each) is dict else [each]
    return Value(parts=[Value(), part]) if name.startswith(("named_", "items")) else part


def _distinct(objects: Iterable[Any]) -> list[Any]:
    return list({id(each): each for each in objects if not isinstance(each, ATOMS)}.values())


def defaults_and_closure(function: FunctionType) -> dict[str, Value]:
    parameters = inspect.signature(function).parameters.values()
    known = {each.name: each.default for each in parameters if each.default is not each.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty one
            known[name] = cell.cell_contents
    return {name: Value([value]) for name, value in known.items()}


def attribute_of(owner: Value, name: str) -> Value:
    """No property is run. What cannot be found so is taken to be a part of its owner."""
    result = Value(sources=list(owner.sources))
    for each in owner.objects:
        found = inspect.getattr_static(each, name, MISSING)
        if type(found) is FunctionType and found is inspect.getattr_static(type(each), name, None):
            result.objects.append(MethodType(found, each))
        elif found is not MISSING and (
            type(found) is FunctionType or not type_has(found, "__get__")
        ):
            result.objects.append(found)
        elif not isinstance(each, ATOMS) and not inspect.isroutine(found):
            result.objects.append(each)
    return result


def item_of(owner: Value, index: Value) -> Value:
    result = Value(sources=list(owner.sources))
    keys = [key for key in index.objects if isinstance(key, str | int)]
    for each in owner.objects:
        if type(each) not in (dict, list, tuple):
            result.sources.append(each)  # a copy, as often as a view
        elif not keys:
            result.objects += _items_in(each.values() if type(each) is dict else each)
        for key in keys if type(each) in (dict, list, tuple) else ():
            with suppress(LookupError, TypeError):
                result.objects.append(each[key])
    return result


def items_of(source: Value) -> Value:
    """What a loop's variable may be."""
    if source.item:
        return source.item
    result = Value(sources=list(source.sources))
    for part in source.parts or ():
        result.objects += part.objects
    for each in source.objects:
        if type(each) in (list, tuple, set):
            result.objects += _items_in(each)
        else:
            result.sources.append(each)
    return result


def _items_in(items: Iterable[Any]) -> list[Any]:
    return _distinct(islice(items, _MOST_ITEMS))
