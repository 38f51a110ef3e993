"""`%alloc`."""

from typing import Any

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import OptionError, SchedulerError, suggest
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.job import job_named
from jupyter_gpu_lab.jobs.options.parser import options_help, parse_words
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.queueing import held_allocations
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.jobs.submission.work import ONLY_FOR_JOBS, allocation_work
from jupyter_gpu_lab.magics.cards import show_live_card
from jupyter_gpu_lab.magics.submitting import launch
from jupyter_gpu_lab.magics.usage import has_help, show_usage
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.records import State

_NOT_LISTED = (*ONLY_FOR_JOBS, "max_parallel", "tensorboard", "template", "set")


def alloc(shell: Any, line: str) -> None:
    words = split_line(line, shell.user_ns)
    if has_help(words):
        show_usage(shell, "alloc", options_help(leave_out=_NOT_LISTED))
    elif not words:
        for job in _held([]):
            show_live_card(shell, job)
    elif words[0].lower() == "release":
        for job in _held(words[1:]):
            _release(job)
    else:
        _hold(shell, words)


def _held(names: list[str]) -> list[StoredJob]:
    """The held allocations with these names, or all of them. Says so if there is none."""
    settings = load_settings()
    folders = [folder for folder, _ in held_allocations(Home(settings.home_path), settings)]
    named = list(map(job_named, names))
    for job in named:
        if job.id not in (folder.id for folder in folders):
            raise OptionError(f"Job {job.id} is not a held allocation. `%alloc` shows those.")
    if not folders:
        notebook.say("No allocation is held. To hold one: %alloc --gpus 1 --time 1h")
    return named or [StoredJob(folder, settings) for folder in folders]


def _release(job: StoredJob) -> None:
    try:
        job.cancel()
    except SchedulerError as error:  # it is marked, and the others must still be released
        notebook.warn(str(error))
    else:
        notebook.say(f"Released the allocation {job.id}.")


def _hold(shell: Any, words: list[str]) -> None:
    options = parse_words(words)
    if options.command:
        hint = suggest(options.command[0], ["release"])
        raise OptionError(f"%alloc takes resource options, or `release`.{hint}")
    job = launch(shell, allocation_work(options))
    if job and options.wait:
        for status in job.watch():
            if status.state is not State.PENDING or status.never:
                break
