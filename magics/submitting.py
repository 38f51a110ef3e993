"""`%%submit` and `%submit`."""

from typing import Any

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.job import Job
from jupyter_gpu_lab.jobs.options.table import options_help, parse_words
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.submission import Submission
from jupyter_gpu_lab.magics.cards import show_live_card
from jupyter_gpu_lab.magics.waiting import wait_in_cell


def submit(shell: Any, line: str, cell: str | None) -> None:
    words = split_line(line, shell.user_ns)
    if words[:1] in (["-h"], ["--help"]):
        notebook.say(options_help())
        return
    options = parse_words(words)
    if cell is not None and not cell.strip():
        raise OptionError("The cell is empty. Put the code to run under the %%submit line.")
    try:
        if options.template:
            from jupyter_gpu_lab.templates.filling import submission_of

            submission = submission_of(options, cell)
        elif cell is None:
            submission = Submission.of_command(options)
        else:
            submission = Submission.of_cell(options, cell)
    except SyntaxError as error:
        raise error.with_traceback(None) from None
    launch(shell, submission)


def launch(shell: Any, submission: Submission) -> Job | None:
    if submission.options.dry_run:
        notebook.say(submission.describe())
        return None
    job, options = submission.send(), submission.options
    if options.bind_as:
        shell.user_ns[options.bind_as] = job
    if options.wait and submission.spec.kind != "allocation":
        wait_in_cell(shell, job, options.bind_as)
    else:
        show_live_card(shell, job, options.bind_as)
    return job
