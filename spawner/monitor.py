"""Follows one server's job, from its own reports and from the shared view of the queue."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.schedulers.slurm.reasons import explain, is_a_limit
from jupyter_gpu_lab.spawner.site import Site
from jupyter_gpu_lab.spawner.slurm.queue import Answer, Row
from jupyter_gpu_lab.spawner.state import ServerJob
from jupyter_gpu_lab.spawner.wording import refusal, waiting

_YOUNG_SECONDS, _YOUNG_PACE, _OLD_PACE = 60, 4, 10  # a job that starts tells us so itself
_SILENT_SECONDS = 15  # a running job that has not reported by now cannot reach the hub
_LATE_SECONDS = 10  # how long after a lost answer Slurm may still take a job


class Watch:
    """What the hub knows of one server's job.

    The job reports its port, that it listens, and its end, which is quicker than asking Slurm.
    But it runs as the user, so its node is taken only from Slurm: otherwise a user could point
    the hub's proxy at any machine.
    """

    def __init__(self, job: ServerJob, site: Site, save: Callable[[], None]) -> None:
        self.job, self._slurm, self._queue, self._save = job, site.slurm, site.queue, save
        self.since = time.monotonic()  # an answer from before this may not know of the job
        self.status = "Sending the job to Slurm."
        self.lost_answer = ""  # why sbatch did not give the job's id
        self.last_words: str | None = None  # once it has reported its end
        self.row: Row | None = None
        self._news = asyncio.Event()
        self._reported = 0.0
        self._doubted: set[str] = set()

    def hear(self, port: int | None, listening: bool, ended: str | None) -> None:
        """Takes in a report from the job."""
        if port:
            self.job.port, self._reported = port, time.monotonic()
        self.job.listening |= listening and bool(self.job.port)
        if ended is not None:
            self.last_words = ended
        self._save()
        self._news.set()

    def hear_of_work(self, busy: bool) -> None:
        """Takes in whether a kernel or a GPU has been at work since the last report."""
        if busy != self.job.busy:
            self.job.busy = busy
            self._save()

    @property
    def is_paused(self) -> bool:
        return self.row is not None and self.row.is_paused

    @property
    def is_up(self) -> bool:
        return self.job.listening and bool(self.job.host) and not self.is_paused

    def _is_gone(self, answer: Answer) -> bool:
        """Takes in the answer. Only one that Slurm really gave can say that a job is gone."""
        if answer.error or answer.asked < self.since:
            return False
        job, row = self.job, self._own_row(answer)
        self.row = row
        if row is None:
            return bool(job.id) or answer.asked > self.since + _LATE_SECONDS
        was_requeued = bool(job.host) and row.is_pending
        if row.has_ended or was_requeued:
            return True
        if not job.id or (row.is_running and not job.host):
            job.id = row.id
            job.host = row.host if row.is_running else ""
            self._save()
        return False

    def _own_row(self, answer: Answer) -> Row | None:
        """By the job's id, or by its tag if sbatch's answer was lost."""
        if self.job.id:
            row = answer.rows.get(self.job.id)
        else:
            comment = self._queue.comment(self.job.tag)
            row = next((each for each in answer.rows.values() if each.comment == comment), None)
        return row if row and row.user == self.job.owner else None

    async def is_alive(self, max_age: float, patience: float) -> bool:
        """True unless the job, or an answer that comes within `patience`, says otherwise."""
        if self.last_words is not None:
            return False
        if self.since > time.monotonic():  # sbatch has not answered
            return True
        since = max(self.since, time.monotonic() - max_age)
        with suppress(TimeoutError):
            answer = await asyncio.wait_for(self._queue.answer(since), patience)
            return not self._is_gone(answer)
        return True

    async def cancel(self) -> None:
        if self.job.id:
            await self._queue.cancel(self.job.id, self.job.owner)

    async def until_up(
        self, queue_seconds: float, start_seconds: float, recheck: Callable[[], Awaitable[None]]
    ) -> None:
        """Waits until the server listens, or raises with the reason why it will not.

        `recheck` raises if a job that waits behind a limit is over that limit by itself.
        """
        job, running_since = self.job, None
        while True:
            self._news.clear()
            answer = self._queue.latest
            if self.last_words is not None or self._is_gone(answer):
                raise await self._cause_of_death()
            if self.is_up:
                return
            row, now = self.row, time.time()
            runs = not self.is_paused and bool(job.port or job.host)
            if not runs or answer.error:
                running_since = None
            elif running_since is None:
                running_since = now
            self.status = self._describe(answer)
            if row and row.is_pending and not answer.error and not job.port:
                if explain(row.reason)[1] and await self._is_hopeless(row):
                    raise refusal(400, f"The job would never start. {explain(row.reason)[0]}")
                if is_a_limit(row.reason):
                    await recheck()
            if running_since and now > running_since + start_seconds:
                took = format_duration(start_seconds)
                raise await self._with_log(f"The server on {job.host} did not answer in {took}.")
            if running_since and not job.port and now > running_since + _SILENT_SECONDS:
                self.status = f"Job {job.id} runs on {job.host}, but has not reached the hub yet."
            if not (job.port or job.host) and now > job.submitted + queue_seconds:
                waited = format_duration(now - job.submitted)
                raise refusal(503, f"No place came free in {waited}. {self.status}")
            await self._wait_for_news(answer)

    async def _is_hopeless(self, row: Row) -> bool:
        """Slurm is asked once for each reason."""
        if row.reason in self._doubted:
            return False
        self._doubted.add(row.reason)
        return await self._slurm.has_one_partition(row.id)

    def _describe(self, answer: Answer) -> str:
        if answer.error:
            return f"Slurm does not answer. Your place is kept. ({answer.error})"
        if self.job.port and not self.is_paused:
            return f"Starting the server on {self.job.host or 'its node'}."
        return f"Job {self.job.id}: {waiting(self.row)}" if self.row else "The job is queued."

    async def _wait_for_news(self, last: Answer) -> None:
        """Until the job reports, or the next answer from Slurm comes."""
        if self.job.port and not self.job.host:  # it runs, and only Slurm can say where
            due = self._reported if last.asked < self._reported else last.asked + 1
            since = max(due, self.since)
        else:
            is_young = time.time() < self.job.submitted + _YOUNG_SECONDS
            pace = _YOUNG_PACE if is_young else _OLD_PACE
            since = max(last.asked + pace, self.since + 1)
        waits = [asyncio.create_task(w) for w in (self._queue.answer(since), self._news.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()

    async def _cause_of_death(self) -> Exception:
        job, row = self.job, self.row
        if not job.id and self.last_words is None:
            return refusal(503, f"Slurm did not take the job. {self.lost_answer}")
        if self.last_words is None and row is None:
            await self.cancel()  # in case it is only hidden from us
            return await self._with_log(f"Slurm no longer lists job {job.id}.")
        how = f" as {row.state}" if row and row.has_ended and row.state != "COMPLETING" else ""
        return await self._with_log(f"Job {job.id} ended{how} before its server was up.")

    async def _with_log(self, message: str) -> Exception:
        log = self.last_words
        if not log:  # read as the user, who could have made it a link to any file
            with suppress(GpulabError, TimeoutError):
                tail = self._slurm.run_as(
                    self.job.owner, ["tail", "-c", "2000", "--", self.job.log]
                )
                log = await asyncio.wait_for(tail, 5)
        if log:
            return refusal(500, f"{message} Its log, {self.job.log}, ends:", log)
        ran = self.row and self.row.state in ("FAILED", "COMPLETED")
        hint = f" Check that its node can write {self.job.log}." if ran else ""
        return refusal(500, message + hint)
