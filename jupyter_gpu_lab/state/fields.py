"""A sweep's parameter that names a field or a key, as `cfg.lr` or `cfg["optim"][0]` does.

The task does what the user would type: it assigns the field. An object that is frozen is replaced
by a changed copy instead, since whatever else holds it relies on its never changing.
"""

import ast
import copy
import dataclasses
import inspect
import keyword
import re
import sys
from collections.abc import Callable, Mapping, MutableMapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ..debug import suppress
from ..errors import OptionError, suggest
from ..patterns import lazy_pattern

Key = str | int
Point = Mapping[str, Any]  # one task's parameters
Call = tuple[Callable[..., Any], tuple]  # a function and its arguments

_ROOT = lazy_pattern(r"[^\W\d]\w*")
_STEP = lazy_pattern(r"""\.([\w-]+)|\[\s*('[^']*'|"[^"]*"|[\w.-]+)\s*\]""")
_MOST_LISTED = 12


class Field(NamedTuple):
    root: str  # the variable
    keys: tuple[Key, ...]  # none for the variable itself


class _Slot(NamedTuple):
    """Where an object keeps one of its parts."""

    owner: Any
    key: Key
    is_item: bool

    def read(self) -> Any:
        return self.owner[self.key] if self.is_item else getattr(self.owner, str(self.key))


def parse(name: str) -> Field | None:
    """None if it is neither a variable's name nor a path from one."""
    root = _ROOT.match(name)
    if not root or keyword.iskeyword(root[0]):
        return None
    keys: list[Key] = []
    at = root.end()
    while at < len(name):
        if not (step := _STEP.match(name, at)):
            return None
        word, at = step[1] or step[2], step.end()
        if re.fullmatch(r"-?[0-9]+", word):
            keys.append(int(word))
        else:
            keys.append(ast.literal_eval(f"r{word}") if word[0] in "'\"" else word)
    return Field(root[0], tuple(keys))


def fields_in(point: Point) -> dict[str, Field]:
    """The parameters that are not plain variables."""
    parsed = {name: parse(name) for name in point}
    return {name: field for name, field in parsed.items() if field and field.keys}


def variables_in(point: Point) -> dict[str, Any]:
    """The parameters that are."""
    fields = fields_in(point)
    return {name: value for name, value in point.items() if name not in fields}


def set_fields(point: Point, scope: dict[str, Any]) -> None:
    """Give the objects in `scope` this task's values."""
    for name, field in fields_in(point).items():
        if field.root not in scope:
            raise OptionError(f"Cannot sweep {name}: {field.root!r} is not defined.")
        scope[field.root] = _set(name, _slots(name, scope[field.root], field), point[name])


def check(name: str, root: Any, field: Field, values: list[Any]) -> None:
    """Refuse a field that does not exist, or that would not take these values. Changes nothing."""
    slot = _slots(name, root, field)[-1]
    owner, key, is_item = slot
    member = None if is_item else inspect.getattr_static(type(owner), str(key), None)
    if isinstance(member, property) and member.fset is None:
        raise OptionError(f"Cannot sweep {name}: it is a property that cannot be set.")
    if _copier_for(slot) is None:
        # Config libraries check what is assigned, and know how to make a copy to try it on.
        if not hasattr(type(owner), "__deepcopy__") or hasattr(type(owner), "shape"):
            return
        owner = copy.deepcopy(owner)
    for value in values:
        _set(name, [_Slot(owner, key, is_item)], value)


def read(root: Any, field: Field) -> Any:
    """Raises OptionError if there is no such field."""
    return _slots(field.root, root, field)[-1].read() if field.keys else root


def owner_of(root: Any, field: Field) -> Any:
    """The object whose own field it is."""
    return _slots(field.root, root, field)[-1].owner


def is_set_in_place(root: Any, field: Field) -> bool:
    """Whether the owner's other holders see the task's value."""
    return _copier_for(_slots(field.root, root, field)[-1]) is None


def arguments_of(call: Call) -> dict[str, Any]:
    """By parameter, with the defaults and a partial's keywords. Empty if that is not known."""
    with suppress(TypeError, ValueError):
        bound = inspect.signature(call[0]).bind_partial(*call[1])
        bound.apply_defaults()
        return dict(bound.arguments)
    return {}


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return True
    return any(each.kind is each.VAR_KEYWORD for each in parameters)


def for_call(call: Call, point: Point, namespace: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """A function's arguments and keywords in this task.

    A field is that of the argument of that name. Failing that, a function that takes any keyword
    gets the whole name as one, and for any other it is a field of a global.
    """
    function, arguments = call
    keywords, fields = variables_in(point), fields_in(point)
    if not fields:
        return arguments, keywords
    scope, positional = arguments_of(call) | keywords, list(arguments)
    for name, field in fields.items():
        if field.root in scope:
            set_fields({name: point[name]}, scope)
            position = _position_of(function, field.root)
            if position < len(positional):
                positional[position] = scope[field.root]
            else:
                keywords[field.root] = scope[field.root]
        elif takes_any_keyword(function):
            keywords[name] = point[name]
        else:
            set_fields({name: point[name]}, namespace)
    return tuple(positional), keywords


def _position_of(function: Callable[..., Any], name: str) -> int:
    """Among the positional parameters, or past them all."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names.index(name) if name in names else sys.maxsize


def _slots(name: str, root: Any, field: Field) -> list[_Slot]:
    """One for each step of the path. Raises OptionError for a step that leads nowhere."""
    slots: list[_Slot] = []
    label = field.root
    for key in field.keys:
        try:
            owner = slots[-1].read() if slots else root
        except Exception as error:
            raise OptionError(f"Cannot sweep {name}: {_first_line(error)}") from None
        if (slot := _find(owner, key)) is None:
            raise OptionError(f"Cannot sweep {name}: {label} has no {key!r}.{_hint(owner, key)}")
        slots.append(slot)
        label += f".{key}"
    return slots


def _find(owner: Any, key: Key) -> _Slot | None:
    """A dot and brackets mean the same, so that `cfg.lr` also serves for a dict."""
    if isinstance(owner, Mapping):  # asking some for a missing key or attribute would add it
        for each in (key, str(key)):
            if each in list(owner):
                return _Slot(owner, each, is_item=True)
        return _Slot(owner, key, False) if key in getattr(owner, "__dict__", ()) else None
    with suppress(Exception):
        if isinstance(key, str) and not _is_method_of(owner, getattr(owner, key)):
            return _Slot(owner, key, is_item=False)
    with suppress(Exception):
        if not isinstance(owner, str | bytes | type):
            owner[key]
            return _Slot(owner, key, is_item=True)
    return None


def _is_method_of(owner: Any, value: Any) -> bool:
    return inspect.isroutine(value) and getattr(value, "__self__", None) is owner


def _hint(owner: Any, key: Key) -> str:
    if isinstance(owner, Mapping):
        names = list(map(str, owner))
    else:
        names = [*getattr(owner, "_fields", ()), *getattr(owner, "__dict__", ())]
        names += getattr(type(owner), "__slots__", ())
    names = [name for name in names if not name.startswith("_")]
    if near := suggest(str(key), names):
        return near
    return f" It has {', '.join(names)}." if 0 < len(names) <= _MOST_LISTED else ""


def _set(name: str, slots: list[_Slot], value: Any) -> Any:
    """Returns the root: the same object, unless all on the way to the field are frozen."""
    try:
        for slot in reversed(slots):
            if copier := _copier_for(slot):
                value = copier(slot.owner, slot.key, value)
                continue
            if slot.is_item:
                slot.owner[slot.key] = value
            else:
                setattr(slot.owner, str(slot.key), value)
            return slots[0].owner
    except Exception as error:
        raise OptionError(f"Cannot sweep {name}: {_first_line(error)}") from None
    return value


def _first_line(error: Exception) -> str:
    text = " ".join(str(error).strip().splitlines()[:1])
    return f"{type(error).__name__}: {text}"


def _copier_for(slot: _Slot) -> Callable[[Any, Any, Any], Any] | None:
    """For a frozen owner, the function that makes a copy of it with one part changed."""
    kind = type(slot.owner)
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return _changed_dataclass
    if issubclass(kind, tuple):
        return _changed_tuple
    if issubclass(kind, Mapping) and not issubclass(kind, MutableMapping):
        is_frozen = kind is MappingProxyType or "Frozen" in kind.__name__.title()
        if is_frozen or not hasattr(kind, "__setitem__"):
            return lambda owner, key, value: kind({**owner, key: value})  # type: ignore[call-arg]
    if hasattr(kind, "__attrs_attrs__") and "frozen" in kind.__setattr__.__name__:
        return lambda owner, key, value: sys.modules["attr"].evolve(owner, **{key: value})
    if hasattr(kind, "model_copy") and getattr(kind, "model_config", {}).get("frozen"):
        return lambda owner, key, value: owner.model_copy(update={key: value})
    return None


def _changed_dataclass(owner: Any, key: str, value: Any) -> Any:
    """Made by its constructor where that can be, so that what it derives follows the field."""
    names = {each.name for each in dataclasses.fields(owner) if each.init}
    if key in names and set(inspect.signature(type(owner)).parameters) == names:
        return dataclasses.replace(owner, **{key: value})
    changed = copy.copy(owner)
    object.__setattr__(changed, key, value)
    return changed


def _changed_tuple(owner: Any, key: Key, value: Any) -> Any:
    items = list(owner)
    items[key if isinstance(key, int) else owner._fields.index(key)] = value
    return getattr(type(owner), "_make", type(owner))(items)
