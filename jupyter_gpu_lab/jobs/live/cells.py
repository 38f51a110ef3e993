"""Runs a cell in the live workers, and sees it through to the end on every rank."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...debug import suppress
from ...errors import GpulabError
from ...schedulers.environment import environment_for_job
from ...state.settings import hash_seed
from ...store.live import LiveRequest
from ...store.outputs import Output
from ...store.requests import GRACE_SECONDS
from .. import notebook
from ..job import Job
from ..reports.stacks import ranks_text, stack_report
from ..submission.places import running_place
from ..submission.work import Work
from . import variables
from .workers import Exchange, Workers

_BUSY_SECONDS = 2  # for a cell that is just ending, as after an interrupt
_AFTER_FAILURE_SECONDS = 15  # for the other ranks, which may wait for the failed one for ever
_SECOND_PRESS_SECONDS = 3
_SAY_SECONDS = 3


@dataclass(frozen=True)
class Ran:
    workers: Workers
    exchange: Exchange  # with no reply from a rank that is still running
    was_interrupted: bool


def run_cell(workers: Workers, work: Work, on_output: Callable[[int, Output], None]) -> Ran:
    """It asks the scheduler nothing, unless a reply takes seconds."""
    if work.options.bind_as:
        notebook.namespace()[work.options.bind_as] = Job(workers.job)
    if not workers.is_known_free:
        workers.check_free(_BUSY_SECONDS)
    sent = variables.before_cell(workers, work)
    environment = environment_for_job()
    with _counting_presses() as presses:
        exchange = Exchange(
            workers,
            "cell",
            source=work.source,
            place=running_place(work.source),
            variables=sent,
            cwd=os.getcwd(),
            environment=_changes_in(environment, workers),
            joins_group=bool(work.needs and "init_process_group" in work.needs.words),
        )
        workers.environment = environment
        try:
            _follow(workers, exchange, presses, on_output)
        finally:
            replies = [exchange.replies.get(rank) for rank in range(workers.ranks)]
            variables.after_cell(
                workers, sent, [r.get("variables") if r else None for r in replies]
            )
    return Ran(workers, exchange, was_interrupted=bool(presses))


def _changes_in(environment: dict[str, str], workers: Workers) -> dict[str, str | None]:
    """A kernel that has restarted takes none away: it has yet to run the cells that set them."""
    before = workers.environment
    if before is None:
        started_with = workers.folder.read("env")
        before = {name: started_with[name] for name in environment.keys() & started_with.keys()}
    names = {*environment, *before} - {*workers.job.spec.env, hash_seed.SEED}
    return {n: environment.get(n) for n in names if environment.get(n) != before.get(n)}


@contextmanager
def _counting_presses() -> Iterator[list[float]]:
    """Of the stop button. An exception at any line could lose a reply that has been read."""
    presses: list[float] = []
    if threading.current_thread() is not threading.main_thread():
        yield presses
        return
    usual = signal.signal(signal.SIGINT, lambda *_: presses.append(time.monotonic()))
    try:
        yield presses
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler if usual is None else usual)


def _follow(
    workers: Workers,
    exchange: Exchange,
    presses: list[float],
    on_output: Callable[[int, Output], None],
) -> None:
    """Until every rank has replied, or those that have not seem stuck. They are left running."""
    leave_at = say_at = math.inf
    passed_on = 0
    while exchange.awaited and time.monotonic() < leave_at:
        exchange.poll(on_output)
        now = time.monotonic()
        if len(presses) > passed_on:
            at_once, passed_on = passed_on > 0, passed_on + 1
            workers.link.send(
                LiveRequest(id=os.urandom(6).hex(), kind="interrupt", at_once=at_once)
            )
            leave_at = min(leave_at, now + (_SECOND_PRESS_SECONDS if at_once else GRACE_SECONDS))
            say_at = math.inf if at_once else now + _SAY_SECONDS
        if leave_at == math.inf and any(r["outcome"] != "done" for r in exchange.replies.values()):
            leave_at = now + _AFTER_FAILURE_SECONDS
        if now > say_at and exchange.awaited:
            say_at = math.inf
            who = ranks_text(exchange.awaited) if workers.ranks > 1 else "the cell"
            notebook.say(f"Waiting for {who} to stop. Press stop again to wait no longer.")


def where_stuck(ran: Ran) -> str:
    """Names the ranks that are still running, with their lines."""
    awaited, workers = ran.exchange.awaited, ran.workers
    who = ranks_text(awaited).capitalize() if workers.ranks > 1 else "The cell"
    text = f"{who} {'are' if len(awaited) > 1 else 'is'} still running"
    if len(awaited) < workers.ranks:
        text += ", perhaps in a collective that the others have left"
    stacks = ""
    with suppress(GpulabError):
        stacks = stack_report(workers.job, only=awaited).partition("\n\n")[2]
    return f"{text}. {workers.remedies()}\n{stacks}".strip()
