"""A course's two pages: the students' link, and the instructor's view of the class."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from jupyterhub.handlers import BaseHandler
from tornado import web
from tornado.httputil import url_concat

from jupyter_gpu_lab.courses.catalogue import known_course
from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.courses.progress import Progress, read_progress
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.failures import Failure, Purpose, failed_starts, note_failure
from jupyter_gpu_lab.spawner.options.choices import FieldError
from jupyter_gpu_lab.spawner.options.offer import profile_named
from jupyter_gpu_lab.spawner.options.schema import parse_profiles
from jupyter_gpu_lab.spawner.site import site_of
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner
from jupyter_gpu_lab.spawner.web.members import belongs_to, servers_of
from jupyter_gpu_lab.spawner.web.templates import OURS, our_template
from jupyter_gpu_lab.spawner.wording import refusal

IDLE_SECONDS = 15 * 60
_STATES = ("failed", "running", "idle", "queued", "suspended", "stopping", "not started")


class Seat(NamedTuple):
    """A row of the instructor's table. `log` is the end of a failed server's."""

    user: str
    state: str
    resources: str = ""
    details: str = ""
    log: str = ""


class Page(BaseHandler):
    async def prepare(self) -> None:
        await super().prepare()
        if not issubclass(compat.spawner_class(self), GpuLabSpawner):  # merely installed
            raise web.HTTPError(404)

    def get_template(self, name: str, sync: bool = False) -> Any:
        if name in OURS:
            return our_template(self, name)
        return super().get_template(name, sync)

    async def stop(self, spawner: Any) -> Any:
        """Even one that is queued. Returns the stop, which may still be under way."""
        starting = compat.spawn_task(spawner)
        if starting and spawner.pending == "spawn":
            starting.cancel()
            await asyncio.wait([starting])
        if spawner.server is not None and not spawner.pending:
            return await self.stop_single_user(spawner.user, spawner.name)
        return compat.stop_task(spawner)


class CourseLink(Page):
    async def _course(self, name: str) -> Course:
        spawner = self.current_user.spawner
        try:
            offer = await spawner.offer()
        except web.HTTPError as error:  # the cluster has no such user
            note_failure(spawner, error, Purpose(name.lower()))
            raise
        try:
            return offer.course(name)
        except FieldError as error:
            found = offer.all_courses.get(name.lower())
            if found is None:
                status = 404
            elif isinstance(found, Course):
                status = 403
            else:  # its file is broken
                status = 503
            raise refusal(status, error.message) from None

    @web.authenticated
    async def get(self, name: str) -> None:
        course, user = await self._course(name), self.current_user
        if user.spawner.ready:
            await user.spawner.poll_and_notify()
        spawner = user.spawner
        joined = spawner.watch.job.course if spawner.watch else spawner.user_options.get("course")
        if spawner.active and (str(joined).lower() != course.name or spawner.pending == "stop"):
            self.finish(await self.render_template("switch.html", course=course))
            return
        query = {"opt-course": course.name, "next": user.url + course.landing}
        self.redirect(url_concat(f"{self.hub.base_url}spawn/{user.escaped_name}", query))

    @web.authenticated
    async def post(self, name: str) -> None:
        course, user = await self._course(name), self.current_user
        if not self.get_scope_filter("delete:servers")(user.spawner.orm_spawner, kind="server"):
            raise refusal(403, "You may not stop your server. Ask your admins.")
        if stopping := await self.stop(user.spawner):
            await asyncio.wait([stopping])
        self.redirect(f"{self.hub.base_url}course/{course.name}")


class ClassPage(Page):
    async def _course(self, name: str) -> tuple[Course, str]:
        """The course, and what is wrong with its files. Its servers run on, so its page stays."""
        user = self.current_user
        entry = (await site_of(user.spawner).courses()).get(name.lower())
        if entry is None:
            raise refusal(404, f"There is no course {name!r}.")
        course = known_course(entry)
        if course is None:
            words = "The course's file has a fault, which `gpulab course check` shows."
            raise refusal(503, str(entry) if user.admin else words)
        if not (user.admin or user.spawner.req_username.lower() in course.instructors):
            raise refusal(403, f"This page is for the instructors of {course.title}.")
        return course, "" if entry is course else str(entry)

    def _servers(self, course: Course) -> list[Any]:
        return servers_of(course, site_of(self.current_user.spawner).queue.claims.values())

    def _limit_warning(self, course: Course) -> str:
        with suppress(FieldError):  # a student's failed start will say what is wrong with it
            profiles = parse_profiles(self.current_user.spawner.profiles)
            return course.limits.used_up_by(asdict(profile_named(profiles, course.profile).choice))
        return ""

    async def _grading(self, course: Course) -> dict[str, Progress]:
        folder = Path(self.current_user.spawner.course_folder).expanduser()
        return await asyncio.to_thread(read_progress, folder, course.name)

    @web.authenticated
    async def get(self, name: str) -> None:
        course, fault = await self._course(name)
        seats = _seats(course, self._servers(course), failed_starts(self.current_user.spawner))
        counts = Counter(seat.state for seat in seats if seat.user not in course.instructors)
        page = await self.render_template(
            "class.html",
            course=course,
            fault=fault,
            limit_warning=self._limit_warning(course),
            grading=await self._grading(course),
            seats=seats,
            counts=", ".join(f"{count:,} {state}" for state, count in counts.items()),
            any_active=bool(counts.keys() - {"failed", "not started"}),
            meeting=course.next_meeting(datetime.now(UTC)),
            link=f"{self._origin()}{self.hub.base_url}course/{course.name}",
        )
        self.finish(page)

    def _origin(self) -> str:
        public = self.settings.get("public_url")
        if public:
            return f"{public.scheme}://{public.netloc}"
        return f"{self.request.protocol}://{self.request.host}"

    @web.authenticated
    async def post(self, name: str) -> None:
        course, _ = await self._course(name)
        whom = self.get_body_argument("stop")
        chosen = []
        for spawner in self._servers(course):
            owner = spawner.watch.job.owner.lower()
            if owner == whom or (whom == "*" and owner not in course.instructors):
                chosen.append(spawner)
        self.log.info("%s stops %d servers of %s", self.current_user.name, len(chosen), course.name)
        await asyncio.gather(*map(self.stop, chosen))
        self.redirect(f"{self.hub.base_url}course/{course.name}/class")


def _seats(course: Course, servers: list[Any], failures: Mapping[str, Failure]) -> list[Seat]:
    """One for each server, and for each student who has none. Those who need help come first."""
    seats = list(map(_seat, servers))
    for user in {*course.students, *course.instructors} - {seat.user for seat in seats}:
        failure = failures.get(user)
        if failure and belongs_to(course, user, failure.purpose):
            cause, _, log = failure.message.partition("\n")
            ago = format_duration(max(time.time() - failure.when, 0))
            seats.append(Seat(user, "failed", details=f"{ago} ago: {cause}", log=log))
        elif user not in course.instructors:
            seats.append(Seat(user, "not started"))
    return sorted(seats, key=lambda seat: (_STATES.index(seat.state), seat.user))


def _seat(spawner: Any) -> Seat:
    job, now = spawner.watch.job, datetime.now(UTC).replace(tzinfo=None)
    idle = max((now - (spawner.last_activity or now)).total_seconds(), 0)
    if spawner.pending == "stop":
        state, details = "stopping", ""
    elif spawner.watch.is_paused:
        state, details = "suspended", f"Job {job.id} on {job.host}"
    elif spawner.pending == "spawn":
        state, details = "running" if job.port else "queued", spawner.watch.status
    else:
        state = "idle" if idle > IDLE_SECONDS else "running"
        details = f"Job {job.id} on {job.host}, last active {format_duration(idle)} ago"
    return Seat(job.owner.lower(), state, job.summary, details)
