"""On the node: stores as much of some variables as fits in a size and a time.

The objects are pickled first, with their arrays set aside. Only then are all the arrays known, and
can be chosen among, so that one model's weights do not crowd out the batch that it failed on.
"""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from ...garbage import collector_paused
from ...store.blobs import Blobs
from ..context import Namespace
from ..libraries import devices
from ..pickling.pickler import why_unpicklable
from .pickler import FEW_ITEMS, MAX_ITEMS, SMALL_BYTES, TOO_LARGE, BoundedWriter, Part, TooLarge
from .records import StoredVariables
from .sizes import CONTAINERS, describe, estimate

_VALUE_SECONDS = 5
_GRAPH_SECONDS = 15
_LAYOUT_BYTES = 1024  # what an array's pickle may add to its data


class Variable(NamedTuple):
    value: Any
    is_global: bool


class _TooSlow(BaseException):
    """Not an Exception, which the value's own code might swallow."""


def store_variables(
    variables: Sequence[Variable], namespace: Namespace, limit: int, blobs: Blobs
) -> StoredVariables:
    """Earlier ones are preferred. Functions with `namespace` for globals get the reader's."""
    with collector_paused():
        objects, lost = _write_objects(variables, namespace, limit // 2)
        parts = objects.parts
        room = limit - limit // 2 + objects.room
        arrays, lost_parts = _write_arrays(parts, variables, namespace, room)
    incomplete = dict(objects.incomplete)
    found_on: dict[str, str] = {}
    for key, (value, owner) in enumerate(parts):
        if str(key) in lost_parts:
            incomplete.setdefault(owner, [describe(value), lost_parts[str(key)]])
        elif _is_tensor(value) and value.device.type not in ("cpu", "meta"):
            found_on.setdefault(owner, str(value.device))
    objects.measure()
    arrays.measure()
    return StoredVariables(
        objects=objects.store(blobs),
        arrays=arrays.store(blobs),
        parts=[describe(part.value) for part in parts],
        lost_parts=lost_parts,
        lost=lost,
        incomplete=incomplete,
        devices=found_on,
    )


def _write_objects(
    variables: Sequence[Variable], namespace: Namespace, limit: int
) -> tuple[BoundedWriter, dict[str, str]]:
    """One that is too large gets a second try, without its longer lists."""
    shortened: set[str] = set()

    def add(writer: BoundedWriter, key: str) -> str | None:
        writer.add(key, variables[int(key)].value, FEW_ITEMS if key in shortened else MAX_ITEMS)
        return None

    def may_retry(key: str) -> bool:
        is_first = key not in shortened
        shortened.add(key)
        return is_first

    keys = [str(number) for number in range(len(variables))]
    return _write(partial(BoundedWriter, namespace, limit, True), keys, add, may_retry)


def _write_arrays(
    parts: list[Part], variables: Sequence[Variable], namespace: Namespace, limit: int
) -> tuple[BoundedWriter, dict[str, str]]:
    """Small ones first. Then locals before globals, and a variable before what another holds."""
    named = {id(each.value): each for each in variables}

    def priority(key: str) -> tuple[bool, bool, bool]:
        value, owner = parts[int(key)]
        is_global = variables[int(owner)].is_global
        return estimate(value) > SMALL_BYTES, is_global, id(value) not in named

    def add(writer: BoundedWriter, key: str) -> str | None:
        value = parts[int(key)].value
        if type(value) in CONTAINERS:
            return "too long"
        if _size_of(value) + _LAYOUT_BYTES > writer.room:
            return TOO_LARGE
        try:
            copy = devices.copy_to_inspect(value) if _is_tensor(value) else value
        except Exception as error:  # as after a CUDA error, when it is so for every tensor
            return why_unpicklable(error)
        writer.add(key, copy)
        return None

    keys = sorted(map(str, range(len(parts))), key=priority)
    return _write(partial(BoundedWriter, namespace, limit, False), keys, add, lambda key: False)


def _size_of(value: Any) -> int:
    """A tensor's gradient goes with it."""
    has_gradient = _is_tensor(value) and value.is_leaf and value.grad is not None
    return estimate(value) * (2 if has_gradient else 1)


def _is_tensor(value: Any) -> bool:
    return devices.in_use() and devices.is_tensor(value)


def _write(
    new_writer: Callable[[], BoundedWriter],
    keys: list[str],
    add: Callable[[BoundedWriter, str], str | None],
    may_retry: Callable[[str], bool],
) -> tuple[BoundedWriter, dict[str, str]]:
    """The writer, and why it lacks each of the other keys. `add` may decline, with such a reason.

    An error spoils a pickler's memo, so each one means starting again without that value.
    """
    lost: dict[str, str] = {}
    written: set[str] = set()
    deadline = time.monotonic() + _GRAPH_SECONDS
    while True:
        writer = new_writer()
        try:
            for key in [each for each in keys if each not in lost]:
                if key not in written and time.monotonic() > deadline:
                    lost[key] = "no time was left"
                    continue
                with _time_limit(_VALUE_SECONDS):
                    reason = add(writer, key)
                if reason:
                    lost[key] = reason
                written.add(key)
            return writer, lost
        except TooLarge:
            if not may_retry(key):
                lost[key] = TOO_LARGE
        except _TooSlow:
            lost[key] = f"pickling it took over {_VALUE_SECONDS} s"
        except Exception as error:
            lost[key] = why_unpicklable(error)


@contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    """By a signal, which also ends a wait for a lock or a socket."""

    def stop(*_: object) -> None:
        raise _TooSlow

    previous = signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)
