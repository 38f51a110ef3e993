"""The routes that this spawner adds to the hub, and the one that it replaces."""

import asyncio
from typing import Any

from batchspawner.api import BatchSpawnerAPIHandler
from jupyterhub import apihandlers, handlers
from tornado import web

from jupyter_gpu_lab.spawner.node.plan import FORGOTTEN
from jupyter_gpu_lab.spawner.options.choices import FieldError
from jupyter_gpu_lab.spawner.options.offer import profile_named
from jupyter_gpu_lab.spawner.site import SITE
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner
from jupyter_gpu_lab.spawner.state import tag_of
from jupyter_gpu_lab.spawner.web.classroom import ClassPage, CourseLink, Page
from jupyter_gpu_lab.spawner.wording import refusal

_NEWS = {"port": int, "listening": bool, "busy": bool, "ended": str}
_MAX_LAST_WORDS = 4000


class ServerReport(apihandlers.APIHandler):
    """A server's job reports here, with that server's own token."""

    _ending: set[asyncio.Task] = set()

    async def post(self) -> None:
        if not (token := self.get_auth_token()):
            raise web.HTTPError(403, "This needs a server's token.")
        site = self.users.settings.get(SITE)
        if not (spawner := site and site.queue.claims.get(tag_of(token))):
            raise web.HTTPError(FORGOTTEN, "No server has this token.")
        news, job = self.get_json_body(), spawner.watch.job
        if not isinstance(news, dict) or any(type(v) is not _NEWS.get(k) for k, v in news.items()):
            raise web.HTTPError(400, f"A report holds only: {', '.join(_NEWS)}.")
        if (port := news.get("port", job.port)) != job.port:
            if job.port or spawner.pending != "spawn":
                raise web.HTTPError(409, "port: It is set once, while the server starts.")
            _checked_port(port)
        if news.pop("busy", False):
            spawner.note_activity()
        if news:
            ended = news["ended"][-_MAX_LAST_WORDS:] if "ended" in news else None
            spawner.watch.hear(news.get("port"), news.get("listening", False), ended)
        if "ended" in news and spawner.ready:
            self._ending.add(task := asyncio.create_task(spawner.poll_and_notify()))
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
        token, news = self.get_auth_token(), self.get_json_body()
        spawners = getattr(self.current_user, "spawners", {}).values()
        own = [each for each in spawners if each.api_token == token and each.pending == "spawn"]
        if not own or isinstance(own[0], GpuLabSpawner):
            raise web.HTTPError(404)
        if not isinstance(news, dict) or list(news) != ["port"]:
            raise web.HTTPError(400, "A report holds only: port.")
        own[0].port = _checked_port(news["port"])
        self.set_status(201)


def _checked_port(port: Any) -> int:
    if type(port) is not int or not 1024 <= port <= 65535:
        raise web.HTTPError(400, "port: It must be from 1024 to 65535.")
    return port


_API = [(r"/api/gpulab/server", ServerReport), (r"/api/batchspawner", StockPort)]
_PAGES = [
    (r"/profile/([^/]+)/?", ProfileLink),
    (r"/course/([^/]+)/?", CourseLink),
    (r"/course/([^/]+)/class/?", ClassPage),
]


def install() -> None:
    kept = [
        route for route in apihandlers.default_handlers if route[1] is not BatchSpawnerAPIHandler
    ]
    apihandlers.default_handlers[:] = kept + [route for route in _API if route not in kept]
    handlers.default_handlers += [page for page in _PAGES if page not in handlers.default_handlers]
