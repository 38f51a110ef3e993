"""Starts each user's server as a Slurm job."""

import asyncio
import os
import pwd
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tornado import web
from traitlets import default

from jupyter_gpu_lab.courses.course import Course, Session
from jupyter_gpu_lab.errors import OptionError, SchedulerError
from jupyter_gpu_lab.schedulers.slurm.commands import locate
from jupyter_gpu_lab.schedulers.slurm.errors import NoAnswer, Unreachable
from jupyter_gpu_lab.schedulers.slurm.sbatch import job_id_in
from jupyter_gpu_lab.spawner import compat, failures, idle
from jupyter_gpu_lab.spawner.monitor import Watch
from jupyter_gpu_lab.spawner.node.plan import Plan
from jupyter_gpu_lab.spawner.options.availability import EARLY_SECONDS, reserved_session
from jupyter_gpu_lab.spawner.options.choices import Choice, FieldError
from jupyter_gpu_lab.spawner.options.form import render_form
from jupyter_gpu_lab.spawner.options.offer import Offer, Request, plain_options
from jupyter_gpu_lab.spawner.settings import Settings
from jupyter_gpu_lab.spawner.site import site_of
from jupyter_gpu_lab.spawner.slurm import script
from jupyter_gpu_lab.spawner.state import ServerJob, read_state, tag_of
from jupyter_gpu_lab.spawner.wording import refusal

_POLL_SECONDS, _FIRST_POLL_SECONDS = 2, 8  # for Slurm's answer: the hub's pages wait on a poll
_FRESH_SECONDS = 4


class _Reserved(NamedTuple):
    """A class whose reservation is on, and the time at which that ends."""

    session: Session
    ends: float


class GpuLabSpawner(Settings):
    """Runs a server on a GPU node, in an Apptainer image or without one."""

    watch: Watch | None = None
    unix_user: pwd.struct_passwd
    _attempt: dict[str, Any] | None = None  # a refused form, to fill in again
    _fault = ""  # the field that it was refused for
    purpose = failures.Purpose()  # of the last start
    server: Any
    _foreign_job = ""  # batchspawner's, from before a switch to this spawner

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self._earlier_options = dict(self.user_options)  # before a start replaces them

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
        try:
            await self._request(form)
        except Exception as error:
            failures.note_failure(self, error, self.purpose)
            raise
        return plain_options(form)

    async def _request(self, options: dict[str, Any]) -> Request:
        self.purpose = failures.purpose_of(options)  # in case there is no offer for this user
        offer = await self.offer()
        self.purpose = failures.purpose_of(options, offer)
        try:
            self._fault = ""
            return offer.decide(options)
        except FieldError as error:
            self._fault = error.field
            raise refusal(400, str(error)) from None

    # Starting

    async def start(self) -> tuple[str, int]:
        try:
            return await self._start()
        except web.HTTPError as error:
            self._forget_options(error.status_code)
            raise

    def _forget_options(self, status: int) -> None:
        """So that a later start with no options does not fail for those of this one."""
        if status == 503:  # Slurm was down or full, which says nothing against them
            return
        if self.user_options != self._earlier_options:
            compat.remember_options(self, self._earlier_options)
        elif status == 400:  # they were allowed once, and are no longer
            compat.remember_options(self, {})

    async def _start(self) -> tuple[str, int]:
        """Options are checked here because a REST request passes through nothing earlier."""
        began, self._attempt = time.time(), None
        failures.watch_start(self)
        request = await self._request(self.user_options)
        choice, course = request.choice, request.course
        environment, tag = self.get_env(), tag_of(self.api_token)
        idle.set_report_interval(environment, self.report_interval)
        log = self.log_path(environment, tag[:8])
        plan = self.plan_for(choice, log, environment)
        reserved = None
        if course:
            environment["JUPYTERHUB_DEFAULT_URL"] = f"/{course.landing}"
            # Not for a profile, whose queue may be meant for servers alone.
            where = {"qos": choice.qos, "partition": choice.partition}
            plan.defaults |= {name: value for name, value in where.items() if value}
            reserved = await self._reservation(course)
        job = ServerJob(
            tag=tag,
            owner=self.req_username,
            log=log,
            submitted=began,
            summary=str(choice.resources()),
            course=course.name if course else "",
        )
        watch = self._follow(job)
        self._save()
        if reserved:
            inside, inside_plan = _in_reservation(choice, plan, reserved)
            try:
                await self._submit(watch, inside, script.wrapped(environment, inside_plan))
            except SchedulerError as error:
                name = inside.reservation
                self.log.warning("Queueing outside the reservation %s. %s", name, error)
            else:
                return await self._address(watch, inside)
        try:
            await self._submit(watch, choice, script.wrapped(environment, plan))
        except SchedulerError as error:
            status = 503 if isinstance(error, Unreachable) else 400
            raise refusal(status, f"Slurm did not take the job. {error}") from None
        return await self._address(watch, choice)

    async def _reservation(self, course: Course) -> _Reserved | None:
        now = datetime.now(UTC)
        session, soon = reserved_session(course, now), now.timestamp() + EARLY_SECONDS
        if not session or not session.reservation:
            return None
        name = session.reservation
        held = await site_of(self).slurm.reservation(name)
        if held and held.start < soon and held.end > now.timestamp():
            return _Reserved(session, held.end)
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

    async def _submit(self, watch: Watch, choice: Choice, variables: dict[str, str]) -> None:
        """Raises `SchedulerError` only if Slurm has surely not taken the job."""
        site, job = site_of(self), watch.job
        argv = script.sbatch_for(choice.resources(), site.queue.comment(job.tag), job.log)
        text = script.render_script(self.python, self.req_prologue, self.req_epilogue)
        self.log.info("Submitting for %s: %s", compat.log_name(self), " ".join(argv))
        watch.since = float("inf")  # no squeue is sure to show the job until sbatch has answered
        try:
            output = await site.slurm.run_as(job.owner, argv, variables=variables, script=text)
            job.id, watch.lost_answer = job_id_in(output), "sbatch gave no job id."
        except NoAnswer as error:  # if Slurm took it, its tag will show in the queue
            watch.lost_answer = str(error)
        watch.since = time.monotonic()
        self._save()

    async def _address(self, watch: Watch, choice: Choice | None = None) -> tuple[str, int]:
        """Waits until the server listens, and gives its host and port."""

        async def recheck() -> None:
            if choice:
                try:
                    (await self.offer()).check_cluster(choice)
                except FieldError as error:
                    raise refusal(400, str(error)) from None

        # A little short of the hub's own timeout, which would give no reason.
        await watch.until_up(max(self.start_timeout - 15, 1), self.http_timeout, recheck)
        self.note_activity()  # the wait in the queue was not idleness
        return compat.address_of_node(self, watch.job.host), watch.job.port

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        said = ""
        while True:
            watch = self.watch
            if watch and watch.status != said:
                said = watch.status
                yield {"progress": _percent_done(watch.job), "message": said}
            await asyncio.sleep(0.25)

    # Running and stopping

    @property
    def pending(self) -> str | None:
        """JupyterHub gives a cancelled spawn one second to unwind, and then refuses to stop it.
        When a whole class is stopped at once, that is not enough, and its job would stay."""
        starting = compat.spawn_task(self)
        if isinstance(starting, asyncio.Task) and starting.cancelling():
            return "stop" if compat.is_stopping(self) else None
        return super().pending

    @property
    def ready(self) -> bool:
        """A cancelled spawn looks ready for that second, and the culler would stop it too."""
        return super().ready and (self.watch is None or self.watch.job.listening)

    async def poll(self) -> int | None:
        """None while the server lives. In doubt it lives: the hub would cancel its job."""
        watch = self.watch
        if watch is None:
            if self._foreign_job:
                await site_of(self).queue.cancel(self._foreign_job, self.req_username)
            return None if compat.is_starting(self) else 0
        max_age = max(self.poll_interval * 2 / 3, _FRESH_SECONDS)
        patience = _FIRST_POLL_SECONDS if compat.is_being_checked(self) else _POLL_SECONDS
        if not await watch.is_alive(max_age, patience):
            if watch.row is None and watch.last_words is None:
                await watch.cancel()  # in case it is only hidden from us
            return 1
        if compat.is_being_checked(self) and not watch.is_up:
            self._resume(watch)
            return 0
        if watch.is_paused:  # it cannot report its work, and is not to be culled for that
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
        base_url = self.server.base_url
        self.server = None
        compat.adopt_spawn(self, asyncio.create_task(self._finish_spawn(watch, base_url)))
        self.purpose = failures.Purpose(watch.job.course, watch.row.account if watch.row else "")
        failures.watch_start(self)

    async def _finish_spawn(self, watch: Watch, base_url: str) -> None:
        """What JupyterHub does around `start`, for a job that is queued already."""
        try:
            compat.add_server_record(self, base_url)
            self.server.ip, self.server.port = await self._address(watch)
            self.server.proto = "https" if self.internal_ssl else "http"
            self.user.db.commit()
            await compat.route_when_up(self)
        except Exception as error:
            self.log.error("The server of %s did not start: %s", compat.log_name(self), error)
            if self.watch:
                await self.user.stop(self.name)
            raise

        async def stopped() -> None:
            await compat.remove_route(self)
            await self.user.stop(self.name)

        self.add_poll_callback(stopped)
        self.start_polling()

    # Saved state

    def _follow(self, job: ServerJob) -> Watch:
        self.watch = Watch(job, site_of(self), self._save)
        site_of(self).queue.claims[job.tag] = self
        idle.ignore_proxy_traffic(self)
        return self.watch

    def _save(self) -> None:
        """JupyterHub saves only once a server is up."""
        self.orm_spawner.state = self.get_state()
        self.user.db.commit()

    def get_state(self) -> dict[str, Any]:
        self.job_id = self.watch.job.id if self.watch else ""
        return self.watch.job.saved() | {"job_id": self.job_id} if self.watch else {}

    def load_state(self, state: dict[str, Any]) -> None:
        job = read_state(state)
        if not self.orm_spawner.server:
            return
        if job:
            self._follow(job).since = 0  # so that all of them share the first answer
            idle.carry_over_restart(self)
        elif str(state.get("job_id")).isdecimal():
            self._foreign_job = state["job_id"]

    def clear_state(self) -> None:
        super().clear_state()
        if watch := self.watch:
            site_of(self).queue.release(watch.job.tag, unsure=not watch.job.id)
        self.watch, self._foreign_job = None, ""


def _in_reservation(choice: Choice, plan: Plan, reserved: _Reserved) -> tuple[Choice, Plan]:
    """The same server in the class's reservation, which its own jobs then use too."""
    name = reserved.session.reservation
    partition = reserved.session.partition or choice.partition
    defaults = plan.defaults | ({"partition": partition} if partition else {})
    return (
        replace(choice, reservation=name, partition=partition),
        replace(plan, reservation=name, reservation_ends=reserved.ends, defaults=defaults),
    )


def _percent_done(job: ServerJob) -> int:
    if job.port:
        return 70
    return 30 if job.id else 10
