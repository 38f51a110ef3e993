"""A template's typed fields, and the ways people write their values."""

import math
import os
import re
import shlex
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import field as default_of
from typing import Any

from ..config import load_settings
from ..errors import GpulabError, JobNotFoundError, OptionError, suggest
from ..jobs.job import job_named
from ..store.models import Models, checked_name
from ..store.records import State
from . import python_files

MAX_VALUE = 100_000
_TRUTHS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)


@dataclass
class Field:
    name: str
    type: str = "text"
    help: str = ""
    default: Any = None  # None makes it required
    choices: list[str] = default_of(default_factory=list)
    min: float | None = None
    max: float | None = None
    suffix: str = ""  # for code: how its file's name must end

    @property
    def looks_outside(self) -> bool:
        """Whether a value names something that has to exist."""
        return self.type in ("path", "code", "python", "job", "model")

    def convert(self, value: Any) -> Any:
        """The value in the field's type, from text or from a sweep's objects."""
        try:
            if not (self.type == "words" and isinstance(value, list)):
                value = str(value)
            if len(str(value)) > MAX_VALUE or "\0" in "".join(map(str, value)):
                raise OptionError(f"it is over {MAX_VALUE:,} characters, or holds a NUL.")
            if isinstance(value, str) and not value.strip() and self.default in ("", []):
                return self.default
            return TYPES[self.type](self, value)
        except GpulabError as error:
            raise OptionError(f"The field {self.name!r}: {error}") from None


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def _number(field: Field, text: str) -> float:
    try:
        number = float(_tidy(text))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise OptionError(f"{text!r} is not a number. Write it as 1000 or 0.01, with no comma.")
    if field.min is not None and number < field.min:
        raise OptionError(f"{text} is under the least allowed, {field.min:g}.")
    if field.max is not None and number > field.max:
        raise OptionError(f"{text} is over the most allowed, {field.max:g}.")
    return number


def _integer(field: Field, text: str) -> int:
    number = _number(field, text)
    if not number.is_integer():
        raise OptionError(f"{text!r} is not a whole number.")
    # Plain digits are read again, since a float would round a large seed.
    return int(_tidy(text)) if re.fullmatch(r"[+-]?[0-9]+", _tidy(text)) else int(number)


def _boolean(_: Field, text: str) -> bool:
    if _tidy(text) not in _TRUTHS:
        raise OptionError(f"{text!r} is neither true nor false.")
    return _TRUTHS[_tidy(text)]


def _choice(field: Field, text: str) -> str:
    by_tidy = {_tidy(choice): choice for choice in field.choices}
    if text not in field.choices and _tidy(text) not in by_tidy:
        hint = suggest(text, field.choices)
        raise OptionError(f"{text!r} is not one of: {', '.join(field.choices)}.{hint}")
    return text if text in field.choices else by_tidy[_tidy(text)]


def _path(_: Field, text: str) -> str:
    for spelling in filter(None, (text, text.strip())):
        path = os.path.abspath(os.path.expanduser(spelling))
        if os.path.exists(path):
            return path
    raise OptionError(f"there is no file or folder {text!r} in {os.getcwd()}.")


def _words(_: Field, value: str | list) -> list[str]:
    try:
        return list(map(str, value)) if isinstance(value, list) else shlex.split(value)
    except ValueError:
        raise OptionError(f"a quote is not closed in {value!r}.") from None


def _job(_: Field, text: str) -> str:
    job = job_named(text.strip())
    state = job.state
    if state is not State.COMPLETED:
        raise OptionError(f"job {job.id} is {state}. Name one that has completed.")
    return job.id


def _model(field: Field, text: str) -> str:
    """A job's id, or a kept model's name with its version, so that a later keep changes nothing."""
    try:
        return _job(field, text)
    except JobNotFoundError as no_job:
        try:
            return Models(load_settings().home_path).find(text).label
        except OptionError as no_model:
            raise OptionError(str(no_model) if "@" in text else f"{no_job} {no_model}") from None


TYPES: dict[str, Callable[[Field, Any], Any]] = {
    "text": lambda _, text: text,
    "integer": _integer,
    "number": _number,
    "boolean": _boolean,
    "choice": _choice,
    "words": _words,
    "path": _path,
    "code": _path,  # or the cell under %%submit; read at the submit, as sbatch reads its file
    "python": lambda _, text: python_files.checked_value(text),
    "job": _job,
    "model": _model,
    "model_name": lambda _, text: checked_name(text),
}
