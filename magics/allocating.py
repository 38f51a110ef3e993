"""`%alloc`."""

from collections.abc import Callable
from typing import Any

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import JobError, OptionError, SchedulerError, suggest
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.allocations import is_own, owner_name
from jupyter_gpu_lab.jobs.job import job_named
from jupyter_gpu_lab.jobs.options.parser import options_help, parse_words
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.queueing import held_allocations
from jupyter_gpu_lab.jobs.releasing import jobs_in, release
from jupyter_gpu_lab.jobs.reports.holding import workers_in
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.jobs.submission.work import ONLY_FOR_JOBS, allocation_work
from jupyter_gpu_lab.magics.cards import show_live_card
from jupyter_gpu_lab.magics.help import has_help, show_usage
from jupyter_gpu_lab.magics.submitting import launch
from jupyter_gpu_lab.resources import first_few
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.live import activity_of
from jupyter_gpu_lab.store.records import State

_MOST_NAMED = 20  # variables
_NOT_LISTED = (*ONLY_FOR_JOBS, "queue", "live", "max_parallel", "tensorboard", "template", "set")


def alloc(shell: Any, line: str) -> None:
    words = split_line(line, shell.user_ns)
    if has_help(words):
        show_usage(shell, "alloc", options_help(leave_out=_NOT_LISTED))
    elif not words:
        _show(shell)
    elif verb := _VERBS.get(words[0].lower()):
        verb(words[1:])
    else:
        _hold(shell, words)


def _held() -> tuple[list[StoredJob], list[StoredJob]]:
    """This notebook's allocations, and the user's others."""
    settings = load_settings()
    own: list[StoredJob] = []
    others: list[StoredJob] = []
    for folder, _ in held_allocations(Home(settings.home_path), settings):
        (own if is_own(folder) else others).append(StoredJob(folder, settings))
    return own, others


def _show(shell: Any) -> None:
    own, others = _held()
    for allocation in own:
        show_live_card(shell, allocation)
        workers = workers_in(allocation)
        if workers and workers["state"] != "ended":
            notebook.say(f"To watch the live workers' GPUs: %gpus {workers['id']}")
        for job in jobs_in(allocation):
            notebook.say(f'Job {job.id} ("{job.spec.name}") is {job.state} in it.')
    if newer := _newer_in_workers():
        notebook.say(f"Newer in the live workers: {newer}. To fetch them: %alloc pull NAMES")
    _say_what_else_is_held(own, others)


def _newer_in_workers() -> str:
    """Empty if they cannot answer now: a listing waits for no queue and no cell."""
    from jupyter_gpu_lab.jobs.live import finding
    from jupyter_gpu_lab.jobs.live.variables import newer_names

    workers = finding.current()
    if workers is None or activity_of(workers.folder) not in ("idle", "ended"):
        return ""
    return first_few(newer_names(), _MOST_NAMED)


def _say_what_else_is_held(own: list[StoredJob], others: list[StoredJob]) -> None:
    lines = [
        f"The allocation {job.id} ({job.spec.resources}) belongs to {owner_name(job.folder)}. "
        f"To let it go: %alloc release {job.id}"
        for job in others
    ]
    if not own:
        by_whom = " by this notebook" if others else ""
        lines.insert(0, f"No allocation is held{by_whom}. To hold one: %alloc --gpus 1 --time 1h")
    if lines:
        notebook.say("\n".join(lines))


def _release(names: list[str]) -> None:
    """Another notebook's only by its id."""
    _refuse_options(names, "release [ID]")
    own, others = _held()
    named = list(map(job_named, names))
    for job in named:
        if job.id not in (each.id for each in own + others):
            raise OptionError(f"Job {job.id} is not a held allocation. `%alloc` shows those.")
    refusals = []
    for job in named or own:  # trouble with one must not leave the others held
        try:
            release(job, notebook.say)
        except SchedulerError as error:  # it is marked, and will end itself
            notebook.warn(str(error))
        except JobError as error:
            refusals.append(str(error))
    if refusals:
        raise JobError("\n".join(refusals))
    if not named:
        _say_what_else_is_held(own, others)


def _pull(words: list[str]) -> None:
    from jupyter_gpu_lab.jobs.live.variables import pull

    names = [word for word in words if word.lower() != "--force"]
    _refuse_options(names, "pull [NAME...] [--force]")
    pull(names, force=len(names) < len(words))


def _restart(words: list[str]) -> None:
    from jupyter_gpu_lab.jobs.live.starting import restart

    if words:
        raise OptionError(
            "%alloc restart takes nothing more. The next --live cell chooses the workers' software."
        )
    notebook.say(restart())


def _refuse_options(words: list[str], usage: str) -> None:
    if options := [word for word in words if word.startswith("-")]:
        raise OptionError(f"There is no option {options[0]} here. Write: %alloc {usage}")


_VERBS: dict[str, Callable[[list[str]], None]] = {
    "pull": _pull,
    "restart": _restart,
    "release": _release,
}


def _hold(shell: Any, words: list[str]) -> None:
    options = parse_words(words)
    if options.command:
        hint = suggest(options.command[0], _VERBS)
        raise OptionError(f"%alloc takes resource options, or one of: {', '.join(_VERBS)}.{hint}")
    job = launch(shell, allocation_work(options))
    if job and options.wait:
        for status in job.watch():
            if status.state is not State.PENDING or status.never:
                break
