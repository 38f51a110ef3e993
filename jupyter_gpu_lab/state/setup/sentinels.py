"""Keeps the identity of the markers with which a library's options say that nothing was chosen."""

import re
import sys
from importlib import import_module
from typing import Any

from ..context import Reduced
from .places import attributes_in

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


def with_references(value: Any) -> Any:
    """The value, or a dict's copy, that refers to each marker which its module keeps."""
    if type(value) is not dict:
        return _reference_to(value) or value
    references = {key: found for key, each in value.items() if (found := _reference_to(each))}
    return value | references if references else value


def _reference_to(value: Any) -> _Reference | None:
    if not _NAMED_SO.search(type(value).__name__):
        return None
    module = type(value).__module__
    for name, held in list(attributes_in(sys.modules.get(module)).items()):
        for key, each in held.items() if type(held) is dict else [(None, held)]:
            if each is value and module != "__main__" and isinstance(key, str | None):
                return _Reference(module, name, key)
    return None
