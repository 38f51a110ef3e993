"""Reads one option's value from its text. Counts, sizes and durations are in `resources`."""

import keyword
import os
import re
from collections.abc import Callable

from ...config import BACKENDS
from ...errors import OptionError
from ...resources import TIME_UNIT, parse_count, parse_duration, parse_memory

MAX_NAME = 200
MAX_REQUEUES = 1000
OFF = ("off", "none", "never", "no", "false")  # to undo a default


def text(value: str) -> str:
    if not value.strip() or "\0" in value:
        raise OptionError("it needs a value.")
    return value.strip()


def job_name(value: str) -> str:
    if len(text(value)) > MAX_NAME:
        raise OptionError(f"a name can have at most {MAX_NAME} characters.")
    return value


def identifier(value: str) -> str:
    name = value.strip()
    if not name.isidentifier() or keyword.iskeyword(name):
        raise OptionError(f"{value!r} is not a Python name.")
    return name


def names(value: str) -> list[str]:
    return [identifier(name) for name in re.split(r"[,，;\s]+", text(value)) if name]


def modules(value: str) -> list[str]:
    return [name for name in re.split(r"[,\s]+", text(value)) if name]


def variable(value: str) -> tuple[str, str]:
    """A name with no value takes the one that it has here."""
    name, equals, given = value.partition("=")
    name = name.strip()
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in given:
        raise OptionError(f"write NAME=VALUE, not {value!r}.")
    if not equals and name not in os.environ:
        raise OptionError(f"{name} is not set here. Write {name}=VALUE.")
    return name, given if equals else os.environ[name]


def setting(value: str) -> tuple[str, str]:
    name, equals, given = value.partition("=")
    if not equals or not name.strip():
        raise OptionError(f"write FIELD=VALUE, with no space at the =, not {value!r}.")
    return name.strip(), given


def ranks(value: str) -> int | str:
    return "gpu" if value.strip().lower() in ("gpu", "gpus") else parse_count(value)


def nodes(value: str) -> int:
    least, dash, most = value.partition("-")
    if dash and least.strip() and parse_count(least) != parse_count(most):
        raise OptionError(f"ranks need one number of nodes, not a range. Write {least.strip()}.")
    return parse_count(least or value)


def requeues(value: str) -> int:
    count = parse_count(value, least=0)
    if count > MAX_REQUEUES:
        raise OptionError(f"at most {MAX_REQUEUES:,}.")
    return count


def backend(value: str) -> str:
    name = value.strip().lower()
    if name not in BACKENDS:
        raise OptionError(f"{value!r} is not one of {', '.join(BACKENDS)}.")
    return name


def address(value: str) -> str:
    if not re.fullmatch(r"[^\s<>]+", value.strip()):
        raise OptionError(f"{value!r} is not an e-mail address.")
    return value.strip()


def idle_time(value: str) -> int:
    """Seconds, or 0 for never."""
    try:
        return 0 if value.strip().lower() in OFF else parse_duration(value)
    except OptionError as error:
        raise OptionError(f"{error} `off` turns it off.") from None


def urls(value: str) -> str:
    """They are checked at the submit, by `notifications.urls`."""
    return text(value)


def tags(value: str) -> list[str]:
    from .tags import tags_in

    return tags_in(value)


def continues(read: Callable[[str], object], word: str) -> bool:
    """Whether the next word is part of the value, as in `--mem 4 GB`, `-t 1h 30m` and `-o a, b`."""
    if read is parse_memory:
        return bool(re.fullmatch(r"[kmgt](i?b)?", word, re.I))
    if read is urls:  # else it would be taken for a command, and shown
        return bool(re.match(r"[A-Za-z0-9]+://", word))
    if read in (parse_duration, idle_time):
        return bool(re.fullmatch(rf"\d*{TIME_UNIT}", word, re.I))
    return read is names and word.replace(",", "").isidentifier()
