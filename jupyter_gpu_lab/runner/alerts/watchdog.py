"""Watches a running job for idle GPUs and a near time limit, for `--stop-idle` and `--notify`.

Every rank has a watchdog, since any of them may be the last one left. Each reads its own host's
GPUs, and they agree through marks in the attempt's folder.
"""

import threading
import time
from collections import deque

from ...debug import suppress
from ...errors import GpulabError
from ...gpus.devices import find_gpus
from ...gpus.idle import IDLE_PERCENT, IDLE_SECONDS, IdleClock
from ...gpus.sampler import INTERVAL
from ...notifications import messages
from ...resources import format_duration
from ...store import requests
from ...store.files import names_in, touch
from ..context import Context
from .notifying import tell

_USUAL_NOTICE, _LONGEST_NOTICE = 120, 3600  # of a time limit
_UNREADABLE = (
    "[--stop-idle cannot stop this job while a GPU reports no utilisation, as on MIG, on AMD, or "
    "with no driver.]\n"
)


def start_watchdog(
    context: Context, rank: int, gpus: str | None, notes: deque[str], stop: threading.Event
) -> None:
    """`gpus` is as for `find_gpus`. Text for the rank's output is added to `notes`."""
    if _can_read_all_gpus(context):
        watch = _IdleWatch(context, rank, notes)
        threading.Thread(target=watch.run, args=(gpus, stop), daemon=True).start()
    is_last_attempt = context.attempt.number >= context.spec.requeue
    if context.spec.notify and rank == 0 and is_last_attempt:
        threading.Thread(target=_watch_time_limit, args=(context, stop), daemon=True).start()


def _can_read_all_gpus(context: Context) -> bool:
    """Not a shard's, nor those on the nodes where a script starts its own processes."""
    resources = context.spec.resources
    is_on_every_node = context.spec.launched_ranks >= resources.nodes
    return bool(resources.gpus) and (is_on_every_node or context.scheduler.is_one_machine)


class _Agreement:
    """Whether something holds on every rank that has not ended. Each says so with a mark."""

    def __init__(self, context: Context, rank: int, name: str) -> None:
        self._attempt, self._rank, self._name = context.attempt, rank, name
        self._ranks = range(context.spec.launched_ranks)
        self._is_marked = False

    def holds(self, holds_here: bool) -> bool:
        if holds_here != self._is_marked:
            mark = self._attempt.path / f"{self._name}-{self._rank}"
            if holds_here:
                touch(mark)
            else:
                mark.unlink(missing_ok=True)
            self._is_marked = holds_here
        if not holds_here:
            return False
        names = set(names_in(self._attempt.path))
        return all(
            f"{self._name}-{rank}" in names or self._attempt.end_path(rank).name in names
            for rank in self._ranks
        )


class _IdleWatch:
    def __init__(self, context: Context, rank: int, notes: deque[str]) -> None:
        self._context, self._rank, self._notes = context, rank, notes
        self._limit = context.spec.stop_idle
        self._to_tell = _Agreement(context, rank, "idle")
        self._to_stop = _Agreement(context, rank, "idle-too-long")
        self._owes_notice = context.spec.notify

    def run(self, wanted: str | None, stop: threading.Event) -> None:
        gpus, clock = find_gpus(wanted), IdleClock()
        rates = gpus.rates()
        if self._limit and (not rates or None in rates):
            self._notes.append(_UNREADABLE)
        while (self._limit or self._owes_notice) and not stop.wait(INTERVAL):
            # Unlike the monotonic clock, this one shows the gap that a machine's sleep leaves.
            seconds = clock.add(time.clock_gettime(time.CLOCK_BOOTTIME), gpus.rates())
            with suppress(OSError, GpulabError):
                self._tell_if_idle(seconds)
            with suppress(OSError):
                if self._limit and self._to_stop.holds(seconds >= self._limit):
                    self._interrupt()
                    return

    def _tell_if_idle(self, seconds: float) -> None:
        """Early enough to leave time to act before the job is stopped."""
        after = min(IDLE_SECONDS, self._limit / 2) if self._limit else IDLE_SECONDS
        if self._owes_notice and self._to_tell.holds(seconds >= after):
            self._owes_notice = False
            folder = self._context.folder
            arguments = (folder, "idle", messages.idle(folder, self._context.task.index, after))
            threading.Thread(target=tell, args=arguments, daemon=True).start()

    def _interrupt(self) -> None:
        """The token is fixed, so the job gets one interrupt however many ranks ask for it."""
        reason = (
            f"Its GPUs stayed under {IDLE_PERCENT}% use for {format_duration(self._limit)}. "
            "To let it run, raise --stop-idle or add --stop-idle off."
        )
        requests.send(self._context.attempt, requests.Request("interrupt", "idle", reason=reason))


def _watch_time_limit(context: Context, stop: threading.Event) -> None:
    """The notice comes with a tenth of the time left, or in a short job up to a quarter."""
    limit = context.spec.resources.seconds or context.scheduler.seconds_left()
    if not limit:
        return
    notice = min(max(limit / 10, min(limit / 4, _USUAL_NOTICE)), _LONGEST_NOTICE)
    if not stop.wait(limit - notice):
        tell(
            context.folder, "limit", messages.near_limit(context.folder, context.task.index, notice)
        )
