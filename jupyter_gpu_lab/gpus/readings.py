"""The records of what a node uses. They are stored as JSON, and a missing reading is None."""

from typing import NamedTuple, TypedDict

Columns = list[float | None]  # see `columns_of` and `usage_in`


class GpuProcess(TypedDict):
    pid: int
    memory: int | None


class GpuReading(TypedDict):
    uuid: str
    name: str
    lost: bool
    utilisation: int | None  # per cent
    memory: int | None  # bytes
    memory_total: int | None
    temperature: int | None  # degrees Celsius
    power: float | None  # watts
    processes: list[GpuProcess] | None


class Sample(TypedDict):
    """One node at one moment."""

    node: str
    time: float
    cpu: float | None  # cores in use
    ram: int  # bytes
    gpus: list[GpuReading]


class HistoryRow(TypedDict):
    """Neighbouring samples, merged."""

    time: float  # of the last
    samples: int
    mean: Columns
    max: Columns


class NodeReadings(Sample):
    """The latest sample, with the totals so far."""

    problem: str  # why no GPU can be read
    total: HistoryRow  # every sample
    open: HistoryRow | None  # those that are in no row of the history yet
    joules: float | None
    busy_at: float  # when a GPU last did any work, or else the time of the first sample


class GpuUsage(NamedTuple):
    utilisation: float | None
    memory: float | None
    temperature: float | None
    power: float | None


class Usage(NamedTuple):
    """A row's means or peaks, by name."""

    cpu: float | None
    ram: float | None
    gpus: list[GpuUsage]


def columns_of(sample: Sample) -> Columns:
    """A sample as the history stores it: with no names, which would be most of its size."""
    columns: Columns = [sample["cpu"], sample["ram"]]
    for gpu in sample["gpus"]:
        columns += GpuUsage(gpu["utilisation"], gpu["memory"], gpu["temperature"], gpu["power"])
    return columns


def usage_in(columns: Columns) -> Usage:
    """Name the columns of a row's `mean` or `max`."""
    cpu, ram, *of_gpus = columns
    width = len(GpuUsage._fields)
    starts = range(0, len(of_gpus), width)
    return Usage(cpu, ram, [GpuUsage(*of_gpus[start : start + width]) for start in starts])
