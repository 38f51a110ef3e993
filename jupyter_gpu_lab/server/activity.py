"""Lets a hub's server become idle while a Lab tab is open on it.

Jupyter takes every API request for activity, and a visible Lab polls several routes. So here Lab's
requests do not count, and the page says when someone uses the keyboard or the pointer. Kernels,
terminals and other clients count as they always do.
"""

import os
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web
from tornado.httputil import HTTPServerRequest

_INPUT = "gpulab_input"  # in the application's `last_activity_times`, once a page has reported
_LAB_PAGES = ("lab", "doc")


class InputHandler(APIHandler):
    auth_resource = "gpulab"

    @web.authenticated
    @authorized(action="read")
    def post(self) -> None:
        self.settings["last_activity_times"][_INPUT] = datetime.now(UTC)
        self.set_status(204)
        self.finish()


def track_input(application: Any) -> None:
    """Does nothing unless our spawner started this server."""
    if "GPULAB_SESSION" not in os.environ:
        return
    settings = application.settings
    base_url = settings["base_url"]

    def skip_polls(request: HTTPServerRequest) -> web.OutputTransform:
        # Until a page has reported, Lab may lack our extension, and its requests are all we have.
        if _INPUT in settings["last_activity_times"] and _is_from_lab(request, base_url):
            request.arguments["no_track_activity"] = [b"1"]
        return web.OutputTransform(request)

    application.add_transform(skip_polls)  # Tornado's one hook that sees every request
    route = url_path_join(base_url, "gpulab/api/activity")
    application.add_handlers(".*$", [(route, InputHandler)])
    settings.setdefault("page_config_data", {})["gpulabReportsInput"] = True


def _is_from_lab(request: HTTPServerRequest, base_url: str) -> bool:
    page = urlsplit(request.headers.get("Referer", "")).path
    if page.startswith(base_url):
        return page.removeprefix(base_url).partition("/")[0] in _LAB_PAGES
    return "X-XSRFToken" in request.headers  # a page, at a site whose policy hides which one
