"""What the cluster has free, and what is waiting for it."""

import time
from typing import TypedDict

from ...config import GpuLab
from ...debug import suppress
from ...errors import OptionError
from ...resources import Resources
from ...schedulers.choice import backend_named, choose_backend
from ...schedulers.partitions import OpenPartition, Partition
from ..options.defaults import host_for, with_settings
from ..options.request import Options


class Overview(TypedDict):
    backend: str
    partitions: list[Partition]
    time: float  # when the figures were read
    age: int  # the seconds since then, for a reader with another clock


class Choices(TypedDict):
    backend: str
    partitions: list[OpenPartition]


def usual_resources(settings: GpuLab) -> Resources:
    """What a job with no options asks for, which may name the cluster."""
    with suppress(OptionError):  # a submit will say what is wrong with them
        return with_settings(Options(), settings).resources()
    return Resources()


def usual_backend(settings: GpuLab, host: str | None = None) -> str:
    """That host, or the one that the defaults name, or else this machine's."""
    with suppress(OptionError):
        host = host_for(Options(ssh=host), settings)
    if not host:
        return choose_backend(settings.backend)
    from ..options.hosts import backend_of

    return backend_of(host, settings)


def overview(settings: GpuLab, host: str | None = None) -> Overview:
    backend = usual_backend(settings, host)
    partitions = backend_named(backend, settings).overview(usual_resources(settings))
    now = time.time()
    read = min((each["time"] for each in partitions), default=now)
    age = max(round(now - read), 0)
    return {"backend": backend, "partitions": partitions, "time": read, "age": age}


def choices(settings: GpuLab) -> Choices:
    """The overview of the partitions that the user may use, with their accounts and QOS."""
    backend = usual_backend(settings)
    partitions = backend_named(backend, settings).open_partitions(usual_resources(settings))
    return {"backend": backend, "partitions": partitions}
