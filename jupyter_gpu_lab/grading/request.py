"""What the grading jobs ask for, and the submit of their array."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..config import GpuLab, hub_session
from ..containers.images import Images
from ..containers.runtime import runtime_folder
from ..containers.tools import run_tool
from ..courses.course import Course
from ..debug import suppress
from ..errors import OptionError, SchedulerError
from ..jobs.options.defaults import with_settings
from ..jobs.options.request import Options
from ..jobs.options.table import OPTIONS
from ..jobs.stored import StoredJob
from ..jobs.submission import Receipt, submit_work
from ..jobs.submission.work import Recipe, Work
from ..resources import format_duration
from .batch import Batch, Plan
from .containment import exposed

_SECONDS, _CELL_SECONDS, _MEMORY_MB = 30 * 60, 10 * 60, 8 * 1024
_START_SECONDS = 5 * 60  # which the job has besides, to start its containers and tidy up
_TAKEN = """
    gpus gpus_per_node shards cpus_per_task mem time partition account qos job_name tag reservation
    mail_user sbatch max_parallel notify image module env profile backend
""".split()  # noqa: SIM905
_COMPILE = """\
import sys; sys.path[:0] = sys.argv[1:]
import ipykernel.kernelapp, ipykernel.debugger, jupyter_gpu_lab.grading.inside
"""


@dataclass
class Request:
    """What the instructor typed."""

    options: Options
    students: list[str] = field(default_factory=list)
    force: bool = False
    cell_seconds: int | None = None
    data: list[Path] = field(default_factory=list)
    csv: Path | None = None


def check_options(options: Options) -> None:
    if options.command:
        raise OptionError(f"{options.command[0]!r} is not an option. Name one assignment.")
    for option in OPTIONS:
        if getattr(options, option.name) and option.name not in _TAKEN:
            raise OptionError(f"{option.flags[-1]} does not apply to grading. Leave it out.")
    if options.time == 0:
        raise OptionError("--time: a submission needs a limit, or an endless loop has none.")


def find_image(course: Course, options: Options, settings: GpuLab) -> Path:
    name, session = options.image or course.image, hub_session()
    if not name and session and session.image:  # that of the course's profile
        return Path(session.image)
    if not name or name.lower() == "none":
        raise OptionError(
            "Students' code runs only in a container. Give the course file an image, "
            "or add --image NAME."
        )
    return Images(settings).resolve(name, site_first=not options.image)


class Launcher:
    """Refuses at once what can be told from here. Containment is checked on each node."""

    def __init__(
        self, course: Course, request: Request, settings: GpuLab, private: Sequence[Path]
    ) -> None:
        if os.geteuid() == 0:
            raise OptionError("No container holds root's code in. Grade as an ordinary user.")
        self._request, self._settings = request, settings
        self._image = find_image(course, request.options, settings)
        self._private = [str(path) for path in [*private, settings.home_path]]
        if session := hub_session():  # which has the relay to Slurm
            self._private.append(session.folder)
        self._defaults = _defaults(course)
        self._asked = with_settings(request.options, settings, self._defaults)
        self._seconds = self._asked.time or _SECONDS
        self._job_seconds = self._seconds + _START_SECONDS
        if (most := course.limits.time) and self._asked.qos == course.qos:
            if self._seconds > most:
                limit = format_duration(most)
                raise OptionError(f"--time is over the course's {limit}. Name another --qos.")
            self._job_seconds = min(self._job_seconds, most)
            self._seconds = min(self._seconds, max(most - _START_SECONDS, most // 2))
        for folder in request.data:
            check_data(folder, self._private)

    def plan(self, cell_seconds: int | None) -> Plan:
        """`cell_seconds` is nbgrader's setting."""
        resources = self._asked.resources()
        given = [self._request.cell_seconds, cell_seconds, _CELL_SECONDS]
        return Plan(
            image=str(self._image),
            runtime=str(_compiled_runtime(self._settings.home_path)),
            seconds=self._seconds,
            cell_seconds=next(each for each in given if each is not None) or self._seconds,
            memory_mb=resources.memory_mb,
            has_gpus=bool(resources.gpus or resources.shards),
            private=self._private,
            data=list(map(str, self._request.data)),
            variables=dict(self._request.options.env),
        )

    def submit(self, name: str, batch: Batch, students: list[str], avoid: set[str]) -> StoredJob:
        """The jobs start on the host, each with one rank, whatever the user's defaults say."""
        options = replace(
            self._request.options,
            sweep=[("student", students)],
            time=self._job_seconds,
            env=[],
            image="none",
            backend=self._asked.backend,
            ssh="off",
            nodes=1,
            requeue=0,
            stop_idle=0,
            queue=True,
        )
        session = hub_session()
        python = session.host_python if session and session.image else sys.executable
        work = Work(
            "command",
            name,
            options,
            argv=[python, "-P", "-m", f"{__package__}.node", str(batch.path)],
            recipe=Recipe(self._defaults, "once", lambda: None, cwd=str(batch.path.parent)),
        )
        names_nodes = any(
            each.startswith(("--exclude", "--nodelist")) for each in self._asked.sbatch
        )
        if avoid and not names_nodes:
            sbatch = [*options.sbatch, f"--exclude={','.join(sorted(avoid))}"]
            with suppress(OptionError, SchedulerError):  # there may be no other node
                return _job_of(replace(work, options=replace(options, sbatch=sbatch)))
        return _job_of(work)


def _job_of(work: Work) -> StoredJob:
    receipt = submit_work(work)
    if not isinstance(receipt, Receipt):
        raise OptionError("Grading has no dry run. Take --dry-run out of the profile or defaults.")
    return receipt.job


def _defaults(course: Course) -> Options:
    limits = course.limits
    options = Options(account=course.account, qos=course.qos, time=_SECONDS)
    options.mem = min(_MEMORY_MB, limits.memory or _MEMORY_MB)
    if limits.time:
        options.time = min(_SECONDS, limits.time)
    if limits.gpus != 0:
        options.gpus = (None, 1)
    elif limits.shards:
        options.shards = 1
    return options


def check_data(folder: Path, private: list[str]) -> None:
    if not folder.is_dir():
        raise OptionError(f"--data: there is no folder {folder}.")
    status = folder.stat()
    around = [each for each in private if folder.resolve().is_relative_to(Path(each).resolve())]
    within = exposed({"": [status.st_dev, status.st_ino]}, [*private, str(Path.home())])
    if path := within or next(iter(around), None):
        raise OptionError(f"--data {folder} would show {path} to students. Name a folder of data.")


def _compiled_runtime(home: Path) -> Path:
    """A container cannot write to it, so each would compile the kernel's modules again."""
    folder = runtime_folder(home, for_notebook=True)
    paths = [f"{folder}/ours", f"{folder}/site-packages"]
    argv = [sys.executable, "-I", "-S", "-c", _COMPILE, *paths]
    run_tool(argv, "Cannot prepare a kernel for the image", 600)
    return folder
