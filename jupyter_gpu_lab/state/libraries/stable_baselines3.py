"""Stable-Baselines3's wrappers of environments.

`VecNormalize` pickles without the environment that it wraps, and the others do not pickle at all,
since each keeps a table of its class's members.
"""

import inspect
from typing import Any

from ..context import Context, Reduced, Reducer
from .base import Library, lazy

vec_env = lazy("stable_baselines3.common.vec_env")

_MEMBERS = "class_attributes"


def reducer_for(kind: type) -> Reducer | None:
    return _reduce if issubclass(kind, vec_env.VecEnvWrapper) else None


def _reduce(context: Context, wrapper: Any) -> Reduced:
    attributes = {name: value for name, value in vars(wrapper).items() if name != _MEMBERS}
    return _blank, (type(wrapper),), attributes, None, None, _set_wrapper


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_wrapper(wrapper: Any, attributes: dict[str, Any]) -> None:
    vars(wrapper).update(attributes)
    vars(wrapper)[_MEMBERS] = dict(inspect.getmembers(type(wrapper)))


LIBRARY = Library("stable_baselines3", reducer_for=reducer_for)
