"""Keeps the identity of the markers with which a library's options say that nothing was chosen."""

import re
import sys
from importlib import import_module
from typing import Any

from ..context import Reduced
from .places import attributes_in, is_users

_NAMED_SO = re.compile("sentinel|missing|unset|no_?(value|default)", re.I)


class _Reference:
    """Is loaded as the other side's own."""

    def __init__(self, module: str, name: str, key: str | None) -> None:
        self._place = module, name, key

    def __reduce__(self) -> Reduced:
        return _find, self._place


def _find(module: str, name: str, key: str | None) -> Any:
    found = getattr(import_module(module), name)
    return found if key is None else found[key]


def with_references(value: Any, module: str) -> Any:
    """The value, or a dict's copy, that refers to each marker. `module` has the value's table."""
    if type(value) is not dict:
        return _reference_to(value, module) or value
    references = {key: _reference_to(each, module) for key, each in value.items()}
    found = {key: each for key, each in references.items() if each}
    return value | found if found else value


def _reference_to(value: Any, nearby: str) -> _Reference | None:
    if not _NAMED_SO.search(type(value).__name__) or is_users(type(value).__module__):
        return None
    for module in (type(value).__module__, nearby):
        for name, held in list(attributes_in(sys.modules.get(module)).items()):
            for key, each in held.items() if type(held) is dict else [(None, held)]:
                if each is value and isinstance(key, str | None):
                    return _Reference(module, name, key)
    return None
