"""Starts each user's server as a Slurm job."""

import asyncio
import os
import pwd
import re
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from jupyterhub import orm
from jupyterhub.objects import Server
from traitlets import default

from jupyter_gpu_lab.courses.course import Course, Session
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import OptionError, SchedulerError
from jupyter_gpu_lab.schedulers.slurm.commands import NoAnswer, locate
from jupyter_gpu_lab.schedulers.slurm.sbatch import job_id_in
from jupyter_gpu_lab.spawner.monitor import Watch
from jupyter_gpu_lab.spawner.node.plan import Plan
from jupyter_gpu_lab.spawner.options.choices import Choice, FieldError
from jupyter_gpu_lab.spawner.options.form import render_form
from jupyter_gpu_lab.spawner.options.offer import Offer, Request, plain_options
from jupyter_gpu_lab.spawner.settings import Settings
from jupyter_gpu_lab.spawner.site import site_of
from jupyter_gpu_lab.spawner.slurm import script
from jupyter_gpu_lab.spawner.state import ServerJob, read_state, tag_of
from jupyter_gpu_lab.spawner.wording import refusal

_EARLY_SECONDS = 600  # a student who comes this early waits for the class's reservation
_POLL_SECONDS, _FIRST_POLL_SECONDS = 2, 8  # for Slurm's answer: the hub's pages wait on a poll
_FRESH_SECONDS = 4


class GpuLabSpawner(Settings):
    """Runs a server on a GPU node, in an Apptainer image or without one."""

    watch: Watch | None = None
    unix_user: pwd.struct_passwd
    _attempt: dict[str, Any] | None = None  # a refused form, to fill in again
    _fault = ""
    server: Any
    _spawn_future: Any
    _foreign_job = ""

    # Options

    @default("options_form")
    def _default_form(self) -> Any:
        return lambda spawner: spawner._form()

    @default("options_from_form")
    def _default_from_form(self) -> Any:
        return self._from_form

    async def offer(self) -> Offer:
        try:
            return await site_of(self).offer(self)
        except OptionError as error:
            raise refusal(403, str(error)) from None

    async def _form(self) -> str:
        offer, free = await asyncio.gather(self.offer(), site_of(self).slurm.free())
        filled = self.user_options if self._attempt is None else self._attempt
        fault, self._attempt, self._fault = self._fault, None, ""
        url = self.hub.base_url
        return await asyncio.to_thread(render_form, offer, free, filled or {}, fault, url)

    async def _from_form(self, form: dict[str, list[str]]) -> dict[str, Any]:
        """Checked here too, so that a refusal always comes back with the form."""
        self._attempt = form
        self._decide(await self.offer(), form)
        return plain_options(form)

    def _decide(self, offer: Offer, options: dict[str, Any]) -> Request:
        try:
            self._fault = ""
            return offer.decide(options)
        except FieldError as error:
            self._fault = error.field
            raise refusal(400, str(error)) from None

    # Starting

    async def start(self) -> tuple[str, int]:
        """Options are checked here because a REST request passes through nothing earlier."""
        began, self._attempt = time.time(), None
        request = self._decide(await self.offer(), self.user_options)
        environment, tag, course = self.get_env(), tag_of(self.api_token), request.course
        log = self.log_path(environment, tag[:8])
        plan = self.plan_for(choice := request.choice, log, environment)
        if course:
            environment["JUPYTERHUB_DEFAULT_URL"] = f"/{course.landing}"
            # Not for a profile, whose queue may be meant for servers alone.
            where = {"qos": choice.qos, "partition": choice.partition}
            plan.defaults |= {name: value for name, value in where.items() if value}
        reserved = await self._reservation(course) if course else None
        summary, name = str(choice.resources()), course.name if course else ""
        watch = self._follow(ServerJob(tag, self.req_username, log, began, summary, name))
        self._save()
        if reserved:
            session, ends = reserved
            partition = session.partition or choice.partition
            held = replace(choice, reservation=session.reservation, partition=partition)
            own = replace(plan, reservation=session.reservation, reservation_ends=ends)
            own.defaults = plan.defaults | ({"partition": partition} if partition else {})
            if not (refused := await self._submit(watch, held, script.wrapped(environment, own))):
                return await self._address(watch, held)
            self.log.warning("Queueing outside the reservation %s. %s", held.reservation, refused)
        if refused := await self._submit(watch, choice, script.wrapped(environment, plan)):
            is_ours = re.search("contact|sudo|password|Cannot run", refused)
            raise refusal(503 if is_ours else 400, f"Slurm did not take the job. {refused}")
        return await self._address(watch, choice)

    async def _reservation(self, course: Course) -> tuple[Session, float] | None:
        """The session whose reservation is on, and when that ends."""
        now = datetime.now(UTC)
        meeting, soon = course.next_meeting(now), now.timestamp() + _EARLY_SECONDS
        if meeting and (name := meeting.session.reservation) and meeting.start.timestamp() < soon:
            held = (await site_of(self).slurm.reservations()).get(name, {})
            with suppress(KeyError, ValueError):
                if int(held["StartTime"]) < soon and int(held["EndTime"]) > now.timestamp():
                    return meeting.session, int(held["EndTime"])
            self.log.warning("The reservation %s is not on, so its class queues as usual", name)
        return None

    def plan_for(self, choice: Choice, log: str, environment: dict[str, Any]) -> Plan:
        return Plan(
            command=[*(self.cmd or ["jupyterhub-singleuser"]), *self.get_args()],
            log=log,
            variables=list(environment),
            path=self.node_path,
            slurm_folder=os.path.dirname(locate("sbatch") or ""),
            image=choice.image,
            image_folders=self.image_folders,
            binds=self.binds,
            gpus=choice.gpus,
            shards=choice.shards,
            defaults={"account": choice.account} if choice.account else {},
            report_seconds=self.report_interval,
        )

    def user_env(self, env: dict[str, Any]) -> dict[str, Any]:
        """From the entry that `offer` looked up: a directory service can be slow."""
        entry = self.unix_user
        usual = {"HOME": entry.pw_dir, "SHELL": entry.pw_shell or "/bin/sh", "LANG": "C.UTF-8"}
        return usual | env | {"USER": entry.pw_name}

    async def _submit(self, watch: Watch, choice: Choice, variables: dict[str, str]) -> str | None:
        """Returns Slurm's words if it refuses the job."""
        site, job = site_of(self), watch.job
        argv = script.sbatch_for(choice.resources(), site.queue.comment(job.tag), job.log)
        text = script.render_script(self.python, self.req_prologue, self.req_epilogue)
        self.log.info("Submitting for %s: %s", self._log_name, " ".join(argv))
        watch.since = float("inf")
        try:
            output = await site.slurm.run_as(job.owner, argv, variables=variables, script=text)
            job.id, watch.lost_answer = job_id_in(output), "sbatch gave no job id."
        except NoAnswer as error:  # if Slurm took it, its tag will show in the queue
            watch.lost_answer = str(error)
        except SchedulerError as error:
            return str(error)
        watch.since = time.monotonic()
        self._save()
        return None

    async def _address(self, watch: Watch, choice: Choice | None = None) -> tuple[str, int]:
        async def recheck() -> None:
            if choice:
                try:
                    (await self.offer()).check_cluster(choice)
                except FieldError as error:
                    raise refusal(400, str(error)) from None

        # A little short of the hub's own timeout, which would give no reason.
        await watch.until_up(max(self.start_timeout - 15, 1), self.http_timeout, recheck)
        self.note_activity()  # the wait in the queue was not idleness
        self.job_status = f"RUNNING {watch.job.host}"
        return self.state_gethost(), watch.job.port

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        said = ""
        while True:
            if (watch := self.watch) and watch.status != said:
                said = watch.status
                yield {
                    "progress": 70 if watch.job.port else 30 if watch.job.id else 10,
                    "message": said,
                }
            await asyncio.sleep(0.25)

    # Running and stopping

    @property
    def pending(self) -> str | None:
        """JupyterHub gives a cancelled spawn one second to unwind, and then refuses to stop it.
        When a whole class is stopped at once, that is not enough, and its job would stay."""
        starting = self._spawn_future
        if isinstance(starting, asyncio.Task) and starting.cancelling():
            return "stop" if self._stop_pending else None
        return super().pending

    @property
    def ready(self) -> bool:
        """A cancelled spawn looks ready for that second, and the culler would stop it too."""
        return super().ready and (self.watch is None or self.watch.job.listening)

    async def poll(self) -> int | None:
        if (watch := self.watch) is None:
            if self._foreign_job:  # batchspawner's, from before a switch
                await site_of(self).queue.cancel(self._foreign_job, self.req_username)
            return None if self._start_pending else 0
        patience = _FIRST_POLL_SECONDS if self._check_pending else _POLL_SECONDS
        if not await watch.is_alive(max(self.poll_interval * 2 / 3, _FRESH_SECONDS), patience):
            if watch.row is None and watch.last_words is None:
                await watch.cancel()  # in case it is only hidden from us
            return 1
        if self._check_pending and not watch.is_up:
            self._resume(watch)
            return 0
        # It could not report its work, and is not to be culled for that.
        if watch.is_paused or self._check_pending:
            self.note_activity()
        return None

    async def stop(self, now: bool = False) -> None:
        if self.watch:
            await self.watch.cancel()

    def note_activity(self) -> None:
        self.orm_spawner.last_activity = datetime.now(UTC).replace(tzinfo=None)
        self.user.db.commit()

    def _resume(self, watch: Watch) -> None:
        """After a restart, JupyterHub stops every server that does not answer. So it is shown no
        server, and one that is queued or suspended becomes a pending spawn again."""
        base_url, user, name = self.server.base_url, self.user, self.name
        self.server, self._spawn_pending = None, True

        async def stopped() -> None:
            await user.settings["proxy"].delete_user(user, name)
            await user.stop(name)

        async def finish() -> None:
            try:
                user.db.add(record := orm.Server(base_url=base_url))
                user.db.flush()
                self.server = Server(orm_server=record)
                user.db.commit()
                self.server.ip, self.server.port = await self._address(watch)
                self.server.proto = "https" if self.internal_ssl else "http"
                user.db.commit()
                await user._wait_up(self)
                await asyncio.shield(user.settings["app"]._start_future)
                await user.settings["proxy"].add_user(user, name)
            except Exception as error:
                self.log.error("The server of %s did not start: %s", self._log_name, error)
                if self.watch:
                    await user.stop(name)
                raise
            self.add_poll_callback(stopped)
            self.start_polling()

        def settle(task: asyncio.Task) -> None:
            self._spawn_pending = False
            if task.cancelled() or task.exception() is None:
                self._spawn_future = None

        self._spawn_future = asyncio.create_task(finish())
        self._spawn_future.add_done_callback(settle)

    # Saved state

    def _follow(self, job: ServerJob) -> Watch:
        self.watch = Watch(job, site_of(self), self._save)
        site_of(self).queue.claims[job.tag] = self
        return self.watch

    def _save(self) -> None:
        """JupyterHub saves only once a server is up."""
        self.orm_spawner.state = self.get_state()
        self.user.db.commit()

    def get_state(self) -> dict[str, Any]:
        self.job_id = self.watch.job.id if self.watch else ""
        return self.watch.job.saved() | {"job_id": self.job_id} if self.watch else {}

    def load_state(self, state: dict[str, Any]) -> None:
        if (job := read_state(state)) and self.orm_spawner.server:
            self._follow(job).since = 0  # so that all of them share the first answer
        elif not job and self.orm_spawner.server and str(state.get("job_id")).isdecimal():
            self._foreign_job = state["job_id"]

    def clear_state(self) -> None:
        super().clear_state()
        if watch := self.watch:
            site_of(self).queue.release(watch.job.tag, unsure=not watch.job.id)
        self.watch, self._foreign_job = None, ""
