"""Digests by which a notebook's classes and globals are known to be those of a kept model.

A class that has been loaded has its attributes in another order than its original, and shares
other strings among them. A digest of the whole would differ, so each part gets its own.
"""

import dataclasses
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from ...debug import suppress
from ...state.context import Namespace
from ...state.diff.digests import WholeDigests
from ...store.blobs import digest_of

_MADE_BY_PYTHON = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")


def digests_for(values: dict[str, Any], namespace: Namespace) -> dict[str, str | None]:
    """By key, with None for what cannot be pickled. `namespace` is their functions' globals."""
    whole = WholeDigests(namespace)
    found: dict[str, str | None] = {}
    for key, value in values.items():
        digests = [whole.of(part) for part in _parts_of(value)]
        found[key] = None if None in digests else digest_of([repr(digests).encode()])
    return found


def _parts_of(value: Any) -> Iterator[Any]:
    kind = type(value)
    if isinstance(value, type) and value.__module__ == "__main__":
        yield " ".join(base.__qualname__ for base in value.__mro__)
        for name, each in sorted(vars(value).items()):
            if name not in _MADE_BY_PYTHON:
                yield name
                yield from _method(each, value) if isinstance(each, FunctionType) else [each]
    elif dataclasses.is_dataclass(kind) and kind.__bases__ == (object,) and kind.__dictoffset__:
        yield from _parts_of(kind)
        for item in sorted(vars(value).items()):
            yield from item
    else:
        yield value


def _method(function: FunctionType, owner: type) -> Iterator[Any]:
    """Without the reference to its class that `super()` needs."""
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield None if cell.cell_contents is owner else cell.cell_contents
