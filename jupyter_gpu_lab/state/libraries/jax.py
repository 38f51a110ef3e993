"""JAX: its 64-bit arrays, and the settings that change numbers."""

import re
from typing import Any

from ..context import Context, Reduced, Reducer
from .base import Library, Settings, Values, lazy

jax = lazy("jax")

_NUMERIC = re.compile(
    "jax_(enable_x64|default_(matmul|prng)|threefry_part|numpy_|debug_|disable_jit)"
)


def reducer_for(kind: type) -> Reducer | None:
    return _reduce if kind.__name__ == "ArrayImpl" and issubclass(kind, jax.Array) else None


def _reduce(context: Context, array: Any) -> Reduced:
    is_wide = array.dtype.name in ("float64", "int64", "uint64", "complex128")
    return (_wide, array.__reduce__()[:2]) if is_wide else NotImplemented


def _wide(maker: Any, arguments: tuple) -> Any:
    """Settings arrive after the values, and without this one JAX halves their precision."""
    before = jax.config.values["jax_enable_x64"]
    jax.config.update("jax_enable_x64", True)
    try:
        return maker(*arguments)
    finally:
        jax.config.update("jax_enable_x64", before)


def _read_settings(jax: Any) -> Values:
    """Those that change numbers. The others describe devices and caches."""
    return {name: value for name, value in jax.config.values.items() if _NUMERIC.match(name)}


def _write_settings(jax: Any, values: Values) -> None:
    for name in values.keys() & jax.config.values.keys():
        jax.config.update(name, values[name])


LIBRARY = Library(
    "jax",
    oldest="0.4",
    other_packages=("jaxlib",),
    reducer_for=reducer_for,
    former_modules={"jax_arrays": __name__},
    settings={"jax": Settings("jax", _read_settings, _write_settings)},
    probes=r"jax\.(default_backend|(local_)?devices)",
    finds_a_gpu=True,
)
