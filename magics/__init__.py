"""The magics. The work behind each is imported on first use, so that loading is quick."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand

from jupyter_gpu_lab.errors import JobNotFoundError, OptionError
from jupyter_gpu_lab.garbage import collector_paused
from jupyter_gpu_lab.magics import everywhere, tracebacks


@contextmanager
def _as_usage_errors() -> Iterator[None]:
    """A mistake on the line is shown as IPython shows its own: one line, with no traceback."""
    try:
        yield
    except (OptionError, JobNotFoundError) as error:
        if "_render_traceback_" in vars(error):
            raise  # the job's own code raised it
        raise UsageError(str(error)) from None


def _let_help_through(lines: list[str]) -> list[str]:
    """Give a cell that is only `%%submit --help` a blank line for a body.

    IPython refuses a cell magic whose body is empty before the magic is called.
    """
    if len(lines) == 1 and re.match(r"%%submit\s(.*\s)?(-h|(?i:--help))(\s|$)", lines[0]):
        return [*lines, "\n"]
    return lines


def register(shell: Any) -> None:
    shell.register_magics(GpuLabMagics)
    if _let_help_through not in shell.input_transformers_cleanup:  # %reload_ext comes here again
        shell.input_transformers_cleanup.append(_let_help_through)
        everywhere.Watcher(shell).install()
        tracebacks.install(shell)


@magics_class
class GpuLabMagics(Magics):
    @no_var_expand
    @line_cell_magic
    def submit(self, line: str, cell: str | None = None) -> None:
        """Run a cell, a script, a notebook or a command as a job.

            %%submit [options]
            %submit [options] train.py [arguments]
            %submit analysis.ipynb [--set NAME=VALUE]... [options]
            %submit [options] -- command [arguments]

        `%submit --help` lists the options. After a script or a command, --help is its own.
        """
        with collector_paused():
            from jupyter_gpu_lab.magics.submitting import submit

        with _as_usage_errors():
            submit(self.shell, line, cell)

    @no_var_expand
    @line_cell_magic
    def everywhere(self, line: str, cell: str | None = None) -> None:
        """A cell under %%everywhere runs here now, and again on each rank of every later job.

            %%everywhere
            %everywhere
            %everywhere rm [NUMBER... | --all]

        What it makes, such as a connection or a Trainer, is made in the job and not sent. It may
        use the notebook's variables. Running it again replaces it, and running it without the
        first line drops it. With one %, this lists such cells, or drops them.
        """
        with _as_usage_errors():
            if cell is None:
                everywhere.manage(self.shell, line)
            else:
                everywhere.run_cell(self.shell, line, cell)

    @no_var_expand
    @line_magic
    def jobs(self, line: str) -> Any:
        """List jobs, or act on one.

            %jobs [--all | ID]
            %jobs logs|stack|debug ID [--rank N]
            %jobs pull ID [NAME...] [--force]
            %jobs rerun ID [--failed] [resource options]
            %jobs wait|interrupt|cancel ID
            %jobs fetch ID [PATH...]
            %jobs compare ID ID...
            %jobs tag|untag ID... TAG...
            %jobs note ID [TEXT]
            %jobs rm [ID] [--older-than AGE] [--state STATES] [--all] [--data] [--dry-run]

        ID is a job's id, Slurm's id for it, or a variable that holds the Job.
        """
        from jupyter_gpu_lab.magics.managing import jobs

        with _as_usage_errors():
            return jobs(self.shell, line)

    @no_var_expand
    @line_magic
    def alloc(self, line: str) -> None:
        """Hold resources for this notebook, so that its jobs start at once.

            %alloc [resource options]
            %alloc pull [NAME...] [--force]
            %alloc restart
            %alloc release [ID]
            %alloc

        Alone, it shows what is held, and what runs there. `pull` fetches variables from the live
        workers, which run `%%submit --live` cells, and `restart` gives new ones. `release` first
        stops what runs, and keeps its work. An allocation that is left idle releases itself.
        `%alloc --help` lists the options.
        """
        from jupyter_gpu_lab.magics.allocating import alloc

        with _as_usage_errors():
            alloc(self.shell, line)

    @no_var_expand
    @line_magic
    def gpus(self, line: str) -> Any:
        """A live widget: this session's GPUs, a job's on every node, or what the cluster has free.

        %gpus [JOB | --cluster [--ssh HOST]]
        """
        from jupyter_gpu_lab.magics.watching import gpus

        with _as_usage_errors():
            return gpus(self.shell, line)

    @no_var_expand
    @line_magic
    def board(self, line: str) -> None:
        """Show TensorBoard, for jobs submitted with --tensorboard or for any folders.

        %board [--tab] [JOB | FOLDER]...
        """
        from jupyter_gpu_lab.magics.watching import board

        with _as_usage_errors():
            board(self.shell, line)
