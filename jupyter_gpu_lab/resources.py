"""What a job asks for, and the ways people write durations, sizes and GPU counts."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from .errors import OptionError

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
TIME_UNIT = r"(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_TIME_PART = _NUMBER + TIME_UNIT
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MEBIBYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}
_LARGEST = 10**8  # beyond any cluster, and below where Slurm's 32-bit fields wrap


@dataclass
class Resources:
    """A request, with None wherever the site's default should apply."""

    nodes: int = 1
    ranks_per_node: int = 1
    gpus_per_node: int = 0
    gpu_type: str | None = None
    shards: int = 0
    cpus_per_task: int | None = None
    memory_mb: int | None = None  # for each node; 0 is all of it
    seconds: int | None = None  # 0 is unlimited
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    mail_user: str | None = None
    sbatch: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def cpus_per_node(self) -> int:
        return self.ranks_per_node * (self.cpus_per_task or 1)

    def __str__(self) -> str:
        parts = [
            self.gpus and count_of(self.gpus, f"{self.gpu_type or ''} GPU".strip()),
            self.shards and count_of(self.shards, "GPU shard"),
            self.nodes > 1 and count_of(self.nodes, "node"),
            self.ranks > 1 and count_of(self.ranks, "rank"),
            self.cpus_per_task and count_of(self.cpus_per_node * self.nodes, "CPU"),
            self.memory_mb and format_size(self.memory_mb * 2**20),
            self.seconds and format_duration(self.seconds),
        ]
        return ", ".join(part for part in parts if isinstance(part, str))


def _tidy(text: object) -> str:
    """In lower case, with no spaces, and with full-width digits as plain ones."""
    return "".join(unicodedata.normalize("NFKC", str(text)).lower().split())


def _bounded(value: float, text: object) -> int:
    if value > _LARGEST:
        raise OptionError(f"{text!r} is more than any cluster offers: check the number and unit.")
    return math.ceil(value)


def parse_count(text: object, least: int = 1) -> int:
    tidy = _tidy(text)
    if not re.fullmatch(r"[0-9]{1,30}", tidy) or int(tidy) < least:
        raise OptionError(f"{text!r} is not a whole number of {least} or more.")
    return _bounded(int(tidy), text)


def parse_duration(text: object) -> int:
    """Seconds. Without a unit the spellings are sbatch's: `120` is minutes, `1:30` is 90 s."""
    tidy = _tidy(text)
    if tidy in ("unlimited", "infinite"):
        return 0
    if re.fullmatch(f"(?:{_TIME_PART})+", tidy):
        parts = re.findall(_TIME_PART, tidy)
        return _bounded(sum(float(number) * _SECONDS[unit[0]] for number, unit in parts), text)
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", tidy):
        days, fields = match[1], [float(number) for number in match[2].split(":")]
        starts_with_hours = days or len(fields) == 3
        units = (3600, 60, 1) if starts_with_hours else (60, 1)
        clock = sum(number * unit for number, unit in zip(fields, units, strict=False))
        return _bounded(float(days or 0) * 86400 + clock, text)
    raise OptionError(f"{text!r} is not a time: write 90m, 2h, 1d12h, 2:00:00, or 120 (minutes).")


def parse_memory(text: object) -> int:
    """Mebibytes. As in Slurm, G, GB and GiB are all 1024 M, and a bare number is in M."""
    if match := re.fullmatch(_NUMBER + r"(?:([kmgt])(?:i?b|i)?)?", _tidy(text)):
        return _bounded(float(match[1]) * _MEBIBYTES[match[2] or ""], text)
    raise OptionError(f"{text!r} is not an amount of memory: write 500M, 4G or 1.5GiB.")


def memory_remark(text: object) -> str | None:
    """For a bare number under 1024, which is more often meant as GiB than as the MiB that it is."""
    tidy = _tidy(text)
    if re.fullmatch(_NUMBER, tidy) and 0 < float(tidy) < 1024:
        return f"{tidy} with no unit is {tidy} MiB. For {tidy} GiB, write {tidy}G."
    return None


def parse_gpus(text: object) -> tuple[str | None, int]:
    """The type, if one is named, and the count, from `2`, `a100:2` or `gpu:a100:2`."""
    if match := re.fullmatch(r"(?:gpu:)?(?:([\w.+-]+):)?(\d+)", _tidy(text), re.ASCII):
        return match[1], parse_count(match[2], least=0)
    raise OptionError(f"{text!r} is not a number of GPUs: write 2, or a100:2 for one type.")


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """As in `a, b and 3 more`."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def format_duration(seconds: float) -> str:
    """The two largest units, as in `1h 5m`."""
    left = int(seconds)
    parts: list[str] = []
    for unit, size in _SECONDS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"
