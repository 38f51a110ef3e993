"""The keys of a course file, and what each may hold."""

import re
from datetime import date, time
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from ..resources import parse_count, parse_duration, parse_memory
from ..validation import Invalid, Model
from . import values

MAX_SESSIONS = 100
_OTHER_NAMES = {"time_zone": "timezone", "session": "sessions", "repo": "repository"}

_Text = Annotated[str, PlainValidator(values.parse_text)]
_Name = Annotated[str, PlainValidator(values.parse_name)]
_SlurmName = Annotated[str, PlainValidator(values.parse_slurm_name)]
_RelativePath = Annotated[str, PlainValidator(values.parse_relative_path)]
_Date = Annotated[date, PlainValidator(values.parse_date)]
_Clock = Annotated[time, PlainValidator(values.parse_clock)]
_Count = Annotated[int, PlainValidator(lambda value: parse_count(value))]
_CountOrZero = Annotated[int, PlainValidator(lambda value: parse_count(value, least=0))]


def plain_key(text: str) -> str:
    """One spelling for `Time-Zone`, `time zone` and `timezone`."""
    key = re.sub(r"[\s-]+", "_", text.strip().lower())
    return _OTHER_NAMES.get(key, key)


def _as_list(value: Any) -> Any:
    """`[sessions]`, in single brackets, gives one table."""
    return value if isinstance(value, list) else [value]


class _Table(Model):
    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        """Respells the keys, and drops those that were left blank."""
        if not isinstance(given, dict):
            return given
        table = {}
        for spelling, value in given.items():
            key = plain_key(spelling)
            if key in table:
                raise Invalid((key,), "it is given twice. Remove one.")
            if value != "" or key not in cls.model_fields:
                table[key] = value
        return table


class MaterialsTable(_Table):
    repository: Annotated[str, PlainValidator(values.parse_repository)]
    branch: Annotated[str | None, PlainValidator(values.parse_branch)] = None
    notebook: _RelativePath = ""


class LimitsTable(_Table):
    gpus: _CountOrZero | None = None
    shards: _CountOrZero | None = None
    cpus: _Count | None = None
    memory: Annotated[int | None, PlainValidator(values.with_unit(parse_memory, "16G"))] = None
    time: Annotated[int | None, PlainValidator(values.with_unit(parse_duration, "4h"))] = None
    jobs: _Count | None = None
    gpu_hours: _Count | None = None


class SessionTable(_Table):
    day: Annotated[int, PlainValidator(values.parse_day)]
    start: _Clock
    end: _Clock
    reservation: _Name | None = None
    nodes: _Count | None = None
    partition: _Name | None = None


class CourseFile(_Table):
    version: _Count | None = None
    title: _Text | None = None
    instructors: Annotated[tuple[str, ...], PlainValidator(values.parse_users)]
    roster: _RelativePath
    roster_column: _Text | None = None
    email_domains: Annotated[tuple[str, ...], PlainValidator(values.parse_domains)] = ()
    profile: _Text | None = None
    image: _Text | None = None
    account: _SlurmName
    qos: _SlurmName | None = None
    timezone: Annotated[ZoneInfo | None, PlainValidator(values.parse_zone)] = None
    starts: _Date | None = None
    ends: _Date | None = None
    materials: MaterialsTable | None = None
    limits: LimitsTable | None = None
    sessions: Annotated[
        list[SessionTable], Field(max_length=MAX_SESSIONS), BeforeValidator(_as_list)
    ] = []
