"""An object's fields, which are its attributes and its slots, and which of them a cell changed.

An object with `__getstate__` or `__reduce__` is patched by running its own code, which sets every
field, also those that it left out of the job. So the job names the fields that it changed, and the
pull puts the others back.
"""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from ...debug import suppress
from ..analysis import reach, variables
from ..analysis.needs import analyse
from ..analysis.user_modules import is_own
from ..context import MISSING, Namespace, Unpicklable
from ..reducers.instances import CONTAINERS, attributes_of, slots_of
from .digests import ShallowDigests

Fields = dict[str, Any]
# The changed fields' names, the values of those that the state lacks, the cell's words, and its
# globals. Stored results hold these.
Edits = tuple[list[str], Fields, list[str], Namespace]

_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None), object})
_LEAST_ADDRESS = 2**32
_POINTERS = ("PyCapsule", "SwigPyObject")


def fields_of(value: Any) -> Fields:
    fields = dict(attributes_of(value))
    for slot in slots_of(type(value)):
        with suppress(AttributeError):
            fields[slot.__name__] = slot.__get__(value)
    return fields


def set_field(target: Any, name: str, value: Any) -> None:
    """Delete it if the value is MISSING. None of the class's code is run."""
    slot = next((each for each in slots_of(type(target)) if each.__name__ == name), None)
    if slot is None and value is MISSING:
        attributes_of(target).pop(name, None)
    elif slot is None:
        attributes_of(target)[name] = value
    elif value is MISSING:
        with suppress(AttributeError):
            slot.__delete__(target)
    else:
        slot.__set__(target, value)


def rebound(before: Fields, after: Fields) -> list[str]:
    """The names that were added, deleted, or given another object."""
    names = [name for name, value in after.items() if before.get(name, MISSING) is not value]
    return names + [name for name in before if name not in after]


def is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or is_own(sys.modules.get(kind.__module__))


class CellCode:
    """What the cell's own text says about fields. It is read only if asked."""

    def __init__(self, source: str, namespace: Namespace) -> None:
        self._source, self._namespace = source, namespace

    @cached_property
    def _code(self) -> list[Any]:
        shell = variables.shell_of(self._namespace)
        with suppress(SyntaxError):  # then it has changed nothing
            return analyse(self._source, shell.transform_cell if shell else str).code
        return []

    @cached_property
    def assigned(self) -> set[str]:
        """`a.n = 0` over a 0 leaves no trace, yet must win over a later `a.n = 1` here."""
        return {name for code in self._code for name in reach.attributes_assigned(code)}

    @cached_property
    def words(self) -> list[str]:
        return sorted({name for code in self._code for name in code.co_names})


@dataclass
class Snapshot:
    """One object's fields before the cell."""

    values: Fields
    digests: dict[str, str | None]  # of the values that loading made, which are not inputs
    changed: set[str] = field(default_factory=set)
    hidden: list[str] = field(default_factory=list)  # the changed ones that its state lacks

    @classmethod
    def take(cls, value: Any, digests: ShallowDigests) -> "Snapshot":
        values, known = fields_of(value), digests.context.known
        made = [n for n, v in values.items() if type(v) not in _ATOMS and id(v) not in known]
        snapshot = cls(values, {name: _digest(digests, values[name]) for name in made})
        digests.take_met()
        return snapshot

    def compare(
        self,
        value: Any,
        digests: ShallowDigests,
        has_changed: Callable[[list[int], list[int], bool], bool],
    ) -> tuple[list[int], list[int]]:
        """Fill `changed` and `hidden`. Returns the inputs and regions that the hidden ones hold.

        `has_changed` says so of some inputs and regions, and if asked, of all that they hold.
        """
        now, known = fields_of(value), digests.context.known
        shown = _shown_in_state(digests, value)
        self.changed.update(rebound(self.values, now))
        for name, each in now.items():
            if name in self.changed or type(each) in _ATOMS:
                continue
            if name in self.digests:
                digest = _digest(digests, each)
                if has_changed(*digests.take_met(), True) or digest != self.digests[name]:
                    self.changed.add(name)
            elif id(each) not in known or has_changed(
                [known[id(each)]], [], shown.get(name) is not each
            ):
                self.changed.add(name)
        self.hidden = [n for n in now if n in self.changed and shown.get(n, MISSING) is not now[n]]
        for name in self.hidden:
            _digest(digests, now[name])
        return digests.take_met()

    def doubtful(self) -> list[str]:
        """Native handles, and numbers that may be such. Only the state shows what they hold."""
        names = [name for name, digest in self.digests.items() if digest is None]
        return names + [n for n, v in self.values.items() if type(v) is int and v >= _LEAST_ADDRESS]


def _shown_in_state(digests: ShallowDigests, value: Any) -> Fields:
    with suppress(Exception):  # writing the result will report it
        state = (digests.reduce(value) or (None,) * 3)[2]
        return state if isinstance(state, dict) else {}
    return {}


def _digest(digests: ShallowDigests, value: Any) -> str | None:
    """None if there is no telling whether it changes."""
    try:
        return digests.of(value)
    except Unpicklable as error:  # a thread, a socket or the like is no part of an object's state
        is_pythons = error.kind.__module__.partition(".")[0] in sys.stdlib_module_names
        return "" if is_pythons and error.kind.__name__ not in _POINTERS else None
    except Exception:
        return None


def keep_unchanged(target: Any, before: Fields, edits: Edits | None) -> None:
    """After a patch, put back the fields that the job did not change."""
    after = fields_of(target)
    changed, hidden, words, namespace = edits or (None, {}, [], {})
    for name in dict.fromkeys([*rebound(before, after), *hidden]):
        old, new = before.get(name, MISSING), after.get(name, MISSING)
        if changed is None or name in changed:
            # A connection or a lock that __getstate__ left out never went to the job.
            is_kept = (new is None or new is MISSING) and _is_resource(old)
        else:
            is_kept = _is_resource(old) or not _may_be_stale(target, name, old, words, namespace)
        if is_kept:
            set_field(target, name, old)
        elif name in hidden and not _is_resource(new):
            set_field(target, name, hidden[name])
    scope = attributes_of(target)
    if edits and list(scope) != (order := [n for n in before | scope if n in scope]):
        for name in order:
            scope[name] = scope.pop(name)


def _may_be_stale(target: Any, name: str, old: Any, words: list[str], namespace: Namespace) -> bool:
    """Whether it may be a cache that the job emptied.

    A cache that `__getstate__` leaves out is empty in the job from the start, so emptying it there
    leaves no trace. We look for code that does so, among what the cell may have called.
    """
    kind = type(target)
    if old is MISSING or isinstance(old, FunctionType | MethodType):
        return False
    if not is_users_class(kind) and "cache" in name.lower():  # other classes' code may empty it
        return True
    words = [word for word in (*words, *reach.OPERATORS) if word not in reach.CONSTRUCTORS]
    return any(
        reach.resets(function.__code__, name)
        for function in reach.functions_reached(words, kind, namespace, constructors=False)
        if function.__name__ not in (*reach.CONSTRUCTORS, "__getstate__", "__setstate__")
    )


def _is_resource(value: Any) -> bool:
    if value is MISSING or isinstance(value, (*CONTAINERS, str, bytes, tuple, type, FunctionType)):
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
