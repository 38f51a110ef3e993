"""`report()`, and the log that it shares with TensorBoard's writers.

It finds the job by the environment, so it also works in a program that the job starts.
"""

import atexit
import math
import os
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..debug import suppress
from ..errors import GpulabError
from ..store.curves.curve import MAX_CURVES
from ..store.curves.log import LogWriter

MAX_NAME = 200

# Each is called with a point's step, or None, and its values, once that is in the log. It runs in
# the thread that reports, and what it raises leaves `report()` or the writer's `add_scalar()`.
listeners: list[Callable[[float | None, dict[str, float]], None]] = []

_lock = threading.RLock()
_writers: dict[tuple[str, str, str], LogWriter] = {}  # by the variables that place a log
_said: set[str] = set()


def report(step: Any = None, **values: Any) -> None:
    """Add a point to each named curve of the job. Outside a job nothing is kept.

    A value is a number, or a tensor or array that holds one. With no `step`, a curve counts its
    points. What is not a number is left out with a warning, which never costs the job.
    """
    if step is not None:
        given, step = step, as_number(step)
        if step is None or not math.isfinite(step):
            _say_once(
                f"report() left out a point, as its step is {_described(given)}. "
                "Call it as report(step=3, loss=0.5), or with a dict as report(step=3, **values)."
            )
            return
    numbers: dict[str, float] = {}
    _gather(values, numbers)
    add_point(step, numbers)


def _gather(values: Mapping[Any, Any], numbers: dict[str, float], prefix: str = "") -> None:
    for key, value in values.items():
        name = f"{prefix}{key}"
        number = value if type(value) is float else as_number(value)
        if len(name) > MAX_NAME:
            _say_once(f"report() left out {name[:30]!r}...: a name has {MAX_NAME} letters at most.")
        elif number is not None:
            numbers[name] = number
        elif isinstance(value, Mapping):
            _gather(value, numbers, f"{name}.")
        elif value is not None:
            _say_once(f"report() left out {name!r}: it is {_described(value)}, not one number.")


def as_number(value: Any) -> float | None:
    try:
        if type(value) is not int and hasattr(value, "item"):
            value = value.item()  # `float` warns of a tensor that requires a gradient
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    except RuntimeError:  # torch's word for too many elements, but also for a CUDA error
        if math.prod(getattr(value, "shape", ())) == 1:
            raise
        return None


def _described(value: Any) -> str:
    if isinstance(value, float):
        return str(value)
    shape = f" of shape {tuple(value.shape)}" if getattr(value, "shape", None) else ""
    return f"a {type(value).__name__}{shape}"


def _say_once(text: str) -> None:
    if text not in _said and len(_said) < 20:
        _said.add(text)
        print(text, file=sys.stderr)


def add_point(step: float | None, values: dict[str, float], run: str = "") -> None:
    """`run` is the folder of the TensorBoard writer that was given it."""
    if not values:
        return
    try:
        with _lock:
            if writer := _writer():
                writer.add(step, values, run)
                if writer.is_full:
                    _say_once(f"A job has {MAX_CURVES} curves at most. Later names are left out.")
    except OSError as error:
        _say_once(f"Points of the job's curves could not be stored ({error.strerror}).")
    for listener in listeners:
        listener(step, values)


def note(**line: str) -> None:
    with suppress(OSError), _lock:
        if writer := _writer():
            writer.note(**line)


def _writer() -> LogWriter | None:
    """Looked up each time: a warm start imports before it has a job, and torchrun sets RANK."""
    checkpoints = os.environ.get("GPULAB_CHECKPOINTS")
    if not checkpoints:
        return None
    attempt, rank = os.environ.get("GPULAB_ATTEMPT", "0"), os.environ.get("RANK", "0")
    key = (checkpoints, attempt, rank)
    if key not in _writers:
        number = int(rank) if rank.isdecimal() else 0
        _writers[key] = LogWriter(Path(checkpoints).with_name(attempt), number)
        _writers[key].begin()
    return _writers[key]


@atexit.register
def flush() -> None:
    """Write the points that are held back."""
    with suppress(OSError), _lock:
        for writer in _writers.values():
            writer.flush()


def save() -> None:
    """As the job's code ends, its first rank saves what a reader would have to work out."""
    for checkpoints in {checkpoints for checkpoints, _, rank in _writers if rank == "0"}:
        from ..store.curves.reading import save_curves
        from ..store.folder import JobFolder

        task = Path(checkpoints).parent
        with suppress(OSError, ValueError, GpulabError):
            save_curves(JobFolder(task.parent.parent), int(task.name))


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for writer in _writers.values():
        writer.forget_held()


os.register_at_fork(after_in_child=_after_fork)
