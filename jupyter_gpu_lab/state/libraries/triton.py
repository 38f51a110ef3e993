"""Triton. A kernel travels without what it has compiled, which holds addresses on a GPU."""

import sys
from collections import defaultdict
from typing import Any

from ..context import Context, Reduced, Reducer, refuse
from .base import Library

# What a kernel works out when it is first run, and how each starts.
_WORKED_OUT = {"hash": None, "kernel": None, "binder": None}
_CACHES = ("device_caches", "cache", "used_global_vals")


def reducer_for(kind: type) -> Reducer | None:
    if kind.__name__ == "CompiledKernel":
        return refuse
    jit = getattr(sys.modules.get("triton.runtime.jit"), "JITFunction", None)
    return _reduce_kernel if jit and issubclass(kind, jit) else None


def _reduce_kernel(context: Context, kernel: Any) -> Reduced:
    scope = vars(kernel)
    attributes = {k: _WORKED_OUT.get(k, v) for k, v in scope.items() if k not in _CACHES}
    state = (attributes, [name for name in _CACHES if name in scope])
    return _blank, (type(kernel),), state, None, None, _set_kernel


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_kernel(kernel: Any, state: tuple) -> None:
    attributes, caches = state
    vars(kernel).update(attributes)
    for name in caches:
        if name == "used_global_vals":
            kernel.used_global_vals = {}
        else:  # `cache` is the name before 3.2
            vars(kernel)[name] = defaultdict(dict if name == "cache" else kernel.create_binder)


LIBRARY = Library("triton", reducer_for=reducer_for)
