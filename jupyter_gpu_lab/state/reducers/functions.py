"""Functions that cannot be imported. They travel by value, and use the globals where they land."""

import functools
import importlib
import linecache
import marshal
import sys
from types import CellType, CodeType, FunctionType
from typing import Any

from ...debug import suppress
from ..analysis.code import fingerprint, is_importable
from ..analysis.needs import names_in_annotations
from ..context import Context, Reduced

_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
)


def note_definition(context: Context, definition: Any) -> None:
    """Its name travels too, or `pickle.dumps` and process pools could not find it in the job."""
    name = definition.__qualname__.partition(".")[0]
    if context.namespace.get(name) is definition:
        context.names.append(name)


def reduce_function(context: Context, function: FunctionType) -> Reduced:
    scope = function.__globals__
    home: Any = scope
    if scope is context.namespace:
        context.code.append(function.__code__)
        context.names += names_in_annotations(function.__annotations__)
        note_definition(context, function)
    elif is_importable(function):
        context.modules.add(function.__module__)
        return NotImplemented
    elif (name := scope.get("__name__")) != "__main__" and (
        getattr(sys.modules.get(name or ""), "__dict__", None) is scope
    ):
        context.modules.add(home := str(name))
    else:
        return NotImplemented  # made by exec: cloudpickle copies the globals that it uses
    state = ({name: getattr(function, name) for name in _ATTRIBUTES}, dict(vars(function)))
    source = None if context.comparing else _source(context, function.__code__.co_filename)
    arguments = (function.__code__, home, function.__closure__, source)
    return _function, arguments, state, None, None, _set_function


def _source(context: Context, filename: str) -> tuple | None:
    """The text of the cell that defined a function, for tracebacks and `inspect`."""
    entry = linecache.cache.get(filename)
    if entry is None or len(entry) != 4 or entry[1] is not None:  # None: no file behind it
        return None
    return context.notes.setdefault(("source", filename), (filename, "".join(entry[2])))


def _function(code: CodeType, home: Any, closure: tuple | None, source: tuple | None) -> Any:
    if source:
        filename, text = source
        linecache.cache.setdefault(filename, (len(text), None, text.splitlines(True), filename))
    scope = vars(importlib.import_module(home)) if isinstance(home, str) else home
    return FunctionType(code, scope, None, None, closure)


def _set_function(function: FunctionType, state: tuple) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    vars(function).update(state[1])


def reduce_code(context: Context, code: CodeType) -> Reduced:
    if context.comparing:
        return str, (fingerprint(code),)
    return marshal.loads, (marshal.dumps(code, 2),)  # later versions depend on reference counts


def reduce_cell(context: Context, cell: CellType) -> Reduced:
    contents = []
    with suppress(ValueError):
        contents.append(cell.cell_contents)
    return _cell, (), contents, None, None, _set_cell


def _cell() -> CellType:
    return CellType()


def _set_cell(cell: CellType, contents: list) -> None:
    if contents:
        cell.cell_contents = contents[0]
    else:
        del cell.cell_contents


def reduce_cached(context: Context, cached: Any) -> Reduced:
    """A function under `functools.cache`. It arrives with its cache empty."""
    if is_importable(cached):
        return NotImplemented
    note_definition(context, cached)
    if cached.cache_info().currsize:
        context.warnings.append(
            f"The cache of {cached.__name__}() stays here, so the job computes its values anew. "
            "To share one, put it in a variable."
        )
    parameters = cached.cache_parameters()
    attached = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
    return _cached, (cached.__wrapped__, parameters["maxsize"], parameters["typed"]), attached


def _cached(function: Any, size: int | None, typed: bool) -> Any:
    return functools.lru_cache(size, typed)(function)


def reduce_cached_property(context: Context, descriptor: Any) -> Reduced:
    return functools.cached_property, (descriptor.func,), {"attrname": descriptor.attrname}
