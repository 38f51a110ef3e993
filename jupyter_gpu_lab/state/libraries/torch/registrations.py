"""What is registered with PyTorch and cannot be copied: operators, and handles of global hooks."""

import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ...analysis.code import fingerprint, is_importable
from ...context import Context, Reduced, Reducer, same
from ..base import Registration, lazy

torch = lazy("torch")

_OPERATORS = "torch._library.custom_ops"
_WITH_GLOBAL_HOOKS = ("torch.nn.modules.module", "torch.optim.optimizer")


def operators() -> Iterator[Registration]:
    """`torch.ops.space.name` reaches one with no variable, so each travels."""
    for name, operator in list(getattr(sys.modules.get(_OPERATORS), "OPDEFS", {}).items()):
        yield Registration(f"custom_op({name!r})", operator._init_fn, same, (operator,))
    library = torch.library.Library
    for name, value in list(vars(sys.modules["__main__"]).items()):
        if type(value) is library:  # it keeps no kernel to read, so this is a warning
            yield Registration(f"{name}.define()", value, same, (value,))


def reducer_for(kind: type) -> Reducer | None:
    if kind is getattr(sys.modules.get(_OPERATORS), "CustomOpDef", None):
        return _reduce_operator
    if kind is torch.utils.hooks.RemovableHandle:
        return _reduce_handle
    return _reduce_overload if kind.__module__ == "torch._ops" else None


def _reduce_operator(context: Context, operator: Any) -> Reduced:
    function = operator._init_fn
    module = sys.modules.get(function.__module__)
    if function.__module__ != "__main__" and getattr(module, function.__name__, None) is operator:
        return getattr, (module, function.__name__)
    name = operator._namespace, operator._name
    arguments = (*name, operator._schema, function, getattr(operator, "_tags", None))
    state = {
        "kernels": dict(operator._backend_fns),
        "fake": operator._abstract_fn,
        "autograd": (operator._backward_fn, operator._setup_context_fn),
        "vmap": getattr(operator, "_vmap_fn", None),
        "dispatch": dict(getattr(operator, "_torch_dispatch_fns", {})),
        "autocast": dict(getattr(operator, "_autocast_dtype", {})),
    }
    return _operator, arguments, state, None, None, _set_operator


def _operator(space: str, name: str, schema: str, function: Any, tags: Any) -> Any:
    """A copy that `result()` loads must not replace the kernel's own."""
    module = import_module(_OPERATORS)
    live = module.OPDEFS.get(f"{space}::{name}")
    if live and live._schema == schema and _code_of(live._init_fn) == _code_of(function):
        return live
    return module.CustomOpDef(space, name, schema, function, *([tags] if tags else []))


def _code_of(function: Any) -> object:
    return function if is_importable(function) else fingerprint(function.__code__)


def _set_operator(operator: Any, state: dict[str, Any]) -> None:
    scopes = [getattr(each, "__globals__", {}) for each in state["kernels"].values()]
    notebook = vars(sys.modules["__main__"])
    is_copy = any(each.get("__name__") == "__main__" and each is not notebook for each in scopes)
    if is_copy and operator._backend_fns:
        return
    for device, kernel in state["kernels"].items():
        operator.register_kernel(device, kernel)
    if state["fake"]:
        operator.register_fake(state["fake"])
    backward, setup_context = state["autograd"]
    if backward:
        operator.register_autograd(backward, setup_context=setup_context)
    if state["vmap"]:
        operator.register_vmap(state["vmap"])
    for kind, function in state["dispatch"].items():
        operator.register_torch_dispatch(kind, function)
    for device, dtype in state["autocast"].items():
        operator.register_autocast(device, dtype)


def _reduce_overload(context: Context, value: Any) -> Reduced:
    """As `torch.ops.space.name`, which refuses to be pickled."""
    if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return _overload, (str(value),)
    return NotImplemented


def _overload(path: str) -> Any:
    found = torch.ops
    for name in path.split("."):
        found = getattr(found, name)
    return found


def _reduce_handle(context: Context, handle: Any) -> Reduced:
    """That of a global hook must remove it from the module's own table, and not from a copy."""
    places = {
        id(table): (module, name)
        for module in _WITH_GLOBAL_HOOKS
        for name, table in vars(import_module(module)).items()
        if name.startswith("_global_")
    }
    tables = [handle.hooks_dict_ref(), *(each() for each in handle.extra_dict_ref or ())]
    if tables[0] is None or not all(id(each) in places for each in tables):
        return NotImplemented
    return _global_handle, (handle.id, [places[id(each)] for each in tables])


def _global_handle(number: int, places: list[tuple[str, str]]) -> Any:
    first, *others = (getattr(import_module(module), name) for module, name in places)
    handle = object.__new__(torch.utils.hooks.RemovableHandle)
    handle.__setstate__((first, number, tuple(others)))
    return handle
