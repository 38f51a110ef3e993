"""The keys of a template's file, and what each may hold."""

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from ..errors import OptionError, suggest
from ..validation import Model, expecting
from .fields import TYPES

MAX_FIELDS = 100
LAUNCHERS = ("once", "ranks", "mpi", "tensorflow", "sbatch")

_Number = Annotated[bool | int | float, expecting("a number without quotes")]


def _one_of(choices: Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        tidy = word.strip().lower()
        if tidy not in choices:
            hint = suggest(word, choices)
            raise OptionError(f"{word!r} is not one of: {', '.join(choices)}.{hint}")
        return tidy

    return AfterValidator(check)


def _suffix(text: str) -> str:
    if not re.fullmatch(r"(\.\w+)*", text, re.ASCII):
        raise OptionError("a suffix looks like .cu.")
    return text


class _Table(Model):
    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key.strip().lower().replace("-", "_"): value for key, value in given.items()}


class FieldTable(_Table):
    type: Annotated[str, _one_of(TYPES)] = "text"
    help: str = ""
    default: Annotated[
        str | bool | int | float | list | None, expecting("text, a number or a list")
    ] = None
    choices: Annotated[list, AfterValidator(lambda items: list(map(str, items)))] = []
    min: _Number | None = None
    max: _Number | None = None
    suffix: Annotated[str, AfterValidator(_suffix)] = ""


class TemplateFile(_Table):
    format: Annotated[bool | int, expecting("a number without quotes")] = 1
    description: str = ""
    options: str = ""
    language: Annotated[str, _one_of(("bash", "python"))] = "bash"
    launcher: Annotated[str, _one_of(LAUNCHERS)] | None = None
    python_cell: bool = False
    desktop: Annotated[bool | str, expecting("true, or a boolean field's name")] = False
    script: str = ""
    fields: Annotated[dict[str, FieldTable], Field(max_length=MAX_FIELDS)] = {}
