"""`--wait`: the job's outputs, exception and results become the cell's own."""

import sys
from typing import Any

from jupyter_gpu_lab.errors import JobError
from jupyter_gpu_lab.jobs import notebook, results, submitted
from jupyter_gpu_lab.jobs.reports.outputs import follow
from jupyter_gpu_lab.jobs.reports.summary import summary
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.jobs.verdict import Status
from jupyter_gpu_lab.magics.cards import Card
from jupyter_gpu_lab.magics.debugging import lead_debugger_to
from jupyter_gpu_lab.state.analysis.variables import lookup
from jupyter_gpu_lab.state.pull import Pulled
from jupyter_gpu_lab.store.outputs import Output, as_text
from jupyter_gpu_lab.store.records import ErrorRecord, State
from jupyter_gpu_lab.views.hints import table_command, to_stop


def wait_in_cell(shell: Any, job: StoredJob, name: str | None) -> None:
    """Show the job's outputs as they come. `name` is the variable that holds the job, if any.

    An error output is held back until it is known not to be the one that ended the cell. That one
    is raised here instead, and would otherwise appear twice.
    """
    card = Card(shell, job)
    drawn: Status | None = None
    held_error: Output | None = None
    try:
        for status, outputs in follow(job):
            if status is not drawn:  # the same one comes again until the folder is read anew
                card.draw(summary(job, status))
                if drawn is None:
                    submitted.prepare_pull(job.folder)
                drawn = status
            for output in outputs:
                if output["output_type"] != "error":
                    card.before_output(output)
                    publish(shell, output)
                    card.after_output(output)
                    continue
                if held_error:
                    publish(shell, held_error)
                held_error = output
            if status.never:
                job.cancel()
                raise JobError(
                    f"Job {job.id} could never start, so it was cancelled. {status.message}"
                )
    except KeyboardInterrupt as interrupt:
        _detach(job, name, interrupt)
        raise
    if held_error and status.state is not State.FAILED:
        publish(shell, held_error)
    _finish(shell, job, status, name)


def _detach(job: StoredJob, name: str | None, interrupt: KeyboardInterrupt) -> None:
    """Leave the job running, and have the interrupt say so in place of a traceback."""
    submitted.stop_waiting(job.folder)
    text = f"Job {job.id} goes on. To follow it again: %jobs wait {job.id}\n{to_stop(job, name)}"
    interrupt.args = (text,)
    vars(interrupt)["_render_traceback_"] = Lines([f"KeyboardInterrupt: {text}"])


def publish(shell: Any, output: Output) -> None:
    match output["output_type"]:
        case "stream":
            stream = sys.stdout if output["name"] == "stdout" else sys.stderr
            stream.write(output["text"])
        case "error":
            notebook.warn(as_text([output]))
        case "clear_output":
            shell.display_pub.clear_output(output["wait"])
        case "execute_result":
            hook = shell.displayhook
            hook.start_displayhook()
            hook.write_output_prompt()
            hook.write_format_data(output["data"], output["metadata"])
            hook.finish_displayhook()
        case kind:
            shell.display_pub.publish(
                output["data"],
                output["metadata"],
                transient=output["transient"],
                update=kind == "update_display_data",
            )


def _finish(shell: Any, job: StoredJob, status: Status, name: str | None) -> None:
    """Pull what the job left, and raise unless it completed."""
    error = None
    if job.is_whole_sweep:
        notebook.say(f"Its results: {table_command(job, name)}")
        if job.spec.search and status.state is State.COMPLETED:
            _pull_best(shell, job, status)
    else:
        error = _pull(shell, job, status)
    if status.state is State.COMPLETED:
        return
    own = None
    if status.state is State.FAILED and not job.is_whole_sweep:
        own = _exception_of(shell, job, error)
    error = own or job.no_result_error(status)
    lead_debugger_to(job, error, shell)
    raise error


def _pull_best(shell: Any, search: StoredJob, status: Status) -> None:
    from jupyter_gpu_lab.jobs.reports.searches import describe_best

    best = search.or_best()
    notebook.say(describe_best(search.folder, best.one_task("pull")))
    if any(each.state is not State.COMPLETED for each in search.statuses().values()):
        notebook.warn(f"Not all of its trials completed: {status.message}")
    _pull(shell, best, best.status())


def _pull(shell: Any, job: StoredJob, status: Status) -> BaseException | None:
    """Returns the exception that the cell raised, if that came back with its variables."""
    pulled = results.pull_job(job, status)
    if pulled is results.NotPulled.NO_RESULT:
        submitted.stop_waiting(job.folder)  # a rerun may yet be pulled into these objects
    if not isinstance(pulled, Pulled):
        return None
    if pulled.last is not None:
        shell.displayhook.update_user_ns(pulled.last)
    return pulled.error


def _exception_of(shell: Any, job: StoredJob, pulled: BaseException | None) -> BaseException | None:
    """What the job's code raised, with the job's traceback in place of ours."""
    attempt = job.folder.task(job.task or 0).latest()
    end = attempt.end() if attempt else None
    if attempt is None or end is None:
        return None
    record = attempt.error(end.rank)
    if not record:
        return None
    error = pulled if pulled is not None and end.rank == 0 else rebuilt(shell, record)
    lines = record["traceback"] or [f"{record['name']}: {record['text']}"]
    if job.spec.resources.ranks > 1:
        logs = f"%jobs logs {job.id} --rank {end.rank or 1}"  # the first rank's is in the cell
        lines = [f"Rank {end.rank} failed first. For another rank's output: {logs}", *lines]
    vars(error)["_render_traceback_"] = Lines(lines)
    return error


class Lines:
    """What IPython shows for an exception in place of its frames. Unlike a lambda, it pickles."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines

    def __call__(self) -> list[str]:
        return self._lines


def rebuilt(shell: Any, record: ErrorRecord) -> BaseException:
    """For an exception that could not travel: the same class if we have it, and the same text.

    It is made from a subclass of the same name, so that `except` clauses catch it. The class's
    `__init__` is not called, since we do not know its arguments, and so its `__str__` may not work
    either: the subclass's returns the recorded text.
    """
    module, name = record["module"], record["name"]
    kind = lookup(shell.user_ns, name if module == "__main__" else f"{module}:{name}")
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        kind = Exception
    members = {"__str__": lambda _: record["text"], "__module__": module}
    try:
        same = type(name.rpartition(".")[2], (kind,), members)
        error = same.__new__(same)  # type: ignore[call-overload]
    except TypeError:
        error = type(name.rpartition(".")[2], (Exception,), members)()
    error.args = (record["text"],)
    return error
