"""What can be said of a value without pickling it, or running any of the user's code."""

import math
from functools import cache
from typing import Any

from ...debug import suppress
from ...resources import format_size
from .. import libraries

TEXTS = (str, bytes, bytearray)
CONTAINERS = (list, tuple, dict, set, frozenset)
_ITEM_BYTES = 8  # where a table does not say


@cache
def is_array(kind: type) -> bool:
    """Such as an array, a tensor or a table. NumPy's scalars have a shape too, but no length."""
    return bool(libraries.behind(kind)) and hasattr(kind, "shape") and hasattr(kind, "__len__")


def estimate(value: Any) -> int:
    """The bytes of an array or a text. 0 if it does not say."""
    if type(value) in TEXTS:
        return len(value)
    with suppress(Exception):
        has_size = hasattr(type(value), "nbytes")
        return int(value.nbytes) if has_size else math.prod(value.shape) * _ITEM_BYTES
    return 0


def describe(value: Any) -> str:
    """Such as `ndarray (3, 4) float64, 96 B`."""
    kind: type = type(value)
    if kind in TEXTS:
        return f"{kind.__name__}, {format_size(len(value))}"
    if kind in CONTAINERS:
        return f"{kind.__name__} of length {len(value):,}"
    with suppress(Exception):
        if is_array(kind):
            dtype = f" {value.dtype}" if hasattr(kind, "dtype") else ""
            return f"{kind.__name__} {tuple(value.shape)}{dtype}, {format_size(estimate(value))}"
    return kind.__name__
