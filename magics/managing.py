"""`%jobs`."""

import re
from typing import Any, NamedTuple

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import JobNotFoundError, OptionError, suggest
from jupyter_gpu_lab.jobs import cleaning, notebook
from jupyter_gpu_lab.jobs.interrupting import cancel_each, interrupt_and_wait
from jupyter_gpu_lab.jobs.job import job_named, rerun
from jupyter_gpu_lab.jobs.options.rerun import parse_rerun, rerun_help
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.reports.stacks import stack_report
from jupyter_gpu_lab.jobs.reports.summary import recent_jobs, size_line, summary
from jupyter_gpu_lab.jobs.results import pull_and_report
from jupyter_gpu_lab.jobs.stored import all_jobs
from jupyter_gpu_lab.magics.cards import Card, show_live_card
from jupyter_gpu_lab.magics.help import has_help, show_usage
from jupyter_gpu_lab.magics.waiting import wait_in_cell
from jupyter_gpu_lab.resources import parse_count
from jupyter_gpu_lab.views.tables import job_table, table_html, table_text


class _Action(NamedTuple):
    about: str
    flag: str = ""  # the one option that it takes
    value: str = ""  # what stands for that option's value, if it has one
    operands: str = "ID..."


_ACTIONS = {
    "logs": _Action("Print a job's output so far. --rank gives another rank's.", "--rank", "N"),
    "pull": _Action(
        "Apply a cell's results to the notebook, or only those NAMEs. "
        "--force overwrites what has changed here.",
        "--force",
        operands="ID... [NAME...]",
    ),
    "stack": _Action(
        "Show where each rank is now, or was when the job was stopped. "
        "--rank shows one, with its libraries' frames.",
        "--rank",
        "N",
    ),
    "debug": _Action(
        "Open the debugger on a failed job's frames. --rank gives another rank's than the first "
        "to fail.",
        "--rank",
        "N",
        operands="ID",
    ),
    "wait": _Action("Show a job's output until it ends, and then pull its results."),
    "interrupt": _Action("Stop a job as the stop button stops a cell, and keep its work so far."),
    "cancel": _Action("Stop a job at once, and discard its work. Harmless if it has ended."),
    "fetch": _Action(
        "Bring the files that an --ssh job wrote, or those PATHs, to the notebook's folder.",
        operands="ID [PATH...]",
    ),
    "compare": _Action(
        "Show how runs differ: inputs, results, code, packages and curves.", operands="ID ID..."
    ),
    "tag": _Action("Add tags to runs, or show those that they have.", operands="ID... [TAG...]"),
    "untag": _Action("Take tags off runs.", operands="ID... TAG..."),
    "note": _Action('Set a run\'s note, or show it. "" removes it.', operands="ID [TEXT]"),
}
VERBS = [*_ACTIONS, "rerun", "rm"]  # these two share their options with `gpulab`'s
_LIKE_AN_ID = re.compile(r"(j\w{11}|\d+)(_\d+)?")
_NOTE = re.compile(r"\s*note\s+(\{.*?\}\S*|[^\s-]\S*)(.*)", re.I | re.S)


def jobs(shell: Any, line: str) -> None:
    if (match := _NOTE.fullmatch(line)) and not has_help([match[2].strip()]):
        _note(split_line(match[1], shell.user_ns), match[2].strip())
        return
    words = split_line(line.replace("--rank=", "--rank "), shell.user_ns)
    if words in ([], ["--all"]):
        _show_list(shell, everything=bool(words))
        return
    verb, rest = words[0].lower(), words[1:]
    if has_help(words):
        _show_help(shell, verb)
    elif verb == "rm":
        _remove(rest)
    elif verb == "rerun":
        _rerun(shell, rest)
    elif verb == "fetch":
        _fetch(rest)
    elif verb == "compare":
        _compare(shell, rest)
    elif verb in ("tag", "untag"):
        _tag(rest, remove=verb == "untag")
    elif verb in _ACTIONS:
        _act(shell, verb, rest)
    elif not rest and (_LIKE_AN_ID.fullmatch(verb) or words[0] in shell.user_ns):
        show_live_card(shell, job_named(words[0]))
    else:
        raise OptionError(
            f"%jobs has no action {words[0]!r}.{suggest(verb, VERBS)} "
            f"The actions are: {', '.join(VERBS)}."
        )


def _show_help(shell: Any, verb: str) -> None:
    if verb == "rm":
        notebook.say(cleaning.removal_parser("%jobs rm").format_help())
    elif verb == "rerun":
        notebook.say(rerun_help("%jobs rerun ID... [--failed] [resource options]"))
    elif action := _ACTIONS.get(verb):
        option = f"{action.flag} {action.value}".strip()
        usage = f"%jobs {verb} {action.operands}" + (f" [{option}]" if option else "")
        notebook.say(f"usage: {usage}\n\n{action.about}")
    else:
        show_usage(shell, "jobs")


def _act(shell: Any, verb: str, words: list[str]) -> None:
    flag, names, rank = _ACTIONS[verb].flag, list(words), 0
    has_flag = flag in names
    if has_flag:
        position = names.index(flag)
        del names[position]
        if flag == "--rank":
            rank = parse_count(names.pop(position) if position < len(names) else "", least=0)
    if not names or any(name.startswith("-") for name in names):
        option = f" [{flag}]" if flag else ""
        raise OptionError(f"Write: %jobs {verb} ID{option}")
    variables: list[str] = []
    if verb == "pull":
        names, variables = _jobs_and_variables(names)
    jobs = list(map(job_named, names))  # a wrong name is refused before any job is touched
    for job in cancel_each(jobs) if verb == "cancel" else jobs:
        match verb:
            case "logs":
                print(job.logs(rank), end="")
            case "pull":
                pull_and_report(job, has_flag, variables)
            case "stack":
                notebook.say(stack_report(job, rank if has_flag else None))
            case "debug":
                from jupyter_gpu_lab.views.debugger import debug_job

                debug_job(job, rank if has_flag else None)
            case "wait":
                wait_in_cell(shell, job, None)
            case "interrupt":
                if remark := interrupt_and_wait(job):
                    notebook.warn(remark)
                Card(shell, job).draw(summary(job))
            case "cancel":
                Card(shell, job).draw(summary(job))


def _jobs_and_variables(words: list[str]) -> tuple[list[str], list[str]]:
    """The first word is a job. So is any other that names one."""
    jobs, variables = words[:1], []
    for word in " ".join(words[1:]).replace(",", " ").split():
        try:
            job_named(word)
            jobs.append(word)
        except JobNotFoundError:
            if word[0].isdecimal():
                raise
            variables.append(word)
    return jobs, list(dict.fromkeys(variables))


def _rerun(shell: Any, words: list[str]) -> None:
    line = parse_rerun(words)
    if not line.jobs:
        raise OptionError("Write: %jobs rerun ID [--failed] [resource options]")
    for job in list(map(job_named, line.jobs)):
        show_live_card(shell, rerun(job, line.failed, line.changes))


def _fetch(words: list[str]) -> None:
    from jupyter_gpu_lab.jobs.project_files.fetching import fetch_files

    if not words or any(word.startswith("-") for word in words):
        raise OptionError("Write: %jobs fetch ID [PATH...]")
    notebook.say(fetch_files(job_named(words[0]), words[1:]))


def _compare(shell: Any, words: list[str]) -> None:
    from jupyter_gpu_lab.jobs.runs.commands import compare_named
    from jupyter_gpu_lab.views.comparison import comparison_html, comparison_text

    comparison = compare_named(words, job_named)
    _show(shell, comparison_html(comparison), comparison_text(comparison))


def _tag(words: list[str], remove: bool) -> None:
    from jupyter_gpu_lab.jobs.runs.commands import tag_named

    notebook.say(tag_named(words, job_named, remove))


def _note(names: list[str], text: str) -> None:
    """The text is the rest of the line as it stands: prose has apostrophes, `$` and `#`."""
    from jupyter_gpu_lab.jobs.runs.commands import note_on

    is_quoted = text[:1] in ("'", '"') and text.endswith(text[0]) and text.count(text[0]) == 2
    note = text[1:-1] if is_quoted else text or None
    notebook.say(note_on(job_named(" ".join(names)), note))


def _show(shell: Any, html: str, text: str) -> None:
    if notebook.has_display():
        shell.display_pub.publish({"text/html": html, "text/plain": text}, {"gpulab": {}})
    else:
        notebook.say(text)


def _remove(words: list[str]) -> None:
    removal = cleaning.parse_removal(cleaning.removal_parser("%jobs rm"), words)
    named = list(map(job_named, removal.ids))
    notebook.say("\n".join(cleaning.remove(named, removal, load_settings())))


def _show_list(shell: Any, everything: bool) -> None:
    every = all_jobs()
    shown = [summary(job) for job in every] if everything else recent_jobs(every)
    if not shown:
        notebook.say("No jobs yet. Put %%submit on top of a cell.")
        return
    header, rows = job_table(shown)
    _show(shell, table_html(header, rows), table_text(header, rows))
    if older := len(every) - len(shown):
        notebook.say(f"And {older:,} older: %jobs --all")
    notebook.say(size_line(load_settings(), "%jobs rm"))
