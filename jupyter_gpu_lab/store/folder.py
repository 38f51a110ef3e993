"""One job's folder. docs/formats.md lists its files, and who writes each."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import JobError, JobNotFoundError, StoreError
from ..resources import Resources
from . import nfs
from .blobs import Blobs
from .files import make_folder, read_json, sealed, touch, write_record
from .pack import JobFile, Pack
from .records import FORMAT, End, ErrorRecord, Queued, Site, Spec, Start
from .reserve import Reserve


def _of_rank(name: str, rank: int | None) -> str:
    return name if rank is None else f"{name}-{rank}"


@dataclass(frozen=True)
class Attempt:
    """One run of one task. A requeue starts the next."""

    path: Path
    pack: Pack

    @property
    def number(self) -> int:
        return int(self.path.name)

    def names(self) -> set[str]:
        return self.pack.names(self.path)

    def file(self, name: str) -> JobFile:
        return JobFile(self.path / name, self.pack)

    def output(self, rank: int) -> JobFile:
        return self.file(f"output-{rank}.jsonl")

    def write(self, name: str, value: Mapping[str, Any], sync: bool = False) -> None:
        write_record(self.path / f"{name}.json", value, sync)

    def read(self, name: str) -> Any:
        return self.pack.read_json(self.path / f"{name}.json")

    def write_start(self, start: Start) -> None:
        self.write("start", start)

    def start(self) -> Start | None:
        return self.read("start")

    def write_error(self, rank: int, error: ErrorRecord) -> None:
        self.write(f"error-{rank}", error)

    def error(self, rank: int) -> ErrorRecord | None:
        return self.read(f"error-{rank}")

    def reserve(self, rank: int | None = None) -> Reserve:
        """The room for this end record."""
        return Reserve(self.path / _of_rank(".reserve", rank))

    def end_path(self, rank: int | None = None) -> Path:
        return self.path / f"{_of_rank('end', rank)}.json"

    def write_end(self, end: End, rank: int | None = None) -> None:
        try:
            self.reserve(rank).become(self.end_path(rank), sealed(asdict(end)))
        except OSError:  # none was set aside, or an earlier record has used it
            write_record(self.end_path(rank), asdict(end), sync=True)

    def end(self) -> End | None:
        fields = self.pack.read_json(self.end_path())
        if fields is None:
            return None
        try:
            return End(**fields)
        except TypeError:
            raise StoreError(f"The end record in {self.path} is damaged. Rerun the job.") from None


@dataclass(frozen=True)
class Task:
    """One point of a sweep. Any other job has the single task 0."""

    path: Path
    pack: Pack

    @property
    def index(self) -> int:
        return int(self.path.name)

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def final(self) -> Path:
        return self.path / "final.json"

    @property
    def trial(self) -> Path:
        return self.path / "trial.json"

    def names(self) -> set[str]:
        return self.pack.names(self.path)

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.path / str(number), self.pack)

    def attempts(self) -> list[Attempt]:
        numbers = sorted(int(name) for name in self.names() if name.isdecimal())
        return [self.attempt(number) for number in numbers]

    def latest(self) -> Attempt | None:
        return self.latest_among(self.names())

    def latest_among(self, names: set[str]) -> Attempt | None:
        numbers = [int(name) for name in names if name.isdecimal()]
        return self.attempt(max(numbers)) if numbers else None

    def outcome(self) -> str | None:
        """How its latest attempt ended, if it has."""
        attempt = self.latest()
        end = attempt.end() if attempt else None
        return end.outcome if end else None

    def is_completed(self) -> bool:
        return self.outcome() == "completed"

    def has_ended(self) -> bool:
        """By its own record, or by a verdict that a reader has saved."""
        return self.outcome() not in (None, "requeue") or self.final.name in self.names()

    def begin_attempt(self, may_repeat: bool) -> Attempt | None:
        """None if it has begun already: sbatch's own retries can queue a job twice."""
        latest = self.latest()
        if latest and not may_repeat:
            return None
        attempt = self.attempt(latest.number + 1 if latest else 0)
        make_folder(self.path)
        try:
            attempt.path.mkdir(mode=0o700)
        except FileExistsError:
            return None
        return attempt


class JobFolder:
    """The paths and records of one job. Its spec is read once, on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.home = path.parent.parent
        self.script = path / "script.sh"
        self.refs = path / "refs"
        self.children = path / "children"  # the ids of the jobs that come after it
        self.queue = path / "queue"  # in an allocation: the ids of the jobs sent to it
        self.dropped = path / "dropped"  # there if its data has been deleted
        self.pack = Pack(path)
        self.packed_blobs = path / "blobs"  # only in the pack
        self._places: dict[int, tuple[int, int]] = {}  # each task's array, and its place in that

    @cached_property
    def spec(self) -> Spec:
        fields = self.read("job")
        if fields is None:
            raise JobNotFoundError(f"Job {self.id} does not exist. `%jobs` lists those that do.")
        try:
            version = fields.pop("format")
            if version > FORMAT:
                raise StoreError(
                    f"Job {self.id} has format {version}, newer than this release reads "
                    f"({FORMAT}). Upgrade jupyter-gpu-lab."
                )
            fields["resources"] = Resources(**fields["resources"])
            fields["site"] = Site(**fields.get("site", {}))
            return Spec(**fields)
        except (KeyError, TypeError):
            raise StoreError(f"{self.path}/job.json is damaged. Delete the job.") from None

    def write_spec(self, spec: Spec) -> None:
        self.write("job", spec.stored())
        self.spec = spec

    def write(self, name: str, value: Mapping[str, Any]) -> None:
        write_record(self.path / f"{name}.json", value)

    def read(self, name: str) -> Any:
        return read_json(self.path / f"{name}.json")

    def blobs(self) -> Blobs:
        return Blobs(self.home / "blobs", self.refs)

    def task(self, index: int) -> Task:
        return Task(self.path / "tasks" / str(index), self.pack)

    def parameters(self, index: int) -> dict[str, Any]:
        """A task's, for display. A search's trial has none until it starts."""
        if self.spec.search:
            return (self.pack.read_json(self.task(index).trial) or {}).get("point", {})
        return self.spec.sweep[index] if self.spec.sweep else {}

    @property
    def may_lose_tasks(self) -> bool:
        """Whether it can complete though some have failed: a search, unless it was cancelled."""
        return bool(self.spec.search) and not nfs.exists(self.path / "cancel")

    def is_pruned(self, index: int) -> bool:
        """Whether it is a search's trial that was stopped early. Its end says `completed`."""
        trial = self.pack.read_json(self.task(index).trial) if self.spec.search else None
        return trial is not None and "pruned_at" in trial

    def begun_tasks(self) -> set[int]:
        """Those that have a folder."""
        return {int(name) for name in self.pack.names(self.path / "tasks") if name.isdecimal()}

    def check_has_data(self) -> None:
        if nfs.exists(self.dropped):
            raise JobError(
                f"The data of job {self.id} has been deleted, by `gpulab rm --data` or the "
                "retention_days setting. Its record and logs remain. Submit it again."
            )

    def sibling(self, job_id: str) -> "JobFolder":
        return JobFolder(self.path.with_name(job_id))

    def parent(self) -> "tuple[JobFolder, int | None] | None":
        """The job named by --after, and its task if one was named."""
        if not self.spec.after:
            return None
        job_id, _, task = self.spec.after.partition("_")
        return self.sibling(job_id), int(task) if task else None

    def allocations_pid(self) -> int | None:
        """The process on its node that serves its allocation. An older release names none."""
        if not self.spec.allocation:
            return None
        return (self.sibling(self.spec.allocation).read("served") or {}).get("pid")

    def tensorboard_logs(self, task: int | None = None) -> Path:
        """Each job has a folder in the one that --tensorboard names, which others may name too.

        In a sweep each task has one in that, named for its parameters as its run will be.
        """
        root = self.path / "tensorboard"
        if self.spec.tensorboard:
            name = re.sub(r"\W+", "_", self.spec.name)[:40]
            root = Path(self.spec.tensorboard, f"{name}-{self.id}")
        if task is None or not self.spec.sweep:
            return root
        label = ",".join(f"{name}={value}" for name, value in self.parameters(task).items())
        return root / re.sub(r"[^\w=.,+-]+", "_", f"{task}-{label}")[:60]

    def scheduler_log(self, task: int) -> JobFile:
        """What the scheduler and the batch script printed. The cell's output is elsewhere."""
        if task not in self._places:
            self._places = {
                index: (part, element)
                for part, tasks in enumerate(self.scheduler_ids.values())
                for element, index in enumerate(tasks)
            }
        part, element = self._places.get(task, (0, task))
        return JobFile(self.log_named(part, element), self.pack)

    def log_named(self, part: int, element: int | str) -> Path:
        return self.path / f"scheduler-{part}-{element}.log"

    def mark_queued(self, queued: Queued) -> None:
        self.write("queued", asdict(queued) | {"time": time.time()})

    def queued(self) -> Queued | None:
        saved = self.read("queued")
        if saved is None:
            return None
        return Queued(saved["ids"], saved.get("cluster"), saved.get("window"))

    @property
    def scheduler_ids(self) -> dict[str, list[int]]:
        return (self.read("queued") or {}).get("ids", {})

    def request_cancel(self, task: int | None = None) -> None:
        mark = self.path / ("cancel" if task is None else f"cancel-{task}")
        try:
            touch(mark)
        except OSError:  # a second name for a file needs no room in a quota
            os.link(self.script, mark)

    def cancel_requested(self, task: int) -> bool:
        return bool(self.cancelled_among([task]))

    def cancelled_among(self, tasks: Iterable[int]) -> set[int]:
        if nfs.exists(self.path / "cancel"):
            return set(tasks)
        return {task for task in tasks if os.path.exists(f"{self.path}/cancel-{task}")}

    def remove(self) -> None:
        # Renamed first, so that nobody lists a half-deleted job.
        hidden = self.path.with_name(f".deleted-{self.id}")
        try:
            os.rename(self.path, hidden)
        except FileNotFoundError:
            return
        shutil.rmtree(hidden, ignore_errors=True)
