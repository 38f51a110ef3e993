"""NumPy: arrays and their views, print options, and the global random generator.

Plain pickling copies each array apart, so a view loses its base. Here an array is a layout over a
run of memory (see `memory`), and arrays that share memory on one side do so on the other.
"""

import gc
import math
import mmap
import operator
import os
import sys
from typing import Any

from ...errors import TransferError
from ...store.files import path_of
from ..context import LOADER, Context, Reduced, Reducer, refuse
from ..memory import LARGE, Claim, Extent, Region
from . import numpy_random
from .base import Constant, Library, Reshaping, Settings, Values, lazy

np = lazy("numpy")


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, np.ndarray):
        return _reduce
    if kind is np.lib.npyio.NpzFile:
        return _reduce_archive
    if issubclass(kind, np.dtype) and getattr(kind, "type", None) in (
        np.longdouble,
        np.clongdouble,
    ):
        return _reduce_long_double
    if issubclass(kind, np.void):
        return _reduce_record
    if issubclass(kind, np.random.Generator | np.random.RandomState):
        return _reduce_generator
    return _reduce_ufunc if kind is np.ufunc else None


def _reduce_archive(context: Context, archive: Any) -> Reduced:
    """An open `.npz` file is opened again."""
    if archive.fid is None:
        return refuse(context, archive)
    path = path_of(archive.fid.fileno())
    return np.load, (path, None, archive.allow_pickle)


def _reduce_long_double(context: Context, dtype: Any) -> Reduced:
    """x86 and Arm give its 16 bytes different meanings, under one name. Apple's is a float64."""
    bits = np.finfo(np.longdouble).nmant
    if dtype.metadata or bits == np.finfo(np.float64).nmant:
        return NotImplemented
    return _long_double, (dtype.str, bits)


def _long_double(name: str, bits: int) -> Any:
    if bits != np.finfo(np.longdouble).nmant:
        raise TransferError(
            "A np.longdouble from another kind of processor would have another value here. "
            "Convert it with .astype(float) before it travels."
        )
    return np.dtype(name)


def _reduce_record(context: Context, record: Any) -> Reduced:
    """An element of a structured array is a view of it."""
    if record.base is None or record.dtype.hasobject or not record.dtype.names:
        return NotImplemented
    return operator.getitem, (np.asarray(record), ())


def _reduce_ufunc(context: Context, ufunc: Any) -> Reduced:
    """One from `frompyfunc` has no attribute for its function, but the collector can see it."""
    if not ufunc.__name__.endswith(" (vectorized)"):
        return NotImplemented
    function = next(filter(callable, gc.get_referents(ufunc)))
    return _python_ufunc, (function, ufunc.nin, ufunc.nout, ufunc.identity)


def _python_ufunc(function: Any, inputs: int, outputs: int, identity: Any) -> Any:
    options = {} if identity is None else {"identity": identity}
    return np.frompyfunc(function, inputs, outputs, **options)


def _address(array: Any) -> int:
    """Of its first element, whatever a subclass overrides."""
    return np.ndarray.__array_interface__.__get__(array)["data"][0]


def _extent(array: Any) -> Extent:
    """The memory that it spans. With a negative stride, that starts before its first element."""
    low = high = _address(array)
    if array.flags.forc or not array.size:
        return low, array.nbytes
    for length, stride in zip(array.shape, array.strides, strict=True):
        low += min(0, (length - 1) * stride)
        high += max(0, (length - 1) * stride)
    return low, high - low + array.itemsize


def _reduce(context: Context, array: Any) -> Reduced:
    """As a view of its base, as a list of objects, as its file, or as a run of memory."""
    if array is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return NotImplemented
    kind, dtype, shape = type(array), array.dtype, array.shape
    start, size = _extent(array)
    first = _address(array)
    layout = (kind, dtype, shape, array.strides)
    attributes = {k: v for k, v in getattr(array, "__dict__", {}).items() if k != "_mmap"}
    items, base = None, array.base
    maker: tuple
    if isinstance(base, np.ndarray) and size and _keeps_base(context, base, size, dtype):
        maker = (_view, (base, first - _extent(base)[0], layout))
    elif dtype.hasobject or not size:
        plain = np.asarray(array)
        order = "F" if plain.flags.fnc else "C"
        maker = (_blank, (kind, dtype, shape, order))
        items = (order, plain.ravel(order).tolist()) if size else None
    elif _is_shared_file(array):
        if array.mode != "r":
            array.flush()
        mode = "r" if array.mode == "r" else "r+"
        order = "F" if array.flags.fnc else "C"
        maker = (np.memmap, (str(array.filename), dtype, mode, array.offset, shape, order))
        attributes = {}
    else:
        token = context.memory.place(Region(start, size, [Claim(start, size, array, _extent)]))
        maker = (_load, (LOADER, token, size, first - start, layout))
    state = (attributes, items, array.flags.writeable)
    return maker if state == ({}, None, True) else (*maker, state, None, None, _set_state)


def _keeps_base(context: Context, base: Any, size: int, dtype: Any) -> bool:
    """A small view of a large array travels without it, unless that could be noticed."""
    if not base.flags.forc or (base.dtype.hasobject and base.dtype.kind != "O"):
        return False
    return (
        base.nbytes <= max(LARGE, 2 * size)
        or id(base) in context.known
        or dtype.hasobject
        or _is_shared_file(base)
        or context.exact
    )


def _is_shared_file(array: Any) -> bool:
    return (
        type(array) is np.memmap
        and isinstance(array.base, mmap.mmap)
        and array.mode != "c"
        and os.path.isfile(array.filename or "")
    )


def _view(base: Any, offset: int, layout: tuple) -> Any:
    kind, dtype, shape, strides = layout
    locked = not base.flags.writeable and base.flags.owndata
    if locked:  # the view may be older than the lock, and has its own flag
        base.flags.writeable = True
    view = np.ndarray.__new__(kind, shape, dtype, base, offset, strides)
    if locked:
        base.flags.writeable = False
    if kind is np.memmap:
        view._mmap = getattr(base, "_mmap", None)
    return view


def _blank(kind: type, dtype: Any, shape: tuple, order: str) -> Any:
    return np.ndarray.__new__(kind, shape, dtype, order=order)


def _load(loader: Any, token: Any, size: int, lead: int, layout: tuple) -> Any:
    kind, dtype, shape, strides = layout
    if not lead and _is_dense(dtype, shape, strides) and loader.memory.may_own(token, size):
        array = np.ndarray.__new__(kind, shape, dtype, strides=strides)
        start, _ = _extent(array)
        loader.memory.adopt(token, Region(start, size, [Claim(start, size, array, _extent)]))
        return array
    region, offset = loader.memory.find(token)
    return np.ndarray.__new__(kind, shape, dtype, region.window(offset, size), lead, strides)


def _is_dense(dtype: Any, shape: tuple, strides: tuple) -> bool:
    expected = dtype.itemsize
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length > 1 and stride != expected:
            return False
        expected *= length
    return True


def _set_state(array: Any, state: tuple) -> None:
    attributes, items, writeable = state
    if attributes:
        array.__dict__.update(attributes)
    if items:
        order, values = items
        if not array.flags.writeable:
            array.flags.writeable = True
        plain = np.asarray(array)
        flat = np.fromiter(values, object, len(values)) if plain.dtype.kind == "O" else values
        plain[...] = np.asarray(flat, plain.dtype).reshape(plain.shape, order=order)
    if array.flags.writeable != writeable:
        array.flags.writeable = writeable


def reshape_in_place(array: Any, fresh: Any) -> None:
    """Follow `array.shape = ...` and its kin, which change the layout but not the memory."""
    if array.dtype != fresh.dtype:
        array.dtype = fresh.dtype
    array.shape = fresh.shape


def _outline(array: Any) -> Extent | None:
    can_reshape = array.flags.c_contiguous and not array.dtype.hasobject
    return _extent(array) if can_reshape else None


def _is_immutable(kind: type) -> bool:
    return issubclass(kind, (np.dtype, np.number, np.bool_, np.character, np.datetime64, np.ufunc))


def _as_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value


def _reduce_generator(context: Context, generator: Any) -> Reduced:
    if generator is np.random.mtrand._rand:  # as in `from numpy.random import rand`
        return _global_generator, ()
    return numpy_random.reduce_generator(context, generator)


def _global_generator() -> Any:
    return np.random.mtrand._rand


def _read_settings(numpy: Any) -> Values:
    return numpy.get_printoptions() | {"errors": numpy.geterr()}


def _write_settings(numpy: Any, values: Values) -> None:
    values = _read_settings(numpy) | values  # set_printoptions forgets a formatter it is not given
    numpy.seterr(**values.pop("errors"))
    numpy.set_printoptions(**values)


def _read_generator(random: Any) -> Values:
    state = random.get_state(legacy=False)
    if "key" in state["state"]:
        state["state"]["key"] = state["state"]["key"].tolist()
    return {"state": state}


LIBRARY = Library(
    "numpy",
    oldest="1.23",
    reducer_for=reducer_for,
    constants=(Constant("numpy", "nan", math.nan),),
    former_modules={"arrays": __name__},
    is_immutable=_is_immutable,
    reshaping=Reshaping(
        applies_to=lambda kind: issubclass(kind, np.ndarray),
        outline=_outline,
        view=lambda array: array.view(),
        follow=reshape_in_place,
    ),
    as_scalar=_as_scalar,
    left_alone=r"numpy\.random[.:]|numpy[\w.]*:(set_printoptions|seterr$|save)",
    settings={
        "numpy": Settings("numpy", _read_settings, _write_settings),
        "numpy.random": Settings(
            "numpy.random",
            _read_generator,
            lambda random, values: random.set_state(values["state"]),
            lambda random, seed: random.seed(seed % 2**32),
        ),
        "numpy.random.origin": numpy_random.ORIGIN,
    },
    generators=numpy_random.GENERATORS,
)
