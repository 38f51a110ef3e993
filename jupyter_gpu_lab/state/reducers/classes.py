"""Classes that cannot be imported, enums among them. They travel by value."""

import abc
import enum
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
from typing import Any

from ...store.blobs import digest_of
from ..analysis.code import fingerprint, is_importable
from ..analysis.needs import names_in_annotations
from ..context import LOADER, Context, Reduced
from .functions import note_definition
from .stdlib import module_attribute

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_NATIVE_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_MADE_BY_PYTHON = ("_abc_impl", "__slotnames__", "__slots__", "__module__")


def is_mutable(cls: type) -> bool:
    """True of all that are written in Python, and of few others."""
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def travels_by_value(cls: type) -> bool:
    if not is_mutable(cls) or is_importable(cls):
        return False
    return not (_is_native(cls) or _public_name(cls))


def _public_name(cls: type) -> str | None:
    """For a library's class that its module has by its short name, and not its qualified one."""
    name, module = cls.__name__.rpartition(".")[2], sys.modules.get(cls.__module__)
    is_there = cls.__module__ != "__main__" and getattr(module, "__dict__", {}).get(name) is cls
    return name if is_there and "<locals>" not in cls.__qualname__ else None


def _is_native(cls: type) -> bool:
    """Made by Rust or C++. Its module may be one that pickle can import, though nothing has."""
    return any(
        (type(each) in _NATIVE_METHODS and each.__objclass__ is cls)
        or (type(each) is BuiltinFunctionType and each.__self__ is cls)
        for each in vars(cls).values()
    )


def reduce_class(context: Context, cls: type) -> Reduced:
    if not travels_by_value(cls):
        context.modules.add(cls.__module__)
        name = None if is_importable(cls) else _public_name(cls)
        return (module_attribute, (cls.__module__, name)) if name else NotImplemented
    note_definition(context, cls)
    context.names += names_in_annotations(vars(cls).get("__annotations__"))
    body = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    body |= {key: vars(cls)[key] for key in ("__slots__", "__orig_bases__") if key in vars(cls)}
    body |= _declared_fields(cls)
    # An attribute that was added later must not make it look like another class.
    mark = "" if context.comparing else _fingerprint(cls)
    arguments = (LOADER, type(cls), cls.__name__, cls.__bases__, body, mark)
    return _class, arguments, (LOADER, _attributes(cls), _registered(cls)), None, None, _set_class


def _declared_fields(cls: type) -> dict[str, Any]:
    """For a library's metaclass that makes a dataclass and registers its fields, as Equinox's."""
    makes_one = any("dataclass" in word for word in _words_of(type(cls).__new__))
    if not makes_one or "__dataclass_fields__" not in vars(cls):
        return {}
    dataclasses, declared = sys.modules["dataclasses"], vars(cls).get("__annotations__", ())
    fields = [each for each in dataclasses.fields(cls) if each.name in declared]
    body = {
        each.name: dataclasses.field(init=each.init, kw_only=True, metadata=dict(each.metadata))
        for each in fields
    }
    return body | {"__annotations__": dict.fromkeys(body, object)}


def _attributes(cls: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in _MADE_BY_PYTHON
        and not (
            isinstance(value, MemberDescriptorType | GetSetDescriptorType)
            and value.__objclass__ is cls
        )
    }


def _registered(cls: type) -> list:
    if not isinstance(cls, abc.ABCMeta):
        return []
    found = (reference() for reference in abc._get_dump(cls)[0])  # type: ignore[attr-defined]
    return sorted(filter(None, found), key=repr)


def _fingerprint(cls: type) -> str:
    """Equal for two runs of the same class statement."""
    parts = [cls.__qualname__, [base.__qualname__ for base in cls.__mro__]]
    for name, value in sorted(_attributes(cls).items()):
        function = getattr(value, "__func__", value) if type(value) is not FunctionType else value
        function = function.fget if isinstance(function, property) else function
        parts.append(name)
        if isinstance(function, FunctionType):
            parts.append(fingerprint(function.__code__))
    return digest_of([repr(parts).encode()])


def _class(loader: Any, meta: Any, name: str, bases: tuple, body: dict, mark: str) -> type:
    live = loader.live_classes.get(body["__qualname__"])
    if isinstance(live, type) and live.__bases__ == bases and _fingerprint(live) == mark:
        loader.reused.add(id(live))
        return live
    # What the user's metaclass and __init_subclass__ did is in the attributes: not twice.
    maker = next(each for each in meta.__mro__ if not travels_by_value(each))
    with _without_subclass_hooks(bases):
        if issubclass(meta, enum.EnumMeta) or meta.__name__ == "_TypedDictMeta":
            return type.__new__(meta, name, bases, dict(body))
        scope = maker.__prepare__(name, bases)
        scope.update(body)
        cls = maker.__new__(meta, name, bases, scope)
        maker.__init__(cls, name, bases, scope)
        return cls


@contextmanager
def _without_subclass_hooks(bases: tuple) -> Iterator[None]:
    hooks = {
        each: vars(each)["__init_subclass__"]
        for base in bases
        for each in base.__mro__
        if "__init_subclass__" in vars(each) and (travels_by_value(each) or _makes_dataclass(each))
    }
    for each in hooks:
        type.__delattr__(each, "__init_subclass__")
    try:
        yield
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)


def _makes_dataclass(base: type) -> bool:
    """Such a hook of a library's would register the still empty class as one with no fields."""
    return "dataclass" in _words_of(base.__init_subclass__)


def _words_of(function: Any) -> tuple[str, ...]:
    return getattr(getattr(function, "__code__", None), "co_names", ())


def _set_class(cls: Any, state: tuple) -> None:
    loader, attributes, registered = state
    if id(cls) in getattr(loader, "reused", ()):
        return
    for name, value in attributes.items():
        if name not in vars(cls) or vars(cls)[name] is not value:
            type.__setattr__(cls, name, value)
    for subclass in registered:
        cls.register(subclass)


def reduce_new_type(context: Context, value: Any) -> Reduced:
    if is_importable(value):
        return NotImplemented
    return type(value), (value.__qualname__, value.__supertype__), dict(vars(value))


def reduce_member(context: Context, member: enum.Enum) -> Reduced:
    cls: Any = type(member)
    if not travels_by_value(cls):
        return NotImplemented
    base = cls._member_type_
    raw = () if base is object else getattr(base, "__getnewargs__", lambda m: (m._value_,))(member)
    arguments = (cls, base, raw, member._name_, member._value_)
    return _member, arguments, (LOADER, dict(vars(member))), None, None, _set_member


def _member(cls: Any, base: Any, raw: tuple, name: str | None, value: Any) -> Any:
    if name in vars(cls).get("_member_map_", ()):
        return cls._member_map_[name]
    if isinstance(value, int) and value in vars(cls).get("_value2member_map_", ()):
        return cls._value2member_map_[value]  # a combination of flags
    member = base.__new__(cls, *raw)
    vars(member).update(_name_=name, _value_=value)  # hashing needs them at once
    return member


def _set_member(member: Any, state: tuple) -> None:
    loader, attributes = state
    if id(type(member)) not in getattr(loader, "reused", ()):
        vars(member).update(attributes)
