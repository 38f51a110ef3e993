"""One job's folder. Every file in it has one writer; docs/architecture.md lists them."""

import os
import re
import shutil
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import JobNotFoundError, StoreError
from ..resources import Resources
from .blobs import Blobs
from .files import make_folder, names_in, read_json, touch, write_record
from .records import FORMAT, End, Spec


@dataclass(frozen=True)
class Attempt:
    """One run of one task. A requeue starts the next."""

    path: Path

    @property
    def number(self) -> int:
        return int(self.path.name)

    def output(self, rank: int) -> Path:
        return self.path / f"output-{rank}.jsonl"

    def write(self, name: str, value: dict[str, Any], sync: bool = False) -> None:
        write_record(self.path / f"{name}.json", value, sync)

    def read(self, name: str) -> Any:
        return read_json(self.path / f"{name}.json")

    def write_end(self, end: End, rank: int | None = None) -> None:
        self.write("end" if rank is None else f"end-{rank}", asdict(end), sync=True)

    def end(self, rank: int | None = None) -> End | None:
        if (fields := self.read("end" if rank is None else f"end-{rank}")) is None:
            return None
        try:
            return End(**fields)
        except TypeError:
            raise StoreError(f"The end record in {self.path} is damaged. Rerun the job.") from None


@dataclass(frozen=True)
class Task:
    """One point of a sweep. Any other job has the single task 0."""

    path: Path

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

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.path / str(number))

    def attempts(self) -> list[Attempt]:
        numbers = sorted(int(name) for name in names_in(self.path) if name.isdecimal())
        return [self.attempt(number) for number in numbers]

    def latest(self) -> Attempt | None:
        attempts = self.attempts()
        return attempts[-1] if attempts else None

    def is_completed(self) -> bool:
        return bool(
            (attempt := self.latest()) and (end := attempt.end()) and end.outcome == "completed"
        )

    def begin_attempt(self, may_repeat: bool) -> Attempt | None:
        """None if it has begun already: sbatch's own retries can queue a job twice."""
        latest = self.latest()
        attempt = self.attempt(latest.number + 1 if latest and may_repeat else 0)
        make_folder(self.path)
        try:
            attempt.path.mkdir(mode=0o700)
        except FileExistsError:
            return None
        return attempt


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.home = path.parent.parent
        self.script = path / "script.sh"
        self.refs = path / "refs"
        self.children = path / "children"  # the ids of the jobs that come after it
        self.queue = path / "queue"  # in an allocation: the ids of the jobs sent to it
        self._places: dict[int, tuple[int, int]] = {}  # each task's array, and its place in that

    @cached_property
    def spec(self) -> Spec:
        fields = self.read("job")
        if fields is None:
            raise JobNotFoundError(f"Job {self.id} does not exist. `%jobs` lists those that do.")
        try:
            if (version := fields.pop("format")) > FORMAT:
                raise StoreError(
                    f"Job {self.id} has format {version}, newer than this release reads "
                    f"({FORMAT}). Upgrade jupyter-gpu-lab."
                )
            return Spec(**fields | {"resources": Resources(**fields["resources"])})
        except (KeyError, TypeError):
            raise StoreError(f"{self.path}/job.json is damaged. Delete the job.") from None

    def write_spec(self, spec: Spec) -> None:
        self.write("job", {"format": FORMAT} | asdict(spec))
        self.spec = spec

    def write(self, name: str, value: dict[str, Any]) -> None:
        write_record(self.path / f"{name}.json", value)

    def read(self, name: str) -> Any:
        return read_json(self.path / f"{name}.json")

    def blobs(self) -> Blobs:
        return Blobs(self.home / "blobs", self.refs)

    def task(self, index: int) -> Task:
        return Task(self.path / "tasks" / str(index))

    def sibling(self, job_id: str) -> "JobFolder":
        return JobFolder(self.path.with_name(job_id))

    def parent(self) -> "tuple[JobFolder, int | None] | None":
        """The job named by --after, and its task if one was named."""
        if not self.spec.after:
            return None
        job_id, _, task = self.spec.after.partition("_")
        return self.sibling(job_id), int(task) if task else None

    def tensorboard_logs(self, task: int | None = None) -> Path:
        """In a sweep each task has a folder, named for its parameters as its run will be."""
        root = Path(self.spec.tensorboard or self.path / "tensorboard")
        if task is None or not self.spec.sweep:
            return root
        label = ",".join(f"{name}={value}" for name, value in self.spec.sweep[task].items())
        return root / re.sub(r"[^\w=.,+-]+", "_", f"{task}-{label}")[:60]

    def scheduler_log(self, task: int) -> Path:
        """What the scheduler and the batch script printed. The cell's output is elsewhere."""
        self._places = self._places or {
            index: (part, element)
            for part, tasks in enumerate(self.scheduler_ids.values())
            for element, index in enumerate(tasks)
        }
        return self.log_named(*self._places.get(task, (0, task)))

    def log_named(self, part: int, element: int | str) -> Path:
        return self.path / f"scheduler-{part}-{element}.log"

    def mark_queued(self, ids: dict[str, list[int]]) -> None:
        self.write("queued", {"ids": ids, "time": time.time()})

    @property
    def scheduler_ids(self) -> dict[str, list[int]]:
        """The scheduler's ids for this job, each with the tasks that it runs, in array order."""
        return (self.read("queued") or {}).get("ids", {})

    def request_cancel(self, task: int | None = None) -> None:
        touch(self.path / ("cancel" if task is None else f"cancel-{task}"))

    def cancel_requested(self, task: int) -> bool:
        return (self.path / "cancel").exists() or (self.path / f"cancel-{task}").exists()

    def remove(self) -> None:
        # Renamed first, so that nobody lists a half-deleted job.
        doomed = self.path.with_name(f".deleted-{self.id}")
        try:
            os.rename(self.path, doomed)
        except FileNotFoundError:
            return
        shutil.rmtree(doomed, ignore_errors=True)
