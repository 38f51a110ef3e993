"""Turns `--sweep NAME=VALUES` options into each task's parameters."""

import ast
import itertools
import keyword
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...debug import suppress
from ...errors import OptionError

MAX_TASKS = 10_000


def sweep_points(axes: Iterable[Any], namespace: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The product of the axes, the last varying fastest. An axis is text, or a name and values."""
    table: dict[str, list] = {}
    for axis in axes:
        name, values = _parse(axis, namespace) if isinstance(axis, str) else axis
        if name in table:
            raise OptionError(f"--sweep names {name!r} twice. Give all its values in one option.")
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            values = [values]
        table[name] = list(itertools.islice(values, MAX_TASKS + 1))
        if not table[name]:
            raise OptionError(f"--sweep {name} has no values. Write them as {name}=1,2,3.")
    if math.prod(map(len, table.values())) > MAX_TASKS:
        raise OptionError(
            f"The sweep has more than {MAX_TASKS:,} tasks. Split it, or loop inside each task."
        )
    return [dict(zip(table, point, strict=True)) for point in itertools.product(*table.values())]


def _parse(text: str, namespace: Mapping[str, Any]) -> tuple[str, Any]:
    name, equals, values = (part.strip() for part in text.partition("="))
    if not equals or not name.isidentifier() or keyword.iskeyword(name):
        raise OptionError(f"--sweep takes NAME=VALUES, as in lr=0.1,0.01, not {text!r}.")
    if braced := re.fullmatch(r"\{([^,]*|.*[(\[].*)\}|\$(.+)", values):
        values = braced[1] or braced[2] or "()"
    elif values.startswith("{") and ":" not in values:
        values = values.strip("{}")  # a set has no order; the commas do
    collection = namespace.get(values)
    is_named = isinstance(collection, Iterable) and not isinstance(collection, str | type)
    if not (braced or is_named or re.search(r"[(\[]", values)):
        return name, [_literal(item.strip()) for item in re.split("[,，]", values) if item.strip()]
    try:
        return name, eval(values, dict(namespace))  # the user's own code, in their kernel
    except Exception as error:
        raise OptionError(
            f"Cannot evaluate --sweep {text} ({type(error).__name__}: {error})."
        ) from None


def _literal(word: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(word)
    return {"true": True, "false": False, "inf": math.inf}.get(word.lower(), word)


def for_display(point: dict[str, Any]) -> dict[str, Any]:
    """The parameters as JSON can hold them."""
    shown = {}
    for name, value in point.items():
        if getattr(value, "shape", None) == ():
            value = value.item()
        if type(value) not in (bool, int, float, str, type(None)):
            value = getattr(value, "__name__", None) or repr(value)[:200]
        shown[name] = value
    return shown
