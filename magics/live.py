"""`%%submit --live`: the workers' outputs and exception become the cell's own."""

import sys
from collections import defaultdict
from typing import Any

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.live.cells import Ran, run_cell, where_stuck
from jupyter_gpu_lab.jobs.live.options import checked
from jupyter_gpu_lab.jobs.live.starting import workers_for
from jupyter_gpu_lab.jobs.live.workers import Workers
from jupyter_gpu_lab.jobs.options.request import Options
from jupyter_gpu_lab.jobs.reports.stacks import ranks_text
from jupyter_gpu_lab.jobs.submission.work import cell_work
from jupyter_gpu_lab.magics.tracebacks import plain_syntax_errors
from jupyter_gpu_lab.magics.waiting import Lines, publish, rebuilt
from jupyter_gpu_lab.store.outputs import Output
from jupyter_gpu_lab.store.records import ErrorRecord
from jupyter_gpu_lab.views.rank_outputs import RankOutputs

_INTERRUPT = "KeyboardInterrupt"
_MOST_OTHER_ERRORS = 5


def run_live(shell: Any, options: Options, cell: str | None) -> None:
    if cell is None:
        raise OptionError("--live runs a cell: write %%submit --live, with the code under it.")
    with plain_syntax_errors(shell, cell):
        work = cell_work(checked(options), cell)
    workers = workers_for(work.options)
    showing = _Showing(shell, workers)
    try:
        ran = run_cell(workers, work, showing.add)
    except BaseException:
        showing.finish(raised=[])
        raise
    showing.finish(raised=ran.exchange.with_outcome("raised"))
    if ran.exchange.awaited:
        notebook.warn(where_stuck(ran))
    ran.exchange.check_accepted()
    if error := _exception_of(shell, ran):
        raise error


class _Showing:
    """An error output is held back until it is known not to be the one that ended the cell."""

    def __init__(self, shell: Any, workers: Workers) -> None:
        self._shell = shell
        self._errors: dict[int, Output] = {}  # by rank
        self._outputs = RankOutputs(workers.ranks, workers.id) if workers.ranks > 1 else None

    def add(self, rank: int, output: Output) -> None:
        if output["output_type"] == "error":
            held, self._errors[rank] = self._errors.get(rank), output
            if held is None:
                return
            output = held
        self._show(rank, output)

    def finish(self, raised: list[int]) -> None:
        for rank in sorted(self._errors.keys() - raised):
            self._show(rank, self._errors[rank])
        for each in self._outputs.rest() if self._outputs else ():
            if isinstance(each, str):
                sys.stdout.flush()
                sys.stderr.flush()
                notebook.say(each)
            elif each["output_type"] == "execute_result":  # a cell has only one
                publish(self._shell, each | {"output_type": "display_data", "transient": None})
            else:
                publish(self._shell, each)

    def _show(self, rank: int, output: Output) -> None:
        if self._outputs:
            self._outputs.add(rank, output)
        if rank == 0:
            publish(self._shell, output)


def _exception_of(shell: Any, ran: Ran) -> BaseException | None:
    """That of the lowest rank whose error is a cause, with its traceback in place of ours."""
    replies = ran.exchange.replies
    raised = ran.exchange.with_outcome("raised")
    if not raised:
        # One that came too late for the cell must still end a "Run All".
        was_caught = any(reply.get("was_interrupted") for reply in replies.values())
        if ran.was_interrupted and (ran.exchange.awaited or not was_caught):
            return _with_lines(KeyboardInterrupt(), [_INTERRUPT])
        if was_caught and not ran.was_interrupted:
            ran.workers.check_open()  # they may have been told to store
        return None
    raised.sort(
        key=lambda rank: (replies[rank]["error"]["name"] == _INTERRUPT, replies[rank]["is_echo"])
    )
    groups = defaultdict(list)
    for rank in raised:
        groups[_summary_of(replies[rank]["error"])].append(rank)
    record = replies[raised[0]]["error"]
    if record["name"] == _INTERRUPT and not ran.was_interrupted:
        ran.workers.check_open()  # they may have been told to store
    lines = record["traceback"] or [_summary_of(record)]
    if ran.workers.ranks > 1:
        (_, first), *others = groups.items()
        also = [
            f"{ranks_text(ranks).capitalize()} raised {summary.splitlines()[0][:200]}"
            for summary, ranks in others[:_MOST_OTHER_ERRORS]
        ]
        lines = [*also, f"{ranks_text(first).capitalize()} raised this:", *lines]
    return _with_lines(rebuilt(shell, record), lines)


def _summary_of(record: ErrorRecord) -> str:
    return f"{record['name']}: {record['text']}".removesuffix(": ")


def _with_lines(error: BaseException, lines: list[str]) -> BaseException:
    vars(error)["_render_traceback_"] = Lines(lines)
    return error
