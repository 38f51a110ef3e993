"""A course's two pages: the students' link, and the instructor's view of the class."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from jupyterhub.handlers import BaseHandler
from tornado import web
from tornado.httputil import url_concat

from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.options.choices import FieldError
from jupyter_gpu_lab.spawner.options.form import PAGES
from jupyter_gpu_lab.spawner.site import site_of
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner
from jupyter_gpu_lab.spawner.wording import refusal

IDLE_SECONDS = 15 * 60
_STATES = ("running", "idle", "queued", "suspended", "stopping", "not started")
_OURS = {path.name: path.read_text("utf-8") for path in PAGES.glob("*.html")}


class Seat(NamedTuple):
    """A row of the instructor's table."""

    user: str
    state: str
    resources: str = ""
    details: str = ""


@cache
def _template(environment: Any, name: str) -> Any:
    return environment.from_string(_OURS[name])


class Page(BaseHandler):
    async def prepare(self) -> None:
        await super().prepare()
        if not issubclass(compat.spawner_class(self), GpuLabSpawner):  # merely installed
            raise web.HTTPError(404)

    def get_template(self, name: str, sync: bool = False) -> Any:
        if name in _OURS:
            return _template(compat.page_templates(self), name)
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
        offer = await self.current_user.spawner.offer()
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
    async def _class(self, name: str) -> tuple[Course, list[Any]]:
        """The course, and the spawners of its servers."""
        user = self.current_user
        site = site_of(user.spawner)
        course = (await site.courses()).get(name.lower())
        if course is None:
            raise refusal(404, f"There is no course {name!r}.")
        if not isinstance(course, Course):
            words = "The course's file has a fault, which `gpulab course check` shows."
            raise refusal(503, str(course) if user.admin else words)
        if not (user.admin or user.spawner.req_username.lower() in course.instructors):
            raise refusal(403, f"This page is for the instructors of {course.title}.")
        return course, [s for s in site.queue.claims.values() if s.watch.job.course == course.name]

    @web.authenticated
    async def get(self, name: str) -> None:
        course, spawners = await self._class(name)
        seats = list(map(_seat, spawners))
        absent = set(course.students) - {seat.user for seat in seats}
        seats += [Seat(user, "not started") for user in absent]
        seats.sort(key=lambda seat: (_STATES.index(seat.state), seat.user))
        students = [seat for seat in seats if seat.user not in course.instructors]
        counts = Counter(seat.state for seat in students)
        page = await self.render_template(
            "class.html",
            course=course,
            seats=seats,
            counts=", ".join(f"{count:,} {state}" for state, count in counts.items()),
            any_active=len(students) > len(absent),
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
        course, spawners = await self._class(name)
        whom = self.get_body_argument("stop")
        chosen = []
        for spawner in spawners:
            owner = spawner.watch.job.owner.lower()
            if owner == whom or (whom == "*" and owner not in course.instructors):
                chosen.append(spawner)
        self.log.info("%s stops %d servers of %s", self.current_user.name, len(chosen), course.name)
        await asyncio.gather(*map(self.stop, chosen))
        self.redirect(f"{self.hub.base_url}course/{course.name}/class")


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
