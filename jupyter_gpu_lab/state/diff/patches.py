"""Ways to make a live object look like its changed copy. The job picks one; the kernel runs it.

A patch is `(function, target, payload)`. Stored results name these functions: keep their names.
"""

import copyreg
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from types import FunctionType
from typing import Any

from .. import libraries
from ..pickling.hook_globals import bound
from ..pickling.pickler import Pickler
from ..reducers.instances import (
    CONTAINERS,
    attributes_of,
    contents_of,
    native_base,
    reduce_instance,
    refill,
    set_slots,
    slot_values,
)
from .keeping import Discard as Discard
from .keeping import fields_of, keep_unchanged
from .rows import Row

Patch = tuple[Callable[[Any, Any], None], Any, Any]
REFILLED = frozenset({list, dict, set})  # these very classes have no state but their items


def refill_dict(target: Any, row: tuple) -> None:
    """`row` has each key, followed by its value."""
    items = iter(row)
    pairs = zip(items, items)  # noqa: B905  (a keyword would double the cost of this call)
    if type(target) is dict:
        target.clear()
        target.update(pairs)
    else:
        refill(target, pairs)


class Dicts(list[dict]):
    """Plain dicts that one patch refills."""


def refill_dicts(targets: Dicts, row: Row) -> None:
    items = iter(row.items)
    pairs = zip(items, items, strict=True)
    for target, size in zip(targets, row.sizes, strict=True):
        target.clear()
        target.update(islice(pairs, size // 2))


def set_attributes(target: Any, payload: tuple) -> None:
    """For an object that is nothing but its class and its `__dict__`.

    If the payload ends with names, its attributes are only the changed ones, and a name that has
    no value among them is deleted.
    """
    kind, attributes, *only = payload
    if type(target) is not kind:
        object.__setattr__(target, "__class__", kind)
    scope = object.__getattribute__(target, "__dict__")
    if only:
        for name in only[0]:
            if name not in attributes:
                dict.pop(scope, name, None)
    else:
        scope.clear()
    dict.update(scope, attributes)


def is_transparent(kind: type) -> bool:
    """Whether attributes and container items are all the state there is."""
    return native_base(kind) in (object, *CONTAINERS)


def _copy_of(value: Any) -> tuple:
    contents = contents_of(value) if isinstance(value, CONTAINERS) else None
    factory = value.default_factory if isinstance(value, defaultdict) else None
    return type(value), dict(attributes_of(value)), slot_values(value), contents, factory


def _become(target: Any, copy: tuple) -> None:
    kind, attributes, slots, contents, factory = copy
    if kind.__dictoffset__:
        set_attributes(target, (kind, attributes))
    set_slots(target, slots)
    if contents is not None:
        refill(target, contents)
    if isinstance(target, defaultdict):
        target.default_factory = factory


def transplant(target: Any, fresh: Any) -> None:
    """For objects whose state is in their constructor's arguments: take over a new one's."""
    rebuild(target, ([], None, fresh))


def rebuild(target: Any, payload: tuple) -> None:
    """A transplant that leaves alone the fields that the job did not change."""
    _, edits, fresh = payload  # the globals came first, since loading `fresh` needed them
    before = fields_of(target)
    _become(target, _copy_of(fresh))
    keep_unchanged(target, before, edits)
    for library in libraries.behind(type(target)):
        library.after_transplant(target)


def restate(target: Any, payload: tuple) -> None:
    """Do to the live object what unpickling does to a blank one.

    If the payload goes on as `rebuild`'s begins, fields that the job did not change are left alone.
    """
    stale, state, items, pairs, setter, *rest = payload
    needed, edits = rest or ([], None)
    before = fields_of(target)
    for name in () if _holds(state, attributes_of(target)) else stale:
        if not isinstance(target, type):
            attributes_of(target).pop(name, None)
        elif name in before:
            type.__delattr__(target, name)
    if items is not None or pairs is not None:
        _set_items(target, items, pairs)
    if state is not None and setter is not None:
        setter(target, state)
    elif state is not None and hasattr(target, "__setstate__"):
        with bound(needed):
            target.__setstate__(state)
    else:
        _set_default_state(target, state)
    if not isinstance(target, type | FunctionType):
        keep_unchanged(target, before, edits)


def _holds(state: Any, attributes: dict) -> bool:
    """Whether the state has the object's very `__dict__`, which then has a patch of its own."""
    parts = state.values() if type(state) is dict else state if type(state) is tuple else ()
    return any(each is attributes for each in parts)


def _set_items(target: Any, items: list | None, pairs: list | None) -> None:
    if isinstance(target, CONTAINERS):
        refill(target, pairs if items is None else items)
        return
    target.clear()
    for item in items or ():
        target.append(item)
    for key, value in pairs or ():
        target[key] = value


def _set_default_state(target: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        attributes_of(target).update(attributes)
    set_slots(target, {})
    for name, value in (slots or {}).items():
        object.__setattr__(target, name, value)


class Fresh:
    """Pickles as a new object made from another's parts."""

    def __init__(self, parts: tuple) -> None:
        self.parts = parts

    def __reduce__(self) -> tuple:
        maker, arguments, state, items, pairs, setter = self.parts
        if maker in (copyreg.__newobj__, copyreg.__newobj_ex__):  # type: ignore[attr-defined]
            maker, arguments = _call, (maker, arguments)  # or pickle checks them against our class
        items, pairs = (None if each is None else iter(each) for each in (items, pairs))
        return maker, arguments, state, items, pairs, setter


def _call(function: Any, arguments: tuple) -> Any:
    return function(*arguments)


def parts_of(pickler: Pickler, value: Any) -> tuple | None:
    """Like `Pickler.reduce`, with lists for its iterators."""
    if (parts := pickler.reduce(value)) is None:
        return None
    items, pairs = (None if each is None else list(each) for each in parts[3:5])
    return *parts[:3], items, pairs, parts[5]


def undo_for(pickler: Pickler, target: Any) -> Callable[[], None]:
    """A function that puts `target` back as it is now."""
    if is_transparent(type(target)) and not _has_setter(pickler, target):
        copy = _copy_of(target)
        return lambda: _become(target, copy)
    parts, names = parts_of(pickler, target), set(attributes_of(target))
    assert parts is not None
    state, *contents = parts[2:]
    state = _detached(state, attributes_of(target))
    reshaping = libraries.reshaping_for(type(target))
    old_layout = reshaping.view(target) if reshaping else None

    def undo() -> None:
        if reshaping:
            reshaping.follow(target, old_layout)
        restate(target, (set(attributes_of(target)) - names, state, *contents))

    return undo


def put_back(containers: list[Any], copies: list[Any]) -> None:
    """The undo for objects whose classes are among REFILLED. An interrupt may cost one its copy."""
    for container, copy in zip(containers, copies, strict=False):
        if type(container) is list:
            container[:] = copy
        else:
            container.clear()
            container.update(copy)


def _has_setter(pickler: Pickler, target: Any) -> bool:
    """Whether a function of ours sets its state, as where its attributes only point to that."""
    if type(target) in CONTAINERS or pickler.reducer_for(type(target)) in (None, reduce_instance):
        return False
    parts = pickler.reduce(target)
    return parts is not None and parts[5] is not None


def _detached(state: Any, attributes: dict) -> Any:
    """A state may be, or hold, the object's very `__dict__`, which a patch is about to change."""
    if type(state) is tuple:
        return tuple(dict(each) if each is attributes else each for each in state)
    return dict(state) if state is attributes else state
