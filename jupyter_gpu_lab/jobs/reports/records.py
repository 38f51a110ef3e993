"""The shapes of the reports. Their keys are the server's JSON, which docs/server.md describes."""

from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from ...gpus.readings import GpuReading
from ...store.live import Activity
from ...store.outputs import Output
from ...store.records import Kind, Origin
from ...store.snapshots import Moment

if TYPE_CHECKING:
    from .curves import Charts


class Advice(TypedDict):
    """What a job used, and what that suggests. A figure that was not measured is None."""

    gpu_hours: float
    mean_utilisation: float | None  # percent
    peak_gpu_memory: float | None  # bytes
    peak_ram: float | None
    energy_wh: float | None
    remarks: list[str]


class Workers(TypedDict):
    """An allocation's live workers."""

    id: str  # of their job
    ranks: int
    state: Activity


class Holder(TypedDict):
    """By which a page tells whether an allocation is its notebook's."""

    notebook: str | None  # its path on this server
    kernel: str | None  # its id


class Summary(TypedDict):
    """A job as a list or a card shows it. One that is damaged has no `kind`."""

    id: str
    slurm_id: str | None
    name: str
    kind: Kind | None
    backend: str | None
    cluster: str | None
    allocation: str | None  # the held allocation that it runs in
    state: str
    message: str
    never: bool  # pending, and waiting will not help
    idle: bool  # running, and its GPUs have long been unused
    estimate: float | None  # when it is expected to start
    resources: str
    nodes: str
    tasks: int
    has_unfinished: bool  # an ended sweep, with tasks that did not complete
    ranks: int
    gpus: int
    shards: int
    tensorboard: bool
    created: float | None
    seconds: float | None  # how long it has run
    limit: int | None
    size: int | None
    has_data: bool
    interruptible: bool  # running, and not an allocation
    stopping: bool  # it has been interrupted, and has yet to end
    kept: Moment | None  # of the variables that a pull gives, if its cell was stopped
    reached: str  # a sentence on the line at which it was stopped, if that is known
    has_frames: bool  # `%jobs debug` can open it
    owner: str | None  # of a held allocation: its notebook's name
    workers: Workers | None  # of a held allocation
    cell: NotRequired[str]  # of a whole notebook: a sentence on the cell that it has reached
    copy: NotRequired[str]  # and its executed copy's path, once it has one
    desktop: NotRequired[bool]  # it has a graphical session
    advice: NotRequired[Advice | None]  # on a card or in a detail, once it has ended


class Detail(Summary):
    source: str
    argv: list[str]
    script: str
    log: str  # the end of the scheduler's
    folder: str
    cwd: str
    template: str | None
    fields: dict[str, Any]
    files: dict[str, int]  # their sizes, by path
    counts: dict[str, int]  # its tasks, by state


class Checksums(TypedDict):
    """By which a page tells whether a cell has been edited since its submit."""

    cell: int | None  # of its whole text, if that was recorded
    code: int | None  # of the Python under its `%%submit` line


class Watched(Summary):
    """A job as a page that follows it needs it."""

    origin: Origin | None
    has_variables: bool
    request: NotRequired[dict[str, str]]  # its resources, as the values of their options
    checksums: NotRequired[Checksums]
    holder: NotRequired[Holder]  # of an allocation


class Page(TypedDict):
    jobs: list[Summary]
    total: int
    next: int | None  # the offset of the following page
    size: int  # of all jobs


class Timeline(TypedDict):
    """For each slice of time: its end, and the most jobs at once in each state."""

    time: list[float]
    running: list[int]
    pending: list[int]


class Series(TypedDict):
    mean: list[float | None]
    max: list[float | None]


class Chart(TypedDict):
    """A node's history, by column."""

    time: list[float]
    cpu: Series
    ram: Series
    gpus: list[dict[str, Series]]  # by the fields of `gpus.readings.GpuUsage`


class Overall(TypedDict):
    """A node's use over a whole attempt: the means of `cpu` and `utilisation`, and else peaks."""

    cpu: float | None
    ram: float | None
    gpus: list[dict[str, float | None]]  # by the fields of `gpus.readings.GpuUsage`


class NodeView(TypedDict):
    node: str
    time: float
    cpu: float | None
    ram: int
    gpus: list[GpuReading]
    problem: str  # why its GPUs cannot be read
    stale: bool
    history: NotRequired[Chart]
    overall: NotRequired[Overall]  # once it has stopped running, so that the readings are past
    task: NotRequired[int]  # in a sweep


class GpuView(TypedDict):
    """The GPUs of a job, or of a session, which has neither `asked` nor `advice`."""

    title: str
    state: str
    asked: int | None
    nodes: list[NodeView]
    advice: Advice | None
    shards: NotRequired[int]
    notes: NotRequired[list[str]]


class OutputPiece(TypedDict):
    """Some outputs, and where to go on reading."""

    outputs: list[Output]
    attempt: int
    offset: int


class OutputTail(OutputPiece):
    cut: bool  # something was left out
    more: bool  # a later attempt has output too


class SweepRow(TypedDict):
    task: int
    state: str
    idle: bool
    cells: list[str]


class BestTrial(TypedDict):
    task: int
    text: str


class SweepTable(TypedDict):
    best: NotRequired[BestTrial]  # of a search, so far
    counts: dict[str, int]  # its tasks, by state
    columns: list[str]
    rows: list[SweepRow]


class CardData(TypedDict, total=False):
    """What a card on a page shows beside its job's summary. Empty if the job is gone."""

    nodes: list[NodeView]
    curves: "Charts"
    advice: Advice | None
    task: Watched  # the one that it shows, of a sweep
    sweep: SweepTable
    output: OutputTail
    problem: str  # in place of all the others


class WatchedJobs(TypedDict):
    time: float
    jobs: dict[str, Watched | None]  # None for one that was asked for, and does not exist
    newest: str
    total: int
