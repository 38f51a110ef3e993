"""Decides whether a template's job gets a desktop, and what kind."""

import json
from collections.abc import Mapping
from typing import Any

from ..errors import OptionError
from ..store.desktop import FORMAT, Plan
from ..store.records import DESKTOP_PLAN
from .fields import Field
from .schema import TemplateFile

_IDLE_MINUTES = 30
# The fields that a desktop reads, where its template has them, and their types.
_FIELDS = {
    "program": ("words",),
    "idle_minutes": ("number", "integer"),
    "window_manager": ("words",),
}


def check_desktop(file: TemplateFile, fields: Mapping[str, Field]) -> None:
    """Refuses a template's file whose key `desktop` cannot be honoured."""
    if not file.desktop:
        return
    if file.language != "bash" or file.launcher not in (None, "once") or file.python_cell:
        raise OptionError("desktop goes only with a bash script that has the launcher once.")
    switch = {file.desktop: ("boolean",)} if isinstance(file.desktop, str) else {}
    if not switch.keys() <= fields.keys():
        raise OptionError(
            f"desktop = {file.desktop!r} names no field. Write true, or add that one."
        )
    for name, types in (_FIELDS | switch).items():
        if name in fields and fields[name].type not in types:
            raise OptionError(f'With a desktop, the field {name!r} needs type = "{types[0]}".')


def desktop_files(
    desktop: bool | str, values: Mapping[str, Any], swept: list[str]
) -> dict[str, str]:
    """The file that asks the node for a desktop, if this job is to have one."""
    if not (values.get(desktop, True) if isinstance(desktop, str) else desktop):
        return {}
    if swept:
        raise OptionError("A job has one desktop. Leave out --sweep and --search.")
    plan: Plan = {
        "format": FORMAT,
        "has_program": values.get("program") != [],
        "idle_minutes": values.get("idle_minutes", _IDLE_MINUTES),
        "window_manager": values.get("window_manager", []),
    }
    if plan["idle_minutes"] <= 0:
        raise OptionError("The field 'idle_minutes' must be over 0.")
    return {DESKTOP_PLAN: json.dumps(plan)}
