"""What a server asks for, and the admin's profiles and limits, once they are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.resources import (
    Resources,
    count_of,
    format_duration,
    format_size,
    parse_memory,
)

AMOUNTS = ("gpus", "shards", "cpus", "memory", "time")
USER_FIELDS = ("partition", "account", "gpu_type", *AMOUNTS, "image")


class FieldError(OptionError):
    """A refusal, with the field of the form that is to blame."""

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
        base = self
        if values.get("gpus") or values.get("shards"):
            base = replace(self, gpus=0, shards=0)
        return replace(base, **values)


@dataclass(frozen=True)
class Profile:
    """A card on the form. With no `groups`, everyone sees it."""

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


def _exact_size(mebibytes: int) -> str:
    """Not rounded: a limit that a user types back must be within that limit."""
    words = format_size(mebibytes * 2**20)
    with suppress(OptionError):  # rounded up past the most that can be read
        if parse_memory(words) == mebibytes:
            return words
    return f"{mebibytes} MiB" if mebibytes % 1024 else f"{mebibytes // 1024} GiB"


def amount_words(field: str, amount: int) -> str:
    if field == "memory":
        return _exact_size(amount)
    if field == "time":
        return format_duration(amount)
    return count_of(amount, {"gpus": "GPU", "shards": "shard", "cpus": "CPU"}[field])
