"""Turns options and something to run into a job."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ..config import load_settings
from ..errors import GpulabError, OptionError
from ..resources import format_size
from ..schedulers import launchers
from ..schedulers.choice import backend_named, choose_backend
from ..schedulers.environment import environment_for_job
from ..state import chaining, load, warnings
from ..state.analysis import user_modules
from ..state.analysis.needs import Needs, analyse
from ..state.capture import Capture, Request, store_snapshot
from ..state.hardware.plan import Plan
from ..state.hardware.remarks import on_dependencies
from ..state.pull import Loan
from ..state.settings import hash_seed, transfer
from ..store.home import Home
from ..store.records import TEMPLATE_SCRIPT, Kind, Spec
from . import hardware, notebook, results
from .cleaning import tidy_now_and_then
from .job import Job, get_job
from .options.defaults import ignored_variables, with_settings
from .options.request import Options
from .options.site import add_gpus_of_node, site_for
from .options.sweeps import for_display, sweep_points
from .options.table import from_keywords, keyword_hint
from .progress import progress_bar
from .queueing import enqueue, new_folder, place, script_for
from .room import room_warnings
from .software import Software

MAX_CELL_BYTES = 10 * 2**20
MAX_STATE_BYTES = 2**40


@dataclass
class Recipe:
    """What a template adds to a submit."""

    defaults: Options
    launcher: str
    on_sent: Callable[[], None]
    record: dict[str, Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)


class Submission:
    """Checked and captured by one of the `of_` methods; then `describe` it or `send` it."""

    def __init__(
        self, options: Options, kind: Kind, name: str, recipe: Recipe | None = None
    ) -> None:
        self.settings = settings = load_settings()
        self.options = options = with_settings(
            options, settings, recipe.defaults if recipe else None
        )
        if (options.template or options.set) and not recipe:
            raise OptionError(
                "--set needs --template, which goes on a %submit, %%submit or gpulab submit line."
            )
        self._recipe = recipe
        self.home = Home(settings.home_path)
        self.capture: Capture | None = None
        self.snapshot: user_modules.Snapshot = {}
        self._plan = Plan()
        self.ancestors: frozenset[str] = frozenset()
        backend, resources = (
            choose_backend(options.backend or settings.backend),
            options.resources(),
        )
        site = site_for(resources, settings, backend)
        self._asks_for_gpus = bool(resources.gpus or resources.shards)
        if site.whole_nodes:
            add_gpus_of_node(resources, settings, kind == "allocation")
        if kind == "allocation" and not options.names_ranks:
            resources.ranks_per_node = max(resources.gpus_per_node, 1)  # a CPU for each GPU
        self.remarks = backend_named(backend, settings).check(resources, site)
        self.remarks += ignored_variables() if backend == "slurm" else []
        self.points = sweep_points(options.sweep, notebook.namespace()) if options.sweep else None
        if options.max_parallel and not self.points:
            raise OptionError("--max-parallel limits a sweep: add --sweep, or leave it out.")
        self.parent = _parent_of(options.after)
        self.spec = Spec(
            kind=kind,
            name=options.job_name or name,
            backend=backend,
            resources=resources,
            cwd=_working_directory(),
            python=sys.executable,
            created=time.time(),
            outputs=options.outputs or None,
            env=dict(options.env),
            modules=options.module,
            sweep=list(map(for_display, self.points)) if self.points else None,
            max_parallel=options.max_parallel,
            after=self.parent.id if self.parent else None,
            requeue=options.requeue or 0,
            tensorboard=options.tensorboard
            and os.path.abspath(os.path.expanduser(options.tensorboard)),
            distributed=resources.ranks > 1 or options.nproc_per_node is not None,
            site=site,
        )
        if recipe:
            self.spec.launcher, self.spec.template = recipe.launcher, recipe.record
            self.spec.variables = recipe.variables
            self.spec.distributed &= recipe.launcher not in ("once", "sbatch")
            launchers.check(self.spec)
        backend_named(backend, settings).directives(self.spec)  # refuses what a script cannot hold
        self.software = Software(self.spec, options, settings)

    @classmethod
    def of_cell(cls, options: Options, source: str, recipe: Recipe | None = None) -> "Submission":
        if options.command:
            raise OptionError(
                f"{options.command[0]!r} is not an option. Put a value with spaces in quotes; "
                "to run a script, use %submit with one %."
            )
        if len(source) > MAX_CELL_BYTES:
            raise OptionError(
                f"The cell is over {format_size(MAX_CELL_BYTES)}. Keep data in a file."
            )
        if source.lstrip().startswith("%%submit"):
            raise OptionError("The cell has two %%submit lines. Remove one.")
        needs = analyse(source, notebook.as_python)
        self = cls(options, "cell", options.bind_as or _first_line(source), recipe)
        self.spec.source = source
        if re.search(r"^#SBATCH\s", source, re.M):
            self.remarks.append(
                "The cell's #SBATCH lines are comments. Put their options on the %%submit line."
            )
        swept = frozenset(self.points[0] if self.points else ())
        needs.assigned |= swept
        for name in self.options.outputs:
            needs.optional |= {name} - needs.certain
        self._capture(needs, {}, swept.union(self.spec.variables))
        return self

    @classmethod
    def of_function(cls, options: Options, call: tuple) -> "Submission":
        if not callable(call[0]):
            raise OptionError(f"submit() takes a function first, not a {type(call[0]).__name__}.")
        self = cls(options, "function", getattr(call[0], "__name__", type(call[0]).__name__))
        self._capture(Needs(), {"<call>": call}, frozenset())
        return self

    @classmethod
    def of_command(cls, options: Options) -> "Submission":
        """A `.py` file is run from a snapshot. Anything else is run as it is, with no shell."""
        if not (argv := options.command):
            raise OptionError(
                "Name a script or a command: `train.py --lr 0.1`, or `-- nvidia-smi`."
            )
        _refuse_variables(options)
        if any("\0" in word for word in argv):
            raise OptionError("A command cannot hold a NUL character.")
        argv = [os.path.expanduser(argv[0]), *argv[1:]]
        is_script = argv[0].lower().endswith(".py")
        if is_script and not os.path.isfile(argv[0]):
            raise OptionError(f"There is no script {argv[0]!r} in {os.getcwd()}.")
        elsewhere = options.image or options.module or options.pip or options.env or options.after
        if not is_script and not elsewhere and "/" in argv[0] and not shutil.which(argv[0]):
            raise OptionError(f"{argv[0]!r} does not exist, or is not executable.")
        self = cls(options, "script" if is_script else "command", os.path.basename(argv[0]))
        self.spec.argv = argv
        if is_script:
            self.snapshot = user_modules.snapshot_of_script(os.path.abspath(argv[0]))
        return self

    @classmethod
    def of_template(
        cls, options: Options, name: str, script: str, files: dict[str, str], recipe: Recipe
    ) -> "Submission":
        _refuse_variables(options)
        if sum(map(len, files.values())) > MAX_CELL_BYTES:
            raise OptionError(f"The code is over {format_size(MAX_CELL_BYTES)}. Keep it in a file.")
        self = cls(options, "template", options.bind_as or name, recipe)
        self.spec.source = next(iter(files.values()), script)
        self.spec.files = files | {TEMPLATE_SCRIPT: script}
        return self

    @classmethod
    def of_allocation(cls, options: Options) -> "Submission":
        only_for_jobs = (
            "sweep",
            "after",
            "requeue",
            "image",
            "pip",
            "module",
            "env",
            "inputs",
            "outputs",
        )
        for name in only_for_jobs:
            if getattr(options, name):
                raise OptionError(f"--{name} belongs on the jobs, not on their allocation.")
        self = cls(options, "allocation", "allocation")
        idle = self.settings.allocation_idle_minutes * 60
        self.spec = replace(self.spec, idle_seconds=idle, requeue=0, distributed=False)
        return self

    def _capture(self, needs: Needs, extras: dict[str, Any], provided: frozenset[str]) -> None:
        if self.points:
            extras["<sweep>"] = self.points
        if self.parent and (entry := self._inheritance(self.parent, needs)):
            extras[chaining.PARENT] = entry
        options = self.options
        request = Request(
            notebook.namespace(), needs, options.inputs, extras, provided, notebook.history()
        )
        request.detached = not options.wait
        self.capture = capture = Capture(request)
        if not self.parent:
            results.check_not_left_behind(needs.required.keys() - provided)
        self._plan = hardware.plan_for(capture)
        self.remarks += hardware.remarks_on(self._plan, capture, self._asks_for_gpus)
        self.remarks += capture.warnings
        self.remarks += warnings.on_devices(capture.graph.context, self.spec.resources)
        self.spec.distributed |= "init_process_group" in needs.words
        if capture.size > MAX_STATE_BYTES:
            raise OptionError(
                f"The inputs come to {format_size(capture.size)}, over the limit of "
                f"{format_size(MAX_STATE_BYTES)}. Load the data inside the cell instead."
            )
        self.software.check(capture)

    def _inheritance(self, parent: Job, needs: Needs) -> tuple | None:
        """The parent's originals, if its results are to be applied before this job's code."""
        (folder := parent._folder).check_has_data()
        whole_sweep = folder.spec.sweep and parent._task is None
        if (
            folder.spec.kind != "cell"
            or whole_sweep
            or results.was_pulled(folder, parent._task or 0)
        ):
            return None
        inputs = folder.spec.inputs or {}
        needs.imports.update(inputs["modules"])
        needs.words.update(inputs["words"])
        if loan := results.loan_for(folder):
            self.ancestors = loan.ancestors | {folder.id}
            needs.optional.update(key for key in loan.values if ":" not in key)
            return chaining.parent_entry(loan.values, loan.originals())
        values, originals = load.load_inputs(
            inputs, folder.blobs(), notebook.namespace(), may_map=True
        )
        if shadowed := sorted(values.keys() & notebook.namespace().keys() & needs.required.keys()):
            self.remarks.append(
                f"Job {parent.id} came from another kernel. If it changes {', '.join(shadowed)}, "
                "this job gets its objects, which nothing else in this notebook refers to."
            )
        return chaining.parent_entry(values, originals)

    def describe(self) -> str:
        """The script, and what would be sent."""
        folder = self.home.folder("JOB")
        lines = [script_for(folder, place(folder, self.spec, self.settings), self.settings)]
        if self.spec.files:
            lines += ["Would run:", self.spec.files[TEMPLATE_SCRIPT]]
        lines += [f"{name} = {value!r}" for name, value in self.spec.variables.items()]
        if self.capture:
            lines.append(f"Would send {format_size(self.capture.size)}:")
            for key, value in self.capture.values.items():
                if not key.startswith("<"):
                    lines.append(f"  {key.replace(':', '.')} ({type(value).__name__})")
        snapshot = self.capture.snapshot if self.capture else self.snapshot
        lines += [f"Would snapshot {path}" for path, _ in snapshot.values()]
        lines += [f"Would run {len(self.points):,} tasks."] if self.points else []
        return "\n".join(lines + self.remarks + on_dependencies(self._plan) + self._room_warnings())

    def _room_warnings(self) -> list[str]:
        size = self.capture.size if self.capture else 0
        return room_warnings(self.home.path, size, len(self.spec.tasks))

    def send(self) -> Job:
        for warning in self._room_warnings():
            notebook.warn(warning)
        with new_folder(self.home) as folder:
            blobs, environment = folder.blobs(), environment_for_job()
            if self.capture:
                environment |= hash_seed.starting_variables()
                with progress_bar(blobs, "Sending", self.capture.size):
                    self.spec.inputs = self.capture.store(blobs) | {"origin": folder.id}
                if plan := self._plan.stored():
                    self.spec.inputs["hardware"] = plan
            elif self.snapshot:
                self.spec.inputs = {"snapshot": store_snapshot(self.snapshot, blobs)}
            enqueue(folder, self.spec, environment, self.settings)
        if self.capture and self.spec.kind == "cell":
            results.keep_loan(folder, loan := Loan(self.capture, self.ancestors))
            if not self.options.wait or self.points:
                loan.detach(just_stored=True)
        elif self.capture:
            transfer.branch_generators()
        self.capture = None
        if self._recipe:
            self._recipe.on_sent()
        for remark in self.remarks:
            notebook.warn(remark)
        tidy_now_and_then(self.settings)
        return Job(folder, self.settings)


def _refuse_variables(options: Options) -> None:
    for flag, given in {"-i": options.inputs, "-o": options.outputs}.items():
        if given:
            raise OptionError(f"{flag} names a cell's variables. A script or command has none.")


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise GpulabError("The working directory has been deleted. Change to another.") from None


def _first_line(source: str) -> str:
    line = next(filter(None, (line.strip("# \t") for line in source.splitlines())), "cell")
    return line if len(line) <= 40 else f"{line[:39]}…"


def _parent_of(after: Any) -> Job | None:
    if isinstance(after, str) and isinstance(named := notebook.namespace().get(after), Job):
        return named
    return after if after is None or isinstance(after, Job) else get_job(after)


def submit(function: Callable[..., Any], /, *args: Any, **options: Any) -> Job:
    """Run `function(*args)` as a job. Options are `%%submit`'s, as in `gpus=2, time="2h"`.

    Pass the function's own keyword arguments with `functools.partial`.
    """
    parsed, unknown = from_keywords(options)
    for name in [*unknown, *(name for name in ("as", "dry_run") if options.get(name))]:
        raise OptionError(
            f"submit() has no option {name!r}.{keyword_hint(name)} "
            "Pass the function's own keywords with functools.partial."
        )
    job = Submission.of_function(parsed, (function, args)).send()
    if parsed.wait:
        job.wait()
    return job
