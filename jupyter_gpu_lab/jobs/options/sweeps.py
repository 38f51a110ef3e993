"""Turns `--sweep NAME=VALUES` options into each task's parameters."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...debug import suppress
from ...errors import OptionError
from ...state import fields

MAX_TASKS = 10_000
_MARKED_EXPRESSION = re.compile(r"\{([^,]*|.*[(\[].*)\}|\$(.+)")  # `{rates}`, `{f(1, 2)}`, `$rates`


def sweep_points(axes: Iterable[Any], namespace: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The product of the axes, the last varying fastest. An axis is text, or a name and values."""
    table: dict[str, list] = {}
    for axis in axes:
        name, values = _parse(axis, namespace) if isinstance(axis, str) else axis
        if not isinstance(name, str):
            raise OptionError(f"A sweep's parameters are named by text, not by {name!r}.")
        if (fields.parse(name) or name) in [fields.parse(each) or each for each in table]:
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
    name, values = name_and_text(text, "--sweep")
    return name, values_in(name, values, namespace, "--sweep")


def name_and_text(text: str, flag: str) -> tuple[str, str]:
    """The two sides of `NAME=VALUES`."""
    name, equals, values = (part.strip() for part in text.partition("="))
    if not equals or not fields.parse(name):
        raise OptionError(
            f"{flag} takes NAME=VALUES, as in lr=0.1,0.01 or cfg.lr=0.1,0.01, not {text!r}."
        )
    return name, values


def values_in(name: str, text: str, namespace: Mapping[str, Any], flag: str) -> Any:
    """A plain list's items, or what an expression gives."""
    expression = _expression_in(text, namespace)
    if expression is None:
        items = re.split("[,，]", _without_braces(text))
        return [_literal(item.strip()) for item in items if item.strip()]
    try:
        return eval(expression, dict(namespace))  # the user's own code, in their kernel
    except Exception as error:
        raise OptionError(
            f"Cannot evaluate {flag} {name}={text} ({type(error).__name__}: {error})."
        ) from None


def _expression_in(values: str, namespace: Mapping[str, Any]) -> str | None:
    """The Python that gives the values, or None if they are a plain list such as `adam,sgd`."""
    if marked := _MARKED_EXPRESSION.fullmatch(values):
        return marked[1] or marked[2] or "()"
    values = _without_braces(values)
    named = namespace.get(values)
    is_collection = isinstance(named, Iterable) and not isinstance(named, str | type)
    return values if is_collection or re.search(r"[(\[]", values) else None


def _without_braces(values: str) -> str:
    """`{3,1,2}` is read as a list: a set would lose the order."""
    return values.strip("{}") if values.startswith("{") and ":" not in values else values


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
