"""JAX: its arrays and devices, the classes in its trees, and the settings that change numbers."""

import copyreg
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from ...debug import suppress
from ...patterns import lazy_pattern
from ..analysis.code import is_importable
from ..context import Context, Reduced, Reducer
from . import jax_ranks
from .base import Library, Registration, Settings, Values, lazy
from .ranks import STAND_INS, reduce_to_stand_in

jax = lazy("jax")
numpy = lazy("numpy")

_CARRIED = lazy_pattern(
    "jax_(enable_x64|default_(matmul|prng|dtype)|threefry_part|numpy_|debug_|disable_(jit|most)"
    "|check_tracer_leaks|random_seed_offset|legacy_prng|log_compiles|transfer_guard|num_cpu_dev"
    "|softmax_custom|high_dynamic|traceback_filtering|compilation_cache_dir)"
)
_CPUS = "jax_num_cpu_devices"


def reducer_for(kind: type) -> Reducer | None:
    if _is_array(kind):
        return _reduce
    if kind is jax.Device:
        return _reduce_device
    return _reduce_derivative if issubclass(kind, jax.custom_vjp) else None


def _is_array(kind: type) -> bool:
    return kind.__name__ == "ArrayImpl" and issubclass(kind, jax.Array)


def _as_scalar(value: Any) -> Any:
    is_readable = _is_array(type(value)) and not value.is_deleted() and value.is_fully_addressable
    return value.item() if is_readable and not value.ndim else value


def _reduce(context: Context, array: Any) -> Reduced:
    if id(array) in STAND_INS:
        return reduce_to_stand_in(context, array)
    is_wide = array.dtype.name in ("float64", "int64", "uint64", "complex128")
    if (cpus := _cpu_devices()) > 1 or len(array.sharding.device_set) > 1:
        return _spread, (array.__reduce__()[:2], is_wide, cpus, _layout_of(array.sharding))
    return (_wide, array.__reduce__()[:2]) if is_wide else NotImplemented


def _layout_of(sharding: Any) -> tuple | None:
    """Without its devices, which the other side may lack."""
    if not isinstance(sharding, jax.sharding.NamedSharding):
        return None
    mesh = sharding.mesh
    names = [(each.platform, each.id) for each in mesh.devices.flat]
    types = {"axis_types": mesh.axis_types} if hasattr(mesh, "axis_types") else {}
    return names, mesh.devices.shape, mesh.axis_names, types, sharding.spec


def _spread(reduced: tuple, is_wide: bool, cpus: int, layout: tuple | None) -> Any:
    """An array from a process with several devices. It is whole on one if this has not the same."""
    _ask_for_cpus(cpus)
    maker, arguments = reduced
    array = _wide(maker, arguments) if is_wide else maker(*arguments)
    if layout is None or not set(layout[0]) <= _devices().keys():
        return array
    names, shape, axes, types, spec = layout
    grid = numpy.array([_devices()[name] for name in names]).reshape(shape)
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(grid, axes, **types), spec)
    return _wide(jax.device_put, (array, sharding)) if is_wide else jax.device_put(array, sharding)


def _cpu_devices() -> int:
    return jax.config.values.get(_CPUS) or 1


def _ask_for_cpus(count: int) -> None:
    """Settings arrive after the values, and this one counts only before the first array."""
    if count > 1:
        with suppress(RuntimeError, AttributeError):
            jax.config.update(_CPUS, count)


def _devices() -> dict[tuple[str, int], Any]:
    return {(each.platform, each.id): each for each in jax.devices()}


def _reduce_device(context: Context, device: Any) -> Reduced:
    return _device, (device.platform, device.id, _cpu_devices())


def _device(platform: str, number: int, cpus: int) -> Any:
    """The notebook's CPU must not stand in for the job's GPU, so only the default kind will do."""
    _ask_for_cpus(cpus)
    if (platform, number) not in _devices():
        raise ValueError(f"JAX does not compute on {platform}:{number} here")
    return _devices()[platform, number]


def _reduce_derivative(context: Context, function: Any) -> Reduced:
    """Its `__new__` wants the function, which pickle does not give it."""
    if is_importable(function):
        return function.__qualname__
    return copyreg._reconstructor, (type(function), object, None), vars(function)  # type: ignore[attr-defined]


def _wide(maker: Any, arguments: tuple) -> Any:
    """Settings arrive after the values, and without this one JAX halves their precision."""
    before = jax.config.values["jax_enable_x64"]
    jax.config.update("jax_enable_x64", True)
    try:
        return maker(*arguments)
    finally:
        jax.config.update("jax_enable_x64", before)


def _read_settings(jax: Any) -> Values:
    """Those that change numbers or errors. The others describe devices, or JAX's own workings."""
    return {name: value for name, value in jax.config.values.items() if _CARRIED.match(name)}


def _write_settings(jax: Any, values: Values) -> None:
    for name in values.keys() & jax.config.values.keys():
        with suppress(RuntimeError):  # it is too late for a count of devices
            jax.config.update(name, values[name])


def _tree_nodes() -> Iterator[Registration]:
    """The classes that are registered as nodes of trees."""
    trees = sys.modules["jax._src.tree_util"]
    for kind, (flatten, unflatten) in list(trees._registry.items()):
        if not kind.__module__.startswith(("jax", "builtins")):
            label = f"the registration of {kind.__name__} with JAX"
            yield Registration(
                label, kind, _register_node, (kind, flatten, unflatten, _keys_of(kind, flatten))
            )


def _keys_of(kind: type, flatten: Any) -> Any:
    """What names a node's children: a dataclass's fields, or a function, if it has either."""
    if getattr(flatten, "__qualname__", "").startswith("register_dataclass."):
        fields = inspect.getclosurevars(flatten).nonlocals
        return fields["data_fields"], fields["meta_fields"]
    return getattr(kind, "tree_flatten_with_keys", None)


def _register_node(kind: type, flatten: Any, unflatten: Any, keyed: Any) -> None:
    if kind in sys.modules["jax._src.tree_util"]._registry:
        return
    if isinstance(keyed, tuple):
        data, meta = keyed
        others = set(getattr(kind, "__dataclass_fields__", ())) - {*data, *meta}
        jax.tree_util.register_dataclass(kind, data, meta, sorted(others))
    elif keyed:
        jax.tree_util.register_pytree_with_keys(kind, keyed, unflatten, flatten)
    else:
        jax.tree_util.register_pytree_node(kind, flatten, unflatten)


LIBRARY = Library(
    "jax",
    oldest="0.4",
    other_packages=("jaxlib",),
    reducer_for=reducer_for,
    is_immutable=_is_array,  # also once donated, which only the job's copy was
    as_scalar=_as_scalar,
    former_modules={"jax_arrays": __name__},
    settings={"jax": Settings("jax", _read_settings, _write_settings)},
    # With keys, the function for them cannot be read back, so the call itself is repeated.
    left_alone=r"jax\._src\.((distributed|config):|tree_util:(?!register_pytree_with_keys$))",
    registrations=_tree_nodes,
    ranks=jax_ranks.RANKS,
    probes=r"jax\.(default_backend|(local_)?devices)",
    finds_a_gpu=True,
)
