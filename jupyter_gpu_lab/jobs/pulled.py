"""What this kernel has pulled, and whether the notebook still holds it."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..errors import TransferError
from ..state.analysis import variables
from ..state.context import MISSING
from ..state.submitted import Digests, digests_of
from . import notebook
from .submitted import TaskId

_LONGEST_TEXT = 1000  # that a mark keeps alive


@dataclass(frozen=True)
class _Mark:
    """A value as a pull left it. It keeps nothing large alive."""

    is_same: Callable[[Any], bool]
    digest: str | None  # None if it was not taken


@dataclass
class Record:
    """Of one task."""

    task: TaskId
    origin: str  # the job that first sent its inputs
    marks: dict[str, _Mark] = field(default_factory=dict)
    is_whole: bool = False  # and not only some names

    @property
    def at_submit(self) -> Digests:
        """Of the pulled names, where they were taken."""
        return _at_submit.get(self.origin, {})

    def displaced(self) -> set[str]:
        """The keys that a pull of another job or task has written since."""
        return {key for key in list(self.marks) if _last_writer.get(key) is not self}


@dataclass(frozen=True)
class Standing:
    """What has become of some pulled names. Those in neither set are as they were pulled."""

    edited: set[str]  # the pulled object, changed in place since
    gone: set[str]  # deleted, rebound, put back as it was, or overwritten by another pull


_records: dict[TaskId, Record] = {}
_at_submit: dict[str, Digests] = {}  # by origin
_last_writer: dict[str, Record] = {}  # by key
_left_behind: dict[str, str] = {}  # names that pulls could not bring back, and why


def record_of(task: TaskId, origin: str) -> Record:
    return _records.setdefault(task, Record(task, origin))


def holds_whole(task: TaskId) -> bool:
    """Whether it has been pulled, and no other task of its sweep has taken its place."""
    record = _records.get(task)
    if record is None or not record.is_whole:
        return False
    return all(_last_writer[key].origin != record.origin for key in record.displaced())


def note(record: Record, keys: set[str], with_digests: bool, ancestors: set[str]) -> None:
    """After a pull. A job that starts from another's results builds on them, and displaces none."""
    namespace = notebook.namespace()
    digests = digests_of(namespace, keys if with_digests else (), namespace)
    for key in keys:
        if (earlier := _last_writer.get(key)) and earlier.task[0] in ancestors:
            del earlier.marks[key]
        _last_writer[key] = record
        record.marks[key] = _Mark(_same_as(variables.lookup(namespace, key)), digests.get(key))


def note_inputs(record: Record, digests: Digests) -> None:
    """The first are true: later ones may be of what a pull has put there."""
    first = _at_submit.setdefault(record.origin, {})
    first.update(digests | first)


def note_lost(lost: dict[str, str]) -> None:
    _left_behind.update(lost)


def check_not_left_behind(names: Iterable[str]) -> None:
    """Refuse a name that a pull lost: better now, with the reason, than as a NameError later."""
    for name in _left_behind.keys() & notebook.namespace().keys():
        del _left_behind[name]  # it has been defined since
    if missing := _left_behind.keys() & set(names):
        name = min(missing)
        raise TransferError(
            f"Cannot send {name!r} ({_left_behind[name]}), which could not come back from an "
            "earlier job: make it in a %%everywhere cell instead."
        )


def _same_as(value: Any) -> Callable[[Any], bool]:
    kind = type(value)
    if kind in (int, float, bool) or (kind is str and len(value) <= _LONGEST_TEXT):
        return lambda other: other is value or (type(other) is kind and other == value)
    # An array that has a weak reference can no longer be resized, nor a tensor swapped.
    if kind.__weakrefoffset__ and not hasattr(kind, "shape"):
        reference = weakref.ref(value)
        return lambda other: other is reference() and other is not None
    address = id(value)
    return lambda other: id(other) == address and type(other) is kind


def standing_of(record: Record, keys: set[str]) -> Standing:
    namespace, displaced = notebook.namespace(), record.displaced()
    marks = {key: record.marks[key] for key in keys & record.marks.keys()}
    # A name that the job deleted or lost is the user's to use again.
    marks = {key: mark for key, mark in marks.items() if not mark.is_same(MISSING)}
    comparable = [key for key, mark in marks.items() if mark.digest or record.at_submit.get(key)]
    digests = digests_of(namespace, comparable, namespace)
    edited, gone = set(), set()
    for key, mark in marks.items():
        value, digest = variables.lookup(namespace, key), digests.get(key)
        is_same = mark.is_same(value)
        if (digest and digest == mark.digest) or (is_same and is_atom(value)):
            continue
        is_as_submitted = bool(digest) and digest == record.at_submit.get(key)
        if not is_same or key in displaced or is_as_submitted:
            gone.add(key)
        elif mark.digest:
            edited.add(key)
    return Standing(edited, gone)


def is_atom(value: Any) -> bool:
    """Whether no pull can change it in place."""
    return value is MISSING or type(value) in (int, float, bool, str, type(None), ModuleType)


def replaceable(record: Record, is_sweep: bool) -> dict[str, set[str]]:
    """By key, the digests of what the job was sent, and of what it or its sweep has given."""
    digests = {key: {digest} for key, digest in record.at_submit.items() if digest}
    for other in _records.values():
        if other is record or (is_sweep and other.origin == record.origin):
            for key, mark in other.marks.items():
                if mark.digest:
                    digests.setdefault(key, set()).add(mark.digest)
    return digests


def written_by_pulls(keys: set[str]) -> set[str]:
    """Those that name what a pull put there."""
    namespace = notebook.namespace()
    marks = {key: _last_writer[key].marks.get(key) for key in keys & _last_writer.keys()}
    return {
        key for key, mark in marks.items() if mark and mark.is_same(namespace.get(key, MISSING))
    }


def is_all_displaced(task: TaskId) -> bool:
    record = _records[task]
    return record.displaced() == record.marks.keys()
