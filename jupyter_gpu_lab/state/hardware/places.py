"""Reads and writes a value where it is kept: in an attribute, an item, a default or a closure."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from ...debug import suppress
from ..context import MISSING
from ..libraries import devices
from ..libraries.devices import idioms as tensor_idioms
from ..reducers.instances import attributes_of

ATTRIBUTE, ITEM, DEFAULT, CLOSURE = "attribute", "item", "default", "closure"
ARGUMENT, SETTING = "argument", "setting"  # of a library's object; of a library
_HELD_BY_A_MODEL = ("_parameters", "_buffers", "_modules")


class Step(NamedTuple):
    kind: str
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.kind == ITEM else f".{self.key}"


def step_into(holder: Any, key: Any) -> Step:
    """Code may reach one part of a config both ways, as `config.a` and `config["a"]`."""
    is_item = not isinstance(key, str) or (isinstance(holder, Mapping) and not _has(holder, key))
    return Step(ITEM if is_item else ATTRIBUTE, key)


def _has(holder: Any, name: str) -> bool:
    return name in attributes_of(holder) and attributes_of(holder) is not holder


def read(holder: Any, step: Step) -> Any:
    """MISSING if it is not there. No property of the user's is run."""
    kind, key = step
    if kind == ITEM and isinstance(holder, Mapping):
        return holder[key] if key in holder else MISSING  # noqa: SIM401 - not all have `get`
    if kind == ITEM:
        layers = attributes_of(holder).get("_modules")  # of a Sequential or a ModuleList
        holder = list(layers.values()) if layers else holder
        is_there = isinstance(holder, list | tuple) and isinstance(key, int)
        return holder[key] if is_there and -len(holder) <= key < len(holder) else MISSING
    if kind in (ARGUMENT, SETTING):
        return devices.read_special(holder, key) if devices.in_use() else MISSING
    if kind in (DEFAULT, CLOSURE):
        return _of_function(holder, kind).get(key, MISSING)
    return _attribute(holder, key)


def _attribute(holder: Any, name: str) -> Any:
    own = attributes_of(holder)
    if name in own:
        return own[name]
    for table in _HELD_BY_A_MODEL:
        if name in own.get(table, ()):
            return own[table][name]
    is_slot = isinstance(inspect.getattr_static(holder, name, None), MemberDescriptorType)
    is_field = isinstance(holder, tuple) and name in getattr(holder, "_fields", ())
    holds_flags = type(holder).__module__.startswith(tensor_idioms.FLAG_HOLDERS)
    is_flag = holds_flags or isinstance(holder, ModuleType)
    return getattr(holder, name, MISSING) if is_slot or is_field or is_flag else MISSING


def _function_in(holder: Any) -> FunctionType | None:
    function = inspect.unwrap(getattr(holder, "__func__", holder))
    return function if isinstance(function, FunctionType) else None


def _of_function(holder: Any, kind: str) -> dict[str, Any]:
    if (function := _function_in(holder)) is None:
        return {}
    code = function.__code__
    if kind == CLOSURE:
        held = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # nothing has been assigned to it yet
                held[name] = cell.cell_contents
        return held
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    return dict(reversed(defaults.items())) | (function.__kwdefaults__ or {})


def write(holder: Any, step: Step, value: Any) -> Any:
    """MISSING deletes. Returns the holder, which is a new one if it could not be changed."""
    kind, key = step
    if isinstance(holder, tuple):
        items = list(holder)
        items[holder._fields.index(key) if kind == ATTRIBUTE else key] = value  # type: ignore[attr-defined]
        return tuple.__new__(type(holder), items)
    if kind == ITEM and value is MISSING:
        del holder[key]
    elif kind == ITEM:
        holder[key] = value
    elif kind in (ARGUMENT, SETTING):
        devices.write_special(holder, key, value)
    elif kind in (DEFAULT, CLOSURE):
        _write_in_function(_function_in(holder), step, value)
    elif value is MISSING:
        delattr(holder, key)
    elif isinstance(attributes_of(holder), dict) and key in attributes_of(holder):
        attributes_of(holder)[key] = value  # also in a frozen dataclass
    else:
        is_slot = isinstance(inspect.getattr_static(holder, key, None), MemberDescriptorType)
        (object.__setattr__ if is_slot else setattr)(holder, key, value)
    return holder


def _write_in_function(function: Any, step: Step, value: Any) -> None:
    if step.kind == CLOSURE:
        function.__closure__[function.__code__.co_freevars.index(step.key)].cell_contents = value
    elif step.key in (function.__kwdefaults__ or {}):
        function.__kwdefaults__[step.key] = value
    else:
        defaults = list(function.__defaults__)
        defaults[list(_of_function(function, DEFAULT)).index(step.key)] = value
        function.__defaults__ = tuple(defaults)


def read_at(root: Any, steps: Sequence[Step]) -> Any:
    for step in steps:
        root = MISSING if root is MISSING else read(root, step)
    return root


def write_at(root: Any, steps: Sequence[Step], value: Any) -> Any:
    """Returns the root, which is a new one if only tuples lie between it and the value."""
    if not steps:
        return value
    old = read(root, steps[0])
    new = write_at(old, steps[1:], value)
    return root if new is old else write(root, steps[0], new)
