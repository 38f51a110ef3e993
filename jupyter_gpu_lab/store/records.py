"""The records kept in a job folder. Changing one changes the stored format."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict

from ..resources import Resources

FORMAT = 5
# Of `Spec`. Each is empty or None in a job that does not use it.
FORMAT_5_FIELDS: list[str] = ["search"]
SSH = "ssh:"  # in a backend's name, before the host of --ssh
TEMPLATE_SCRIPT = "gpulab-run.sh"  # among a spec's files
DESKTOP_PLAN = "gpulab-desktop.json"  # the same, where that script runs on a desktop

Kind = Literal[
    "cell", "function", "script", "command", "template", "allocation", "live", "notebook"
]
Outcome = Literal[
    "completed", "failed", "killed", "requeue", "timeout", "out_of_memory", "cancelled"
]


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    UNKNOWN = "unknown"
    PRUNED = "pruned"  # only in tables and for `Job`. The trial's end record says `completed`

    @property
    def is_final(self) -> bool:
        return self not in (State.PENDING, State.RUNNING, State.UNKNOWN)


@dataclass
class Site:
    """What a site's settings change in how a job is queued and launched."""

    whole_nodes: bool = False  # sbatch is asked for neither GPUs nor memory
    srun: list[str] = field(default_factory=list)
    rendezvous_host: str = ""


class TemplateRecord(TypedDict):
    """The template that a job came from."""

    name: str
    text: str
    values: dict[str, Any]  # by field


@dataclass(frozen=True)
class Spec:
    """What to run. Written once, before the job is queued."""

    kind: Kind
    name: str
    backend: str
    resources: Resources
    cwd: str
    python: str
    created: float
    source: str = ""  # a cell's text
    argv: list[str] = field(
        default_factory=list
    )  # a script's or a command's words; a notebook's path
    inputs: dict[str, Any] | None = None  # a `state.records.Inputs`
    outputs: list[str] | None = None  # -o
    env: dict[str, str] = field(default_factory=dict)  # --env
    modules: list[str] = field(default_factory=list)
    sweep: list[dict[str, Any]] | None = None  # each task's parameters, for display
    search: dict[str, Any] | None = None  # a `trials.Search`. `sweep` then has only the names
    only_tasks: list[int] | None = None  # in a rerun: the others were copied, completed
    max_parallel: int | None = None
    after: str | None = None
    requeue: int = 0
    distributed: bool = False  # whether to set torchrun's variables
    allocation: str | None = None  # the held allocation that it runs in
    idle_seconds: float | None = None  # for an allocation
    image: str | None = None
    tensorboard: str | None = None  # its log folder; "" is one in the job's own
    runtime: str | None = None  # our own code, copied where an image can import it
    packages: str | None = None  # the folder that --pip filled
    launcher: str = "ranks"  # or once, mpi, tensorflow, sbatch
    template: TemplateRecord | None = None
    variables: dict[str, Any] = field(default_factory=dict)  # a Python template's fields
    files: dict[str, str] = field(default_factory=dict)  # a bash template's script and code
    site: Site = field(default_factory=Site)
    stop_idle: int = 0  # seconds; 0 is never
    notify: bool = False  # the URLs are secrets, and only the job's outbox has them

    def stored(self) -> dict[str, Any]:
        """In the oldest format that holds it: a rerun may run in an older release's runtime."""
        fields = asdict(self)
        if self.kind == "notebook" or self.ssh or any(fields[name] for name in FORMAT_5_FIELDS):
            return {"format": 5} | fields
        for name in FORMAT_5_FIELDS:
            del fields[name]
        if self.stop_idle or self.notify:
            return {"format": 4} | fields
        del fields["stop_idle"], fields["notify"]
        if (self.inputs or {}).get("everywhere"):  # which an older runner would not run
            return {"format": 3} | fields
        if self.site != Site():
            return {"format": 2} | fields
        del fields["site"]
        return {"format": 1} | fields

    @property
    def ssh(self) -> str | None:
        """The host, in this machine's copy of a job that runs on another."""
        return self.backend.removeprefix(SSH) if self.backend.startswith(SSH) else None

    @property
    def is_program(self) -> bool:
        """Whether its exit status, not a message from Python, says how it ended."""
        return self.kind in ("script", "command", "template")

    @property
    def is_warned(self) -> bool:
        """Whether it hears of a near end. A command may have a use of its own for the signal."""
        return bool(self.requeue) or self.kind in ("cell", "function", "script", "live", "notebook")

    @property
    def launched_ranks(self) -> int:
        """A script that runs once starts any other processes itself."""
        return 1 if self.launcher in ("once", "sbatch") else self.resources.ranks

    @property
    def tasks(self) -> range:
        return range(len(self.sweep) if self.sweep else 1)

    @property
    def queued_tasks(self) -> Sequence[int]:
        return self.tasks if self.only_tasks is None else self.only_tasks

    @property
    def warning_seconds(self) -> int:
        """How long before the time limit a job is warned."""
        return min(120, (self.resources.seconds or 480) // 4)


@dataclass
class Queued:
    """What the scheduler has been given."""

    ids: dict[str, list[int]]  # its ids, each with the tasks that it runs, in array order
    cluster: str | None = None
    window: int | None = None  # the tasks that it would take at once, if that was not all

    @property
    def count(self) -> int:
        return sum(map(len, self.ids.values()))


class Start(TypedDict):
    """When and where an attempt began."""

    time: float
    nodes: str
    log_offset: NotRequired[int]  # where this attempt begins in the scheduler's log


class ErrorRecord(TypedDict):
    """The exception that a rank raised, as text, for readers that cannot or may not unpickle it."""

    module: str
    name: str  # the class's qualified name
    text: str
    traceback: list[str] | None


class Origin(TypedDict):
    """The notebook cell that made a job."""

    notebook: str  # its path
    cell: str  # its id
    checksum: NotRequired[int]  # of its text at the submit


class Endpoint(TypedDict):
    """Where a job that serves a model listens, and the token that it asks for."""

    url: str
    token: str


@dataclass
class End:
    """How a rank, or a whole attempt, ended as far as the runner could see."""

    outcome: Outcome
    time: float
    message: str = ""
    rank: int = 0
