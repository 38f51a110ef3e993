"""Looks one level into an object, and changes what it holds, without running its class's code."""

import copyreg
import gc
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from ...debug import suppress
from ..analysis.code import is_importable
from ..context import Context, Namespace
from ..diff.patches import Discard, is_transparent
from ..pickling.pickler import Pickler, fixture_numbers
from ..reducers.classes import travels_by_value
from ..reducers.instances import attributes_of, contents_of, native_base, reduce_instance, refill

Parts = dict[Any, Any]  # by key, index or attribute

ATOMS = (str, bytes, int, float, complex, bool, range, type(None))
_MAPPINGS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (list, deque)
_MOST_ITEMS = 10_000  # a longer container is taken as a whole
_MOST_REACHED = 1_000_000
_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


class Kind(Enum):
    OPEN = auto()  # nothing but the objects that it holds: a list, a function, most instances
    WHOLE = auto()  # known only by its pickle, as an array is
    HANDLE = auto()  # cannot be pickled, as a connection or a generator cannot


class Inspector:
    """Use it while `references` are suspended, or it takes a handle for something that pickles."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._fixtures = namespace, fixture_numbers(namespace)
        self._pickler = Pickler(Discard(), self._context())

    def _context(self) -> Context:
        return Context(self._namespace, known=self._fixtures)

    def kind_of(self, value: Any) -> Kind | None:
        """None for what never changes, and for what is found by its name in every process."""
        kind = type(value)
        if kind in ATOMS or id(value) in self._fixtures:
            return None
        if issubclass(kind, ModuleType | CodeType | BuiltinFunctionType):
            return None
        if issubclass(kind, type):
            return Kind.OPEN if travels_by_value(value) else None
        if kind is FunctionType:
            return None if is_importable(value) else Kind.OPEN
        if kind in (CellType, MethodType, SimpleNamespace) or _is_short_container(value):
            return Kind.OPEN
        if self._is_its_attributes(value):
            return Kind.HANDLE if self._hides_a_handle(value) else Kind.OPEN
        return Kind.WHOLE if self._try(value)[0] else Kind.HANDLE

    def parts_of(self, value: Any, kind: Kind) -> Parts:
        if kind is Kind.OPEN:
            return open_parts(value)
        return self._visible_parts(value) if kind is Kind.HANDLE else {}

    def _is_its_attributes(self, value: Any) -> bool:
        """A data frame is not: its state leaves out caches, which mere reading fills."""
        kind, attributes = type(value), attributes_of(value)
        if native_base(kind) is not object or not is_transparent(kind):
            return False
        if self._pickler.is_plain(kind):
            return self._pickler.reducer_for(kind) in (None, reduce_instance)
        with suppress(Exception):
            maker, arguments, state, *rest = self._pickler.reduce(value) or ()
            is_usual = maker is _NEW and arguments == (kind,) and not any(rest)
            return is_usual and all(attributes[name] is each for name, each in state.items())
        return False

    def _hides_a_handle(self, value: Any) -> bool:
        """Whether it is a library's client or pool, whose private state changes with every use."""
        if travels_by_value(type(value)):
            return False
        private = [each for name, each in attributes_of(value).items() if name.startswith("_")]
        return not self._try(private)[0] and not self._try(value)[0]

    def _visible_parts(self, value: Any) -> Parts:
        """What tells that a handle has changed: mostly, its public state."""
        if is_builtin_iterator(value):
            frame = value.gi_frame if type(value) is GeneratorType else None
            parts: Parts = dict(enumerate(p for p in gc.get_referents(value) if p is not frame))
            return parts | {"position": frame.f_lasti if frame else None}
        parts = {
            name: each
            for name, each in list(attributes_of(value).items())
            if not name.startswith("_") or self._matters_though_private(each, value)
        }
        for name, field in _native_fields(type(value)):
            with suppress(Exception):
                if type(each := field.__get__(value)) in ATOMS:
                    parts[name] = each
        return parts

    def _matters_though_private(self, part: Any, handle: Any) -> bool:
        """Arrays do, and so does whatever tells where an iterator stands."""
        if type(part) in ATOMS or is_builtin_iterator(part):
            return hasattr(type(handle), "__next__") or hasattr(type(part), "__next__")
        return self._try(part)[1]

    def _try(self, value: Any) -> tuple[bool, bool]:
        """Whether it can be pickled, and whether an array was met in trying."""
        context, can_go = self._context(), False
        with suppress(Exception):
            Pickler(Discard(), context).dump(value)
            can_go = True
        return can_go, bool(context.memory.merge())


def _is_short_container(value: Any) -> bool:
    base: Any = native_base(type(value))
    if base not in (*_MAPPINGS, *_SEQUENCES, tuple) or base.__len__(value) > _MOST_ITEMS:
        return False
    attributes = attributes_of(value)
    return attributes is value or not attributes


def _native_fields(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        for name, field in vars(base).items():
            is_field = isinstance(field, GetSetDescriptorType | MemberDescriptorType)
            if is_field and not name.startswith("_"):
                yield name, field


def is_builtin_iterator(value: Any) -> bool:
    """A generator, or `map`, `islice` and their kin, whose whole meaning is where they stand."""
    kind = type(value)
    return kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__")


def open_parts(value: Any) -> Parts:
    kind = type(value)
    if kind is FunctionType:
        held = {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return held | {f"<{name}>": cell for name, cell in cells} | vars(value)
    if kind is CellType:
        with suppress(ValueError):  # nothing has been assigned to it
            return {"cell_contents": value.cell_contents}
        return {}
    if kind is MethodType:
        return {"__func__": value.__func__, "__self__": value.__self__}
    if issubclass(kind, type):
        own = {name: each for name, each in vars(value).items() if _is_users_member(name, each)}
        return own | {"__bases__": value.__bases__}
    base: Any = native_base(kind)
    if base in _MAPPINGS:
        return dict(contents_of(value))
    if base in (*_SEQUENCES, tuple):
        return dict(enumerate(base.__iter__(value)))
    return dict(attributes_of(value)) | {"__class__": kind}


def _is_users_member(name: str, member: Any) -> bool:
    """A library's base class keeps descriptors and caches there, which any use changes."""
    kind = type(member)
    if kind is FunctionType:
        return True
    is_librarys = kind.__module__ != "builtins" and is_transparent(kind) and is_importable(kind)
    return not (name.startswith("_") or hasattr(kind, "__get__") or is_librarys)


def set_parts(value: Any, parts: Parts) -> None:
    """Make an open object hold just these."""
    base, present = native_base(type(value)), open_parts(value)
    if not differing(present, parts):
        return
    if base in _MAPPINGS:
        refill(value, list(parts.items()))
    elif base in _SEQUENCES:
        refill(value, [parts[index] for index in sorted(parts)])
    else:
        for name in differing(present, parts):
            _set_attribute(value, name, parts)


def _set_attribute(value: Any, name: str, parts: Parts) -> None:
    is_special = isinstance(value, type | FunctionType | CellType) or name == "__class__"
    owner: Any = type if isinstance(value, type) else object
    if name in parts and is_special:
        owner.__setattr__(value, name, parts[name])
    elif name in parts:
        attributes_of(value)[name] = parts[name]
    elif is_special:
        owner.__delattr__(value, name)
    else:
        del attributes_of(value)[name]


def is_sequence(value: Any) -> bool:
    return native_base(type(value)) in _SEQUENCES


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in ATOMS and one == other)


def differing(one: Parts, other: Parts) -> list[Any]:
    """The keys that only one has, or under which they hold different objects."""
    changed = [key for key in one if key not in other or not is_same(one[key], other[key])]
    return changed + [key for key in other if key not in one]


def is_known_by_identity(value: Any) -> bool:
    """False for a tuple, a dtype or a device, which unrelated objects share by chance."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset | MethodType | Enum):
        return False
    if kind.__hash__ is None:
        return True
    with suppress(Exception):
        return hash(value) in (id(value), object.__hash__(value)) and not _goes_by_name(value)
    return True


def _goes_by_name(value: Any) -> bool:
    if isinstance(value, type | FunctionType) or attributes_of(value):
        return False
    with suppress(Exception):
        return isinstance(value.__reduce__(), str)
    return False


def reachable_from(roots: Iterable[Any]) -> set[int]:
    """The ids of what they hold, as the collector sees it, short of any module's globals."""
    seen: set[int] = set()
    level = list(roots)
    while level and len(seen) < _MOST_REACHED:
        new = {id(each): each for each in level if type(each) not in ATOMS and id(each) not in seen}
        seen.update(new)
        level = gc.get_referents(*filter(_is_worth_entering, new.values()))
    return seen


def _is_worth_entering(value: Any) -> bool:
    kind = type(value)
    if kind in (list, tuple, set, dict) and len(value) > _MOST_ITEMS:
        return False
    if kind is dict:
        return "__builtins__" not in value and "__spec__" not in value
    return travels_by_value(value) if issubclass(kind, type) else not issubclass(kind, ModuleType)
