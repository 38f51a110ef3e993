"""What can be told of compiled code and of definitions."""

import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any


def is_importable(definition: Any) -> bool:
    """Whether a function or a class is what its module and its name lead to."""
    name = getattr(definition, "__module__", None)
    if name == "__main__" or (found := sys.modules.get(name or "")) is None:
        return False
    try:
        return functools.reduce(getattr, definition.__qualname__.split("."), found) is definition
    except AttributeError:
        return False


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, class and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def fingerprint(code: CodeType) -> str:
    """Equal for equal source, wherever it stood."""
    constants = [
        fingerprint(value)
        if isinstance(value, CodeType)
        else repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
        for value in code.co_consts
    ]
    return repr((code.co_code, code.co_names, code.co_varnames, constants))
