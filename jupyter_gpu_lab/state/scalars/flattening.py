"""Turns variables into scalars under dotted names, in a time that does not grow with their size."""

import datetime
import enum
import json
import os
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType
from typing import Any

from ...debug import suppress
from .. import libraries
from ..analysis import user_modules
from ..analysis.variables import display_name
from ..context import MISSING
from ..records import is_in_module, is_variable
from . import Scalars
from .attributes import Fields, fields_of, package_of, unwrapped
from .secrets import has_long_text, secrets_among, without_secrets

MOST_SCALARS = 500
MOST_DEPTH = 6
MOST_ITEMS = 16  # of a list that is shown as text
LONGEST_TEXT = 200
_LONGEST_KEY = 64
_MOST_BITS = 512
_MOST_VISITS = 3000
_SMALLEST_INDEX = 8


def flatten(
    values: Mapping[str, Any], namespace: Mapping[str, Any], with_lists: bool = False
) -> Scalars:
    """The scalars in these variables, without secrets, of which `namespace` may hold more.

    The walk is breadth first, so at a limit it is the deepest that are left out.
    """
    keys = sorted(filter(is_variable, values), key=is_in_module)[:_MOST_VISITS]
    todo: deque[tuple[str, Any, tuple[int, ...]]] = deque(
        (display_name(key), values[key], ()) for key in keys if _is_public(key.rpartition(":")[2])
    )
    found: Scalars = {}
    visits = len(todo)
    while todo and len(found) < MOST_SCALARS:
        name, value, holders = todo.popleft()
        with suppress(Exception):  # an object of any class, for the sake of a table
            content = unwrapped(value)
            scalar = _as_scalar(content, name)
            if scalar is MISSING and with_lists:
                scalar = _list_as_text(content)
            if scalar is not MISSING:
                found.setdefault(name, scalar)
            elif len(holders) < MOST_DEPTH and id(value) not in holders and visits < _MOST_VISITS:
                parts = _parts_of(content)
                visits += len(parts)
                todo += [(f"{name}.{key}", part, (*holders, id(value))) for key, part in parts]
    if not has_long_text(found):
        return without_secrets(found)
    return without_secrets(found, secrets_among([*namespace.items(), *os.environ.items()]))


def fields_in(value: Any) -> dict[str, Any]:
    """A dict's or a record's, by name. Empty for any other value."""
    with suppress(Exception):
        return dict(_parts_of(unwrapped(value)))
    return {}


def _is_public(name: str) -> bool:
    return not name.startswith("_")


def _is_own(kind: type) -> bool:
    module = kind.__module__
    return module == "__main__" or user_modules.is_own(sys.modules.get(module))


def _parts_of(value: Any) -> list[tuple[str, Any]]:
    fields = fields_of(value, _is_own)
    if _is_index(fields):
        return []
    named = [(str(key), part) for key, part in fields.items() if type(key) in (str, int, float)]
    return [
        (key, part)
        for key, part in named
        if 0 < len(key) <= _LONGEST_KEY and key.isprintable() and _is_public(key)
    ]


def _is_index(fields: Fields) -> bool:
    """Whether it numbers things, as a vocabulary or a list of classes does, in either direction."""

    def counts_up(numbers: Iterable[Any]) -> bool:
        whole = sorted(each for each in numbers if type(each) is int)
        return whole == list(range(len(fields)))

    if len(fields) < _SMALLEST_INDEX:
        return False
    are_names = all(type(each) is str for each in fields.values())
    return counts_up(fields.values()) or (are_names and counts_up(fields))


def _as_scalar(value: Any, name: str = "") -> Any:
    """MISSING if it is none. A function or a class is its name, unless it is held under that."""
    kind = type(value)
    if library := libraries.defining(kind):
        value = library.as_scalar(value)
        kind = type(value)
    if value is None or kind in (bool, float):
        return value
    if kind is int:
        return value if value.bit_length() < _MOST_BITS else MISSING
    text = _as_text(value, name)
    return MISSING if text is None or len(text) > LONGEST_TEXT else text


def _as_text(value: Any, name: str) -> str | None:
    kind = type(value)
    if kind is str:
        return value
    if issubclass(kind, enum.Enum):
        return object.__getattribute__(value, "_name_")
    if kind in (FunctionType, BuiltinFunctionType) or issubclass(kind, type):
        is_config = issubclass(kind, type) and _parts_of(value)
        is_its_own = value.__name__ in (name.rpartition(".")[2], "<lambda>")
        return None if is_config or is_its_own else value.__name__
    is_path = issubclass(kind, PurePath) and package_of(kind) == "pathlib"
    is_time = kind in (datetime.date, datetime.datetime, datetime.timedelta)
    is_decimal = (package_of(kind), kind.__name__) == ("decimal", "Decimal")
    library = libraries.defining(kind)
    if is_path or is_time or is_decimal or (library and kind.__name__ in library.shown_as_text):
        return str(value)
    return None


def _list_as_text(value: Any) -> Any:
    """Such as the sizes of layers, `[64, 32]`."""
    if type(value) not in (list, tuple) or not 0 < len(value) <= MOST_ITEMS:
        return MISSING
    items = [_as_scalar(unwrapped(item)) for item in value]
    if any(item is MISSING for item in items):
        return MISSING
    return _as_scalar(json.dumps(items, ensure_ascii=False))
