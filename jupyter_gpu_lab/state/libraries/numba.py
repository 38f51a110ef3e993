"""Numba: its classes and containers, its random streams, and the globals that it has frozen."""

import sys
from collections.abc import Iterator
from importlib import import_module
from types import FunctionType
from typing import Any

from ..context import Context, Reduced, Reducer, refuse
from ..reducers.functions import note_definition
from .base import Library, Registration, Settings, Values, lazy

numba = lazy("numba")

_CONSTANTS = (bool, int, float, complex, str, tuple)


def reducer_for(kind: type) -> Reducer | None:
    reducers: dict[tuple[str, str], Reducer] = {
        ("numba.typed.typedlist", "List"): _reduce_list,
        ("numba.typed.typeddict", "Dict"): _reduce_dict,
        ("numba.stencils.stencil", "StencilFunc"): _reduce_stencil,
        ("numba.experimental.jitclass.base", "JitClassType"): _reduce_class,
    }
    if kind.__module__ == "numba.experimental.jitclass.boxing":
        return _reduce_instance
    if hasattr(kind, "_reduce_states") and "__call__" in dir(kind):
        return _reduce_compiled
    return reducers.get((kind.__module__, kind.__name__))


def _reduce_list(context: Context, items: Any) -> Reduced:
    state = (items._dtype, list(items)) if items._typed else (None, [])
    return type(items), (), state, None, None, _set_list


def _set_list(items: Any, state: tuple) -> None:
    item_type, values = state
    if items._typed:
        items.clear()
    elif item_type is not None:
        vars(items).update(vars(type(items).empty_list(item_type)))
    for value in values:
        items.append(value)


def _reduce_dict(context: Context, table: Any) -> Reduced:
    types = tuple(table._dict_type.keyvalue_type) if table._typed else None
    return type(table), (), (types, list(table.items()) if types else []), None, None, _set_dict


def _set_dict(table: Any, state: tuple) -> None:
    types, pairs = state
    if table._typed:
        table.clear()
    elif types is not None:
        vars(table).update(vars(type(table).empty(*types)))
    for key, value in pairs:
        table[key] = value


def _reduce_class(context: Context, cls: Any) -> Reduced:
    """A jitclass derives from the class that was decorated."""
    return _jitclass, (cls.__bases__[0], list(cls.class_type.struct.items()))


def _jitclass(original: type, fields: list[tuple]) -> Any:
    return import_module("numba.experimental").jitclass(original, fields)


def _reduce_instance(context: Context, instance: Any) -> Reduced:
    """Its type does not lead to its jitclass, so that is looked for among the variables."""
    class_type = instance._numba_type_.class_type
    for cls in list(context.namespace.values()):
        if type(cls).__name__ == "JitClassType" and cls.class_type is class_type:
            note_definition(context, cls)  # so that the job finds it too
            fields = {name: getattr(instance, name) for name in class_type.struct}
            return _instance, (cls,), fields, None, None, _set_instance
    return refuse(context, instance)


def _instance(cls: Any) -> Any:
    """Only compiled code can make one, and that always calls `__init__`."""
    methods = cls.class_type.jit_methods
    start, methods["__init__"] = methods["__init__"], numba.njit(lambda self: None)
    try:
        return numba.njit(lambda: cls())()
    finally:
        methods["__init__"] = start


def _set_instance(instance: Any, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(instance, name, value)


def _reduce_stencil(context: Context, stencil: Any) -> Reduced:
    function = stencil.kernel_ir.func_id.func
    if not context.comparing:
        function = _with_globals(function, _globals_in(stencil.kernel_ir.blocks))
    return _stencil, (function, stencil.options)


def _stencil(function: Any, options: dict[str, Any]) -> Any:
    return numba.stencil(function, **options)


def _reduce_compiled(context: Context, compiled: Any) -> Reduced:
    """It is compiled again on the other side.

    Numba's own way pickles its Python function apart, with copies of the globals. Those would miss
    what the cell assigns, and the overloads of the functions among them.
    """
    states = compiled._reduce_states()
    function = states.get("py_func")
    if getattr(function, "__globals__", None) is context.namespace and not context.comparing:
        frozen: dict[str, Any] = {}
        for each in getattr(compiled, "overloads", {}).values():
            frozen |= _globals_in(getattr(getattr(each, "type_annotation", None), "blocks", {}))
        now = context.namespace
        if not all(_is_same(now.get(name, value), value) for name, value in frozen.items()):
            states["py_func"] = _with_globals(function, frozen)
    return _compiled, (compiled._reduce_class(), states)


def _compiled(kind: Any, states: dict[str, Any]) -> Any:
    return kind._rebuild(**states)


def _globals_in(blocks: dict[int, Any]) -> dict[str, Any]:
    """By name, the values that are written into a function's intermediate code."""
    steps = (step for block in blocks.values() for step in block.body)
    values = (step.value for step in steps if hasattr(step, "value"))
    return {each.name: each.value for each in values if type(each).__name__ == "Global"}


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) in _CONSTANTS and repr(one) == repr(other))


def _with_globals(function: Any, frozen: dict[str, Any]) -> Any:
    """A copy with globals of its own, which travel with it."""
    scope = function.__globals__ | frozen
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _templates() -> list[tuple[Any, Any]]:
    """Each function that has an `@overload` or is `@register_jitable`, with Numba's record."""
    registry = sys.modules["numba.core.typing.templates"].builtin_registry
    return [
        (function, template)
        for function, kind in registry.globals
        for template in getattr(kind, "templates", ())
        if hasattr(template, "_overload_func")
    ]


def _overloads() -> Iterator[Registration]:
    for function, template in _templates():
        chooser = template._overload_func
        subject = function if chooser.__module__ == "numba.core.extending" else chooser
        if type(subject) is FunctionType and not (subject.__module__ or "numba").startswith(
            "numba"
        ):
            options = {"jit_options": template._jit_options, "strict": template._strict}
            options |= {"inline": template._inline.value, **template.metadata}
            label = f"overload({subject.__name__})"
            yield Registration(label, subject, overload, (function, chooser, options))


def overload(function: Any, chooser: Any, options: dict[str, Any]) -> None:
    if not any(f is function and t._overload_func is chooser for f, t in _templates()):
        import_module("numba.extending").overload(function, **options)(chooser)


def _streams(helpers: Any) -> dict[str, int]:
    """The addresses of this thread's two, for `np.random` and `random` in compiled code."""
    return {"np": helpers.rnd_get_np_state_ptr(), "py": helpers.rnd_get_py_state_ptr()}


def _read_streams(helpers: Any) -> Values:
    return {name: helpers.rnd_get_state(at) for name, at in _streams(helpers).items()}


def _write_streams(helpers: Any, values: Values) -> None:
    for name, state in values.items():
        helpers.rnd_set_state(_streams(helpers)[name], state)


def _reseed(helpers: Any, seed: int) -> None:
    for offset, at in enumerate(_streams(helpers).values()):
        helpers.rnd_seed(at, (seed + offset) % 2**32)


LIBRARY = Library(
    "numba",
    reducer_for=reducer_for,
    left_alone=r"numba\.(experimental|core\.(extending|decorators)|np\.ufunc|stencils|typed)[.:]",
    registrations=_overloads,
    settings={"numba.random": Settings("numba._helperlib", _read_streams, _write_streams, _reseed)},
)
