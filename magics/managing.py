"""`%jobs` and `%alloc`."""

import re
from typing import Any

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import OptionError, SchedulerError, suggest
from jupyter_gpu_lab.jobs import cleaning, notebook
from jupyter_gpu_lab.jobs.job import Job, get_job, list_jobs
from jupyter_gpu_lab.jobs.options.table import parse_words
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.queueing import held_allocations, is_elsewhere
from jupyter_gpu_lab.jobs.reports.outputs import follow
from jupyter_gpu_lab.jobs.reports.summary import recent_jobs, size_line, summary
from jupyter_gpu_lab.jobs.submission import Submission
from jupyter_gpu_lab.magics.cards import Card, show_live_card
from jupyter_gpu_lab.magics.submitting import launch
from jupyter_gpu_lab.magics.waiting import wait_in_cell
from jupyter_gpu_lab.resources import parse_count
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.records import State
from jupyter_gpu_lab.views.tables import job_table, table_html, table_text

_ACTIONS = {
    "logs": "--rank",
    "pull": "--force",
    "rerun": "--failed",
    "wait": "",
    "cancel": "",
    "rm": "",
}


def jobs(shell: Any, line: str) -> None:
    words = split_line(line.replace("--rank=", "--rank "), shell.user_ns)
    if words in ([], ["--all"]):
        _show_list(shell, everything=bool(words))
        return
    action, rest = words[0].lower(), words[1:]
    if action not in _ACTIONS:
        if not rest and (
            re.fullmatch(r"(j\w{11}|\d+)(_\d+)?", action) or words[0] in shell.user_ns
        ):
            show_live_card(shell, job_named(shell, words[0]))
            return
        raise OptionError(
            f"%jobs has no action {words[0]!r}.{suggest(action, _ACTIONS)} "
            f"The actions are: {', '.join(_ACTIONS)}."
        )
    if action == "rm":
        _remove(shell, rest)
        return
    rank, flag = 0, _ACTIONS[action]
    if flagged := flag in rest:
        del rest[(at := rest.index(flag))]
        if action == "logs":
            rank = parse_count(rest.pop(at) if rest[at:] else "", least=0)
    if not rest or any(word.startswith("-") for word in rest):
        raise OptionError(f"Write: %jobs {action} ID{f' [{flag}]' if flag else ''}")
    for job in [job_named(shell, word) for word in rest]:
        match action:
            case "logs":
                print(job.logs(rank), end="")
            case "pull":
                job.pull(force=flagged)
            case "rerun":
                show_live_card(shell, job.rerun(failed=flagged))
            case "wait":
                wait_in_cell(shell, job, None)
            case "cancel":
                job.cancel()
                Card(shell, job).draw(summary(job))


def _remove(shell: Any, words: list[str]) -> None:
    parser = cleaning.removal_parser("%jobs rm")
    if {"-h", "--help"} & set(words):
        notebook.say(parser.format_help())
        return
    removal = cleaning.parse_removal(parser, words)
    named = [job_named(shell, word) for word in removal.ids]
    notebook.say("\n".join(cleaning.remove(named, removal, load_settings())))


def job_named(shell: Any, word: str) -> Job:
    named = shell.user_ns.get(word)
    return named if isinstance(named, Job) else get_job(word)


def _show_list(shell: Any, everything: bool) -> None:
    every = list_jobs()
    shown = [summary(job) for job in every] if everything else recent_jobs(every)
    if not shown:
        notebook.say("No jobs yet. Put %%submit on top of a cell.")
        return
    header, rows = job_table(shown)
    if notebook.has_display():
        bundle = {"text/html": table_html(header, rows), "text/plain": table_text(header, rows)}
        shell.display_pub.publish(bundle, {"gpulab": {}})
    else:
        notebook.say(table_text(header, rows))
    if older := len(every) - len(shown):
        notebook.say(f"And {older:,} older: %jobs --all")
    notebook.say(size_line(load_settings(), "%jobs rm"))


def _release(job: Job) -> None:
    try:
        job.cancel()
    except SchedulerError as error:  # it is marked, and the others must still be released
        notebook.warn(str(error))
    else:
        notebook.say(f"Released the allocation {job.id}.")


def alloc(shell: Any, line: str) -> None:
    settings = load_settings()
    words = split_line(line, shell.user_ns)
    if not words or words[0].lower() == "release":
        held = [
            Job(folder, settings)
            for folder, _ in held_allocations(Home(settings.home_path), settings)
        ]
        named = [job_named(shell, word) for word in words[1:]]
        for job in named:
            if job not in held:
                raise OptionError(f"Job {job.id} is not a held allocation. `%alloc` shows those.")
        if not held:
            notebook.say("No allocation is held. To hold one: %alloc --gpus 1 --time 1h")
        for job in named or held:
            if words:
                _release(job)
            else:
                show_live_card(shell, job)
        return
    options = parse_words(words)
    if options.command:
        hint = suggest(options.command[0], ["release"])
        raise OptionError(f"%alloc takes resource options, or `release`.{hint}")
    submission = Submission.of_allocation(options)

    for folder, _ in held_allocations(submission.home, settings):
        # Running the cell again must not take a second set of GPUs.
        same = (folder.spec.resources, folder.spec.backend)
        is_same = same == (submission.spec.resources, submission.spec.backend)
        if is_same and not options.dry_run and not is_elsewhere(folder, submission.spec, settings):
            job = Job(folder, settings)
            shell.user_ns.update({options.bind_as: job} if options.bind_as else {})
            notebook.say("This allocation is held already.")
            show_live_card(shell, job)
            break
    else:
        if not (launched := launch(shell, submission)):
            return
        job = launched
    if options.wait:
        for status, _ in follow(job):
            if status.state is not State.PENDING or status.never:
                break
