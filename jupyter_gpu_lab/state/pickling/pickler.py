"""The pickler that both sides use, and the table of which reducer handles which type."""

import builtins
import copyreg
import enum
import functools
import importlib
import math
import pickle
import sys
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NewType

import cloudpickle

from ..analysis.user_modules import is_own
from ..context import LOADER, Context, Namespace, Reduced, Reducer
from ..reducers import classes, functions, instances, open_files, stdlib

PROTOCOL = 5
MPI = "mpi4py.MPI"
NUMPY_NAN = object()  # in its place among the fixtures, until numpy is loaded
_LIBRARIES = {"numpy": "numpy", "pandas": "pandas", "torch": "torch.tensors"}
_LIBRARIES |= {"accelerate": "accelerate", "jax": "jax"}
_CACHED_FUNCTION = type(functools.cache(len))


def library_support() -> list[Any]:
    """Our modules for the libraries that the user has loaded. We never load one first."""
    return [
        importlib.import_module(f"..libraries.{ours}", __package__)
        for theirs, ours in _LIBRARIES.items()
        if sys.modules.get(theirs) is not None
    ]


def fixtures(namespace: Namespace, loader: object = LOADER) -> list[Any]:
    """What each side has its own of. They go by negative numbers, so only append to this."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    streams = [sys.stdout, sys.stderr, sys.stdin, sys.__stdout__, sys.__stderr__]
    own = [loader, namespace, vars(builtins), sys.path, sys.modules, sys.argv, shell, *streams]
    # Pickle keeps no float's identity, which is all that `x is np.nan` and `nan in items` go by.
    return [*own, math.nan, getattr(sys.modules.get("numpy"), "nan", NUMPY_NAN)]


def fixture_numbers(namespace: Namespace) -> dict[int, int]:
    numbered = reversed(list(enumerate(fixtures(namespace))))
    return {id(value): -1 - number for number, value in numbered if value is not None}


class Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, context: Context) -> None:
        self.context = context
        self._known = context.known.get
        self._reducers: dict[type, Reducer | None] = {}
        super().__init__(file, PROTOCOL)

    def persistent_id(self, value: object) -> int | None:
        return self._known(id(value))

    def reducer_override(self, value: Any) -> Reduced:
        kind = type(value)
        try:
            reducer = self._reducers[kind]
        except KeyError:
            reducer = self._reducers[kind] = self._choose(kind)
        if reducer is None:
            return NotImplemented
        reduced = reducer(self.context, value)
        if reduced is NotImplemented and _is_unnamed(value):
            return super().reducer_override(value)
        return reduced

    def reduce(self, value: Any) -> tuple | None:
        """The six parts that `value` would be pickled as, or None if it goes by name."""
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
        if kind.__module__ == MPI and self.context.keeps_mpi:
            return _refuse_mpi
        if issubclass(kind, type):
            return classes.reduce_class
        if issubclass(kind, enum.Enum):
            return classes.reduce_member
        if issubclass(kind, ModuleType):
            return _reduce_module
        if reducer := _BY_TYPE.get(kind):
            return reducer
        if "__gpulab_reduce__" in vars(kind):
            return lambda context, value: value.__gpulab_reduce__(context)
        for support in (open_files, stdlib, *library_support(), instances):
            if reducer := support.reducer_for(kind):
                return reducer
        module = sys.modules.get(kind.__module__)
        if kind.__module__ in ("__main__", "builtins") or module is None or is_own(module):
            return None
        if singletons := stdlib.singletons_of(kind):
            return lambda context, value: (
                (stdlib.module_attribute, singletons[id(value)])
                if id(value) in singletons
                else NotImplemented
            )
        return None


def _is_unnamed(value: object) -> bool:
    """Such as a function made by exec, or the type of a bound method. cloudpickle knows these."""
    return isinstance(value, type | FunctionType) and not functions.is_importable(value)


def _refuse_mpi(context: Context, value: Any) -> Reduced:
    raise TypeError(f"cannot pickle '{MPI}' object")


def _reduce_module(context: Context, module: ModuleType) -> Reduced:
    name = module.__name__
    if sys.modules.get(name) is not module:
        return NotImplemented
    if name == MPI and context.keeps_mpi:
        _refuse_mpi(context, module)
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
    """The type that could not be pickled, if the error names it, or else the error itself."""
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        return "nested too deeply"
    text = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, TypeError | pickle.PicklingError) and text.startswith("cannot pickle '"):
        return text.split("'")[1]
    return f"{type(error).__name__}: {text}"
