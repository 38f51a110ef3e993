"""After a patch has run a class's own code, puts back the fields that the job did not change."""

import copyreg
import pickle
import sys
from collections.abc import Iterable
from types import FunctionType, MethodType
from typing import Any

from ..analysis import reach
from ..analysis.user_modules import is_own
from ..context import MISSING, Namespace
from ..reducers.instances import CONTAINERS, attributes_of, slots_of

Fields = dict[str, Any]  # an object's attributes and slots
# Stored results hold these two.
Clues = tuple[list[str], Namespace, dict]  # the cell's words, its globals, and verdicts so far
# The changed fields, the values of those that the state lacks, and all that the job's object has.
Edits = tuple[list[str], Fields, tuple[str, ...], Clues]

_PLAIN_DATA = (*CONTAINERS, str, bytes, int, float, tuple, type, FunctionType, type(None))


def _has_slots(kind: type) -> bool:
    return bool(copyreg._slotnames(kind))  # type: ignore[attr-defined]


def has_fields(kind: type) -> bool:
    return bool(kind.__dictoffset__) or _has_slots(kind)


def fields_of(value: Any) -> Fields:
    kind = type(value)
    fields = dict(attributes_of(value)) if kind.__dictoffset__ else {}
    for name in copyreg._slotnames(kind):  # type: ignore[attr-defined]
        try:
            fields[name] = object.__getattribute__(value, name)
        except AttributeError:
            continue
    return fields


def _set_field(target: Any, name: str, value: Any) -> None:
    """Delete it if the value is MISSING. None of the class's code is run."""
    slot = next((each for each in slots_of(type(target)) if each.__name__ == name), None)
    if slot is None and value is MISSING:
        attributes_of(target).pop(name, None)
    elif slot is None:
        attributes_of(target)[name] = value
    elif value is MISSING:
        slot.__delete__(target)
    else:
        slot.__set__(target, value)


def rebound(before: Fields, after: Fields) -> list[str]:
    """The names that were added, deleted, or given another object."""
    names = [name for name, value in after.items() if before.get(name, MISSING) is not value]
    return names + [name for name in before if name not in after]


def is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or is_own(sys.modules.get(kind.__module__))


def _keep_resources(target: Any, before: Fields, names: Iterable[str]) -> None:
    """A connection or a lock that `__getstate__` left out never went to the job."""
    after = fields_of(target)
    for name in names:
        if after.get(name) is None and _is_resource(before.get(name)):
            _set_field(target, name, before[name])


def keep_unchanged(target: Any, before: Fields, edits: Edits | None) -> None:
    """With no edits, all fields count as changed."""
    if edits is None:
        _keep_resources(target, before, before)
        return
    changed, hidden, in_job, clues = edits
    _keep_resources(target, before, changed)
    after = fields_of(target)
    for name, value in hidden.items():
        if not _is_resource(after.get(name)):
            _set_field(target, name, value)
    for name in (before | after).keys() - changed:
        old, new = before.get(name, MISSING), after.get(name, MISSING)
        if old is new and name in in_job:
            continue
        if not _may_be_stale(type(target), name, old, clues) or _is_resource(old):
            _set_field(target, name, old)
        elif old is new:  # the job never had it, as with the value of a cached property
            _set_field(target, name, MISSING)
    scope = attributes_of(target)
    if [*scope] != [*before]:
        for name in [each for each in before | scope if each in scope]:  # in their old order
            scope[name] = scope.pop(name)


def _may_be_stale(kind: type, name: str, old: Any, clues: Clues) -> bool:
    """Whether it may be a cache that the job emptied.

    A cache that `__getstate__` leaves out is empty in the job from the start, so emptying it there
    leaves no trace. We look for code that does so, among what the cell may have called.
    """
    if old is MISSING or isinstance(old, FunctionType | MethodType):
        return False
    if not is_users_class(kind) and "cache" in str(name).lower():  # another class may empty it
        return True
    words, namespace, verdicts = clues
    if kind not in verdicts:
        functions = reach.functions_reached([*words, *reach.OPERATORS], kind, namespace, False)
        making = (*reach.CONSTRUCTORS, "__getstate__", "__setstate__")
        verdicts[kind] = [each.__code__ for each in functions if each.__name__ not in making]
    if (kind, name) not in verdicts:
        verdicts[kind, name] = any(reach.resets(code, name) for code in verdicts[kind])
    return verdicts[kind, name]


def _is_resource(value: Any) -> bool:
    if value is MISSING or isinstance(value, _PLAIN_DATA):
        return False
    try:
        pickle.Pickler(Discard(), 5, buffer_callback=lambda _: None).dump(value)
    except TypeError:
        return True
    except Exception:
        return False
    return False


class Discard:
    """A file for a pickler whose output is not wanted."""

    def write(self, data: object) -> None: ...
