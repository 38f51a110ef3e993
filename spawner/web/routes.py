"""The routes that this spawner adds to the hub, and the one that it replaces."""

import asyncio
from typing import TypeVar

from jupyterhub import apihandlers
from tornado import web

from jupyter_gpu_lab.spawner import compat
from jupyter_gpu_lab.spawner.node.plan import FORGOTTEN
from jupyter_gpu_lab.spawner.options.choices import FieldError
from jupyter_gpu_lab.spawner.options.offer import profile_named
from jupyter_gpu_lab.spawner.site import SITE
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner
from jupyter_gpu_lab.spawner.state import tag_of
from jupyter_gpu_lab.spawner.web.classroom import ClassPage, CourseLink, Page
from jupyter_gpu_lab.spawner.web.progress import ProgressPage
from jupyter_gpu_lab.spawner.wording import refusal
from jupyter_gpu_lab.validation import Invalid, Model, validate

_MAX_LAST_WORDS = 4000

_M = TypeVar("_M", bound=Model)


class _Report(Model):
    """What a server's job may tell the hub. `ended` is the end of its log."""

    port: int | None = None
    listening: bool = False
    busy: bool = False
    ended: str | None = None


class _StockReport(Model):
    port: int


def _body(handler: apihandlers.APIHandler, model: type[_M]) -> _M:
    try:
        return validate(model, handler.get_json_body())
    except Invalid as error:
        raise refusal(400, str(error)) from None


class ServerReport(apihandlers.APIHandler):
    """A server's job reports here, with that server's own token."""

    _ending: set[asyncio.Task] = set()

    async def post(self) -> None:
        token = self.get_auth_token()
        if not token:
            raise web.HTTPError(403, "This needs a server's token.")
        site = self.users.settings.get(SITE)
        spawner = site.queue.claims.get(tag_of(token)) if site else None
        if spawner is None:
            raise web.HTTPError(FORGOTTEN, "No server has this token.")
        report, job = _body(self, _Report), spawner.watch.job
        if report.port is not None and report.port != job.port:
            if job.port or spawner.pending != "spawn":
                raise web.HTTPError(409, "port: It is set once, while the server starts.")
            _checked_port(report.port)
        if report.busy:
            spawner.note_activity()
        spawner.watch.hear_of_work(report.busy)
        ended = None if report.ended is None else report.ended[-_MAX_LAST_WORDS:]
        if report.port or report.listening or ended is not None:
            spawner.watch.hear(report.port, report.listening, ended)
        if ended is not None and spawner.ready:
            task = asyncio.create_task(spawner.poll_and_notify())
            self._ending.add(task)  # the event loop keeps only a weak reference
            task.add_done_callback(self._ending.discard)
        self.finish({})


class ProfileLink(Page):
    """Opens the form with a profile picked. A fragment alone would not survive a login."""

    @web.authenticated
    async def get(self, name: str) -> None:
        try:
            profile = profile_named((await self.current_user.spawner.offer()).profiles, name)
        except FieldError as error:
            raise refusal(400, str(error)) from None
        self.redirect(f"{self.hub.base_url}spawn#{profile.name}")


class StockPort(apihandlers.APIHandler):
    """In place of batchspawner's route, which sets any attribute of a spawner, even its commands.

    JupyterHub imports every installed spawner, so a hub on plain batchspawner gets this too.
    """

    @web.authenticated
    def post(self) -> None:
        token = self.get_auth_token()
        spawners = getattr(self.current_user, "spawners", {}).values()
        own = [each for each in spawners if each.api_token == token and each.pending == "spawn"]
        if not own or isinstance(own[0], GpuLabSpawner):
            raise web.HTTPError(404)
        own[0].port = _checked_port(_body(self, _StockReport).port)
        self.set_status(201)


def _checked_port(port: int) -> int:
    if not 1024 <= port <= 65535:
        raise web.HTTPError(400, "port: It must be from 1024 to 65535.")
    return port


_API: list[compat.Route] = [
    (r"/api/gpulab/server", ServerReport),
    (r"/api/batchspawner", StockPort),
]
_PAGES: list[compat.Route] = [
    (r"/profile/([^/]+)/?", ProfileLink),
    (r"/course/([^/]+)/?", CourseLink),
    (r"/course/([^/]+)/class/?", ClassPage),
]


def install() -> None:
    compat.install_routes(_API, _PAGES)
    compat.replace_progress_page(ProgressPage)
