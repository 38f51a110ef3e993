"""Weights & Biases. A job logs to the run that the notebook has open.

A run's object is only a way to a service process, which ends with the kernel. So a job starts a
service of its own, and opens the run there again by its id, from the notebook's step. It never
marks the run as finished. A pull gives the notebook's object the job's config, summary and step.
"""

import os
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ...debug import suppress
from ...errors import TransferError
from ..context import Context, Reduced, Reducer
from .base import Library, Settings, Values, lazy

wandb = lazy("wandb")

_PROGRESS = "progress "  # and a run's id, among the settings


class Identity(NamedTuple):
    """What it takes to open a run again. Stored pickles name it."""

    id: str
    entity: str | None
    project: str | None
    name: str | None
    group: str | None
    job_type: str | None
    tags: tuple[str, ...]
    folder: str
    mode: str
    base_url: str


@dataclass
class Progress:
    """Stored pickles name it."""

    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    step: int = 0
    is_finished: bool = False


# By id, the runs that have passed between this process and another, or their `ClosedRun`s.
_runs: dict[str, Any] = {}
_as_given: dict[str, Progress] = {}  # in a job: how they stood in the notebook
_notes: list[str] = []  # said as the job ends, since nothing is shown while its inputs load


class ClosedRun:
    """Stands for a run that has ended, or that this kernel does not have open."""

    def __init__(self, identity: Identity, progress: Progress) -> None:
        vars(self).update(identity._asdict())
        self.identity, self.progress = identity, progress
        self.config, self.summary = wandb.Config(), dict(progress.summary)
        self.config.update(progress.config)

    def finish(self, *_: Any, **__: Any) -> None: ...

    def log(self, *_: Any, **__: Any) -> NoReturn:
        raise TransferError(
            f"The W&B run {self.identity.id} is not open here. "
            f"To go on with it: import wandb; wandb.init(id={self.identity.id!r}, resume='allow')"
        )

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        return _reduce_run(context, self)


def _is_in_job() -> bool:
    return "GPULAB_JOB" in os.environ


def _is_open(run: Any) -> bool:
    return isinstance(run, wandb.sdk.wandb_run.Run) and not vars(run).get("_is_finished")


def _identity(run: Any) -> Identity:
    if isinstance(run, ClosedRun):
        return run.identity
    settings = run._settings
    return Identity(
        id=settings.run_id,
        entity=settings.entity,
        project=settings.project,
        name=settings.run_name,
        group=settings.run_group,
        job_type=settings.run_job_type,
        tags=tuple(settings.run_tags or ()),
        folder=os.path.abspath(settings.root_dir),
        mode=settings.mode,
        base_url=settings.base_url,
    )


def _progress(run: Any) -> Progress:
    if isinstance(run, ClosedRun):
        return Progress(run.config.as_dict(), run.summary, run.progress.step, True)
    progress = Progress(run.config.as_dict(), is_finished=not _is_open(run))
    progress.summary = {key: each for key, each in _summary(run).items() if not key.startswith("_")}
    if not progress.is_finished:
        with suppress(Exception):  # a run in shared mode has none
            progress.step = int(run.step)
    return progress


def _summary(run: Any) -> dict[str, Any]:
    if isinstance(run.summary, dict):  # a disabled run's, which keeps whatever was logged
        return {k: each for k, each in run.summary.items() if isinstance(each, int | float | str)}
    if _is_open(run):
        return run.summary._as_dict()
    final = getattr(run, "_final_summary", None)
    return wandb.sdk.lib.proto_util.dict_from_proto_list(final.item) if final else {}


def _open(identity: Identity, progress: Progress) -> Any:
    """A node may have no way to the server. The job's metrics are then kept for `wandb sync`."""
    try:
        return _init(identity, progress)
    except (wandb.errors.CommError, wandb.errors.UsageError) as error:
        if identity.mode not in ("online", "shared"):
            raise
        run = _init(identity._replace(mode="offline"), progress)
        _notes.append(
            f"W&B could not be reached ({error}). To upload this job's metrics: "
            f"wandb sync --append {os.path.dirname(run.dir)}"
        )
        return run


def _init(identity: Identity, progress: Progress) -> Any:
    """W&B takes several writers at once only in its shared mode."""
    is_first = os.environ.get("RANK", "0") == os.environ.get("GPULAB_TASK", "0") == "0"
    mode = "shared" if identity.mode == "online" and not is_first else identity.mode
    wanted: dict[str, Any] = {"silent": True, "base_url": identity.base_url}
    if _is_in_job():
        wanted |= {"x_update_finish_state": False, "x_primary": mode != "shared"}
    known = wandb.Settings.model_fields
    run = wandb.init(
        id=identity.id,
        entity=identity.entity,
        project=identity.project,
        name=identity.name,
        group=identity.group,
        job_type=identity.job_type,
        tags=identity.tags or None,
        dir=identity.folder,
        mode=mode,
        config=progress.config,
        resume="allow" if mode == "online" else None,
        reinit="create_new",
        settings={name: value for name, value in wanted.items() if name in known},
    )
    _advance(run, progress)
    return run


def _advance(run: Any, progress: Progress) -> None:
    now = _progress(run)
    run.config.update(_differing(progress.config, now.config), allow_val_change=True)
    run.summary.update(_differing(progress.summary, now.summary))
    if progress.step > now.step and run._settings.mode != "shared":
        run.log({}, step=progress.step, commit=False)


def _differing(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in new.items() if key not in old or old[key] != each}


def _opened(identity: Identity, progress: Progress) -> Any:
    """A variable may hold the run already, closed. That object becomes the open one."""
    old = _runs.get(identity.id)
    if not _is_open(old):
        _runs[identity.id] = run = _open(identity, progress)
        if old is not None:
            old.__class__, old.__dict__ = type(run), vars(run)
        if _is_in_job():
            _as_given[identity.id] = progress
    return _runs[identity.id]


def _run(identity: Identity, progress: Progress) -> Any:
    """This process's object for a run. Only a job opens one: a kernel may be just looking."""
    if identity.id in _runs:
        return _runs[identity.id]
    if _is_open(wandb.run) and wandb.run.id == identity.id:
        return wandb.run
    if _is_in_job() and not progress.is_finished:
        return _opened(identity, progress)
    return _runs.setdefault(identity.id, ClosedRun(identity, progress))


def _reduce_run(context: Context, run: Any) -> Reduced:
    """What is logged changes the run, and not the variable that names it."""
    identity = _identity(run)
    if context.comparing:
        return str, (identity.id,)
    _runs[identity.id] = run
    return _run, (identity, _progress(run))


def _reduce_part(context: Context, part: Any) -> Reduced:
    """A run's config or summary, which reports to it."""
    is_config = isinstance(part, wandb.Config)
    callback = vars(part).get("_callback" if is_config else "_update_callback")
    if isinstance(run := getattr(callback, "__self__", None), wandb.sdk.wandb_run.Run):
        return getattr, (run, "config" if is_config else "summary")
    return (_config, (part.as_dict(),)) if is_config else NotImplemented


def _config(items: dict[str, Any]) -> Any:
    config = wandb.Config()
    config.update(items)
    return config


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, wandb.sdk.wandb_run.Run):
        return _reduce_run
    return (
        _reduce_part if issubclass(kind, wandb.Config | wandb.sdk.wandb_summary.Summary) else None
    )


def _read(_: Any) -> Values:
    """A job tells only what it has changed, so as not to undo what the notebook did meanwhile."""
    current = wandb.run if _is_open(wandb.run) else None
    if current is not None and not LIBRARY.is_supported:
        raise NotImplementedError("it cannot open a run again")  # of which the submit then warns
    if current is not None:
        _runs[current.id] = current
    is_jobs_own = current is not None and _is_in_job() and current.id not in _as_given
    values: Values = {"run": current and (_identity(current), is_jobs_own)}
    for key, run in _runs.items():
        if given := _as_given.get(key):
            values[_PROGRESS + key] = now = _progress(run)
            now.config = _differing(now.config, given.config)
            now.summary = _differing(now.summary, given.summary)
        elif _is_open(run):
            values[_PROGRESS + key] = _progress(run)
    return values


def _write(_: Any, values: Values) -> None:
    identity, is_jobs_own = values.get("run") or (None, False)
    if identity and (_is_in_job() or is_jobs_own):
        progress = values.get(_PROGRESS + identity.id) or _as_given.get(identity.id, Progress())
        sys.modules["wandb.sdk.wandb_init"]._set_global_run(_opened(identity, progress))
    elif "run" in values and _is_in_job():
        sys.modules["wandb.sdk.lib.module"].unset_globals()
    for key, run in list(_runs.items()):
        if (progress := values.get(_PROGRESS + key)) and _is_open(run):
            _advance(run, progress)
            if progress.is_finished:
                run.finish()


def _end_job() -> None:
    for run in {id(each): each for each in (*_runs.values(), wandb.run)}.values():
        if _is_open(run):
            run._settings.silent = True  # in the notebook it would still be open, and say nothing
            run.finish()
    for note in _notes:
        print(note, file=sys.stderr)


LIBRARY: Library = Library(
    "wandb",
    oldest="0.19.10",
    reducer_for=reducer_for,
    settings={"wandb": Settings("wandb", _read, _write, forward_only=_PROGRESS)},
    left_alone=r"wandb[.:]",
    end_job=_end_job,
)
