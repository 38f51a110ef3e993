"""Reads and writes instances directly, without running their classes' code.

Unpickling calls a class's own `__new__`, `append` or `__setitem__` a second time, and calls
`__hash__` and `__getattr__` on objects that are still empty. Few users write classes for that.
"""

import array
import copyreg
import dis
import sys
from collections import OrderedDict, defaultdict, deque
from types import FunctionType, MemberDescriptorType
from typing import Any

from ...debug import suppress
from ..analysis.user_modules import is_own
from ..context import Context, Reduced, Reducer
from .classes import is_mutable, travels_by_value

CONTAINERS = (list, dict, set, bytearray, deque, array.array, OrderedDict, defaultdict)
_FLAT = (bytearray, array.array)
_FACTORY = vars(defaultdict)["default_factory"]
_ATOMS = (int, float, complex, str, bytes)
_COPIED = (*_ATOMS, tuple, frozenset, list, dict, set, deque, OrderedDict, defaultdict)
_HOOKS = {"__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"}
_HOOKS |= {"__getnewargs__", "__getnewargs_ex__"}
_RUN_BY_PICKLE = ("__new__", "__hash__", "__getattr__", "__getattribute__", "__setattr__")


def native_base(kind: type) -> type:
    """The nearest base that is not written in Python, and so may hold state out of sight."""
    return next(base for base in kind.__mro__ if not _written_in_python(base))


def _written_in_python(kind: type) -> bool:
    if kind.__base__ is None or not is_mutable(kind):
        return False
    slots = vars(kind).get("__slots__", ())
    pointers = 2 + (1 if isinstance(slots, str) else len(slots))  # with __dict__ and __weakref__
    native_new = type(vars(kind).get("__new__")) is type(len)
    return not native_new and kind.__basicsize__ <= kind.__base__.__basicsize__ + 8 * pointers


def contents_of(container: Any) -> Any:
    """A shallow copy of a built-in container's items, whatever a subclass overrides."""
    base: Any = native_base(type(container))
    if issubclass(base, dict):
        return list(base.items(container))
    return (
        base.__getitem__(container, slice(None)) if base in _FLAT else [*base.__iter__(container)]
    )


def refill(container: Any, contents: Any) -> None:
    base: Any = native_base(type(container))
    if base is list or base in _FLAT:
        base.__setitem__(container, slice(None), contents)
        return
    base.clear(container)
    if issubclass(base, dict):
        for key, value in contents:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, contents)


def attributes_of(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def slots_of(kind: type) -> list[MemberDescriptorType]:
    return [
        each
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for each in vars(base).values()
        if isinstance(each, MemberDescriptorType)
    ]


def slot_values(value: Any) -> dict[int, Any]:
    values = {}
    for number, slot in enumerate(slots_of(type(value))):
        with suppress(AttributeError):
            values[number] = slot.__get__(value)
    return values


def set_slots(target: Any, values: dict[int, Any]) -> None:
    for number, slot in enumerate(slots_of(type(target))):
        if number in values:
            slot.__set__(target, values[number])
        else:
            with suppress(AttributeError):
                slot.__delete__(target)


ADDING_TO_STATE: set[Reducer] = set()


def adds_to_state(reducer: Reducer) -> Reducer:
    """Marks a library's reducer that only adds to what the class pickles. See `diff.fields`."""
    ADDING_TO_STATE.add(reducer)
    return reducer


def reducer_for(kind: type) -> Reducer | None:
    """For classes that say nothing of pickling, and that it could get wrong.

    Of a library's, only those that would not load: see `_cannot_be_blank`.
    """
    base = native_base(kind)
    written = [each for each in kind.__mro__ if each not in base.__mro__]
    own = [c for c in written if travels_by_value(c) or is_own(sys.modules.get(c.__module__))]
    hooks = [vars(each)[name] for each in written for name in _HOOKS & vars(each).keys()]
    if len(written) > 1:  # those of a named tuple or a Counter know nothing of a subclass
        hooks = [hook for hook in hooks if getattr(hook, "__module__", "") != "collections"]
    if kind in copyreg.dispatch_table:
        return None
    if hooks:
        return _reduce_named if base is object and _gives_a_name(kind.__reduce__) else None
    if base is object:
        is_at_risk = any(map(_cannot_be_blank, written)) or any(map(_meddles, own))
        return reduce_instance if is_at_risk else None
    if not own:
        return None
    is_error = issubclass(base, BaseException) and base.__module__ == "builtins"
    return reduce_instance if base in _COPIED or is_error else None


def _cannot_be_blank(kind: type) -> bool:
    """Pickle calls `__new__` with no arguments, and `__getattr__` while the object is empty."""
    new = getattr(vars(kind).get("__new__"), "__func__", None)
    required = 1
    if type(new) is FunctionType:
        required = new.__code__.co_argcount - len(new.__defaults__ or ())
    return required > 1 or "__getattr__" in vars(kind)


def _gives_a_name(hook: Any) -> bool:
    """Whether a `__reduce__` makes no recipe, and so has its object pickled as a global's name."""
    if type(hook) is not FunctionType:
        return False
    operations = {each.opname for each in dis.get_instructions(hook)}
    return not any(name.startswith(("BUILD_TUPLE", "CALL")) for name in operations)


def _reduce_named(context: Context, value: Any) -> Reduced:
    """The other side has no such name if the notebook made it, as with a decorated function."""
    name = value.__reduce__()
    if type(name) is not str or context.namespace.get(name) is not value:
        return NotImplemented
    if getattr(value, "__module__", None) != "__main__":
        return NotImplemented
    context.names.append(name)
    return reduce_instance(context, value)


def _meddles(kind: type) -> bool:
    start = getattr(vars(kind).get("__init__"), "__code__", None)
    shares_attributes = start is not None and "__dict__" in start.co_names
    return shares_attributes or any(vars(kind).get(name) for name in _RUN_BY_PICKLE)


def reduce_instance(context: Context, value: Any) -> Reduced:
    kind, slots = type(value), slot_values(value)
    base: Any = native_base(kind)
    attributes = attributes_of(value) if kind.__dictoffset__ else None
    early = None
    if kind.__hash__ not in (None, base.__hash__) and not context.comparing:
        # In a cycle, a set may hash it before the rest arrives.
        early = _only_atoms(attributes or {}), _only_atoms(slots)
    contents = contents_of(value) if base in CONTAINERS else None
    factory = _FACTORY.__get__(value) if base is defaultdict else None
    state = (attributes, slots, contents, factory)
    return _blank, (kind, base, _arguments(base, value), early), state, None, None, _fill


def _only_atoms(values: Any) -> dict:
    return {key: value for key, value in dict.items(values) if _is_atom(value)}


def _is_atom(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_atom, value))
    return value is None or type(value) in (*_ATOMS, bool)


def _arguments(base: Any, value: Any) -> tuple:
    """What the built-in part of it is made from, and cannot be given later."""
    if issubclass(base, BaseException):
        return base.__reduce__(value)[1]
    if base is frozenset:
        return ([*base.__iter__(value)],)
    if base is deque:
        return (), base.maxlen.__get__(value)
    return base.__getnewargs__(value) if base in (*_ATOMS, tuple) else ()


def _blank(kind: type, base: Any, arguments: tuple, early: tuple | None) -> Any:
    blank = base.__new__(kind, *arguments)
    if base is deque or issubclass(base, BaseException):
        base.__init__(blank, *arguments)
    if early:
        attributes_of(blank).update(early[0])
        set_slots(blank, early[1])
    return blank


def _fill(target: Any, state: tuple) -> None:
    attributes, slots, contents, factory = state
    base: Any = native_base(type(target))
    if attributes is not None:  # the very dict, which may be shared, or be the object itself
        base.__setattr__(target, "__dict__", attributes)
    set_slots(target, slots)
    if contents is not None:
        refill(target, contents)
    if base is defaultdict:
        _FACTORY.__set__(target, factory)
