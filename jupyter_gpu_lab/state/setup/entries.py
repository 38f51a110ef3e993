"""Reads and writes the entries of a library's table, whatever kind of table that is."""

import re
from collections import deque
from contextvars import ContextVar
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ...debug import suppress
from ..context import MISSING
from ..reducers.instances import contents_of, native_base, refill, slots_of
from .arrival import Undo
from .describing import describe
from .effects import ATTRIBUTES, CONTENTS, Target
from .places import attributes_in, is_a

VALUE = "<value>"  # the key of a context variable's one entry

_WORKING_STATE = re.compile("cache(?!_?(dir|path|root|home|size|enabled))|lock|warned|memo$", re.I)


class Entry(NamedTuple):
    """An attribute or an item. The key of a list's item is its position."""

    target: Target
    key: Any
    value: Any

    @property
    def name(self) -> str:
        """What the user's code may have called it."""
        named = self._identity
        if type(named) is str:
            return named
        return named.__name__ if is_a(named, (type, FunctionType)) else type(named).__name__

    @property
    def _identity(self) -> Any:
        return self.value if self.key is None or type(self.key) is Position else self.key

    @property
    def slot(self) -> str:
        """Equal, in any process, for entries that replace each other."""
        return describe(self._identity).digest

    @property
    def digest(self) -> str:
        return describe(self.compared).digest

    @property
    def compared(self) -> Any:
        return self.value if type(self.key) is Position else (self.key, self.value)


class Position(int):
    """An item's place in a list, which says nothing of which item it is."""


def entries_at(target: Target) -> list[Entry]:
    """Empty if there is no such table here, or if it is only a cache."""
    with suppress(Exception):
        holder = target.holder.find()
        pairs = _contents(holder) if target.part == CONTENTS else _attributes(holder, target.part)
        if target.part != CONTENTS:
            pairs = [pair for pair in pairs if not _is_working_state(*pair)]
        elif target.holder.steps and _is_working_state(str(target.holder.steps[-1]), holder):
            pairs = []
        return [Entry(target, key, value) for key, value in pairs]
    return []


def _is_working_state(name: str, value: Any) -> bool:
    return type(value) not in (bool, int, str) and bool(_WORKING_STATE.search(name))


def _contents(table: Any) -> list[tuple[Any, Any]]:
    if is_a(table, dict):
        return contents_of(table)
    if is_a(table, (list, deque)):
        return [(Position(number), item) for number, item in enumerate(contents_of(table))]
    if is_a(table, set):
        return [(None, item) for item in contents_of(table)]
    if is_a(table, ContextVar) and (value := table.get(MISSING)) is not MISSING:
        return [(VALUE, value)]
    return []


def _attributes(holder: Any, part: str) -> list[tuple[str, Any]]:
    own = vars(holder) if is_a(holder, type) else attributes_in(holder)
    if part == ATTRIBUTES:
        slots = [] if is_a(holder, (type, ModuleType)) else slots_of(type(holder))
        found = dict(own) | {
            each.__name__: getattr(holder, each.__name__, MISSING) for each in slots
        }
    else:
        found = {part: _own_attribute(holder, part)}
    return [(name, value) for name, value in found.items() if value is not MISSING]


def _own_attribute(holder: Any, name: str) -> Any:
    return vars(holder).get(name, MISSING) if is_a(holder, type) else getattr(holder, name, MISSING)


def put(entry: Entry) -> Undo:
    """A table is written past its class's methods, which have done their checks once."""
    target, key, value = entry
    holder = target.holder.find()
    if target.part == ATTRIBUTES and _keeps_in_dict(holder, key):
        scope = attributes_in(holder)
        undo: Undo = partial(_set_item, scope, key, scope.get(key, MISSING))
        _set_item(scope, key, value)
    elif target.part != CONTENTS:
        undo = partial(_set_attribute, holder, key, _own_attribute(holder, key))
        _set_attribute(holder, key, value)
    elif is_a(holder, dict):
        undo = partial(_set_item, holder, key, dict.get(holder, key, MISSING))
        _set_item(holder, key, value)
    elif is_a(holder, ContextVar):
        undo = partial(holder.reset, holder.set(value))
    else:
        items = contents_of(holder)
        digests = [describe(item).digest for item in items]
        if (slot := entry.slot) in digests:
            old, items[digests.index(slot)] = items[digests.index(slot)], value
        else:
            old = MISSING
            items.insert(len(items) if key is None else key, value)
        undo = partial(_replace_item, holder, value, old)
        refill(holder, items)
    return undo


def _keeps_in_dict(holder: Any, name: str) -> bool:
    return not is_a(holder, type) and all(each.__name__ != name for each in slots_of(type(holder)))


def merge(entry: Entry) -> None:
    """As `put`, but a dict or an instance in a dict stays the same object: others may hold it."""
    holder = entry.target.holder.find()
    is_nested = entry.target.part == CONTENTS and is_a(holder, dict)
    if not (is_nested and _merged(dict.get(holder, entry.key), entry.value)):
        put(entry)


def _merged(old: Any, new: Any) -> bool:
    if type(old) is type(new) and attributes_in(old) and _is_plain_instance(old):
        old, new = attributes_in(old), attributes_in(new)
    if type(old) is not dict or type(new) is not dict:
        return False
    for key in old.keys() - new.keys():
        del old[key]
    old.update({key: value for key, value in new.items() if not _merged(old.get(key), value)})
    return True


def _is_plain_instance(value: Any) -> bool:
    kind = type(value)
    has_all_in_dict = kind.__getstate__ is object.__getstate__ and not slots_of(kind)
    return native_base(kind) is object and has_all_in_dict and kind.__hash__ is object.__hash__


def remove(entry: Entry) -> None:
    target, key, value = entry
    holder = target.holder.find()
    if target.part != CONTENTS:
        _set_attribute(holder, key, MISSING)
    elif is_a(holder, dict):
        _set_item(holder, key, MISSING)
    elif not is_a(holder, ContextVar):
        _replace_item(holder, value, MISSING)


def _set_attribute(holder: Any, name: str, value: Any) -> None:
    if value is MISSING:
        delattr(holder, name)
    else:
        setattr(holder, name, value)


def _set_item(table: Any, key: Any, value: Any) -> None:
    base: Any = native_base(type(table))
    if value is MISSING:
        base.pop(table, key, None)
    else:
        base.__setitem__(table, key, value)


def _replace_item(table: Any, old: Any, new: Any) -> None:
    items = [new if item is old else item for item in contents_of(table)]
    refill(table, [item for item in items if item is not MISSING])
