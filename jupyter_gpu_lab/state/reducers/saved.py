"""Objects that pickle refuses for their native part, and that their library can save and load.

No library is named here: the methods are found by their usual names. Such an object is saved to
a temporary folder, whose files go in the pickle. Before that it is loaded and saved again, and is
refused unless that gives the same bytes, since the names alone promise nothing.
"""

import copyreg
import inspect
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...debug import suppress
from ..analysis.user_modules import is_own
from ..context import Context, Reduced, Reducer, Unpicklable
from .classes import travels_by_value
from .instances import attributes_of, native_base


class Format(NamedTuple):
    """The names of a method that saves and of one that loads. Stored jobs hold these as tuples."""

    save: str
    load: str  # a class's method, an empty instance's, or "" for the constructor
    takes_path: bool = True  # or else the first returns what the second takes


_FORMATS = (
    *(Format("serialize", "deserialize", False), Format("to_bytes", "from_bytes", False)),
    *(Format("to_str", "from_str", False), Format("to_json", "from_json", False)),
    *(Format("dumps", "loads", False), Format("SerializeToString", "FromString", False)),
    *(Format("save", "load"), Format("save", "from_file"), Format("Save", "Load")),
    *(Format("save_model", "load_model"), Format("save_pretrained", "from_pretrained")),
    *(Format("to_file", "from_file"), Format("write", "read"), Format("save_binary", "")),
)
_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
_POINTER_MODULES = ("ctypes", "_ctypes", "_cffi_backend")
_POINTER_NAMES = ("PyCapsule", "SwigPyObject")
_FILE = "saved"

Loading = Callable[[type, str, dict[str, Any]], Any]  # given the class, a path and the attributes


def reducer_for(kind: type) -> Reducer | None:
    """For a library's class that has such methods, and says nothing of pickling."""
    formats = [each for each in _FORMATS if _offers(kind, each)]
    if not formats or kind in copyreg.dispatch_table or _has_hooks(kind):
        return None
    return partial(_reduce, formats)


def _offers(kind: type, form: Format) -> bool:
    """Only a library's methods count. A user's `save` may do anything."""
    if not callable(getattr(kind, form.save, None)):
        return False
    if form.save == "write" and not _is_static(kind, form.load):  # a stream's are not these
        return False
    owners = [
        next((base for base in kind.__mro__ if name in vars(base)), None)
        for name in (form.save, form.load or form.save)
    ]
    return all(owner is not None and _is_a_librarys(owner) for owner in owners)


def _is_a_librarys(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    is_users = travels_by_value(kind) or is_own(sys.modules.get(kind.__module__))
    return not is_users and package not in sys.stdlib_module_names


def _is_static(kind: type, name: str) -> bool:
    method = inspect.getattr_static(kind, name, None)
    return isinstance(method, classmethod | staticmethod | type(vars(dict)["fromkeys"]))


def _has_hooks(kind: type) -> bool:
    return any(getattr(kind, name, None) is not getattr(object, name) for name in _HOOKS)


def _is_handle(value: Any) -> bool:
    """Whether it is a pointer, or a library's native object that pickle refuses."""
    kind = type(value)
    if kind.__name__ in _POINTER_NAMES:
        return True
    if native_base(kind).__module__ in _POINTER_MODULES:
        return True
    if native_base(kind) is object or _has_hooks(kind) or not _is_a_librarys(native_base(kind)):
        return False
    with suppress(TypeError):
        return kind not in copyreg.dispatch_table and not value.__reduce_ex__(5)
    return True


def _reduce(formats: list[Format], context: Context, value: Any) -> Reduced:
    if not (_is_handle(value) or any(map(_is_handle, attributes_of(value).values()))):
        return NotImplemented
    for form in formats:
        with suppress(Exception):  # it may be a method of that name and another purpose
            return reduce_by(context, value, form)
    raise Unpicklable(type(value))


def reduce_by(context: Context, value: Any, form: Format, load: Loading | None = None) -> Reduced:
    """A library's file may name the format, and a function of its own that loads it."""
    kind, saved = type(value), _save(value, form)
    attributes = {k: v for k, v in attributes_of(value).items() if not _is_handle(v)}
    recipe = (tuple(form), load, saved, attributes)
    if not context.comparing and _save(_load(kind, recipe), form) != saved:
        raise Unpicklable(kind)
    if native_base(kind) is not object:  # it cannot be changed in place
        return _load, (kind, recipe)
    return copyreg.__newobj__, (kind,), recipe, None, None, _set_saved  # type: ignore[attr-defined]


def _save(value: Any, form: Format) -> Any:
    if not form.takes_path:
        if isinstance(saved := getattr(value, form.save)(), str | bytes):
            return saved
        return bytes(memoryview(saved))
    with tempfile.TemporaryDirectory(prefix="gpulab-") as folder:
        getattr(value, form.save)(f"{folder}/{_FILE}")
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        if not paths:
            raise FileNotFoundError(_FILE)
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def _load(kind: Any, recipe: tuple) -> Any:
    names, load, saved, attributes = recipe
    form = Format(*names)
    if not form.takes_path:
        value = _call_loader(kind, form, saved)
    else:
        with tempfile.TemporaryDirectory(prefix="gpulab-") as folder:
            for name, data in saved.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            path = f"{folder}/{_FILE}"
            value = load(kind, path, attributes) if load else _call_loader(kind, form, path)
    if not (isinstance(value, kind) or issubclass(kind, type(value))):
        raise TypeError(f"{kind.__name__}.{form.load} gave a {type(value).__name__}")
    attributes_of(value).update(attributes)
    return value


def _call_loader(kind: Any, form: Format, source: Any) -> Any:
    if _is_static(kind, form.load):
        return getattr(kind, form.load)(source)
    maker: Any = next(filter(_is_a_librarys, kind.__mro__))  # a subclass takes other arguments
    if not form.load:
        return maker(source)
    getattr(value := maker(), form.load)(source)
    return value


def _set_saved(target: Any, recipe: tuple) -> None:
    """The two trade attributes, so that the loaded one frees the old handle as it goes."""
    ours, theirs = attributes_of(target), attributes_of(fresh := _load(type(target), recipe))
    old = dict(ours)
    ours.clear()
    ours.update(theirs)
    theirs.clear()
    theirs.update(old)
    if not old:  # there is nothing to free, which its `__del__` may not expect
        object.__setattr__(fresh, "__class__", _Spent)


class _Spent:
    """What is left of a loaded object once another has its handle."""
