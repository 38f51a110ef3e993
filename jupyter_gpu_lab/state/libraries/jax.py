"""JAX arrays. Imported only once the user has loaded jax."""

from typing import Any

import jax

from ..context import Context, Reduced, Reducer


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
