"""One squeue for all of a hub's servers, and the cancelling of jobs that no server claims."""

import asyncio
import logging
import re
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jupyter_gpu_lab.errors import GpulabError, SchedulerError
from jupyter_gpu_lab.schedulers.slurm.reasons import state_of
from jupyter_gpu_lab.spawner.slurm.client import Slurm

JOB_NAME = "gpulab-server"
_SQUEUE = [
    *("squeue", "--all", "--states=all", "--noheader", f"--name={JOB_NAME}"),
    "--format=%A|%u %a|%T|%B|%S|%r|%k",  # the comment last: its owner can put anything in it
]
_BURST, _REFILL_SECONDS = 4, 3.5  # at most 21 queries in any minute
_SWEEP_SECONDS = 10


class Row(NamedTuple):
    """A server's job as squeue lists it. `state` and `reason` are Slurm's own words."""

    id: str
    user: str
    account: str
    state: str
    host: str
    start: int | None  # when it started, or when Slurm expects it to
    reason: str
    comment: str

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"

    @property
    def is_running(self) -> bool:
        return self.state == "RUNNING"

    @property
    def is_paused(self) -> bool:
        return self.state in ("SUSPENDED", "STOPPED")

    @property
    def has_ended(self) -> bool:
        return self.state == "COMPLETING" or state_of(self.state).is_final


@dataclass
class Answer:
    """One squeue's rows by job id, or its error. `asked` is by `time.monotonic`."""

    asked: float = float("-inf")
    rows: dict[str, Row] = field(default_factory=dict)
    error: str | None = None


def parse_rows(text: str) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for line in text.split("\n"):
        fields = line.split("|", 6)
        if len(fields) != 7 or not fields[0].isdecimal():
            continue
        job_id, whose, state, host, start, reason, comment = fields
        user, _, account = whose.partition(" ")
        if job_id in rows:
            # A comment can hold a line break and a forged row. Believe neither of two.
            state, account, host, comment = "UNKNOWN", "", "", ""
        rows[job_id] = Row(
            id=job_id,
            user=user,
            account=account,
            state=state,
            host=host,
            start=int(start) if re.fullmatch("[0-9]{1,12}", start) else None,
            reason=reason,
            comment=comment,
        )
    return rows


class Queue:
    """The hub's view of its servers' jobs.

    `claims` holds the spawner of each server that the hub wants, by the tag in its job's comment.
    A live job with this hub's comment and no claim is left from a crash, or from an sbatch that
    answered too late. It holds GPUs for nobody, so it is cancelled.
    """

    def __init__(self, slurm: Slurm, hub: str, log: logging.Logger) -> None:
        self._slurm, self._prefix, self._log = slurm, f"gpulab-hub:{hub}:", log
        self.claims: dict[str, Any] = {}
        self.latest = Answer()
        self._asking: asyncio.Task | None = None
        self._credit, self._counted = float(_BURST), time.monotonic()
        self._unwanted: dict[str, str] = {}  # owners, by the id of a job that is still to cancel
        self._sweeper: asyncio.Task | None = None
        self._sweep_until = 0.0

    def comment(self, tag: str) -> str:
        return self._prefix + tag

    async def answer(self, since: float) -> Answer:
        """One that was asked for at this time or later."""
        await asyncio.sleep(max(since - time.monotonic(), 0))
        while self.latest.asked < since:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._ask())
            await asyncio.shield(self._asking)
        return self.latest

    async def _take_turn(self) -> None:
        """A token bucket: a few queries go at once, and the next wait for it to refill."""
        now = time.monotonic()
        refilled = self._credit + (now - self._counted) / _REFILL_SECONDS
        self._credit, self._counted = min(refilled, _BURST) - 1, now
        await asyncio.sleep(max(-self._credit * _REFILL_SECONDS, 0))

    async def _ask(self) -> None:
        await self._take_turn()
        asked = time.monotonic()
        try:
            self.latest = Answer(asked, await self._slurm.query(_SQUEUE, parse_rows))
        except SchedulerError as error:  # whatever its words, it says nothing of any job
            self._log.warning("Keeping every server, as Slurm did not answer: %s", error)
            self.latest = Answer(asked, error=str(error))
        if self._orphans():
            self._sweep_soon()

    def _orphans(self) -> dict[str, str]:
        return {
            row.id: row.user
            for row in self.latest.rows.values()
            if row.comment.startswith(self._prefix)
            and row.comment.removeprefix(self._prefix) not in self.claims
            and not row.has_ended
        }

    def release(self, tag: str, unsure: bool) -> None:
        """`unsure` means that sbatch has not answered, so the job may yet turn up."""
        self.claims.pop(tag, None)
        if unsure:
            self._sweep_until = time.monotonic() + 2 * self._slurm.timeout
        self._sweep_soon()

    async def cancel(self, job_id: str, owner: str) -> None:
        """If Slurm does not take it now, it is tried again until it does."""
        self._unwanted[job_id] = owner
        try:
            await self._slurm.run_as(owner, ["scancel", "--quiet", job_id])
        except GpulabError as error:
            self._log.warning("Job %s of %s is not cancelled yet: %s", job_id, owner, error)
            self._sweep_soon()
        else:
            self._unwanted.pop(job_id, None)

    def _sweep_soon(self) -> None:
        self._sweep_until = max(self._sweep_until, time.monotonic())
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = asyncio.create_task(self._sweep())

    async def _sweep(self) -> None:
        """Cancels unwanted jobs until Slurm lists none, and no lost one can still turn up."""
        while True:
            answer = await self.answer(time.monotonic() + _SWEEP_SECONDS)
            if answer.error:
                continue
            alive = {row.id for row in answer.rows.values() if not row.has_ended}
            left = {job: owner for job, owner in self._unwanted.items() if job in alive}
            left |= self._orphans()
            self._unwanted = {}
            if not left and answer.asked > self._sweep_until:
                return
            for job_id, owner in left.items():
                self._log.warning("Cancelling job %s of %s: no server claims it", job_id, owner)
            await asyncio.gather(*(self.cancel(*each) for each in left.items()))
