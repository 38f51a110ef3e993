"""`%%submit` and `%submit`."""

import os
from typing import Any

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.garbage import collector_paused
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.job import Job
from jupyter_gpu_lab.jobs.options.parser import asks_for_help, options_help, parse_words
from jupyter_gpu_lab.jobs.options.request import Options
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.jobs.submission import Preview, submit_work
from jupyter_gpu_lab.jobs.submission.work import Work, cell_work, command_work
from jupyter_gpu_lab.magics.help import show_usage
from jupyter_gpu_lab.magics.tracebacks import plain_syntax_errors


def submit(shell: Any, line: str, cell: str | None) -> None:
    words = split_line(line, shell.user_ns)
    if asks_for_help(words):
        show_usage(shell, "submit", options_help())
        return
    options = parse_words(words)
    if cell is not None and not cell.strip():
        raise OptionError("The cell is empty. Put the code to run under the %%submit line.")
    if options.live:
        from jupyter_gpu_lab.magics.live import run_live

        run_live(shell, options, cell)
        return
    if cell is None and _is_this_notebook(options):
        notebook.say("This line is passed over, as it submits the notebook that is running.")
        return
    with plain_syntax_errors(shell, cell):
        work = _work_of(options, cell)
    launch(shell, work)


def _is_this_notebook(options: Options) -> bool:
    """A notebook often ends with the very line that has sent it off."""
    if not options.command or "GPULAB_NOTEBOOKS" not in os.environ:
        return False
    from jupyter_gpu_lab.jobs.submission.notebooks import is_running

    return is_running(options.command[0])


def _work_of(options: Options, cell: str | None) -> Work:
    if options.template:
        from jupyter_gpu_lab.templates.filling import fill_template

        return fill_template(options, cell)
    return command_work(options) if cell is None else cell_work(options, cell)


def launch(shell: Any, work: Work) -> StoredJob | None:
    """Submit, and then show the job's card or wait for it. None after a dry run."""
    if os.environ.get("GPULAB_IN_PLACE"):
        from jupyter_gpu_lab.jobs.submission.notebooks.in_place import unattended

        work = unattended(work)
    with plain_syntax_errors(shell, None):  # a script's
        receipt = submit_work(work)
    if isinstance(receipt, Preview):
        notebook.say(receipt.text)
        return None
    job, name = receipt.job, receipt.options.bind_as
    if name:
        shell.user_ns[name] = Job(job)
    if not receipt.is_new:
        notebook.say("This allocation is held already.")
    # Imported only now, while the job starts.
    with collector_paused():
        from jupyter_gpu_lab.magics.cards import show_live_card
        from jupyter_gpu_lab.magics.waiting import wait_in_cell

    if receipt.options.wait and work.kind != "allocation":
        wait_in_cell(shell, job, name)
    else:
        show_live_card(shell, job, name)
    return job
