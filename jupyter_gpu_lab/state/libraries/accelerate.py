"""Accelerate, which is under Hugging Face's Trainer.

All instances of its state classes share one dict, and it looks there through new instances.
"""

import copyreg
import os
from typing import Any

from ...resources import Resources
from ..context import Context, Reduced, Reducer
from .base import Library

_DEVICE = "accelerate's device"  # in a context's notes


def reducer_for(kind: type) -> Reducer | None:
    is_state = kind.__module__ == "accelerate.state" and hasattr(kind, "_shared_state")
    return _reduce_state if is_state else None


def _reduce_state(context: Context, state: Any) -> Reduced:
    if device := vars(state).get("device"):
        context.notes[_DEVICE] = device.type
    return copyreg.__newobj__, (type(state),), dict(vars(state)), None, None, _set_state  # type: ignore[attr-defined]


def _set_state(state: Any, values: dict[str, Any]) -> None:
    if "GPULAB_JOB" in os.environ:  # a job's devices and ranks must not become the kernel's
        state.__dict__ = type(state)._shared_state
    vars(state).update(values)


def _warnings(context: Context, resources: Resources) -> list[str]:
    device = context.notes.get(_DEVICE)
    if device and (resources.ranks > 1 or (resources.gpus and device == "cpu")):
        return [
            f"A Trainer, TrainingArguments or Accelerator was set up here, for one process on "
            f"{device}. To use the job's GPUs and ranks, create those inside the cell."
        ]
    return []


LIBRARY = Library(
    "accelerate",
    reducer_for=reducer_for,
    former_modules={"accelerators": __name__},
    warnings=_warnings,
)
