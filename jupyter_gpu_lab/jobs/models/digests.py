"""Digests by which a notebook's classes and globals are known to be those of a kept model."""

from types import FunctionType
from typing import Any

from ...debug import suppress
from ...state.context import Namespace
from ...state.submitted import digests_of

_MADE_BY_PYTHON = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")


def digests_for(values: dict[str, Any], namespace: Namespace) -> dict[str, str | None]:
    """By key. `namespace` is the globals of their functions."""
    numbered = {str(number): _comparable(value) for number, value in enumerate(values.values())}
    return dict(zip(values, digests_of(numbered, numbered, namespace).values(), strict=True))


def _comparable(value: Any) -> Any:
    """A class that has been loaded has its attributes in another order than its original."""
    if not isinstance(value, type) or value.__module__ != "__main__":
        return value
    return [base.__qualname__ for base in value.__mro__], [
        (name, _method(each, value) if isinstance(each, FunctionType) else each)
        for name, each in sorted(vars(value).items())
        if name not in _MADE_BY_PYTHON
    ]


def _method(function: FunctionType, owner: type) -> tuple:
    """Without the reference to its class that `super()` needs."""
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            closure.append(None if cell.cell_contents is owner else cell.cell_contents)
    return function.__code__, function.__defaults__, function.__kwdefaults__, closure
