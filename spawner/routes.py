"""The routes that this spawner adds to the hub, and the one that it takes away."""

import asyncio
from typing import Any

from batchspawner.api import BatchSpawnerAPIHandler
from jupyterhub import apihandlers, handlers
from tornado import web

from jupyter_gpu_lab.spawner.choices import FieldError
from jupyter_gpu_lab.spawner.classroom import ClassPage, CourseLink
from jupyter_gpu_lab.spawner.node.plan import FORGOTTEN
from jupyter_gpu_lab.spawner.offer import profile_named
from jupyter_gpu_lab.spawner.site import SITE
from jupyter_gpu_lab.spawner.state import tag_of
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
            if not 1024 <= port <= 65535:
                raise web.HTTPError(400, "port: It must be from 1024 to 65535.")
        if news.pop("busy", False):
            spawner.note_activity()
        if news:
            ended = news["ended"][-_MAX_LAST_WORDS:] if "ended" in news else None
            spawner.watch.hear(news.get("port"), news.get("listening", False), ended)
        if "ended" in news and spawner.ready:
            self._ending.add(task := asyncio.create_task(spawner.poll_and_notify()))
            task.add_done_callback(self._ending.discard)
        self.finish({})


class ProfileLink(handlers.BaseHandler):
    """Opens the form with a profile picked. A fragment alone would not survive a login."""

    @web.authenticated
    async def get(self, name: str) -> None:
        try:
            profile = profile_named((await self.current_user.spawner.offer()).profiles, name)
        except FieldError as error:
            raise refusal(400, str(error)) from None
        self.redirect(f"{self.hub.base_url}spawn#{profile.name}")


_PAGES: list[tuple[str, Any]] = [
    (r"/profile/([^/]+)/?", ProfileLink),
    (r"/course/([^/]+)/?", CourseLink),
    (r"/course/([^/]+)/class/?", ClassPage),
]


def install() -> None:
    """batchspawner's route sets any attribute of a spawner, its commands among them."""
    dropped = (BatchSpawnerAPIHandler, ServerReport)
    kept = [route for route in apihandlers.default_handlers if route[1] not in dropped]
    apihandlers.default_handlers[:] = [*kept, (r"/api/gpulab/server", ServerReport)]
    handlers.default_handlers += [page for page in _PAGES if page not in handlers.default_handlers]
