"""TorchScript: scripted and traced modules and functions, which refuse to be pickled.

A module's code travels as `torch.jit.save` writes it, without its tensors. Those travel like any
others and are then put back in, so it goes on sharing them with its source and its optimizer.
"""

import copy
import io
import re
import warnings
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from ....debug import suppress
from ...context import Context, Reduced, Reducer
from ..base import lazy

torch = lazy("torch")

_OVER_THE_CODE = ("_c", "_concrete_type", "_modules", "_parameters", "_buffers", "_initializing")


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, torch.jit.RecursiveScriptModule):
        return _reduce_module
    if issubclass(kind, torch.jit.ScriptModule):
        return _reduce_wrapper
    return _reduce_function if kind is torch.jit.ScriptFunction else None


def _reduce_module(context: Context, module: Any) -> Reduced:
    children = dict(module._modules.items())
    state = (_values_of(module._c), children, _added_to(module))
    if context.comparing:
        return _module, (), state, None, None, _set_module
    places = context.notes.setdefault("scripted submodules", {})  # their code is their parent's
    for name, child in children.items():
        places.setdefault(id(_unwrapped(child)), (module, name))
    if id(module) in places:
        return _submodule, places[id(module)], state, None, None, _set_module
    return _module, (_without_tensors(module._c).save_to_buffer(),), state, None, None, _set_module


def _values_of(native: Any) -> dict[str, Any]:
    """The attributes that Python can set. The others are saved with the code."""
    names = torch._C.ConcreteModuleType.from_jit_type(native._type()).get_attributes()
    values = {}
    for name in sorted(names):
        with suppress(RuntimeError):  # an object of a class that only TorchScript has
            if _is_data(value := native.getattr(name)):
                values[name] = value
    return values


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if type(value) is dict else value))
    return value is None or isinstance(value, torch.Tensor | int | float | str)


def _added_to(module: Any) -> dict[str, Any]:
    """Its attributes in Python, without those that loading its code makes."""

    def is_compiled(value: Any) -> bool:
        members = value.values() if isinstance(value, dict) else [value]
        return any(isinstance(x, torch._C.ScriptMethod | torch.jit.ScriptFunction) for x in members)

    scope = vars(module)
    return {k: v for k, v in scope.items() if k not in _OVER_THE_CODE and not is_compiled(v)}


def _unwrapped(module: Any) -> Any:
    return vars(module).get("_actual_script_module", module)


def _without_tensors(native: Any) -> Any:
    skeleton = copy.copy(native)
    for name, value in _values_of(native).items():
        if isinstance(value, torch.Tensor):
            skeleton.setattr(name, torch.empty(0, device="cpu"))
    for name, child in torch._C.ModuleDict(native).items():
        skeleton.setattr(name, _without_tensors(child))
    return skeleton


def _module(code: bytes) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that TorchScript is deprecated, which the user was told
        return torch.jit.load(io.BytesIO(code), None if torch.cuda.is_available() else "cpu")


def _submodule(parent: Any, name: str) -> Any:
    return _unwrapped(parent._modules[name])


def _set_module(module: Any, state: tuple) -> None:
    values, children, added = state
    for name, value in values.items():
        module._c.setattr(name, value)
    for name, child in children.items():
        try:
            module._c.setattr(name, _unwrapped(child)._c)
        except RuntimeError:  # it was loaded before its parent, so its type is another load's
            _move_into(_unwrapped(child), module._c.getattr(name))
        module._modules._python_modules[name] = child
    vars(module).update(added)


def _move_into(module: Any, native: Any) -> None:
    """Make it stand for another native module with the same code, and keep its state."""
    state = _values_of(module._c), dict(module._modules.items()), _added_to(module)
    module._reconstruct(native)
    _set_module(module, state)


def _reduce_wrapper(context: Context, wrapper: Any) -> Reduced:
    """A traced module, or an instance of the user's subclass of ScriptModule."""
    return _blank, (type(wrapper),), _added_to(wrapper), None, None, _set_wrapper


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_wrapper(wrapper: Any, attributes: dict[str, Any]) -> None:
    vars(wrapper).update(attributes)


def _reduce_function(context: Context, function: Any) -> Reduced:
    if context.comparing:
        return str, (function.qualified_name,)
    return _function, (function.name, function.code, function.save_to_buffer())


def _function(name: str, source: str, code: bytes) -> Any:
    """A saved function loads as a module. So its text is tried first, which gives a function."""
    import zipfile

    archive, unit = zipfile.ZipFile(io.BytesIO(code)), torch._C.CompilationUnit()
    texts = [archive.read(path).decode() for path in archive.namelist() if path.endswith(".py")]
    called = [each for text in texts for each in re.findall(r"(?m)^def .*\n(?: .*\n)+", text)]
    names = SimpleNamespace(torch=import_module("torch"), ops=torch.ops, Tensor=torch.Tensor)
    with suppress(RuntimeError):  # it holds tensors, or uses a class
        text = re.sub(r"\b__torch__(\.\w+)*\.(?=\w+\()", "", "".join([*called, source]))
        unit.define(text, lambda each: getattr(names, each, None))
        return unit.find_function(name)
    return _module(code).forward
