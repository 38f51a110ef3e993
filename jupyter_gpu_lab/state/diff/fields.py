"""Finds which of an object's fields a cell changed. Those are its attributes and its slots.

An object with `__getstate__` or `__reduce__` is patched by running its own code, which sets every
field, also those that it left out of the job. So its patch names the fields that changed, and
`keeping` puts the others back.
"""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import chain, compress
from operator import is_not
from typing import Any, NamedTuple

from ...debug import suppress
from ...store.blobs import digest_of
from .. import libraries
from ..analysis import reach, variables
from ..analysis.needs import analyse
from ..context import MISSING, Namespace, Unpicklable
from ..pickling.pickler import Pickler
from ..reducers.instances import ADDING_TO_STATE, CONTAINERS, attributes_of
from .digests import ShallowDigests
from .keeping import Clues, Edits, Fields, fields_of, has_fields, is_users_class, rebound

_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None), object})
_LEAST_ADDRESS = 2**32
_DEEPEST = 4  # levels of a field that are gone through, to find what in it will not pickle
_POINTERS = ("PyCapsule", "SwigPyObject")
_MOST_HIDDEN = 64 * 2**20  # bytes, of a field that the state lacks and a job changed

Met = tuple[list[int], list[int]]  # the numbers of some inputs, and of some regions


class Probe(NamedTuple):
    """What the baseline knows once it has compared."""

    digests: ShallowDigests
    patched: set[int]
    has_new_bytes: Callable[[Iterable[int], Iterable[int]], bool]  # these inputs, or these regions
    is_touched: Callable[[int], bool]  # the input, or anything that it holds


class FieldWatch:
    """The fields of the inputs, by the inputs' numbers."""

    def __init__(self, namespace: Namespace) -> None:
        self.source = ""  # the cell's
        self._namespace = namespace
        self._before: dict[int, Fields] = {}
        self._digests: dict[int, dict[str, str | None]] = {}  # of fields that are not inputs
        self._changed: dict[int, set[str]] = {}
        self._hidden: dict[int, list[str]] = {}  # the changed fields that the state lacks
        self._lists: dict[tuple, tuple] = {}  # of names, so that each is written once
        self._is_users: Callable[[type], bool] = cache(is_users_class)
        self._is_watched: Callable[[type], bool] = cache(_is_watched)
        self._hides_fields: Callable[[type], bool] = cache(_hides_fields)

    def branch(self) -> "FieldWatch":
        """One that can compare now, and leaves this one to compare later."""
        other = copy.copy(self)
        other._changed = {number: set(names) for number, names in self._changed.items()}
        other._hidden = {}
        return other

    def note(self, number: int, value: Any, digests: ShallowDigests) -> None:
        """Before the cell, for an object that its class's code unpickles."""
        if not self._is_watched(type(value)):
            return
        known = digests.context.known
        self._before[number] = values = fields_of(value)
        if made := [n for n, v in values.items() if id(v) not in known and type(v) not in _ATOMS]:
            self._digests[number] = {name: _digest(digests, values[name]) for name in made}
            digests.take_met()

    def assume_changed(self, number: int, value: Any, before: tuple | None) -> None:
        """What has been set so far counts as changed, even if it ends as it began."""
        if number in self._before:
            self._changed[number] = set(rebound(self._before[number], fields_of(value)))
        elif before is not None:
            self._changed[number] = set(rebound(_as_dict(before), value))

    def compare(self, objects: list[Any], probe: Probe) -> Iterator[tuple[int, Met]]:
        """Yields the user's objects that changed outside their state, with what that holds."""
        for number in self._before:
            value = objects[number]
            hides = self._hides_fields(type(value))
            if (hides or number in probe.patched) and id(value) in probe.digests.context.known:
                now = fields_of(value)
                changed = self._changed.setdefault(number, set())
                changed.update(rebound(self._before[number], now))
                hidden = self._compare_contents(number, value, now, probe)
                if hides and hidden:
                    self._hidden[number] = hidden
                    for name in hidden:
                        _digest(probe.digests, now[name])
                    yield number, probe.digests.take_met()

    def _compare_contents(self, number: int, value: Any, now: Fields, probe: Probe) -> list[str]:
        """Add the fields that hold a change. Returns the changed ones that the state lacks."""
        changed, known = self._changed[number], probe.digests.context.known
        made = self._digests.get(number, {})
        held = [n for n, v in now.items() if type(v) not in _ATOMS and n not in changed]
        shown = _shown_in_state(probe.digests, value) if held or attributes_of(value) else {}
        if number in probe.patched:
            loaded = (name for name in shown if name in now and name not in made)
            changed.update(name for name in loaded if _is_folded(now[name], shown[name]))
        for name in held:
            each = now[name]
            if name in made:
                digest = _digest(probe.digests, each)
                objects, regions = probe.digests.take_met()
                has_changed = digest != made[name] or probe.has_new_bytes((), regions)
            else:  # an input, which is no longer known if it was replaced
                objects, has_changed = [known.get(id(each), -1)], id(each) not in known
            if shown.get(name) is each:  # then the changes deeper in it have patches of their own
                has_changed |= not probe.patched.isdisjoint(objects)
                has_changed |= probe.has_new_bytes(objects, ())
            else:
                has_changed |= any(probe.is_touched(n) for n in objects if n >= 0 and n != number)
            if has_changed:
                changed.add(name)
        return [n for n in now if n in changed and shown.get(n, MISSING) is not now[n]]

    def edits(self, number: int, value: Any, pickler: Pickler) -> Edits | None:
        """For the patch of an object that was noted."""
        if number not in self._before:
            return None
        now, hidden = fields_of(value), {}
        for name in self._hidden.get(number, ()):
            size = pickler.size_of(now[name])
            if size is not None and size <= _MOST_HIDDEN:
                hidden[name] = now[name]
        changed = {name for name in self._assigned.intersection(now) if type(now[name]) in _ATOMS}
        changed.update(self._changed.get(number, ()))
        # What is behind a native handle, or a number that may be one, only the state shows.
        changed.update(n for n, digest in self._digests.get(number, {}).items() if digest is None)
        changed.update(n for n, v in now.items() if type(v) is int and v >= _LEAST_ADDRESS)
        return list(changed), hidden, self._lists.setdefault(names := (*now,), names), self._clues

    def plain_edits(
        self, number: int, kind: type, before: tuple, now: Fields, gone: set[int]
    ) -> tuple:
        """The payload for `set_attributes`. `before` has the names, and then their values."""
        count = len(before) // 2
        if before[:count] == (*now,):
            names = [*compress(now, map(is_not, before[count:], now.values()))]
        else:
            kept = [name for name in before[:count] if name in now]
            if kept != [*now][: len(kept)]:  # only setting them all can change their order
                return kind, dict(now)
            names = rebound(_as_dict(before), now)
        if self._assigned or self._changed:
            names += self._assigned.intersection(now).union(self._changed.get(number, ()))
        if gone:  # the ids of the replaced objects
            names += [name for name, each in now.items() if id(each) in gone]
        values = {name: now[name] for name in names if name in now}
        # If a value cannot go, the user's attribute must not show its old one. But a library's
        # object would break without it.
        if not self._is_users(kind):
            names = [name for name in names if name not in now]
        return kind, values, self._lists.setdefault(key := tuple(names), key)

    @cached_property
    def _code(self) -> list[Any]:
        shell = variables.shell_of(self._namespace)
        with suppress(SyntaxError):  # then it has changed nothing
            return analyse(self.source, shell.transform_cell if shell else str).code
        return []

    @cached_property
    def _assigned(self) -> set[str]:
        """`a.n = 0` over a 0 leaves no trace, yet must win over a later `a.n = 1`."""
        return {name for code in self._code for name in reach.attributes_assigned(code)}

    @cached_property
    def _clues(self) -> Clues:
        return sorted({name for code in self._code for name in code.co_names}), self._namespace, {}


def _as_dict(flat: tuple) -> Fields:
    count = len(flat) // 2
    return dict(zip(flat[:count], flat[count:], strict=True))


def _is_watched(kind: type) -> bool:
    """Not one whose library's file says how it is patched."""
    reducers = filter(None, (each.reducer_for(kind) for each in libraries.behind(kind)))
    return has_fields(kind) and ADDING_TO_STATE.issuperset(reducers)


def _hides_fields(kind: type) -> bool:
    """Whether the user's own code says what its state is."""
    return any(
        name in vars(base) and getattr(vars(base)[name], "__module__", "") != "dataclasses"
        for base in kind.__mro__
        if is_users_class(base)
        for name in ("__getstate__", "__reduce__", "__reduce_ex__")
    )


def _shown_in_state(digests: ShallowDigests, value: Any) -> Fields:
    with suppress(Exception):  # writing the result will report it
        state = (digests.reduce(value) or (None,) * 3)[2]
        return state if isinstance(state, dict) else {}
    return {}


def _is_folded(field: Any, in_state: Any) -> bool:
    """Whether `__getstate__` has put more under a field's name than the field holds.

    So a gradient scaler stores its present scale, which it leaves out, as its first one.
    """
    if in_state is field or in_state is None or type(in_state) is not type(field):
        return False
    if type(field) in (list, tuple, set, dict):
        return len(in_state) > len(field)
    return type(field) in _ATOMS and in_state != field


def _is_pythons(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def _digest(digests: ShallowDigests, value: Any, depth: int = 0) -> str | None:
    """None if there is no telling whether it changes, as for a native handle."""
    try:
        return digests.of(value)
    except Unpicklable as error:
        if not _is_pythons(error.kind) or error.kind.__name__ in _POINTERS or depth > _DEEPEST:
            return None
    except Exception:
        return None
    # A thread, a socket or the like is no part of an object's state, but what is beside it may be.
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, (*CONTAINERS, tuple)):
        parts = [*value]
    elif _is_pythons(type(value)):
        return f"the one at {id(value)}"
    else:
        parts = [*chain(*fields_of(value).items())]
    found = [_digest(digests, each, depth + 1) for each in parts]
    return None if None in found else digest_of([repr(found).encode()])
