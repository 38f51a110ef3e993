"""Reads a user's options, and the admin's profiles and limits."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from jupyter_gpu_lab.containers.images import is_address
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.resources import (
    format_duration,
    memory_remark,
    parse_count,
    parse_duration,
    parse_gpus,
    parse_memory,
)
from jupyter_gpu_lab.schedulers.slurm.options import check_extra, name_of
from jupyter_gpu_lab.spawner.options.choices import Choice, FieldError, Limit, Profile
from jupyter_gpu_lab.validation import Invalid, Model, validate

MAX_TEXT = 1000
MAX_PROFILES = 200
_LEAST_MEMORY_MB = 128


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise OptionError("It must be one word or number.")
    text = str(value).strip()
    if len(text) > MAX_TEXT:
        raise OptionError(f"It is over {MAX_TEXT:,} characters long.")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise OptionError("It holds a line break or a control character. Remove it.")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", text, re.ASCII):
        raise OptionError(f"{text!r} is not a name: use letters, digits, . + - and _.")
    return text


def _memory(text: str) -> int:
    size = parse_memory(text)
    if size < _LEAST_MEMORY_MB:
        remedy = memory_remark(text) or f"Give at least {_LEAST_MEMORY_MB}M, such as 4G."
        raise OptionError(f"{text!r} is too little for a server. {remedy}")
    return size


def _time(text: str) -> int:
    seconds = parse_duration(text)
    if not seconds:
        raise OptionError("A server needs a time limit, such as 4h.")
    if re.fullmatch(r"[0-9]|[0-9]:[0-9]+", text):
        raise OptionError(f"Slurm reads {text!r} as {format_duration(seconds)}. Give a unit: 2h.")
    return seconds


def _image(text: str) -> str:
    if is_address(text):  # the GPUs would stand idle while it came
        raise OptionError("Fetch it first with `gpulab images add NAME ADDRESS`, then name it.")
    return "" if text.lower() == "none" else text


def _list(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple | set) else [value]
    return tuple(map(_text, items))


def _sbatch_options(value: Any) -> tuple[str, ...]:
    options = _list(value)
    if "--clusters" in map(name_of, options):
        raise OptionError("A hub follows one cluster. Set SLURM_CLUSTERS for the hub instead.")
    return tuple(map(check_extra, options))


def _from_text(parse: Callable[[str], Any]) -> PlainValidator:
    """Reads a value as the text that a form would send. An empty one was not given."""

    def read(value: Any) -> Any:
        text = "" if value is None else _text(value)
        return parse(text) if text else None

    return PlainValidator(read)


_Text = Annotated[str | None, _from_text(str)]
_Name = Annotated[str | None, _from_text(_name)]
_SlurmName = Annotated[str | None, _from_text(lambda text: _name(text).lower())]
_List = Annotated[tuple[str, ...], PlainValidator(_list)]


class _Amounts(Model):
    gpus: Annotated[tuple[str | None, int] | None, _from_text(parse_gpus)] = None
    shards: Annotated[int | None, _from_text(lambda text: parse_count(text, least=0))] = None
    cpus: Annotated[int | None, _from_text(parse_count)] = None
    memory: Annotated[int | None, _from_text(_memory)] = None
    time: Annotated[int | None, _from_text(_time)] = None


class _Resources(_Amounts):
    partition: _Name = None
    account: _SlurmName = None
    gpu_type: _Name = None
    image: Annotated[str | None, _from_text(_image)] = None


class _UserOptions(_Resources):
    profile: _Text = None
    course: _Text = None


class _ProfileEntry(_Resources):
    name: _Name = None
    title: _Text = None
    description: _Text = None
    groups: _List = ()
    qos: _SlurmName = None
    reservation: _Name = None
    sbatch: Annotated[tuple[str, ...], PlainValidator(_sbatch_options)] = ()


class _LimitEntry(_Amounts):
    partitions: _List = ()
    gpu_types: _List = ()
    images: _List = ()


def _read(model: type[Model], given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that have a value, with `gpus="a100:2"` split into `gpus` and `gpu_type`."""
    try:
        entry = validate(model, dict(given), noun="option")
    except Invalid as error:
        raise FieldError(error.key or "options", error.problem) from None
    values = {field: value for field, value in entry if value is not None}
    if "gpus" in values:
        kind, values["gpus"] = values["gpus"]
        if kind and values.setdefault("gpu_type", kind).lower() != kind:
            raise FieldError("gpu_type", f"It differs from the type in gpus, {kind}. Name one.")
    return values


def parse_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """A user's options: `profile` or `course`, and the fields of a `Choice` that they change."""
    return _read(_UserOptions, given)


def parse_profiles(entries: list[dict[str, Any]]) -> list[Profile]:
    """From `c.GpuLabSpawner.profiles`. With none, one profile leaves everything to Slurm."""
    if len(entries) > MAX_PROFILES:
        raise OptionError(f"c.GpuLabSpawner.profiles has over {MAX_PROFILES} profiles.")
    profiles: dict[str, Profile] = {}
    for number, entry in enumerate(entries or [{"name": "default", "title": "Default"}], 1):
        try:
            values = _read(_ProfileEntry, entry)
            name = values.pop("name", "")
            if not name or name.lower() in profiles:
                raise OptionError("It needs a name of its own.")
            title, description = values.pop("title", name), values.pop("description", "")
            groups = values.pop("groups")
            choice = Choice().changed(values)
        except OptionError as error:
            raise OptionError(f"c.GpuLabSpawner.profiles, number {number}: {error}") from None
        profiles[name.lower()] = Profile(name, title, description, groups, choice)
    return list(profiles.values())


def parse_limits(entries: dict[str, dict[str, Any]]) -> dict[str, Limit]:
    """From `c.GpuLabSpawner.limits`, by group."""
    limits = {}
    for group, entry in entries.items():
        try:
            values = _read(_LimitEntry, entry)
            if "gpu_type" in values:
                raise OptionError("Give gpus as a number, and the types in gpu_types.")
        except OptionError as error:
            raise OptionError(f"c.GpuLabSpawner.limits[{group!r}]: {error}") from None
        lists = {key: values.pop(key) for key in ("partitions", "gpu_types", "images")}
        limits[group] = Limit(amounts=values, **lists)
    return limits
