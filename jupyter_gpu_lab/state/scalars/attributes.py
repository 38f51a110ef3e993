"""Reads an object's fields as they are stored. No property, `__getattr__` or `items` runs."""

import re
from collections.abc import Callable
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from ...debug import suppress
from .. import libraries

MOST_FIELDS = 200  # a larger dict or object holds data

Fields = dict[Any, Any]

_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__", "__fields__")
_CONFIG_NAME = r"(?i)(config|configuration|cfg|args|arguments|params|settings|options|namespace)$"

# As `Library.shown_fields`, for containers whose packages need no file of their own.
_CONTENTS: dict[tuple[str, str], Callable[[Fields], Any]] = {
    ("collections", "UserDict"): lambda fields: fields["data"],
    ("omegaconf", "BaseContainer"): lambda fields: fields["_content"],
    ("omegaconf", "ValueNode"): lambda fields: fields["_val"],
    ("ml_collections", "ConfigDict"): lambda fields: fields["_fields"],
    ("ml_collections", "FieldReference"): lambda fields: (
        None if fields["_ops"] else fields["_value"]
    ),
}


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def unwrapped(value: Any) -> Any:
    """What a library's container holds, or else the value itself."""
    if type(value) is list and len(value) == 1 and type(value[0]) is dict:
        return value[0]  # as Lightning's `test()` gives its scores
    for base in type(value).__mro__:
        library = libraries.defining(base)
        read = library.shown_fields.get(base.__name__) if library else None
        if read := read or _CONTENTS.get((package_of(base), base.__name__)):
            return read(_stored_in(value))
    return value


def fields_of(value: Any, is_own: Callable[[type], bool]) -> Fields:
    """Those of a dict, a record or a config. Empty for any other value, or a large one."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value)) if dict.__len__(value) <= MOST_FIELDS else {}
    if issubclass(kind, tuple):
        names = next(
            (vars(base)["_fields"] for base in kind.__mro__ if "_fields" in vars(base)), ()
        )
        return dict(zip(names, tuple.__iter__(value), strict=False))
    if issubclass(kind, type):  # as in `class CFG: lr = 0.1`, which is never instantiated
        is_plain = kind is type and all(map(is_own, value.__mro__[:-1]))
        return _constants_of(value, is_own) if is_plain and not _is_record(value) else {}
    is_plain = all(map(is_own, kind.__mro__[:-1]))
    if not (is_plain or _is_record(kind) or re.search(_CONFIG_NAME, kind.__name__)):
        return {}
    fields = _stored_in(value)
    fields |= fields.get("__pydantic_extra__") or {}
    return _constants_of(kind, is_own) | fields


def _is_record(kind: type) -> bool:
    return any(mark in vars(base) for base in kind.__mro__ for mark in _RECORD_MARKS)


def _constants_of(kind: type, is_own: Callable[[type], bool]) -> Fields:
    """The class attributes that the user wrote, without methods and the like."""
    return {
        name: value
        for base in reversed(kind.__mro__)
        if is_own(base) and len(vars(base)) <= MOST_FIELDS
        for name, value in vars(base).items()
        if not hasattr(type(value), "__get__") and name != "model_config"
    }


def _stored_in(value: Any) -> Fields:
    """What is in its `__dict__` and its slots, read through Python's own descriptors."""
    fields: Fields = {}
    for base in reversed(type(value).__mro__):
        members = vars(base)
        own = members.get("__dict__")
        if type(own) in (GetSetDescriptorType, MemberDescriptorType):
            attributes = own.__get__(value)  # type: ignore[union-attr]
            if dict.__len__(attributes) > MOST_FIELDS:
                return {}
            fields.update(dict.items(attributes))
        for name, member in members.items() if "__slots__" in members else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):  # never assigned
                    fields[name] = member.__get__(value)
    return fields
