"""The commands for jobs, from `gpulab submit` to `gpulab gc`."""

import json
import sys
from argparse import Namespace
from typing import Any

from ..config import load_settings
from ..errors import OptionError
from ..jobs import cleaning, retention
from ..jobs.interrupting import cancel_each, interrupt_and_wait
from ..jobs.options.parser import asks_for_help, options_help, parse_words
from ..jobs.options.rerun import parse_rerun, rerun_help
from ..jobs.reports.outputs import follow
from ..jobs.reports.stacks import stack_report
from ..jobs.reports.summary import recent_jobs, size_line, summary
from ..jobs.stored import StoredJob, all_jobs, find_job
from ..jobs.submission import Preview, submit_work
from ..jobs.submission.work import Work, command_work
from ..resources import format_size
from ..store.home import Home
from ..store.outputs import as_text
from ..store.records import State
from ..store.sizes import size_of_all
from ..views.tables import job_table, table_text
from ..views.wording import status_text


def add_commands(commands: Any) -> None:
    def command(name: str, run: Any, text: str, ids: str | None = None) -> Any:
        parser = commands.add_parser(name, help=text, description=text)
        parser.set_defaults(run=run)
        if ids:
            parser.add_argument("job", metavar="ID", nargs="+" if ids == "many" else None)
        return parser

    command("submit", None, "run a script, a notebook or a command as a job")
    listing = command("jobs", _list, "list recent and unfinished jobs")
    listing.add_argument("--all", action="store_true", help="list every job")
    listing.add_argument("--json", action="store_true", help="every job, as JSON")
    logs = command("logs", _logs, "show a job's output", "one")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    logs.add_argument("--rank", type=int, default=0, help="whose output (default 0)")
    command("interrupt", _interrupt, "stop jobs as Ctrl-C would, and keep their work", "many")
    command("cancel", _cancel, "stop jobs at once, and discard their work", "many")
    stack = command("stack", _stack, "show where each rank of a job is", "one")
    stack.add_argument("--rank", type=int, help="only this one, with its libraries' frames")
    debug = command("debug", _debug, "open the debugger on a failed job's frames", "one")
    debug.add_argument("--rank", type=int, help="whose frames (default: the first to fail)")
    fetch = command("fetch", _fetch, "bring the files that an --ssh job wrote here", "one")
    fetch.add_argument("paths", metavar="PATH", nargs="*", help="only these files or folders")
    command("rerun", None, "submit a job again, with the same inputs and any other resources")
    command("rm", None, "delete ended jobs, or only their data")
    command("gc", _collect, "delete stored data that no job needs, and pack old jobs")


def submit(words: list[str]) -> int:
    if asks_for_help(words):
        print("usage: gpulab submit [options] [SCRIPT.py | -- COMMAND] [arguments]")
        print("       gpulab submit NOTEBOOK.ipynb [--set NAME=VALUE]... [options]\n")
        print(options_help())
        return 0
    options = parse_words(words)
    if options.bind_as:
        raise OptionError("--as names a notebook's variable. To name the job, use -J.")
    if options.template:
        from ..templates.filling import fill_template  # which loads pydantic

        work = fill_template(options)
    else:
        work = command_work(options)
    return submit_and_report(work)


def submit_and_report(work: Work, may_wait: bool = True) -> int:
    """Print the job's id, or with --wait follow it. Gives an exit status."""
    receipt = submit_work(work)
    if isinstance(receipt, Preview):
        print(receipt.text)
        return 0
    if not (may_wait and receipt.options.wait):
        print(receipt.job.id)
        return 0
    print(receipt.job.id, file=sys.stderr)  # stdout is the job's
    return _follow(receipt.job, 0)


def _follow(job: StoredJob, rank: int) -> int:
    """Print its output and each change of status until it ends, and return an exit status."""
    said = None
    try:
        for status, outputs in follow(job, rank):
            for output in outputs:
                stream = sys.stderr if output.get("name") == "stderr" else sys.stdout
                print(as_text([output]), end="", file=stream, flush=True)
            news = (status.state, status.message)
            if news != said and not outputs and (status.message or status.state.is_final):
                print(status_text(summary(job, status)), file=sys.stderr)
                said = news
    except KeyboardInterrupt:
        print(f"\nJob {job.id} goes on. To stop it: gpulab cancel {job.id}", file=sys.stderr)
        raise
    return int(status.state is not State.COMPLETED)


def _list(arguments: Namespace) -> None:
    jobs = all_jobs()
    if arguments.json:
        print(json.dumps([summary(job) for job in jobs], indent=1))
        return
    shown = [summary(job) for job in jobs] if arguments.all else recent_jobs(jobs)
    print(table_text(*job_table(shown)) if shown else "No jobs yet.")
    if older := len(jobs) - len(shown):
        print(f"And {older:,} older: gpulab jobs --all")
    if shown:
        print(size_line(load_settings(), "gpulab rm"))


def _logs(arguments: Namespace) -> int:
    job = find_job(arguments.job)
    text = job.logs(arguments.rank)
    if arguments.follow:
        return _follow(job, arguments.rank)
    print(text, end="")
    facts = summary(job)
    if facts["state"] != State.COMPLETED:
        print(status_text(facts), file=sys.stderr)
    return 0


def _interrupt(arguments: Namespace) -> None:
    for job in list(map(find_job, arguments.job)):
        print(interrupt_and_wait(job) or status_text(summary(job)))


def _stack(arguments: Namespace) -> None:
    print(stack_report(find_job(arguments.job), arguments.rank))


def _debug(arguments: Namespace) -> None:
    from ..views.debugger import debug_job  # which loads IPython

    debug_job(find_job(arguments.job), arguments.rank)


def _fetch(arguments: Namespace) -> None:
    from ..jobs.project_files.fetching import fetch_files

    print(fetch_files(find_job(arguments.job), arguments.paths))


def _cancel(arguments: Namespace) -> None:
    for job in cancel_each(list(map(find_job, arguments.job))):
        print(status_text(summary(job)))


def rerun(words: list[str]) -> int:
    usage = "gpulab rerun ID [--failed] [resource options]"
    if {"-h", "--help"} & set(words):
        print(rerun_help(usage))
        return 0
    from ..jobs.rerunning import rerun_job  # which `gpulab submit` is spared

    line = parse_rerun(words)
    if len(line.jobs) != 1:
        raise OptionError(f"Name one job. Write: {usage}")
    print(rerun_job(find_job(line.jobs[0]), line.failed, line.changes).id)
    return 0


def remove(words: list[str]) -> int:
    parser = cleaning.removal_parser("gpulab rm")
    if {"-h", "--help"} & set(words):
        parser.print_help()
        return 0
    removal = cleaning.parse_removal(parser, words)
    print(*cleaning.remove(list(map(find_job, removal.ids)), removal, load_settings()), sep="\n")
    return 0


def _collect(_: Namespace) -> None:
    settings = load_settings()
    home = Home(settings.home_path)
    before = size_of_all(home)
    retention.tidy(settings)
    dropped = max(before - size_of_all(home), 0)
    print(f"Freed {format_size(dropped + home.collect())}.")
    if (home.path / "connections").exists():
        from ..schedulers.ssh.removing import collect_on_hosts

        print(*collect_on_hosts(home.path), sep="\n")
