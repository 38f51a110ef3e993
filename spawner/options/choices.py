"""What a server may ask for: the fields, and the admin's profiles and limits."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jupyter_gpu_lab.containers.images import is_address
from jupyter_gpu_lab.errors import OptionError, suggest
from jupyter_gpu_lab.resources import (
    Resources,
    count_of,
    format_duration,
    format_size,
    parse_count,
    parse_duration,
    parse_gpus,
    parse_memory,
)
from jupyter_gpu_lab.schedulers.slurm.options import check_extra, name_of

MAX_TEXT = 1000
MAX_PROFILES = 200
AMOUNTS = ("gpus", "shards", "cpus", "memory", "time")
USER_FIELDS = ("partition", "account", "gpu_type", *AMOUNTS, "image")
_LEAST_MEMORY_MB = 128


class FieldError(OptionError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field, self.message = field, message


@dataclass(frozen=True)
class Choice:
    """None leaves a field to Slurm. Memory is in mebibytes, and time in seconds."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    gpu_type: str | None = None
    gpus: int = 0
    shards: int = 0
    cpus: int | None = None
    memory: int | None = None
    time: int | None = None
    image: str = ""
    sbatch: tuple[str, ...] = ()

    def resources(self) -> Resources:
        return Resources(
            gpus_per_node=self.gpus,
            gpu_type=self.gpu_type if self.gpus else None,
            shards=self.shards,
            cpus_per_task=self.cpus,
            memory_mb=self.memory,
            seconds=self.time,
            partition=self.partition,
            account=self.account,
            qos=self.qos,
            reservation=self.reservation,
            sbatch=list(self.sbatch),
        )

    def changed(self, values: Mapping[str, Any]) -> "Choice":
        """Whole GPUs and shards each take the place of the other."""
        if values.get("gpus") and values.get("shards"):
            raise FieldError("shards", "Ask for whole GPUs or for shards, not both.")
        asks = values.get("gpus") or values.get("shards")
        return replace(replace(self, gpus=0, shards=0) if asks else self, **values)


@dataclass(frozen=True)
class Profile:
    name: str
    title: str
    description: str
    groups: tuple[str, ...]
    choice: Choice


@dataclass(frozen=True)
class Limit:
    """What one group may ask for beyond a profile. What it leaves out stays as in the profile."""

    amounts: Mapping[str, int]
    partitions: tuple[str, ...] = ()
    gpu_types: tuple[str, ...] = ()
    images: tuple[str, ...] = ()


def amount_words(field: str, amount: int) -> str:
    if field in ("memory", "time"):
        return format_size(amount * 2**20) if field == "memory" else format_duration(amount)
    return count_of(amount, {"gpus": "GPU", "shards": "shard", "cpus": "CPU"}[field])


def text_of(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise OptionError("It must be one word or number.")
    if len(text := str(value).strip()) > MAX_TEXT:
        raise OptionError(f"It is over {MAX_TEXT:,} characters long.")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise OptionError("It holds a line break or a control character. Remove it.")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", text, re.ASCII):
        raise OptionError(f"{text!r} is not a name: use letters, digits, . + - and _.")
    return text


def _memory(text: str) -> int:
    if (size := parse_memory(text)) < _LEAST_MEMORY_MB:
        raise OptionError(f"{text!r} is too little for a server. Give a unit, as in 16G.")
    return size


def _time(text: str) -> int:
    if not (seconds := parse_duration(text)):
        raise OptionError("A server needs a time limit, such as 4h.")
    if re.fullmatch(r"[0-9]|[0-9]:[0-9]+", text):
        raise OptionError(f"Slurm reads {text!r} as {format_duration(seconds)}. Give a unit: 2h.")
    return seconds


def _image(text: str) -> str:
    if is_address(text):  # the GPUs would stand idle while it came
        raise OptionError("Fetch it first with `gpulab images add NAME ADDRESS`, then name it.")
    return "" if text.lower() == "none" else text


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("partition", "reservation", "gpu_type"), _name),
    **dict.fromkeys(("account", "qos"), lambda text: _name(text).lower()),
    "gpus": parse_gpus,
    "shards": lambda text: parse_count(text, least=0),
    "cpus": parse_count,
    "memory": _memory,
    "time": _time,
    "image": _image,
}


def parse_fields(given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """An empty value is one that was not given."""
    values: dict[str, Any] = {}
    for field, value in given.items():
        if field not in known:
            hint = suggest(field[:50], known) or f" There are: {', '.join(known)}."
            raise FieldError(field[:50], f"There is no such option.{hint}")
        try:
            if value is not None and (text := text_of(value)):
                values[field] = _PARSERS[field](text) if field in _PARSERS else text
        except OptionError as error:
            raise FieldError(field, str(error)) from None
    if "gpus" in values:
        kind, values["gpus"] = values["gpus"]
        if kind and values.setdefault("gpu_type", kind).lower() != kind:
            raise FieldError("gpu_type", f"It differs from the type in gpus, {kind}. Name one.")
    return values


def _list(value: Any) -> tuple[str, ...]:
    return tuple(map(text_of, value if isinstance(value, list | tuple | set) else [value]))


def _sbatch_option(option: str) -> str:
    if name_of(option) == "--clusters":
        raise OptionError("A hub follows one cluster. Set SLURM_CLUSTERS for the hub instead.")
    return check_extra(option)


def parse_profiles(entries: list[dict[str, Any]]) -> list[Profile]:
    if len(entries) > MAX_PROFILES:
        raise OptionError(f"c.GpuLabSpawner.profiles has over {MAX_PROFILES} profiles.")
    profiles: dict[str, Profile] = {}
    for number, entry in enumerate(entries or [{"name": "default", "title": "Default"}], 1):
        try:
            rest = dict(entry)
            groups, extra = (_list(rest.pop(key, ())) for key in ("groups", "sbatch"))
            values = parse_fields(rest, ("name", "title", "description", "groups", *_PARSERS))
            if "name" not in values or (name := _name(values.pop("name"))).lower() in profiles:
                raise OptionError("It needs a name of its own.")
            words = values.pop("title", name), values.pop("description", "")
            choice = Choice(sbatch=tuple(map(_sbatch_option, extra))).changed(values)
        except OptionError as error:
            raise OptionError(f"c.GpuLabSpawner.profiles, number {number}: {error}") from None
        profiles[name.lower()] = Profile(name, *words, groups, choice)
    return list(profiles.values())


def parse_limits(entries: dict[str, dict[str, Any]]) -> dict[str, Limit]:
    limits, lists = {}, ("partitions", "gpu_types", "images")
    for group, entry in entries.items():
        try:
            rest = dict(entry)
            names = [_list(rest.pop(key, ())) for key in lists]
            if "gpu_type" in (amounts := parse_fields(rest, (*AMOUNTS, *lists))):
                raise OptionError("Give gpus as a number, and the types in gpu_types.")
        except OptionError as error:
            raise OptionError(f"c.GpuLabSpawner.limits[{group!r}]: {error}") from None
        limits[group] = Limit(amounts, *names)
    return limits
