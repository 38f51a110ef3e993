"""Advice for errors that a cell would not have had in the notebook."""

import dis
from typing import Any

from ..debug import suppress
from ..state.records import Inputs

_MOVE_IT = (
    "A tensor or model is on a job's GPU only if the notebook's code put it on that device. "
    "Move the others in this cell, with .to(device)."
)


def hint_for(error: BaseException, inputs: Inputs) -> str | None:
    if isinstance(error, NameError) and error.name in inputs["not_sent"]:
        if reason := inputs["not_sent"][error.name]:
            return (
                f"{error.name!r} could not be sent to the job ({reason}): "
                "put %%everywhere on the cell that makes it."
            )
        return f"{error.name!r} is in the notebook but was not sent: add -i {error.name}."
    if isinstance(error, RuntimeError):
        from ..state.libraries import devices

        with suppress(Exception):  # it looks into objects of any class
            if devices.in_use() and devices.on_several_devices(_operands(error)):
                return _MOVE_IT
    return None


def _operands(error: BaseException) -> list[Any]:
    """The values of the variables on the lines that raised it."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return []
    steps = [(step, step.positions) for step in dis.get_instructions(last.tb_frame.f_code)]
    failed = next(place for step, place in steps if step.offset == last.tb_lasti)
    names: list[str] = []
    for step, place in steps:
        is_load = step.opname.startswith(("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"))
        if is_load and _is_within(place, failed):
            names += step.argval if isinstance(step.argval, tuple) else [step.argval]
    scope = last.tb_frame.f_globals | dict(last.tb_frame.f_locals)
    return [scope[name] for name in names if name in scope]


def _is_within(inner: Any, outer: Any) -> bool:
    return bool(inner.lineno) and outer.lineno <= inner.lineno <= outer.end_lineno
