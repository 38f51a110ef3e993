"""Checks what people write against a pydantic model, and says what is wrong in a line or two.

Course files, templates, the hub's options and the bodies of requests all come through `validate`.
Importing pydantic takes a noticeable time, and a job's image does not have it, so neither the
runner nor a submit without a template may import this module.
"""

import reprlib
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, WrapValidator
from pydantic_core import ErrorDetails

from .errors import OptionError, suggest

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value

_MAX_KEY = 50
# What belongs there, by the type of pydantic's error.
_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number without quotes",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table of keys and values",
    "model_type": "a table of keys and values",
}


class Model(BaseModel):
    """Refuses unknown keys, and converts a value only where its field has a validator that does.

    A validator refuses a value by raising `OptionError`. One that sees a whole table can raise
    `Invalid`, to blame one of its keys.
    """

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


_M = TypeVar("_M", bound=Model)


class Invalid(OptionError):
    """What is wrong, and where. The caller adds the name of the file or the setting."""

    def __init__(self, place: Place, problem: str) -> None:
        self.place, self.problem = place, problem
        self.key = _last_key(place)
        super().__init__(f"{self.key}: {problem}" if self.key else problem)


class Missing(Invalid):
    """A required key was left out."""

    def __str__(self) -> str:
        return f"{self.key} is missing. {self.problem}"


def validate(model: type[_M], data: object, noun: str = "key") -> _M:
    """`data` as a `model`, or else `Invalid` for one fault. `noun` is what a key is called."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.errors()
    # A misspelt key also leaves the right one missing, and the spelling is the cause.
    order = {"extra_forbidden": 0, "missing": 2}
    fault = min(faults, key=lambda each: order.get(each["type"], 1))
    raise _in_words(fault, model, noun)


def expecting(what: str) -> WrapValidator:
    """Words the refusals of a union or a range, for which pydantic has several of its own."""

    def check(value: Any, check_type: Any) -> Any:
        try:
            return check_type(value)
        except ValidationError:
            raise OptionError(_wrong_type(value, what)) from None

    return WrapValidator(check)


def _in_words(fault: ErrorDetails, model: type[Model], noun: str) -> Invalid:
    place, kind, context = fault["loc"], fault["type"], fault.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, Invalid):
        return Invalid(place + cause.place, cause.problem)
    if cause is not None:
        return Invalid(place, str(cause))
    if kind == "extra_forbidden":
        return Invalid(place, f"There is no such {noun}.{_hint(model, place)}")
    if kind == "missing":
        return Missing(place, "Add it.")
    if kind == "too_long":
        return Invalid(place, f"it can have at most {context['max_length']:,} entries.")
    if kind in _EXPECTED:
        return Invalid(place, _wrong_type(fault["input"], _EXPECTED[kind]))
    return Invalid(place, f"{fault['msg']}.")


def _wrong_type(value: object, what: str) -> str:
    return f"it has {reprlib.repr(value)} where {what} belongs."


def _last_key(place: Place) -> str:
    keys = [part for part in place if isinstance(part, str)]
    return keys[-1][:_MAX_KEY] if keys else ""


def _hint(model: type[Model], place: Place) -> str:
    """What to do about an unknown key, with a leading space."""
    key = _last_key(place)
    if len(place) > 1 and key in model.model_fields:
        # In TOML, every key below a table's heading belongs to that table.
        return " Put it above the first [table]."
    known = _model_at(model, place[:-1]).model_fields
    return suggest(key, known) or f" There are: {', '.join(known)}."


def _model_at(model: type[Model], place: Place) -> type[Model]:
    """The model of the table at `place`."""
    for part in place:
        if isinstance(part, str) and part in model.model_fields:  # else a position or a name
            model = next(_models_in(model.model_fields[part].annotation), model)
    return model


def _models_in(annotation: Any) -> Iterator[type[Model]]:
    """Such as `Session` in `list[Session] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)
