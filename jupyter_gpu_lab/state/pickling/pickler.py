"""The pickler that both sides use, and the table of which reducer handles which type."""

import builtins
import copyreg
import enum
import functools
import importlib
import math
import operator
import pickle
import sys
import traceback
from dataclasses import replace
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NewType

import cloudpickle

from .. import libraries, references
from ..analysis.code import is_importable
from ..analysis.user_modules import is_own
from ..context import LOADER, Context, Namespace, Reduced, Reducer, Unpicklable
from ..libraries.base import Library
from ..memory import MemoryWriter
from ..reducers import (
    classes,
    databases,
    functions,
    instances,
    locks,
    loggers,
    open_files,
    saved,
    stdlib,
)
from .hook_globals import Global, globals_for, may_compile

PROTOCOL = 5
_CACHED_FUNCTION = type(functools.cache(len))
_CONSTANTS = [each for library in libraries.ALL for each in library.constants]


def fixtures(namespace: Namespace, loader: object = LOADER) -> list[Any]:
    """What each side has its own of, such as the globals and stdout.

    A pickle names them by negative numbers, so only append to this. NaN is among them because
    pickle keeps no float's identity, which is all that `nan in items` goes by. A library's
    `Constant` stands in its own place until that library is loaded.
    """
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    streams = [sys.stdout, sys.stderr, sys.stdin, sys.__stdout__, sys.__stderr__]
    own = [loader, namespace, vars(builtins), sys.path, sys.modules, sys.argv, shell, *streams]
    constants = [getattr(sys.modules.get(each.module), each.name, each) for each in _CONSTANTS]
    return [*own, math.nan, *constants]


def fixture_numbers(namespace: Namespace) -> dict[int, int]:
    """By id. Where two are one object, as stdout and __stdout__ may be, the first counts."""
    numbers: dict[int, int] = {}
    for position, value in enumerate(fixtures(namespace)):
        if value is not None:
            numbers.setdefault(id(value), -1 - position)
    return references.numbers | numbers


class Pickler(cloudpickle.Pickler):
    """Writes what the reader has already as a number, and asks our reducers about the rest."""

    def __init__(self, file: Any, context: Context) -> None:
        self.context = context
        self._known = context.known.get
        self._reducers: dict[type, Reducer | None] = {}
        self._wrappers: dict[int, Any] = {}  # by id, those whose globals have been written
        self._latest: type | None = None  # the class of the object in hand
        super().__init__(file, PROTOCOL)

    def dump(self, value: Any) -> None:
        """Raises Unpicklable for an object that Python or a library refuses to pickle.

        They refuse with a TypeError, whose words vary. Pickle asks us about each object just
        before it asks the object, so the one at fault is the last that we were asked about.
        """
        try:
            super().dump(value)
        except TypeError as error:
            if isinstance(error, Unpicklable) or not self._latest or _is_users_own(error):
                raise
            raise Unpicklable(self._latest, _name_of(self._latest)) from error

    def persistent_id(self, value: object) -> int | None:
        return self._known(id(value))

    def reducer_override(self, value: Any) -> Reduced:
        kind = self._latest = type(value)
        try:
            reducer = self._reducers[kind]
        except KeyError:
            reducer = self.reducer_for(kind)
            if first := self.globals_for(kind):  # then the value comes up again, as usual
                return operator.getitem, ((first, value), 1)
        if reducer is None:
            return NotImplemented
        reduced = reducer(self.context, value)
        if reduced is NotImplemented and _is_unnamed(value):
            return super().reducer_override(value)
        return reduced

    def reducer_for(self, kind: type) -> Reducer | None:
        if kind not in self._reducers:
            reducer = self._choose(kind)
            if not self.context.comparing and may_compile(kind):
                reducer = functools.partial(self._reduce_wrapper, reducer)
            self._reducers[kind] = reducer
        return self._reducers[kind]

    def _reduce_wrapper(self, reducer: Reducer | None, context: Context, value: Any) -> Reduced:
        wrapped = instances.attributes_of(value).get("__wrapped__")
        if type(wrapped) is FunctionType and self._wrappers.get(id(value)) is not value:
            self._wrappers[id(value)] = value
            if first := self.globals_for(wrapped):
                return operator.getitem, ((first, value), 1)
        return reducer(context, value) if reducer else NotImplemented

    def globals_for(self, subject: type | FunctionType) -> list[Global]:
        """What to write before an instance or a wrapper, for the code that runs as it loads."""
        context, key = self.context, ("globals", subject)
        if context.comparing:
            return []
        if key not in context.notes:
            context.notes[key] = globals_for(
                subject, context.namespace, lambda each: self.size_of(each) is not None
            )
        return context.notes[key]

    def size_of(self, value: Any) -> int | None:
        """The bytes that it would add, found by a trial. None if it cannot be pickled."""
        memory, counter = MemoryWriter(self.context.memory.known), _Counter()
        reports: dict[str, Any] = {"code": [], "names": [], "modules": set(), "warnings": []}
        context = replace(self.context, memory=memory, gradients=False, notes={}, **reports)
        try:
            _Trial(counter, context).dump(value)
        except Exception:
            return None
        memory.merge()
        return counter.size + sum(region.size for region in memory.regions)

    def reduce(self, value: Any) -> tuple | None:
        """The six parts that `value` would be pickled as, or None if it goes by name."""
        if type(self.reducer_for(type(value))) is functools.partial:
            self._wrappers[id(value)] = value  # as if its globals had been written
        reduced = self.reducer_override(value)
        if reduced is NotImplemented:
            if isinstance(value, type | FunctionType):
                return None
            reducer = self.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        return None if isinstance(reduced, str) else (*reduced, None, None, None, None)[:6]

    def is_plain(self, kind: type) -> bool:
        """Whether an instance is nothing but its class and its `__dict__`."""
        return (
            self._choose(kind) in (None, instances.reduce_instance)
            and kind not in self.dispatch_table
            and kind.__dictoffset__ != 0
            and instances.native_base(kind) is object
            and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
            and all(
                getattr(kind, method, None) is getattr(object, method, None)
                for method in ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
            )
        )

    def _choose(self, kind: type) -> Reducer | None:
        """The reducer for a class's instances. None leaves them to plain pickling."""
        if kind.__module__ in self.context.staying:
            return _refuse_staying
        if issubclass(kind, type):
            made = (each.reducer_for(kind) for each in libraries.behind(kind) if each.is_supported)
            return next(filter(None, made), classes.reduce_class)
        if issubclass(kind, enum.Enum):
            return classes.reduce_member
        if issubclass(kind, ModuleType):
            return _reduce_module
        if reducer := _BY_TYPE.get(kind):
            return reducer
        if "__gpulab_reduce__" in vars(kind):
            return lambda context, value: value.__gpulab_reduce__(context)
        for module in (open_files, locks, databases, loggers, stdlib):
            if reducer := module.reducer_for(kind):
                return reducer
        for library in libraries.behind(kind):
            if not library.is_supported:
                return functools.partial(_refuse_old, library)
            if reducer := library.reducer_for(kind):
                return reducer
        return _with_singletons(kind, saved.reducer_for(kind) or instances.reducer_for(kind))


class _Trial(Pickler):
    def globals_for(self, subject: type | FunctionType) -> list[Global]:
        return []  # finding them takes a trial


class _Counter:
    """A file that only counts."""

    size = 0

    def write(self, data: Any) -> None:
        self.size += len(pickle.PickleBuffer(data).raw())


def _with_singletons(kind: type, usual: Reducer | None) -> Reducer | None:
    """For a library's class of which its module keeps an instance, such as `os.environ`."""
    module = sys.modules.get(kind.__module__)
    if kind.__module__ in ("__main__", "builtins") or module is None or is_own(module):
        return usual
    singletons = stdlib.singletons_of(kind)

    def reduce(context: Context, value: Any) -> Reduced:
        if place := singletons.get(id(value)):
            return stdlib.module_attribute, place
        return usual(context, value) if usual else NotImplemented

    return reduce if singletons else usual


def _is_users_own(error: BaseException) -> bool:
    """Whether the user's own code raised it, as a `__getstate__` may. Its words are then kept."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    module = frame.f_globals.get("__name__")
    return module == "__main__" or is_own(sys.modules.get(module or ""))


def _is_unnamed(value: object) -> bool:
    """Such as a function made by exec, or the type of a bound method. cloudpickle knows these."""
    if isinstance(value, type) and classes.is_mutable(value):
        return False  # it is native, and pickle may import its module
    return isinstance(value, type | FunctionType) and not is_importable(value)


def _name_of(kind: type) -> str:
    """As Python's own messages give it: a class from C has its module, as `sqlite3.Connection`."""
    if classes.is_mutable(kind) or kind.__module__ == "builtins":
        return kind.__name__
    return f"{kind.__module__}.{kind.__name__}"


def _refuse_staying(context: Context, value: Any) -> Reduced:
    raise Unpicklable(type(value), type(value).__module__)


def _refuse_old(library: Library, context: Context, value: Any) -> Reduced:
    raise Unpicklable(
        type(value),
        f"{type(value).__name__} of {library.name} {library.version}, which is too old",
        remedy=f"upgrade to {library.name} {library.oldest} or later",
    )


def _reduce_module(context: Context, module: ModuleType) -> Reduced:
    name = module.__name__
    if sys.modules.get(name) is not module:
        return NotImplemented
    if name in context.staying:
        raise Unpicklable(type(module), name)
    context.modules.add(name)
    return importlib.import_module, (name,)


_BY_TYPE: dict[type, Reducer] = {
    FunctionType: functions.reduce_function,
    CodeType: functions.reduce_code,
    CellType: functions.reduce_cell,
    _CACHED_FUNCTION: functions.reduce_cached,
    functools.cached_property: functions.reduce_cached_property,
    NewType: classes.reduce_new_type,
}


def why_unpicklable(error: BaseException) -> str:
    """The class that could not be pickled, if that is known, or else the error itself."""
    if isinstance(error, Unpicklable):
        return str(error)
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        return "nested too deeply"
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"
