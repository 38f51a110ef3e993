"""Follows one server's job, from its own reports and from the shared view of the queue."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.schedulers.slurm.reasons import explain
from jupyter_gpu_lab.spawner.site import Site
from jupyter_gpu_lab.spawner.slurm.queue import Answer, Row
from jupyter_gpu_lab.spawner.state import ServerJob
from jupyter_gpu_lab.spawner.wording import refusal, waiting

_YOUNG_SECONDS, _YOUNG_PACE, _OLD_PACE = 60, 4, 10  # a job that starts tells us so itself
_SILENT_SECONDS = 15  # a running job that has not reported by now cannot reach the hub
_LATE_SECONDS = 10  # how long after a lost answer Slurm may still take a job
_PAUSED = ("SUSPENDED", "STOPPED")


class Watch:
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
        if port:
            self.job.port, self._reported = port, time.monotonic()
        self.job.listening |= listening and bool(self.job.port)
        self.last_words = self.last_words if ended is None else ended
        self._save()
        self._news.set()

    @property
    def is_paused(self) -> bool:
        return self.row is not None and self.row.state in _PAUSED

    @property
    def is_up(self) -> bool:
        return self.job.listening and bool(self.job.host) and not self.is_paused

    def _is_gone(self, answer: Answer) -> bool:
        """Takes in the answer. Only one that Slurm really gave can say that a job is gone."""
        job, comment = self.job, self._queue.comment(self.job.tag)
        if answer.error or answer.asked < self.since:
            return False
        mine = (row for row in answer.rows.values() if row.comment == comment)
        row = answer.rows.get(job.id) if job.id else next(mine, None)
        self.row = row = row if row and row.user == job.owner else None
        if row is None:
            return bool(job.id) or answer.asked > self.since + _LATE_SECONDS
        if row.has_ended or (job.host and row.state == "PENDING"):  # or requeued
            return True
        if not job.id or (row.state == "RUNNING" and not job.host):
            job.id, job.host = row.id, row.host if row.state == "RUNNING" else ""
            self._save()
        return False

    async def is_alive(self, max_age: float, patience: float) -> bool:
        if self.last_words is not None:
            return False
        if self.since <= time.monotonic():  # else sbatch has not answered
            with suppress(TimeoutError):
                since = max(self.since, time.monotonic() - max_age)
                return not self._is_gone(
                    await asyncio.wait_for(self._queue.answer(since), patience)
                )
        return True

    async def cancel(self) -> None:
        if self.job.id:
            await self._queue.cancel(self.job.id, self.job.owner)

    async def until_up(
        self, queue_seconds: float, start_seconds: float, recheck: Callable[[], Awaitable[None]]
    ) -> None:
        """`recheck` raises if a job that waits behind a limit is over that limit by itself."""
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
            running_since = (running_since or now) if runs and not answer.error else None
            self.status = self._describe(answer)
            if row and row.state == "PENDING" and not answer.error and not job.port:
                if explain(row.reason)[1] and await self._is_hopeless(row):
                    raise refusal(400, f"The job would never start. {explain(row.reason)[0]}")
                if re.match("QOS|Assoc|Max", row.reason):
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
        is_young = time.time() < self.job.submitted + _YOUNG_SECONDS
        since = max(last.asked + (_YOUNG_PACE if is_young else _OLD_PACE), self.since + 1)
        if self.job.port and not self.job.host:  # its node comes from Slurm, never from the job
            since = max(
                self._reported if last.asked < self._reported else last.asked + 1, self.since
            )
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
